"""The header and pixels of an image file, as the decoders return them."""

from pathlib import Path
from typing import NamedTuple

from linesim.domain.records import MAX_SIDE_PX, Pixels
from linesim.errors import ImageFileError
from linesim.images.orientation import Orientation

MAX_IMAGE_PX = 1_000_000_000


class ImageHeader(NamedTuple):
    height: int
    width: int
    bit_depth: int | None
    """None for 16-bit samples, which often hold fewer significant bits."""
    orientation: Orientation
    """Already applied to `height` and `width`, and to the decoded pixels."""


class StoredImage(NamedTuple):
    pixels: Pixels
    """Gray levels of shape (height, width), or RGB of shape (height, width, 3)."""
    bit_depth: int | None
    """As in `ImageHeader`."""


def validate_layout(path: Path, height: int, width: int, has_several_pages: bool) -> None:
    """Raise `ImageFileError` for an oversized or multi-page image."""
    if width * height > MAX_IMAGE_PX or max(height, width) > MAX_SIDE_PX:
        raise ImageFileError(
            path,
            f"is {width}×{height} px, above the limit of {MAX_IMAGE_PX:,} px in "
            f"total and {MAX_SIDE_PX:,} px per side; split it into strips",
        )
    if has_several_pages:
        raise ImageFileError(path, "has several pages; save each page as a separate file")


def is_uniform(pixels: Pixels) -> bool:
    """Whether all pixels are equal. If only its color is uniform, an image is read from alpha."""
    return bool((pixels == pixels[0, 0]).all())
