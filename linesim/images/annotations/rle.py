"""Decodes COCO's run-length encoding: alternating runs of 0 and 1, in column-major order."""

import numpy as np

from linesim.domain.records import Box
from linesim.images.annotations.records import Annotation, crop_to_annotation
from linesim.images.stored import MAX_IMAGE_PX


def decode_rle(counts: str | list[int], height: int, width: int) -> Annotation:
    """Return the set pixels. Only the columns that contain some are expanded.

    >>> decode_rle([4, 2, 3], 3, 3).box
    Box(x=1, y=1, width=1, height=2)
    """
    if not 0 < height * width <= MAX_IMAGE_PX:
        raise ValueError(f"an RLE size must be 1 to {MAX_IMAGE_PX:,} px, got {width}×{height}")
    runs = _decompress_counts(counts) if isinstance(counts, str) else list(counts)
    if sum(runs) != height * width or min(runs) < 0:
        raise ValueError(f"the RLE counts do not add up to its size of {width}×{height} px")
    left, runs[0] = divmod(runs[0], height)
    if len(runs) % 2 and len(runs) > 1:
        runs[-1] %= height
    columns = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height)
    if not columns.size:
        return Annotation(Box(0, 0, 0, 0))
    return crop_to_annotation(np.ascontiguousarray(columns.T), Box(left, 0, len(columns), height))


def _decompress_counts(text: str) -> list[int]:
    """Parse signed numbers with 5 bits and a continuation bit per character, low bits first.

    From the fourth on, each number is the difference from the previous run of the same value.
    """
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        value, shift = value | (code & 0x1F) << shift, shift + 5
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
