"""Encoding and reading stored crops, masks and descriptor vectors.

PNG files are assembled here, because an image library's setup would dominate for a small crop, and
its compressor takes twice as long as libdeflate for a large one.
"""

import functools
import struct
import zlib
from collections.abc import Iterator, Sequence

import imagecodecs
import numpy as np
from sqlalchemy import Connection, case, select

from linesim.archive.database import Archive
from linesim.archive.paging import AnyRow, Query, iter_pages
from linesim.archive.schema import defects, runs, samples
from linesim.domain.records import Mask, Pixels, Sample, Vector
from linesim.errors import NotFoundError
from linesim.images.files import decode_png

_MAX_UNCOMPRESSED_BYTES = 2048  # compressing so little sensor noise would save a few hundred bytes
_WINDOW_BITS, _MEMORY_LEVEL = 9, 3  # runs need no more, and more takes longer to clear
_ZLIB_HEADER = b"\x78\x01"
_MASK_LEVELS = b"\x00" + b"\xff" * 255
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def encode_vector(vector: Vector) -> bytes:
    return vector.astype("<f4", copy=False).tobytes()


def load_sample(connection: Connection, defect_id: str) -> Sample:
    query = select(*samples.c["crop_png", "mask_png", "bit_depth", "pixel_mm"])
    if (row := connection.execute(query.where(samples.c.defect == defect_id)).first()) is None:
        raise create_missing_defect_error(defect_id)
    return Sample(
        crop=decode_png(row.crop_png),
        mask=decode_png(row.mask_png) > 0,
        bit_depth=row.bit_depth,
        pixel_mm=row.pixel_mm,
    )


def create_missing_defect_error(defect_id: str) -> NotFoundError:
    return NotFoundError(f"the archive has no defect {defect_id}; `linesim export` lists the ids")


def read_latest_descriptor(connection: Connection) -> str | None:
    """Return the descriptor version of the latest run that has vectors."""
    query = select(samples.c.descriptor).join(defects).where(samples.c.descriptor.is_not(None))
    for run_id in connection.scalars(select(runs.c.id).order_by(runs.c.started.desc())).all():
        if version := connection.scalar(query.where(defects.c.run == run_id).limit(1)):
            return str(version)
    return None


def iter_vector_pages(archive: Archive, version: str) -> Iterator[Sequence[AnyRow]]:
    """Yield pages of (defect, vector) rows. `vector` is None unless its descriptor is `version`."""
    return iter_pages(archive, _select_vectors(version))


def read_vectors(connection: Connection, defect_ids: Sequence[str], version: str) -> list[AnyRow]:
    """Return the `iter_vector_pages` rows of `defect_ids`, in order, omitting deleted defects."""
    rows = {
        row.defect: row
        for row in connection.execute(
            _select_vectors(version).where(samples.c.defect.in_(defect_ids))
        )
    }
    return [rows[defect_id] for defect_id in defect_ids if defect_id in rows]


def _select_vectors(version: str) -> Query:
    return select(
        samples.c.defect, case((samples.c.descriptor == version, samples.c.vector)).label("vector")
    )


def encode_crop(crop: Pixels) -> bytes:
    row_bytes = crop if crop.itemsize == 1 else crop.astype(">u2", order="C").view(np.uint8)
    if crop.nbytes > _MAX_UNCOMPRESSED_BYTES:
        stream = bytes(imagecodecs.deflate_encode(_subtract_rows(row_bytes), level=1))
        return _assemble_png(crop, stream)
    rows = _pad_rows(row_bytes)
    stored_block = struct.pack("<BHH", 1, len(rows), len(rows) ^ 0xFFFF) + rows  # RFC 1951, 3.2.4
    stream = _ZLIB_HEADER + stored_block + zlib.adler32(rows).to_bytes(4)
    return _assemble_png(crop, stream)


def encode_mask(mask: Mask) -> bytes:
    compressor = zlib.compressobj(1, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL, zlib.Z_RLE)
    stream = compressor.compress(_pad_rows(mask.view(np.uint8)).translate(_MASK_LEVELS))
    return _assemble_png(mask, stream + compressor.flush())


def _pad_rows(row_bytes: Pixels) -> bytes:
    """Start each row with PNG's filter type 0, which means unfiltered."""
    height, width = row_bytes.shape
    rows = np.zeros((height, 1 + width), np.uint8)
    rows[:, 1:] = row_bytes
    return rows.tobytes()


def _subtract_rows(row_bytes: Pixels) -> Pixels:
    """Apply PNG's filter type 2, which stores each byte's difference from the one above it."""
    height, width = row_bytes.shape
    rows = np.empty((height, 1 + width), np.uint8)
    rows[:, 0], rows[0, 1:] = 2, row_bytes[0]
    np.subtract(row_bytes[1:], row_bytes[:-1], out=rows[1:, 1:])
    return rows


def _assemble_png(pixels: Pixels | Mask, zlib_stream: bytes) -> bytes:
    height, width = pixels.shape
    return (
        _encode_header(width, height, 8 * pixels.itemsize)
        + _encode_chunk(b"IDAT" + zlib_stream)
        + _END
    )


@functools.lru_cache(maxsize=2048)
def _encode_header(width: int, height: int, bits: int) -> bytes:
    return _SIGNATURE + _encode_chunk(struct.pack(">4sIIB4x", b"IHDR", width, height, bits))


def _encode_chunk(type_and_data: bytes) -> bytes:
    return (
        (len(type_and_data) - 4).to_bytes(4) + type_and_data + zlib.crc32(type_and_data).to_bytes(4)
    )


_END = _encode_chunk(b"IEND")
