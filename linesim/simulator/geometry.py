"""The web's lateral geometry at each scan line: its edges, shifts, slits and breaks.

A shift moves the web and stretches it about its center. The *reference x* of a point on the web is
its x in the view before any shift. Slits, streaks and roll marks have a constant reference x, so
they follow a shift and never cross each other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from linesim.config import events
from linesim.config.settings import Settings
from linesim.domain.records import Floats
from linesim.timeline.motion import PiecewiseLinear, Timeline, select_events

_WANDER_PERIOD_M = 95.0


class SlitExtent(NamedTuple):
    """The scan lines in which a slit is open, and the reference x of its sides."""

    left_px: float
    right_px: float
    lines: range


class WebGeometry:
    """In each method, `lines` is a scan line number or an array of them."""

    def __init__(self, settings: Settings, timeline: Timeline) -> None:
        self._timeline = timeline
        self._seed = settings.line.seed
        pixel_mm, self._web_px = settings.camera.pixel_mm, settings.web_px
        self.view_px = settings.camera.view_px
        self._left_px = (self.view_px - self._web_px) / 2
        self._right_px = self._left_px + self._web_px
        self._wander_px = min(settings.web.wander_mm / pixel_mm, 0.6 * self._left_px)
        self._wander_radians_per_line = 2 * math.pi * pixel_mm / 1000 / _WANDER_PERIOD_M

        # These ramps are functions of time. As functions of the scan line, a speed command during
        # a ramp would change the position of web that has already been rendered.
        targets = settings.list_shift_targets()
        self._offset_px = PiecewiseLinear(
            0, [(shift.at_s, shift.at_s + shift.over_s, offset) for shift, offset, _ in targets]
        )
        self._stretch = PiecewiseLinear(
            0,
            [
                (shift.at_s, shift.at_s + shift.over_s, width_px / self._web_px - 1)
                for shift, _, width_px in targets
            ],
        )
        self.shifts = [timeline.locate_interval(shift.at_s, shift.over_s) for shift, *_ in targets]
        """The scan lines of each shift's ramp. The range is empty for a step."""
        self.breaks = [
            timeline.locate_interval(event.at_s, event.for_s)
            for event in select_events(settings, events.Break)
        ]
        self.slits: list[SlitExtent] = []
        """Sorted from left to right."""
        for slit in select_events(settings, events.Slit):
            if lines := timeline.locate_interval(slit.at_s, slit.for_s):
                columns = settings.camera.locate_section(slit)
                left, right = (
                    self.compute_reference_x(x, lines.start) for x in (columns.start, columns.stop)
                )
                self.slits.append(SlitExtent(left, right, lines))
        self.slits.sort(key=lambda slit: slit.left_px)
        self.first_changed_line = min(
            (lines.start for lines in (*self.shifts, *(slit.lines for slit in self.slits))),
            default=math.inf,
        )
        """The first scan line that a shift or slit affects."""

    def compute_edges(self, lines: Any) -> tuple[Any, Any]:
        """Return the x of the web's outer left and right edges in the view, in pixels.

        Both the web's center and its width wander slowly and without a period.
        """
        sin, cos = (math.sin, math.cos) if isinstance(lines, int) else (np.sin, np.cos)
        phase = self._wander_radians_per_line * lines + self._seed % 1000
        drift_px = 0.85 * self._wander_px * sin(phase) * cos(phase / math.e)
        shrink_px = 0.15 * self._wander_px * sin(phase / math.pi)
        left, right = self._left_px + drift_px + shrink_px, self._right_px + drift_px - shrink_px
        if not self.shifts:
            return left, right
        offset_px, stretch = self._evaluate_shift(lines)
        growth_px = stretch * self._web_px / 2
        return left + (offset_px - growth_px), right + (offset_px + growth_px)

    def compute_boundaries(self, lines: np.ndarray) -> Floats:
        """Return the x of every boundary between web and background, for consecutive `lines`.

        The shape is (2 × web count, line count), and each column is in ascending order: web k lies
        between rows 2k and 2k + 1. A web, or the slit between two, can have a width of 0.
        """
        left, right = self.compute_edges(lines)
        for break_lines in self.breaks:
            is_missing = (lines >= break_lines.start) & (lines < break_lines.stop)
            left[is_missing] = right[is_missing] = 0
        boundaries = [left]
        for slit in self.slits:
            if slit.lines.start <= lines[-1] and lines[0] < slit.lines.stop:
                is_open = (lines >= slit.lines.start) & (lines < slit.lines.stop)
                for x in (slit.left_px, np.where(is_open, slit.right_px, slit.left_px)):
                    view_x = x + self.compute_displacement(x, lines)
                    boundaries.append(np.clip(view_x, boundaries[-1], right))
        return np.array([*boundaries, right])

    def compute_displacement(self, reference_x: Any, lines: Any) -> Any:
        """Return how far the shifts have moved the point `reference_x` to the right, in pixels."""
        offset_px, stretch = self._evaluate_shift(lines)
        return offset_px + stretch * (reference_x - self.view_px / 2)

    def compute_reference_x(self, x: float, line: int) -> float:
        """Return the reference x of the point that is at `x` in the view at `line`."""
        return float(x - self.compute_displacement(x, line) / self.compute_width_ratio(line))

    def compute_width_ratio(self, line: int) -> float:
        """Return the web's width at `line`, slits included, relative to its initial width."""
        return float(1 + self._evaluate_shift(line)[1]) if self.shifts else 1.0

    def _evaluate_shift(self, lines: Any) -> tuple[Floats, Floats]:
        times_s = self._timeline.compute_event_times(lines)
        return self._offset_px(times_s), self._stretch(times_s)
