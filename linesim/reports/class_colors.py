"""The color of each class, which is the same in the console and in the reports."""

from collections import defaultdict

from linesim.archive.classes import RESERVED_NAMES, list_classes
from linesim.archive.database import Archive

# Legible both on white paper and on a dark screen.
_PALETTE = (
    *("#e8833a", "#e5484d", "#12a594", "#8e7cf0", "#3e8ef7", "#d9b200", "#d6569f", "#7cb518"),
    *("#b0764a", "#2fb86b", "#22b8d8", "#f08fa6", "#b455e0", "#5a6fd6", "#a39a4a", "#5f9ea0"),
)
_GRAY = "#8b95a3"


def read_class_colors(archive: Archive) -> defaultdict[str, str]:
    """Return the colors by class name. A class that has just been retired is gray."""
    with archive.read() as connection:
        items = list_classes(connection)
    colors = {item.name: _PALETTE[item.slot % len(_PALETTE)] for item in items}
    return defaultdict(lambda: _GRAY, colors | dict.fromkeys(RESERVED_NAMES, _GRAY))
