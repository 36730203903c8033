"""Infers the number of significant bits in 16-bit image files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from linesim.domain.records import MAX_BIT_DEPTH, Pixels
from linesim.errors import ImageFileError
from linesim.images.decoding import decode_image, read_header
from linesim.images.stored import StoredImage

# A darker image is no evidence of a 10-bit camera, and at 10 bits a dead lamp could appear lit.
_MIN_10_BIT_LEVEL = 128


def select_bit_depth(max_level: int, min_bit_depth: int = 8) -> int:
    """Return `min_bit_depth` if it is above 8 and holds `max_level`, else 10, 12, 14 or 16.

    >>> [select_bit_depth(level) for level in (40, 1023, 1024, 4096, 16384)]
    [12, 10, 12, 14, 16]
    """
    candidates = (min_bit_depth, 10 if max_level >= _MIN_10_BIT_LEVEL else 12, 12, 14, 16)
    return next(bits for bits in candidates if bits > 8 and max_level < 2**bits)


def infer_bit_depth(pixels: Pixels, min_bit_depth: int = 8) -> int:
    """Return 8 for uint8, else the bit depth that the brightest of `pixels` needs."""
    return 8 if pixels.dtype == np.uint8 else select_bit_depth(int(pixels.max()), min_bit_depth)


def infer_common_bit_depth(paths: Iterable[Path], min_bit_depth: int = 8) -> int | None:
    """Return the bit depth that the brightest 16-bit file needs, or None if there is no such file.

    A common depth keeps a dark image from being assigned too few bits.
    """
    max_level, bit_depth = 0, None
    for path in paths:
        if bit_depth != MAX_BIT_DEPTH and read_header(path).bit_depth is None:
            max_level = max(max_level, int(decode_image(path).pixels.max()))
            bit_depth = select_bit_depth(max_level, min_bit_depth)
    return bit_depth


def resolve_bit_depth(
    path: Path, image: StoredImage, source_bit_depth: int | None, min_bit_depth: int
) -> int:
    """Return the bit depth in the file's header, else `source_bit_depth`, else the inferred one."""
    if image.bit_depth or not source_bit_depth:
        return image.bit_depth or infer_bit_depth(image.pixels, min_bit_depth)
    if (max_level := int(image.pixels.max())) >= 2**source_bit_depth:
        raise ImageFileError(
            path,
            f"has the gray level {max_level}, which exceeds source.bit_depth = {source_bit_depth}; "
            "raise that setting, or leave it unset",
        )
    return source_bit_depth
