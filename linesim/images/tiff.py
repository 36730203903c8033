"""Reads TIFF files with tifffile, which returns samples as stored and tolerates damaged data."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from linesim.domain.records import MAX_BIT_DEPTH, MIN_BIT_DEPTH, Pixels
from linesim.errors import ImageFileError
from linesim.images.jpeg import validate_jpeg
from linesim.images.orientation import Orientation, parse_orientation
from linesim.images.stored import ImageHeader, StoredImage, is_uniform, validate_layout

_BUFFER_BYTES = 2**24
_MAX_OVERSIZED_TILE_PX = 2**24
_MIN_THUMBNAIL_REDUCTION = 2
_GRAY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_COMPRESSIONS_WITHOUT_CHECKSUM = (
    *(COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD),
    *(COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4),
)
_ZEROED_SECTOR = bytes(512)


def read_tiff_header(path: Path) -> ImageHeader:
    with _open_main_page(path) as page:
        orientation = _get_orientation(page)
        size = orientation.orient_size(page.imagelength, page.imagewidth)
        return ImageHeader(*size, _get_bit_depth(page), orientation)


def decode_tiff(path: Path) -> StoredImage:
    with _open_main_page(path) as page:
        _validate_segments(page)
        pixels = _get_orientation(page).orient_pixels(_decode_page(page))
        return StoredImage(pixels, _get_bit_depth(page))


@contextlib.contextmanager
def _open_main_page(path: Path) -> Iterator[TiffPage]:
    """Yield the full-resolution image. Any failure of the library becomes `ImageFileError`."""
    try:
        with _raise_logged_errors(), TiffFile(path) as file:
            page = _select_main_page(path, file)
            _validate_format(path, page)
            yield page
    except ImageFileError:
        raise
    except Exception as error:  # a damaged tag can raise any type from tifffile or a codec
        raise ImageFileError.from_decoder_error(path, error) from error


@contextlib.contextmanager
def _raise_logged_errors() -> Iterator[None]:
    """Suppress tifffile's log in this thread. It logs an error where it pads or skips data."""
    thread_id = threading.get_ident()
    errors = []

    def filter_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id and record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.thread != thread_id

    tifffile.logger().addFilter(filter_record)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(filter_record)
    if errors:
        raise ValueError(errors[0])


def _select_main_page(path: Path, file: TiffFile) -> TiffPage:
    """Return the largest page. All others must be thumbnails or transparency masks."""
    pages = [page.aspage() for page in file.pages]
    if pages[0].is_reduced:  # in TIFF/EP, the image is a child of its thumbnail
        pages += [page.aspage() for page in pages[0].pages or ()]
    main = max(pages, key=lambda page: (page.imagelength * page.imagewidth, not page.is_mask))
    has_several_pages = main.imagedepth > 1 or not all(
        page is main or page.is_reduced or page.is_mask or _is_thumbnail(page, main)
        for page in pages
    )
    validate_layout(path, main.imagelength, main.imagewidth, has_several_pages)
    return main


def _is_thumbnail(page: TiffPage, main: TiffPage) -> bool:
    """Recognize a thumbnail by its size, because many programs do not set `NewSubfileType`."""
    return (
        page.imagelength * _MIN_THUMBNAIL_REDUCTION <= main.imagelength + 1
        and page.imagewidth * _MIN_THUMBNAIL_REDUCTION <= main.imagewidth + 1
    )


def _validate_format(path: Path, page: TiffPage) -> None:
    max_tile_px = max(page.imagelength * page.imagewidth * 4, _MAX_OVERSIZED_TILE_PX)
    if page.dtype is None or not page.size or page.tilelength * page.tilewidth > max_tile_px:
        raise ValueError("invalid sample format, image size or tile size")
    if page.dtype.kind not in "bu" or page.dtype.itemsize > 2:
        raise ImageFileError(path, f"has {page.dtype} pixels; save it with 8 to 16 unsigned bits")
    is_single_channel = page.photometric in (*_GRAY_PHOTOMETRICS, PHOTOMETRIC.PALETTE)
    if page.samplesperpixel not in ((1, 2) if is_single_channel else (3, 4, 5)):  # with alpha
        raise ImageFileError(
            path,
            f"has {page.samplesperpixel} channel(s) in an unsupported color space; "
            "save it as gray or RGB",
        )
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise ImageFileError(path, f"has the unsupported compression {name}; save it with Deflate")


def _get_orientation(page: TiffPage) -> Orientation:
    return parse_orientation(page.tags.valueof("Orientation"))


def _has_gray_or_rgb_samples(page: TiffPage) -> bool:
    if page.photometric == PHOTOMETRIC.YCBCR:  # the JPEG decoder converts it to RGB
        return page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    is_rgb = page.photometric == PHOTOMETRIC.RGB and isinstance(page.bitspersample, int)
    return is_rgb or page.photometric in _GRAY_PHOTOMETRICS


def _get_bit_depth(page: TiffPage) -> int | None:
    if not _has_gray_or_rgb_samples(page):
        return MIN_BIT_DEPTH
    return None if page.bitspersample == MAX_BIT_DEPTH else max(page.bitspersample, MIN_BIT_DEPTH)


def _validate_segments(page: TiffPage) -> None:
    """Raise `ValueError` for a strip or tile that is missing, or is damaged in a detectable way."""
    file = page.parent.filehandle
    for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True):
        if not (offset and byte_count) or offset + byte_count > file.size:
            raise ValueError(f"the segment at offset {offset} is missing or truncated")
    if page.compression not in (*_COMPRESSIONS_WITHOUT_CHECKSUM, COMPRESSION.JPEG):
        return
    for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        data = file.read(byte_count)
        if page.compression == COMPRESSION.JPEG:
            # Join the streams without the tables' end marker and the segment's start marker.
            validate_jpeg(page.jpegtables[:-2] + data[2:] if page.jpegtables else data)
        elif _ZEROED_SECTOR in data:  # an encoder would have compressed it
            raise ValueError(f"the segment at offset {offset} has a zeroed sector")


def _decode_page(page: TiffPage) -> Pixels:
    """Return the gray or RGB pixels of `page` in stored order."""
    is_palette = page.photometric == PHOTOMETRIC.PALETTE
    if not (is_palette or _has_gray_or_rgb_samples(page)):
        return _decode_with_libtiff(page)
    planes = page.asarray(squeeze=False, maxworkers=1, buffersize=_BUFFER_BYTES)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    if samples.dtype == bool:
        samples = samples.astype(np.uint8)
    if is_palette:
        return _apply_palette(samples[..., 0], np.asarray(page.colormap))
    pixels = samples[..., 0] if page.photometric in _GRAY_PHOTOMETRICS else samples[..., :3]
    max_level = 2**page.bitspersample - 1
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels ^= max_level
    if page.bitspersample < MIN_BIT_DEPTH:
        samples[:] = samples.astype(np.uint16) * 255 // max_level
    has_alpha = page.extrasamples and page.extrasamples[-1] in _ALPHA_SAMPLES
    if has_alpha and is_uniform(pixels) and not is_uniform(samples[..., -1]):
        return samples[..., -1]
    return pixels


def _apply_palette(indices: Pixels, colormap: Pixels) -> Pixels:
    """The standard specifies a 16-bit `colormap`, but some programs write 8-bit values."""
    colors = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8)
    return np.asarray(colors.T[indices])


def _decode_with_libtiff(page: TiffPage) -> Pixels:
    """Convert a color space such as CMYK, YCbCr or L*a*b* to 8-bit RGB."""
    file = page.parent.filehandle
    file.seek(0)
    pixels = imagecodecs.tiff_decode(file.read(), index=page.index, asrgb=True)[..., :3]
    _, row_step, column_step = _get_orientation(page)
    # libtiff applies the orientation's flips, but not its transposition.
    return np.asarray(pixels[::row_step, ::column_step])
