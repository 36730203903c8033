"""Which files in a directory are images, and which annotation files belong to each."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from linesim.images.annotations.mask_files import has_mask_levels
from linesim.images.files import IMAGE_SUFFIXES, find_images, make_absolute, normalize_name

DOCUMENT_SUFFIXES = (".json", ".txt", ".xml")
IMAGE_DIRECTORY = re.compile(r"((source|raw|jpeg|train|val|test)[-_ ]?)?(images?|imgs?)", re.I)
ANNOTATION_DIRECTORY = re.compile(
    r"(.*[-_ ])?(masks?|gt|ground[-_ ]?truths?|annotations?|labels?)([-_ ]?images)?"
    r"|segmentation(class|object)(png|aug)?",
    re.IGNORECASE,
)

_PREVIEW_DIRECTORY = re.compile(r"(Segmentation(Class|Object)|Annotations)Visualization")
_MASK_AFFIX = re.compile(r"[-_. ](mask|gt|label|seg)\d*$|^mask[-_]", re.IGNORECASE)
_ANNOTATION_NAME = re.compile(r"annotation|instances|coco|labels", re.IGNORECASE)
_SEARCHED_ANCESTOR_COUNT = 3  # includes the image's own directory


def find_images_without_masks(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, with each directory expanded to those of its images that are not masks.

    A directory that contains only masks is taken for a set of silhouettes.
    """
    finder = AnnotationFinder()
    return [image for path in paths for image in finder.split_images(path)[0]]


def is_named_like_annotations(path: Path) -> bool:
    return bool(
        _ANNOTATION_NAME.search(path.stem) or ANNOTATION_DIRECTORY.fullmatch(path.parent.name)
    )


def list_image_stems(annotation_path: Path) -> set[str]:
    """Return the stems that the image of `annotation_path` may have.

    >>> sorted(list_image_stems(Path("a.jpg.json"))), sorted(list_image_stems(Path("a_gt.png")))
    (['a', 'a.jpg'], ['a', 'a_gt'])
    """
    stem = normalize_name(annotation_path.stem)
    base, dot, suffix = (short := _MASK_AFFIX.sub("", stem)).rpartition(".")
    return {stem, base if dot + suffix.lower() in IMAGE_SUFFIXES else short}


class AnnotationFinder:
    """Finds files next to an image, or in nearby directories such as `masks` and `labels`."""

    def __init__(self) -> None:
        self._index_directory = functools.cache(_index_directory)
        self._has_mask_levels = functools.cache(has_mask_levels)
        self._is_in_mask_directory = functools.cache(_is_in_mask_directory)
        self.find_directories = functools.cache(_find_annotation_directories)

    def split_images(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """Return the images and the masks under `directory`, which may also be one image file."""
        paths, paths_by_stem = find_images([directory]), defaultdict(list)
        if not directory.is_dir():
            return paths, []
        for path in paths:
            paths_by_stem[path.with_suffix("")].append(path)
        images, masks = list[Path](), list[Path]()
        for path in paths:
            names, group = (
                path.relative_to(directory).parts[:-1],
                paths_by_stem[path.with_suffix("")],
            )
            if any(map(_PREVIEW_DIRECTORY.fullmatch, names)):
                continue
            if _MASK_AFFIX.search(path.stem) or any(map(ANNOTATION_DIRECTORY.fullmatch, names)):
                is_mask = self._is_mask(make_absolute(path))
            else:
                is_mask = (
                    len(group) > 1
                    and self._is_mask(make_absolute(path))
                    and not all(self._is_mask(make_absolute(other)) for other in group)
                )
            (masks if is_mask else images).append(path)
        return (images, masks) if images else (paths, [])

    def find_masks(self, image: Path) -> list[Path]:
        """Return the absolute paths of the masks of `image` in the nearest directory with any."""
        image = make_absolute(image)
        for directory in (image.parent, *self.find_directories(image.parent)):
            if masks := [
                path
                for path in self._list_candidates(directory, image)
                if path.suffix.lower() in IMAGE_SUFFIXES and self._is_mask(path)
            ]:
                return masks
        return []

    def find_documents(self, image: Path) -> list[Path]:
        """Return the absolute paths of the XML, JSON and text files named after `image`."""
        image = make_absolute(image)
        stem = normalize_name(image.stem)
        return [
            path
            for directory in (image.parent, *self.find_directories(image.parent))
            for path in self._list_candidates(directory, image)
            if path.suffix.lower() in DOCUMENT_SUFFIXES
            # `a_label.xml` belongs to `a_label.png`, if that exists, instead of to `a.png`.
            and (normalize_name(path.stem) == stem or not self._has_namesake(path, image.parent))
        ]

    def _has_namesake(self, path: Path, image_directory: Path) -> bool:
        return any(
            other.stem == path.stem and other.suffix.lower() in IMAGE_SUFFIXES
            for other in self._list_candidates(image_directory, path)
        )

    def _is_mask(self, path: Path) -> bool:
        return self._is_in_mask_directory(path.parent) or self._has_mask_levels(path)

    def _list_candidates(self, directory: Path, image: Path) -> list[Path]:
        paths = self._index_directory(directory).get(normalize_name(image.stem), ())
        return [path for path in paths if path != image]


def _index_directory(directory: Path) -> dict[str, list[Path]]:
    """Group the files in `directory` by the stems of the images that they may annotate."""
    paths_by_stem = defaultdict(list)
    for path in sorted(directory.glob("[!.]*.*")):
        for stem in list_image_stems(path):
            paths_by_stem[stem].append(path)
    return paths_by_stem


def _is_in_mask_directory(directory: Path) -> bool:
    """Whether `directory` is in one like `masks` next to one like `images`, so is not a class."""
    return any(
        ANNOTATION_DIRECTORY.fullmatch(ancestor.name)
        and any(IMAGE_DIRECTORY.fullmatch(sibling.name) for sibling in ancestor.parent.glob("*/"))
        for ancestor in (directory, directory.parent)
    ) and not IMAGE_DIRECTORY.fullmatch(directory.name)


def _find_annotation_directories(directory: Path) -> list[Path]:
    """Return the annotation directories for the images in `directory`, nearest first.

    An annotation directory may mirror the subdirectories of the images.
    """
    directories = []
    for depth, ancestor in enumerate((directory, *directory.parents)):
        parts = directory.relative_to(ancestor).parts
        if depth >= _SEARCHED_ANCESTOR_COUNT and not IMAGE_DIRECTORY.fullmatch(parts[0]):
            continue
        for child in sorted(ancestor.glob("*/")):
            if ANNOTATION_DIRECTORY.fullmatch(child.name) and not directory.is_relative_to(child):
                mirrors = [child.joinpath(*parts[start:]) for start in (0, 1)]
                directories += [mirror for mirror in mirrors if mirror.is_dir()]
    return list(dict.fromkeys(directories))
