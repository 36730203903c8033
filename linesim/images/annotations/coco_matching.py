"""Finds the image file that each `file_name` in a COCO file refers to."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from linesim.errors import InputError
from linesim.images.annotations.documents import Document
from linesim.images.annotations.layout import ANNOTATION_DIRECTORY
from linesim.images.files import normalize_name

_SPLIT_NAME = re.compile(r"(?<![a-z])(train|val|test)(ing|id|idation)?(?![a-z])", re.IGNORECASE)


def match_coco_images(
    path: Path, entries: Sequence[tuple[str, Document]], images_by_stem: Mapping[str, list[Path]]
) -> Iterator[tuple[str, Document, Path | None]]:
    """Yield each of the `entries` of the file at `path` with its image, or None if it is missing.

    The image is the one whose path shares the longest ending with `file_name`. Entries for existing
    files that are not in `images_by_stem` are omitted.
    """
    is_in_subdirectory = ANNOTATION_DIRECTORY.fullmatch(path.parent.name)
    base = path.parents[1] if is_in_subdirectory else path.parent
    splits, matches = find_split_names(path.stem), dict[Path, str]()
    for file_name, document in entries:
        name = PureWindowsPath(normalize_name(file_name))  # accepts either separator
        candidates = images_by_stem.get(name.stem, [])
        locations = (directory / name.as_posix() for directory in (base, base / "images"))
        if (exact := next(filter(os.path.isfile, locations), None)) and exact not in candidates:
            continue
        ranks = {
            image: (image == exact, image.is_relative_to(base), *_rank_image(image, name))
            for image in candidates
            if not (splits and (others := _find_image_splits(image, base)) and not others & splits)
        }
        best = [image for image, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) > 1:
            raise InputError(
                f"{file_name} in {path} could be {best[0]} or {best[1]}; "
                "include the directory in its file_name"
            )
        if best and matches.setdefault(best[0], file_name) != file_name:
            raise InputError(
                f"{matches[best[0]]} and {file_name} in {path} both match {best[0]}; "
                "restore the directories that their file_name states"
            )
        yield file_name, document, best[0] if best else None


def find_split_names(text: str) -> set[str]:
    """Return which of `train`, `val` and `test` occur in `text` as words.

    >>> find_split_names("instances_val2017"), find_split_names("latest")
    ({'val'}, set())
    """
    return {match[1].lower() for match in _SPLIT_NAME.finditer(text)}


def _find_image_splits(image: Path, base: Path) -> set[str]:
    return find_split_names(str(image.parent.relative_to(base, walk_up=True)))


def _rank_image(image: Path, name: PureWindowsPath) -> tuple[int, bool]:
    """Return the number of trailing directories in common, and whether the suffixes are equal."""
    pairs = zip(reversed(image.parent.parts), reversed(name.parent.parts), strict=False)
    common = itertools.takewhile(lambda pair: normalize_name(pair[0]) == pair[1], pairs)
    return len(list(common)), image.suffix == name.suffix
