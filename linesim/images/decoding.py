"""Decodes image files at their full bit depth, or rejects them. The content selects the format.

For formats other than TIFF, Pillow reads the header and validates the file, because OpenCV fails
silently. OpenCV decodes it, because Pillow truncates 16-bit color to 8 bits and needs three times
the image's memory.
"""

import contextlib
import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from linesim.domain.records import Pixels
from linesim.errors import ImageFileError
from linesim.images.jpeg import validate_jpeg
from linesim.images.orientation import Orientation, parse_orientation
from linesim.images.stored import ImageHeader, StoredImage, is_uniform, validate_layout

_TIFF_BYTE_ORDER_MARKS = (b"II", b"MM")
_READ_FLAGS = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION

Image.MAX_IMAGE_PIXELS = None  # `validate_layout` enforces the limit instead
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def read_header(path: Path) -> ImageHeader:
    """Return the header without decoding the pixels. Rejects oversized and multi-page images."""
    if _is_tiff(path):
        from linesim.images.tiff import read_tiff_header  # importing tifffile is slow

        return read_tiff_header(path)
    with _open_image(path) as image:
        orientation = _read_orientation(image)
        size = orientation.orient_size(image.height, image.width)
        return ImageHeader(*size, _get_bit_depth(image), orientation)


def decode_image(path: Path) -> StoredImage:
    """Return the pixels as uint8 or uint16, or the alpha channel if only that is not uniform."""
    if _is_tiff(path):
        from linesim.images.tiff import decode_tiff

        return decode_tiff(path)
    with _open_image(path) as image:
        bit_depth, has_alpha = _get_bit_depth(image), image.has_transparency_data
        orientation = _read_orientation(image)
        pixels = _decode_pixels(path, image)
    if has_alpha and is_uniform(pixels):
        with _open_image(path) as image:
            alpha = np.array(image.convert("RGBA").getchannel("A"))
        if not is_uniform(alpha):
            pixels, bit_depth = alpha, 8
    return StoredImage(orientation.orient_pixels(pixels), bit_depth)


def decode_palette_image(path: Path) -> tuple[Pixels, Pixels] | None:
    """Return the indices and the (n, 3) RGB palette, or None if the image has no palette."""
    if _is_tiff(path):
        return None
    with _open_image(path) as image:
        if image.mode != "P":
            return None
        orientation = _read_orientation(image)
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        return orientation.orient_pixels(np.array(image)), palette


def _read_orientation(image: Image.Image) -> Orientation:
    if "exif" not in image.info:  # `getexif` would decode a PNG to search for a later chunk
        return Orientation()
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, struct.error):
        return parse_orientation(image.getexif().get(ExifTags.Base.Orientation))
    return Orientation()  # the pixels are valid even if the metadata is not


def _is_tiff(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(2) in _TIFF_BYTE_ORDER_MARKS
    except OSError as error:
        raise ImageFileError.from_decoder_error(path, error) from error


@contextlib.contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path` and validate its header. Decoding errors become `ImageFileError`."""
    try:
        with Image.open(path, formats=("PNG", "BMP", "JPEG", "GIF")) as image:
            has_several_pages = image.format != "MPO" and getattr(image, "is_animated", False)
            validate_layout(path, image.height, image.width, has_several_pages)
            yield image
    except (OSError, SyntaxError, ValueError, TypeError, IndexError, struct.error) as error:
        raise ImageFileError.from_decoder_error(path, error) from error


def _get_bit_depth(image: Image.Image) -> int | None:
    """For color, only the tile's raw mode shows that a channel has 16 bits."""
    is_16_bit = image.mode.startswith("I") or ";16" in str(getattr(image, "tile", ""))
    return None if is_16_bit and image.format == "PNG" else 8


def _decode_pixels(path: Path, image: Image.Image) -> Pixels:
    if image.format == "GIF":  # OpenCV replaces the color of transparent pixels
        image.info.pop("transparency", None)
        return np.array(image.convert("RGB"))
    if image.format in ("JPEG", "MPO"):
        validate_jpeg(data := path.read_bytes())
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), _READ_FLAGS)
    else:
        image.verify()
        # Only `imread` with a destination argument avoids a copy of the result. The path is passed
        # as bytes, because it may not be valid UTF-8.
        pixels = cv2.imread(os.fsencode(path), None, _READ_FLAGS)  # type: ignore[call-overload]
    if pixels is None:
        raise ValueError("OpenCV cannot decode the image")
    if pixels.ndim == 3:
        cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels)
    return np.asarray(pixels)
