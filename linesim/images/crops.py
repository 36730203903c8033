"""Samples as PNG files. A text chunk stores the pixel size and bit depth inside the crop's file."""

import re
from pathlib import Path

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from linesim.domain.records import Sample
from linesim.errors import InputError
from linesim.images.masks import mask_to_image

_METADATA_KEY = "linesim"
_METADATA_PATTERN = re.compile(r"pixel_mm=(\d[\d.e+-]*) bit_depth=(8|9|1[0-6])")


def require_empty_directory(directory: Path) -> None:
    """Reject a `directory` with content, where one crop could end up under two classes."""
    if directory.is_dir() and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty; set --out to a new directory")


def write_sample(path: Path, sample: Sample) -> None:
    """Write the crop to `path`, and the mask to `<stem>_mask.png` in the same directory."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(_METADATA_KEY, f"pixel_mm={sample.pixel_mm} bit_depth={sample.bit_depth}")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(sample.crop).save(path, pnginfo=metadata, compress_level=1)
    Image.fromarray(mask_to_image(sample.mask)).save(path.with_stem(f"{path.stem}_mask"))


def read_crop_metadata(path: Path) -> tuple[float, int] | None:
    """Return the `pixel_mm` and `bit_depth` that `write_sample` stored in `path`, or None.

    The file's DPI is ignored, because it is rarely accurate.
    """
    try:
        with Image.open(path, formats=("PNG",)) as image:
            match = _METADATA_PATTERN.fullmatch(str(image.info.get(_METADATA_KEY)))
    except UnidentifiedImageError:
        return None
    return (float(match[1]), int(match[2])) if match else None
