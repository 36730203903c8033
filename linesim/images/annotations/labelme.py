"""Reads labelme: a JSON file per image."""

import base64
import io
import itertools
import json
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from linesim.domain.records import Box, Floats
from linesim.images.annotations.documents import (
    Coordinate,
    Document,
    Edges,
    Shape,
    report_format_errors,
)
from linesim.images.annotations.records import Annotation, crop_to_annotation
from linesim.images.stored import MAX_IMAGE_PX

_IGNORED_LABEL = "__ignore__"
_STROKE_RADIUS_PX = 5  # of lines and points, as in labelme's own conversion to masks
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_UNIT_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    mask: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_height: Coordinate | None = None
    image_width: Coordinate | None = None


def read_labelme(path: Path) -> Document | None:
    """Return None if `path` is JSON of another kind."""
    with report_format_errors(path, "labelme JSON"):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or "shapes" not in content:
            return None
        file = msgspec.convert(content, _File, strict=False)
        size = file.image_height or 0, file.image_width or 0
        return Document(path, list(map(_convert_shape, file.shapes)), size)


def _convert_shape(shape: _Shape) -> Shape:
    label, points = str(shape.label), np.array(shape.points)
    edges, bitmap, polygons = None, None, list[Floats]()
    match shape.shape_type or "polygon", len(points):
        case "rectangle", 2 | 4:
            edges = Edges(*points.min(axis=0), *points.max(axis=0))
        case "polygon" | "oriented_rectangle" | "rotation", count if count >= 3:
            polygons = [points]
        case "circle", 2:
            polygons = [points[0] + np.linalg.norm(points[1] - points[0]) * _UNIT_CIRCLE]
        case "line" | "linestrip", count if count >= 2:
            polygons = list(itertools.starmap(_outline_segment, itertools.pairwise(points)))
        case "point" | "points", count if count:
            polygons = [point + _STROKE_RADIUS_PX * _UNIT_CIRCLE for point in points]
        case "mask", 2 if shape.mask:
            bitmap = _decode_bitmap(shape.mask, *points.min(axis=0).astype(int).tolist())
        case shape_type, count:
            raise ValueError(f"cannot read shape_type {shape_type!r} with {count} point(s)")
    return Shape(label, edges, tuple(polygons), bitmap, is_ignored=label == _IGNORED_LABEL)


def _outline_segment(start: Floats, end: Floats) -> Floats:
    x, y = end - start
    normal = np.array([-y, x]) * _STROKE_RADIUS_PX / (np.hypot(x, y) or 1)
    return np.array([start + normal, end + normal, end - normal, start - normal])


def _decode_bitmap(encoded_png: str, left: int, top: int) -> Annotation:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded_png)), formats=("PNG",)) as image:
            if image.width * image.height > MAX_IMAGE_PX:
                raise ValueError(f"a mask exceeds the limit of {MAX_IMAGE_PX:,} px")
            return crop_to_annotation(np.array(image.convert("L")) > 0, Box(left, top, *image.size))
    except OSError as error:
        raise ValueError("a mask is not a valid PNG") from error
