"""Reads and writes COCO: one JSON file for many images."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import cv2
import msgspec
import numpy as np

from linesim.images.annotations.documents import (
    Coordinate,
    Document,
    Edges,
    Shape,
    report_format_errors,
)
from linesim.images.annotations.layout import is_named_like_annotations
from linesim.images.annotations.records import AnnotatedImage, Annotation
from linesim.images.annotations.rle import decode_rle

_INFO = {"description": "Defects detected by linesim"}
_COCO_KEY = re.compile(rb'"(file_name|image_id|categories)"')


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: Coordinate | None = None
    width: Coordinate | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _Rle(msgspec.Struct):
    counts: str | list[int]
    size: tuple[int, int]


class _Object(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[Coordinate] | None = None
    segmentation: list[list[Coordinate] | Coordinate] | _Rle | None = None
    iscrowd: bool | int | None = False


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] = []


def read_coco(path: Path) -> list[tuple[str, Document]] | None:
    """Return the `file_name` and annotations of each image, or None for JSON of another kind."""
    data = path.read_bytes()
    if not (_COCO_KEY.search(data.replace(b"\0", b"")) or is_named_like_annotations(path)):
        return None  # not parsed, because it may be JSON Lines
    with report_format_errors(path, "COCO JSON"):
        content = json.loads(data)
        keys = content.keys() if isinstance(content, dict) else ()
        if sum(key in keys for key in _File.__struct_fields__) < 2:
            return None
        file = msgspec.convert(content, _File, strict=False)
        labels = {str(category.id): str(category.name) for category in file.categories}
        shapes: dict[str, list[Shape]] = {str(image.id): [] for image in file.images}
        sizes = {str(image.id): (image.height or 0, image.width or 0) for image in file.images}
        if len(shapes) < len(file.images):
            raise ValueError("several images have the same id")
        for item in file.annotations:
            if (image_id := str(item.image_id)) not in shapes:
                raise ValueError(f"no image has the image_id {image_id}")
            if (category_id := str(item.category_id)) not in labels:
                raise ValueError(f"no category has the category_id {category_id}")
            shapes[image_id].append(_convert_object(item, labels[category_id], sizes[image_id]))
    is_ours = content.get("info") == _INFO
    return [
        (
            image.file_name,
            Document(
                path,
                shapes[str(image.id)],
                sizes[str(image.id)],
                is_detector_output=is_ours,
            ),
        )
        for image in file.images
    ]


def _convert_object(item: _Object, label: str, image_size: tuple[float, float]) -> Shape:
    edges, bitmap, polygons = None, None, list[Any]()
    if item.bbox:
        if len(item.bbox) != 4:
            raise ValueError(f"expected a bbox of x, y, width and height, got {item.bbox}")
        x, y, width, height = item.bbox
        # Some tools write zeros for an object that has only a segmentation.
        edges = Edges(x, y, x + width, y + height) if any(item.bbox) else None
    if isinstance(item.segmentation, _Rle):
        if all(image_size) and item.segmentation.size != image_size:
            raise ValueError(f"an RLE size of {item.segmentation.size} is not that of its image")
        bitmap = decode_rle(item.segmentation.counts, *item.segmentation.size)
    elif item.segmentation:
        is_nested = isinstance(item.segmentation[0], list)
        polygons = item.segmentation if is_nested else [item.segmentation]
    vertices = tuple(np.reshape(polygon, (-1, 2)) for polygon in polygons if np.size(polygon) >= 6)
    return Shape(label, edges, vertices, bitmap, is_ignored=bool(item.iscrowd))


def write_coco(file: IO[str], images: Mapping[str, AnnotatedImage], classes: Sequence[str]) -> None:
    """Write `images`, which are keyed by `file_name`. All IDs count from 1."""
    image_records, objects = [], list[dict[str, object]]()
    for image_id, (name, image) in enumerate(images.items(), 1):
        size = {"width": image.box.width, "height": image.box.height}
        image_records.append({"id": image_id, "file_name": name, **size})
        for defect in image.defects:
            ids = {"id": len(objects) + 1, "image_id": image_id}
            objects.append(ids | _build_object(defect, classes.index(defect.label) + 1))
    categories = [
        {"id": number, "name": name, "supercategory": "defect"}
        for number, name in enumerate(classes, 1)
    ]
    content = {"images": image_records, "annotations": objects, "categories": categories}
    json.dump({"info": _INFO, "licenses": [], **content}, file)


def _build_object(defect: Annotation, category_id: int) -> dict[str, object]:
    return {
        "category_id": category_id,
        "bbox": list(map(int, defect.box)),
        "area": int(defect.box.area if defect.mask is None else defect.mask.sum()),
        "segmentation": _trace_polygons(defect),
        "iscrowd": 0,
    } | ({} if defect.score is None else {"score": float(defect.score)})


def _trace_polygons(defect: Annotation) -> list[list[int]]:
    """Return the outer outline of each component, along the edges of its pixels.

    OpenCV traces pixel centers. At twice the resolution, each of those is next to one corner.
    """
    if defect.mask is None:
        return []
    doubled = defect.mask.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    polygons = [(contour[:, 0] + 1) // 2 + defect.box[:2] for contour in contours]
    return [
        polygon[(polygon != np.roll(polygon, 1, axis=0)).any(axis=1)].ravel().tolist()
        for polygon in polygons
    ]
