"""The monitor's output."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from linesim.detection.columns import ColumnMap
from linesim.detection.monitoring.layout import Lane
from linesim.detection.monitoring.profiles import Profiles
from linesim.domain.records import Box, Floats, LineRange, Mask, View


class Section(NamedTuple):
    """The scan lines [`first_line`, `end_line`), in which the lanes do not move."""

    first_line: int
    end_line: int
    is_new_layout: bool
    """Otherwise the lanes are those of the previous section, whose edges may have moved."""
    view: View
    columns: ColumnMap
    """The dead pixels may be others by the time that the scan lines are read."""
    lanes: tuple[Lane, ...]
    spans: tuple[tuple[int, int], ...]
    """The columns to inspect in each lane."""
    profiles: Profiles
    baseline: float
    """The slowly varying gain of the web's gray level, relative to `profiles`."""
    gains: Floats | None
    """The gain of each scan line, if flicker is to be corrected to `baseline`."""
    is_faulty: Mask | None
    """By scan line and chunk, if there is a fault: the pixels that do not show the web."""
    gaps: list[LineRange]

    def clip_box(self, box: Box) -> Box:
        """Return the part of `box` on this section's scan lines."""
        return box.intersect(Box.from_edges(box.x, self.first_line, box.right, self.end_line))


def find_section(sections: deque[Section], line: int) -> Section:
    """Return the section that contains scan line `line`, or else the nearest one."""
    for section in reversed(sections):
        if section.first_line <= line:
            break
    return section


def iter_sections(sections: deque[Section], first_line: int, end_line: int) -> Iterator[Section]:
    """Yield the sections that overlap these scan lines, the latest first."""
    for section in reversed(sections):
        if section.end_line <= first_line:
            return
        if section.first_line < end_line:
            yield section
