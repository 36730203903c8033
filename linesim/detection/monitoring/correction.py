"""Reads a lane's pixels without flicker, an uneven column profile, or the signal's faults."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from linesim.detection.frame_history import FrameHistory
from linesim.detection.monitoring.chunks import CHUNK_PX
from linesim.detection.monitoring.flat_field import FlatField, learn_flat_field, remove_transients
from linesim.detection.monitoring.profiles import measure_profiles
from linesim.detection.monitoring.sections import Section, find_section, iter_sections
from linesim.detection.monitoring.segments import WIDE_PX
from linesim.domain.records import Box, Floats, Ints, Mask, Pixels
from linesim.kernels.jit import unmanaged_kernel

_MARGIN_MIN_CONTRAST = 0.35  # a roll or a backlight has marks of its own
_MIN_CONFIRMATION_LINES = 128
_MAX_AMPLIFICATION = 1.2  # of a dim scan line, whose noise would otherwise cause false alarms


class LaneReader:
    """Holds the sections of one layout, for the lane with the index `lane`."""

    def __init__(self, history: FrameHistory, section: Section, lane: int) -> None:
        self.history, self.lane = history, lane
        self.sections = deque([section])
        self._corrected_until = section.end_line  # no later section has gains or faults
        self._flat_field = learn_flat_field(
            section.profiles, *section.spans[lane], section.lanes[lane].is_web
        )
        self._flat_fields = {section.first_line: self._flat_field}
        """By the first scan line of each section, if there is a flat field."""
        self._is_confirmed = False

    @property
    def min_contrast(self) -> float:
        """The contrast below which a variation is no defect in this lane."""
        if not self.sections[0].lanes[self.lane].is_web:
            return _MARGIN_MIN_CONTRAST
        return self._flat_field.min_contrast if self._flat_field else 0

    @property
    def is_provisional(self) -> bool:
        """Whether there is a flat field that `confirm_flat_field` has not been called for."""
        return self._flat_field is not None and not self._is_confirmed

    def confirm_flat_field(self, later_lines: Ints) -> None:
        """Learn it again without what is absent from `later_lines`, which was a large defect."""
        self._is_confirmed, first = True, self.sections[0]
        if len(later_lines) < _MIN_CONFIRMATION_LINES:
            return
        spans = [s.spans[self.lane] for s in self.iter_sections(0, int(later_lines[-1]) + 1)]
        left, right = max(span[0] for span in spans), min(span[1] for span in spans)
        if right - left < WIDE_PX:
            return
        box = Box.from_edges(left, int(later_lines[0]), right, int(later_lines[-1]) + 1)
        later = measure_profiles(self.history.read_window(box)[later_lines - box.y])
        level = first.profiles.level.copy()
        level[left:right] = remove_transients(level[left:right], later.level)
        self._flat_field = learn_flat_field(
            first.profiles._replace(level=level),
            *first.spans[self.lane],
            first.lanes[self.lane].is_web,
        )
        self._flat_fields = {first.first_line: self._flat_field}
        for previous, section in itertools.pairwise(self.sections):
            self._extend_flat_field(previous, section)

    def add_section(self, section: Section) -> None:
        self._extend_flat_field(self.sections[-1], section)
        if section.gains is not None or section.is_faulty is not None:
            self._corrected_until = section.end_line
        self.sections.append(section)

    def _extend_flat_field(self, previous: Section, section: Section) -> None:
        """Give `section` the flat field of `previous`, plus the columns that the lane gains."""
        if flat_field := self._flat_fields.get(previous.first_line):
            (left, right), (old_left, old_right) = (s.spans[self.lane] for s in (section, previous))
            edges, level = section.lanes[self.lane], section.profiles.level
            if left < old_left:
                flat_field = flat_field.extend(level, edges.left, old_left, old_left)
            if right > old_right:
                flat_field = flat_field.extend(level, old_right, edges.right, old_right - 1)
            self._flat_fields[section.first_line] = flat_field

    def discard_before(self, line: int) -> None:
        while len(self.sections) > 1 and self.sections[0].end_line <= line:
            self._flat_fields.pop(self.sections.popleft().first_line, None)

    def get_section(self, line: int) -> Section:
        return find_section(self.sections, line)

    def compute_levels(self, section: Section, left: int, right: int) -> Floats:
        """Return the corrected gray level of clean web in the columns `left:right`."""
        if self._flat_field:
            return np.full(right - left, section.baseline * self._flat_field.target, np.float32)
        return section.baseline * section.profiles.level[left:right]

    def needs_correction(self, first_line: int, end_line: int) -> bool:
        if self._flat_field or first_line >= self._corrected_until:
            return self._flat_field is not None
        return any(
            section.gains is not None or section.is_faulty is not None
            for section in self.iter_sections(first_line, end_line)
        )

    def iter_sections(self, first_line: int, end_line: int) -> Iterator[Section]:
        return iter_sections(self.sections, first_line, end_line)

    def read_corrected(self, box: Box, fill: Floats, out: Pixels, out_x: int = 0) -> None:
        """Write the corrected pixels of `box` to the rows of `out`, from column `out_x` on.

        Faulty pixels are replaced by `fill`, which has a gray level for each column of `box`.
        """
        out[: box.height, out_x : out_x + box.width] = self.history.read_window(box)
        for section in self.iter_sections(box.y, box.bottom):
            part = section.clip_box(box)
            flat_field = self._flat_fields.get(section.first_line)
            targets = self.compute_levels(section, box.x, box.right)
            pixels = out[part.y - box.y : part.bottom - box.y]
            correct_lines(pixels, out_x, part, section, flat_field, targets, fill)


def correct_lines(
    pixels: Pixels,
    first_column: int,
    box: Box,
    section: Section,
    flat_field: FlatField | None,
    targets: Floats,
    fill: Floats,
) -> None:
    """Correct `box` of `section`, which is in `pixels` from `first_column` on.

    Clean web gets the gray levels `targets`, and faulty pixels those of `fill`.
    """
    rows = slice(box.y - section.first_line, box.bottom - section.first_line)
    columns = slice(box.x, box.right)
    if flat_field or section.gains is not None:
        uniform = np.full(box.height, section.baseline, np.float32)
        _scale_lines(
            pixels,
            first_column,
            targets,
            (flat_field.levels if flat_field else section.profiles.level)[columns],
            flat_field.scales[columns] if flat_field else np.ones(box.width, np.float32),
            uniform if section.gains is None else section.gains[rows],
            section.baseline,
        )
    if section.is_faulty is not None:
        levels = np.rint(fill).clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)
        _fill_chunks(pixels, first_column, box.x, section.is_faulty[rows], levels)


@unmanaged_kernel
def _scale_lines(
    pixels: Pixels,
    first_column: int,
    targets: Floats,
    levels: Floats,
    scales: Floats,
    gains: Floats,
    baseline: float,
) -> None:
    """Replace each pixel by target + (pixel - gain × level) × scale × baseline / gain."""
    zero, maximum = np.float32(0), np.float32(np.iinfo(pixels.dtype).max)
    for row in range(len(pixels)):
        line, gain = pixels[row, first_column:], gains[row]
        amplification = np.float32(min(baseline / gain, _MAX_AMPLIFICATION))
        for x in range(len(targets)):
            deviation = (np.float32(line[x]) - gain * levels[x]) * scales[x] * amplification
            line[x] = np.int32(min(max(targets[x] + deviation + np.float32(0.5), zero), maximum))


@unmanaged_kernel
def _fill_chunks(
    pixels: Pixels, first_column: int, view_x: int, is_faulty: Mask, levels: Pixels
) -> None:
    """Copy `levels` into the faulty chunks. `pixels[:, first_column]` is view column `view_x`."""
    for row in range(len(pixels)):
        for chunk in range(view_x // CHUNK_PX, (view_x + len(levels) - 1) // CHUNK_PX + 1):
            if is_faulty[row, chunk]:
                left = max(CHUNK_PX * chunk - view_x, 0)
                source = levels[left : CHUNK_PX * (chunk + 1) - view_x]
                target = pixels[row, first_column + left :]
                for x in range(len(source)):
                    target[x] = source[x]
