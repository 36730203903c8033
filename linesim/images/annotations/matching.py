"""Assigns the annotation files of a directory to its images.

Every annotation must be accounted for, because an image whose annotation is missed counts as clean.
"""

import functools
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from linesim.errors import InputError
from linesim.images.annotations import layout
from linesim.images.annotations.class_names import CLASS_LIST_NAME, find_yolo_classes
from linesim.images.annotations.coco import read_coco
from linesim.images.annotations.coco_matching import find_split_names, match_coco_images
from linesim.images.annotations.documents import Document
from linesim.images.annotations.labelme import read_labelme
from linesim.images.annotations.voc import read_voc
from linesim.images.annotations.yolo import read_yolo
from linesim.images.files import IMAGE_SUFFIXES, list_files, make_absolute, normalize_name

log = logging.getLogger(__name__)

_SUPPORTED_FORMATS = "masks, Pascal VOC, YOLO, COCO or labelme"


@dataclass(slots=True)
class ImageFiles:
    """An image with its annotations."""

    path: Path
    masks: list[Path]
    documents: list[Document] = field(default_factory=list)

    @property
    def is_annotated(self) -> bool:
        return bool(self.masks or self.documents)


def match_annotations(directory: Path) -> list[ImageFiles]:
    """Return the images under `directory` in natural order, each with its annotations."""
    return _Matcher(directory).match_files()


class _Matcher:
    """All paths in its attributes are absolute."""

    def __init__(self, directory: Path) -> None:
        self._root, self._finder = make_absolute(directory), layout.AnnotationFinder()
        images, masks = self._finder.split_images(directory)
        self._masks = {make_absolute(path) for path in masks}
        self._images = {make_absolute(path): ImageFiles(path, []) for path in images}
        self._image_directories = {path.parent for path in self._images}
        self._images_by_stem = defaultdict(list)
        for path in self._images:
            self._images_by_stem[normalize_name(path.stem)].append(path)
        self._find_classes = functools.cache(find_yolo_classes)
        self._owners: dict[Path, Path] = {}
        self._orphans: list[str] = []
        self._unrecognized: list[Path] = []

    def match_files(self) -> list[ImageFiles]:
        for image in self._images:
            self._match_by_name(image)
        if self._root.is_file():
            return list(self._images.values())
        own_files = self._list_own_files()
        for path in sorted(own_files - self._owners.keys()):
            if path.suffix.lower() != ".json" or not self._match_coco(path, is_own=True):
                self._match_leftover(path)
        for path in sorted(self._list_nearby_json_files() - own_files - self._owners.keys()):
            self._match_coco(path, is_own=self._is_same_split(path))
        self._drop_detector_output()
        self._report_unmatched()
        return list(self._images.values())

    def _match_by_name(self, image: Path) -> None:
        files = self._images[image]
        files.masks = [mask for mask in self._finder.find_masks(image) if mask not in self._images]
        documents = {path: self._read_document(path) for path in self._finder.find_documents(image)}
        for path, document in documents.items():
            if document:
                files.documents.append(document)
            elif path.parent != image.parent and not (path.suffix == ".json" and read_coco(path)):
                raise InputError(f"{path} is not {_SUPPORTED_FORMATS}; convert or remove it")
        for path in (*files.masks, *(document.path for document in files.documents)):
            if (owner := self._owners.setdefault(path, image)).parent != image.parent:
                raise InputError(
                    f"{path} could annotate {owner} or {image}; give the images distinct names"
                )

    def _read_document(self, path: Path) -> Document | None:
        match path.suffix.lower():
            case ".xml":
                return read_voc(path)
            case ".json":
                return read_labelme(path)
            case ".txt" if not CLASS_LIST_NAME.fullmatch(path.name.lower()):
                return read_yolo(path, self._find_classes)
        return None

    def _list_own_files(self) -> set[Path]:
        """Return the files under the root, and in its counterparts if it is like `images`."""
        files = set(list_files(self._root))
        if any(map(layout.IMAGE_DIRECTORY.fullmatch, self._root.parts[-2:])):
            for directory in self._finder.find_directories(self._root):
                if not directory.is_relative_to(self._root):
                    files.update(counterparts := list_files(directory))
                    self._masks.update(
                        path for path in counterparts if path.suffix.lower() in IMAGE_SUFFIXES
                    )
        return files - self._images.keys()

    def _list_nearby_json_files(self) -> set[Path]:
        """Return the files that may be COCO for a root like `images` or `train2017`."""
        ancestors = self._root.parents[: 1 + self._is_image_directory(self._root.parent)]
        directories = [
            child
            for ancestor in ancestors
            for child in ancestor.glob("*/")
            if layout.ANNOTATION_DIRECTORY.fullmatch(child.name)
        ]
        if self._is_image_directory(self._root):
            directories.append(self._root.parent)
        return {path for directory in directories for path in directory.glob("[!.]*.json")}

    @staticmethod
    def _is_image_directory(directory: Path) -> bool:
        return bool(layout.IMAGE_DIRECTORY.fullmatch(directory.name))

    def _is_same_split(self, coco_path: Path) -> bool:
        splits = find_split_names(self._root.name)
        return self._is_image_directory(self._root) or bool(
            splits & find_split_names(coco_path.stem)
        )

    def _match_coco(self, path: Path, is_own: bool) -> bool:
        """Return whether `path` is COCO. Unless `is_own`, it may also list other images."""
        if (entries := read_coco(path)) is None:
            return False
        for file_name, document, image in match_coco_images(path, entries, self._images_by_stem):
            if image:
                self._images[image].documents.append(document)
            elif is_own and document.shapes and not document.is_detector_output:
                self._orphans.append(f"{file_name} in {path}")
        return True

    def _match_leftover(self, path: Path) -> None:
        """Assign a file from a directory without images to the only image of its name."""
        images = [
            image
            for stem in layout.list_image_stems(path)
            for image in self._images_by_stem.get(stem, ())
        ]
        document = None
        if path not in self._masks:
            try:
                document = self._read_document(path)
            except InputError:
                if images:  # otherwise it may be any file, such as a log
                    raise
            if not document:
                self._unrecognized.append(path)
                return
        if len(images) != 1 or path.parent in self._image_directories:
            if not document or document.shapes:
                self._orphans.append(str(path))
        elif document:
            self._images[images[0]].documents.append(document)
        elif not self._images[images[0]].masks or (
            self._images[images[0]].masks[0].parent == path.parent
        ):
            self._images[images[0]].masks.append(path)

    def _drop_detector_output(self) -> None:
        """Keep the output of `detect` from being mixed with a user's annotations."""
        images = self._images.values()
        if any(
            image.masks or not all(document.is_detector_output for document in image.documents)
            for image in images
        ):
            for image in images:
                image.documents = [item for item in image.documents if not item.is_detector_output]

    def _report_unmatched(self) -> None:
        unannotated = [image.path for image in self._images.values() if not image.is_annotated]
        if self._orphans:
            problem = (
                f"{len(self._orphans)} annotation(s) match no image, such as {self._orphans[0]}"
            )
            if unannotated:
                raise InputError(
                    f"{problem}, while images such as {unannotated[0]} have none and would count "
                    "as clean; name each annotation after its image, or remove it"
                )
            log.warning("%s; they are skipped", problem)
        suspects = [
            path
            for path in self._unrecognized
            if layout.is_named_like_annotations(path) or path.suffix.lower() in (".csv", ".xml")
        ]
        if suspects and len(unannotated) == len(self._images):
            log.warning(
                "%s is not %s, so no image has an annotation", suspects[0], _SUPPORTED_FORMATS
            )
