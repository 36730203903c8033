"""Finding, reading and writing image files at their full bit depth."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns

from linesim.domain.records import Pixels
from linesim.errors import InputError
from linesim.images.color import convert_to_gray
from linesim.images.decoding import decode_image, read_header

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".btf", ".bmp", ".jpg", ".jpeg", ".jfif", ".gif")

_UNSUPPORTED_SUFFIXES = (".avif", ".heic", ".jp2", ".pbm", ".pgm", ".ppm", ".webp")
_SYSTEM_DIRECTORIES = ("$RECYCLE.BIN", "@eaDir", "lost+found", "System Volume Information")


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Return `paths`, with each directory expanded recursively to its images in natural order."""
    image_paths = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist; specify an image file or a directory")
        image_paths += _list_images(path) if path.is_dir() else [path]
    return image_paths


def list_files(directory: Path) -> list[Path]:
    return list(_walk_files(directory, [directory.resolve()]))


def _list_images(directory: Path) -> list[Path]:
    files = list_files(directory)
    if not (images := [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]):
        raise InputError(f"no images in {directory}; expected PNG, TIFF, BMP, JPEG or GIF files")
    if unsupported := [file for file in files if file.suffix.lower() in _UNSUPPORTED_SUFFIXES]:
        log.warning(
            "skipped %d image(s) in unsupported formats, such as %s; "
            "save them as PNG, TIFF, BMP or JPEG",
            len(unsupported),
            unsupported[0],
        )
    return natsorted(images, alg=ns.PATH | ns.IGNORECASE)


def _walk_files(directory: Path, visited_roots: list[Path]) -> Iterator[Path]:
    """Yield the files under `directory`, except hidden files and those in system directories.

    A symbolic link to a directory is followed unless its target overlaps one of `visited_roots`.
    """
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        path = directory / entry.name
        if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
            continue
        if not entry.is_dir():
            yield path
        elif not entry.is_symlink():
            yield from _walk_files(path, visited_roots)
        elif not any(
            path.resolve().is_relative_to(root) or root.is_relative_to(path.resolve())
            for root in visited_roots
        ):
            visited_roots.append(path.resolve())
            yield from _walk_files(path, visited_roots)


def make_absolute(path: Path) -> Path:
    """Return `path` without `..`. A link that follows the last `..` keeps its name and parents."""
    if ".." not in path.parts:
        return path.absolute()
    end = len(path.parts) - path.parts[::-1].index("..")
    return Path(*path.parts[:end]).resolve().joinpath(*path.parts[end:])


def format_path(path: Path) -> str:
    """Return `path` as valid Unicode, with backslash escapes for bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def normalize_name(name: str) -> str:
    """Return `name` in NFC form with plain spaces. macOS, for example, decomposes accents.

    >>> normalize_name("e\\u0301clat\\xa0fin") == "éclat fin"
    True
    """
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the height and width from the header. Rejects oversized and multi-page images."""
    return read_header(path)[:2]


def read_image(path: str | Path) -> Pixels:
    """Return the gray levels in `path` as uint8 or uint16. Color is converted to luminance."""
    return convert_to_gray(decode_image(Path(path)).pixels)


def encode_png(pixels: Pixels) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()


def decode_png(data: bytes) -> Pixels:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED))


def write_image(path: Path, pixels: Pixels) -> None:
    """Write `pixels` in the format of the suffix of `path`, which must be lossless for them."""
    suffixes = (".png", ".tif", ".tiff") + ((".bmp",) if pixels.dtype == np.uint8 else ())
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"{path} cannot store {pixels.dtype} pixels losslessly; "
            f"use one of the suffixes {', '.join(suffixes)}"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].data)
