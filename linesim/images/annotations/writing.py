"""Writes detected defects as a data set, without replacing any file."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from linesim.errors import InputError
from linesim.images.annotations.coco import write_coco
from linesim.images.annotations.records import AnnotatedImage
from linesim.images.annotations.yolo import write_yolo
from linesim.images.crops import require_empty_directory
from linesim.images.files import make_absolute
from linesim.util.writing import write_atomically


class AnnotationWriter:
    """The constructor validates the destination, so that an error precedes any slow work."""

    def __init__(
        self, format_name: str, output_path: Path | None, image_paths: Sequence[Path]
    ) -> None:
        self._is_coco = format_name == "coco"
        expected = "FILE.json" if self._is_coco else "DIRECTORY"
        if output_path is None:
            raise InputError(f"--format {format_name} requires --out {expected}")
        if self._is_coco and (output_path.is_dir() or not output_path.suffix):
            output_path /= "annotations.json"
        if output_path.is_file():
            raise InputError(f"{output_path} exists; remove it, or set --out to a new {expected}")
        if self._is_coco != (output_path.suffix.lower() == ".json"):
            raise InputError(f"--format {format_name} requires --out {expected}, got {output_path}")
        require_empty_directory(output_path)
        self._path, self._names = output_path, self._name_images(image_paths)

    def _name_images(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Return each path relative to the deepest directory that contains all of `paths`."""
        absolute = {path: make_absolute(path) for path in paths}
        root = os.path.commonpath(path.parent for path in absolute.values())
        paths_by_stem: dict[Path, Path] = {}
        for path in () if self._is_coco else absolute.values():
            if (other := paths_by_stem.setdefault(path.with_suffix(""), path)) != path:
                raise InputError(
                    f"{other} and {path} would share a label file; rename one, or use --format coco"
                )
        return {path: full.relative_to(root).as_posix() for path, full in absolute.items()}

    def write_images(self, images: Sequence[AnnotatedImage], classes: Sequence[str] = ()) -> None:
        """Write `images`. `classes` get the first indices, whether or not they occur."""
        images_by_name = {self._names[image.path]: image for image in images}
        labels = {str(defect.label) for image in images for defect in image.defects}
        classes = [*classes, *sorted(labels.difference(classes))]
        if self._is_coco:
            with write_atomically(self._path) as file:
                write_coco(file, images_by_name, classes)
            return
        # A partial data set would have clean images in place of defective ones.
        self._path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._path) as staging:
            write_yolo(Path(staging), images_by_name, classes)
            for child in sorted(Path(staging).iterdir(), reverse=True):
                child.move_into(self._path)
