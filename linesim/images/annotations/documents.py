"""The shapes that an annotation file declares, and their conversion to an image's pixels.

Coordinates are continuous: pixel (x, y) covers [x, x + 1) × [y, y + 1), and belongs to a polygon
that contains its center.
"""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import msgspec
import numpy as np

from linesim.domain.records import Box, Floats
from linesim.errors import InputError
from linesim.images.annotations.records import Annotation, crop_to_annotation, draw_annotations
from linesim.images.files import normalize_name
from linesim.images.stored import ImageHeader

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f]+")

Coordinate = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
"""The bounds exclude NaN and infinity."""


class Edges(NamedTuple):
    left: Coordinate
    top: Coordinate
    right: Coordinate
    bottom: Coordinate


@dataclass(frozen=True, slots=True)
class Shape:
    """One object: the union of `polygons` and `bitmap`, in a box that includes `edges`."""

    label: str
    edges: Edges | None = None
    polygons: tuple[Floats, ...] = ()
    """Each is an (n, 2) array of x, y vertices."""
    bitmap: Annotation | None = None
    is_ignored: bool = False


@dataclass(frozen=True, slots=True)
class Document:
    """The annotations of one image in one file."""

    path: Path
    shapes: list[Shape]
    size: tuple[float, float] = (0, 0)
    """The height and width to which the coordinates refer, or zeros if they are not stated."""
    is_normalized: bool = False
    """Whether coordinates are fractions of the image's size."""
    is_detector_output: bool = False

    def is_resized(self, header: ImageHeader) -> bool:
        return bool(self.shapes) and all(self.size) and sorted(self.size) != sorted(header[:2])


@contextlib.contextmanager
def report_format_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert a parser's exception to an `InputError` that names `path`."""
    try:
        yield
    except (ValueError, LookupError, SyntaxError, RecursionError) as error:
        raise InputError(f"{path} is not {format_name}: {error}; correct or remove it") from error


def rasterize_document(
    document: Document, image_path: Path, header: ImageHeader
) -> tuple[list[Annotation], list[Annotation]]:
    """Return the defects and the ignored regions in the pixels of the decoded image.

    If `document.size` has the stored aspect ratio of a rotated image, the annotation tool ignored
    the orientation tag, so the shapes are rotated too.
    """
    image_box = frame = Box(0, 0, header.width, header.height)
    height, width = document.size if all(document.size) else header[:2]
    if document.shapes and not _has_aspect_ratio(frame, height, width):
        frame = frame.transpose()
        if not (header.orientation.is_transposed and _has_aspect_ratio(frame, height, width)):
            raise InputError(
                f"{document.path} annotates an image of {width:g}×{height:g} px, but {image_path} "
                f"is {header.width}×{header.height} px; annotate it again, or use the original"
            )
    scale = np.divide(frame[2:], 1 if document.is_normalized else (width, height))
    defects: list[Annotation] = []
    ignored: list[Annotation] = []
    for shape in document.shapes:
        if (annotation := _rasterize_shape(shape, scale, frame)) is None:
            raise InputError(
                f"a box of {image_path} is empty or lies outside it; correct {document.path}"
            )
        box, mask = annotation.box, annotation.mask
        if frame != image_box:
            box = header.orientation.orient_box(box, image_box)
            mask = None if mask is None else header.orientation.orient_pixels(mask)
        label = _CONTROL_CHARACTERS.sub(" ", normalize_name(shape.label)).strip() or None
        (ignored if shape.is_ignored else defects).append(Annotation(box, label, mask))
    return defects, ignored


def _has_aspect_ratio(frame: Box, height: float, width: float) -> bool:
    """Whether `frame` can result from scaling `height` and `width`, and rounding them."""
    tolerance = max(height, width, frame.height, frame.width)
    return abs(frame.width * height - frame.height * width) < tolerance


def _rasterize_shape(shape: Shape, scale: Floats, frame: Box) -> Annotation | None:
    """Return the part of `shape` inside `frame` after scaling by (x, y) `scale`, if any."""
    parts = [_fill_polygon(polygon * scale, frame) for polygon in shape.polygons]
    if shape.bitmap and shape.bitmap.box.area:
        parts.append(_scale_bitmap(shape.bitmap, scale))
    parts = [part for part in parts if part.box.intersect(frame).area]
    boxes = [part.box for part in parts]
    if shape.edges:
        boxes.append(_round_edges(np.reshape(shape.edges, (2, 2)) * scale))
    if not (boxes := [box.intersect(frame) for box in boxes if box.intersect(frame).area]):
        return None
    box = functools.reduce(Box.union, boxes)
    return Annotation(box, mask=draw_annotations(tuple(parts), box) if parts else None)


def _round_edges(corners: Floats) -> Box:
    """Return the nearest box of at least one pixel, or an empty one if `corners` are reversed."""
    spans = []
    for low, high in corners.T.tolist():
        start, end = math.floor(low + 0.5), math.floor(high + 0.5)
        if start == end:
            start = math.floor((low + high) / 2)
            end = start + 1
        spans.append((start, end))
    (left, right), (top, bottom) = spans
    return Box.from_edges(left, top, right, bottom)


def _fill_polygon(vertices: Floats, frame: Box) -> Annotation:
    """Fill by the even-odd rule. `cv2.fillPoly` would add a pixel at the right and the bottom."""
    window = _round_edges(np.array([vertices.min(0), vertices.max(0)])).intersect(frame)
    if not window.area:
        return Annotation(window)
    centered = vertices - window[:2] - 0.5
    crossings = np.zeros((window.height, window.width + 1), bool)
    for (x0, y0), (x1, y1) in itertools.pairwise([centered[-1].tolist(), *centered.tolist()]):
        rows = np.arange(max(math.ceil(min(y0, y1)), 0), min(math.ceil(max(y0, y1)), window.height))
        if len(rows):
            columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, window.width)
            crossings[rows, columns.astype(int)] ^= True
    mask = np.logical_xor.accumulate(crossings[:, :-1], axis=1)
    if not mask.any():  # thinner than a pixel
        cv2.polylines(mask.view(np.uint8), [np.floor(centered + 0.5).astype(np.int32)], True, 1)
    return crop_to_annotation(mask, window)


def _scale_bitmap(bitmap: Annotation, scale: Floats) -> Annotation:
    assert bitmap.mask is not None
    box = bitmap.box
    box = _round_edges(np.array([box[:2], (box.right, box.bottom)]) * scale)
    coverage = cv2.resize(bitmap.mask.astype(np.float32), box[2:], interpolation=cv2.INTER_AREA)
    return replace(bitmap, box=box, mask=coverage >= coverage.max() / 2)
