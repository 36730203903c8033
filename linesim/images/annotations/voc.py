"""Reads Pascal VOC: an XML file per image."""

from pathlib import Path
from xml.etree import ElementTree

import msgspec

from linesim.images.annotations.documents import (
    Coordinate,
    Document,
    Edges,
    Shape,
    report_format_errors,
)


def read_voc(path: Path) -> Document | None:
    """Return None if `path` is XML of another kind."""
    with report_format_errors(path, "Pascal VOC"):
        root = ElementTree.parse(path).getroot()
        shapes = list(map(_parse_object, root.iterfind("{*}object")))
        if not shapes and root.tag.lower() != "annotation":
            return None
        height, width = (
            _parse_number(root.findtext(f"{{*}}size/{{*}}{side}", "").strip() or "0")
            for side in ("height", "width")
        )
        return Document(path, shapes, (height, width))


def _parse_object(element: ElementTree.Element) -> Shape:
    """Pascal VOC coordinates are 1-based and inclusive."""
    left, top, right, bottom = (
        _parse_edge(element, edge) for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    return Shape(element.findtext("{*}name", ""), Edges(left - 1, top - 1, right, bottom))


def _parse_edge(element: ElementTree.Element, edge: str) -> float:
    if not (text := element.findtext(f"{{*}}bndbox/{{*}}{edge}")):
        raise ValueError(f"an object has no bndbox with {edge}")
    return _parse_number(text)


def _parse_number(text: str) -> float:
    number: float = msgspec.convert(float(text), Coordinate)
    return number
