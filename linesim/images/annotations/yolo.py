"""Reads and writes YOLO: a text file per image, with a row of normalized numbers per object."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from linesim.images.annotations.class_names import ClassNames
from linesim.images.annotations.documents import Document, Edges, Shape, report_format_errors
from linesim.images.annotations.records import AnnotatedImage

_NUMERIC_ROW = re.compile(rb"^[ \t]*[^\s,;]+([ \t,;]+[-+]?[\d.][\d.eE+-]*){2,}", re.MULTILINE)
_MAX_OVERHANG = 0.5  # beyond the image, as a fraction of its size


def read_yolo(path: Path, find_classes: Callable[[Path], ClassNames | None]) -> Document | None:
    """Return None if `path` is text of another kind. Without a class list, labels are indices."""
    content = path.read_bytes()
    with report_format_errors(path, "YOLO"):
        lines = content.decode("utf-8-sig", "replace").splitlines()
        rows = [(number, line.partition("#")[0].split()) for number, line in enumerate(lines, 1)]
        if not (rows := [(number, fields) for number, fields in rows if fields]):
            return Document(path, [])
        if not _NUMERIC_ROW.search(content.replace(b"\0", b"")):
            return None
        classes, shapes = find_classes(path.parent), []
        for number, fields in rows:
            try:
                shapes.append(_parse_row(fields, classes))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from error
    return Document(path, shapes, is_normalized=True)


def _parse_row(fields: list[str], classes: ClassNames | None) -> Shape:
    """Parse a class index, then a box or polygon, then an optional confidence."""
    index, *values = map(float, fields)
    if index < 0 or not index.is_integer():
        raise ValueError(f"expected a class index, got {fields[0]}")
    if len(values) < 4:
        raise ValueError(f"expected a class index and at least 4 numbers, got {len(values)}")
    points = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
    if not ((points >= -_MAX_OVERHANG) & (points <= 1 + _MAX_OVERHANG)).all():
        raise ValueError(f"expected coordinates from 0 to 1, got {' '.join(fields[1:9])}")
    label = classes.get_name(int(index)) if classes else str(int(index))
    if len(points) > 2:
        return Shape(label, polygons=(points,))
    center, size = points
    return Shape(label, Edges(*(center - size / 2), *(center + size / 2)))


def write_yolo(
    directory: Path, images: Mapping[str, AnnotatedImage], classes: Sequence[str]
) -> None:
    """Write boxes and copies of `images`, which are keyed by relative path, to `directory`."""
    for name, image in images.items():
        image_path = directory / "images" / name
        label_path = (directory / "labels" / name).with_suffix(".txt")
        for path in (image_path, label_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(image.path, image_path)
        rows = []
        for defect in image.defects:
            x, y, width, height = np.divide(defect.box, image.box[2:] * 2)
            numbers = (f"{value:.8f}" for value in (x + width / 2, y + height / 2, width, height))
            rows.append(f"{classes.index(defect.label)} {' '.join(numbers)}\n")
        label_path.write_text("".join(rows))
    description = {"train": "images", "val": "images", "nc": len(classes), "names": list(classes)}
    (directory / "data.yaml").write_text(
        yaml.safe_dump(description, allow_unicode=True, sort_keys=False), "utf-8"
    )
    (directory / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")
