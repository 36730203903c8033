"""The web's position over time, as the encoder counts it."""

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from linesim.config.events import Reel, Slip, Speed
from linesim.config.settings import Settings
from linesim.domain.records import Floats
from linesim.timeline.reels import ReelStart, list_reel_starts

_RAMP_STEP_S = 0.02
_MAX_RAMP_STEPS = 5000
_MIN_LINE_RATE_HZ = 1e-3
_POSITION_TOLERANCE = 1e-4  # in scan lines; keeps rounding errors from delaying one that is due


class _SpeedSegment(NamedTuple):
    """An interval of constant speed, which lasts until the next segment starts."""

    start_s: float
    start_position: float  # in fractional scan lines
    line_rate_hz: float


class PiecewiseLinear:
    """A function that is constant except for a linear ramp to each new target value."""

    def __init__(self, initial_value: float, ramps: Iterable[tuple[float, float, float]]) -> None:
        """Each ramp is (start, end, target value), and truncates any ramp still in progress."""
        self._knots, self._values = [-1.0], [initial_value]
        for start, end, target in ramps:
            start_value, knot_count = float(self(start)), bisect.bisect_right(self._knots, start)
            self._knots = [*self._knots[:knot_count], start, end]
            self._values = [*self._values[:knot_count], start_value, target]

    def __call__(self, x: float | np.ndarray) -> Floats:
        return np.asarray(np.interp(x, self._knots, self._values))


def select_events[E](settings: Settings, event_type: type[E]) -> list[E]:
    """Return the timeline's events of `event_type`, sorted by time."""
    events = sorted(settings.timeline, key=lambda event: event.at_s)
    return [event for event in events if isinstance(event, event_type)]


class BaseTimeline(ABC):
    """Converts between scan line numbers and seconds from the start of the run.

    Scan line n is complete once the web has moved n + 1 scan lines.
    """

    def __init__(self, settings: Settings, reel_changes: Iterable[tuple[int, Reel]]) -> None:
        """`reel_changes` has the first scan line for each `reel` event, in time order."""
        self.reels = list_reel_starts(settings.line, reel_changes)
        self.reel_start_lines = [reel.first_line for reel in self.reels]

    @abstractmethod
    def count_lines_at(self, time_s: float) -> int:
        """Return the number of scan lines that are known to be complete at `time_s`."""

    def predict_lines_at(self, time_s: float) -> int:
        """Like `count_lines_at`, but with the scan lines that are only expected."""
        return self.count_lines_at(time_s)

    @abstractmethod
    def get_line_rate_hz(self, time_s: float) -> float: ...

    @abstractmethod
    def get_line_time_s(self, line: int) -> float:
        """Return when scan line `line` is complete."""

    def find_reel(self, line: float) -> ReelStart:
        """Return the reel that contains scan line `line`."""
        return self.reels[bisect.bisect(self.reel_start_lines, line) - 1]


class Timeline(BaseTimeline):
    """The motion that the settings schedule.

    The speed is piecewise constant: a ramp is approximated by many short segments.

    >>> timeline = Timeline(Settings())  # 40 m/s at 0.5 mm
    >>> timeline.count_lines_at(0.5), timeline.get_line_time_s(79_999)
    (40000, 1.0)
    """

    def __init__(self, settings: Settings) -> None:
        slips = select_events(settings, Slip)
        ramps = [
            (event.at_s, event.at_s + event.over_s, event.speed_m_s)
            for event in select_events(settings, Speed)
        ]
        speed_m_s = PiecewiseLinear(settings.line.speed_m_s, ramps)
        times_s = {0.0, *(t for slip in slips for t in (slip.at_s, slip.at_s + slip.for_s))}
        for start_s, end_s, _ in ramps:
            step_count = min(math.ceil((end_s - start_s) / _RAMP_STEP_S), _MAX_RAMP_STEPS)
            times_s.update(np.linspace(start_s, end_s, step_count + 1).tolist())

        self._segments: list[_SpeedSegment] = []
        for start_s, end_s in itertools.pairwise([*sorted(times_s), max(times_s) + 1]):
            middle_s = (start_s + end_s) / 2
            encoder_ratio = math.prod(
                1 - slip.share for slip in slips if 0 < middle_s - slip.at_s < slip.for_s
            )
            rate_hz = float(speed_m_s(middle_s)) * encoder_ratio * 1000 / settings.camera.pixel_mm
            position = self._compute_position(start_s) if self._segments else 0.0
            self._segments.append(_SpeedSegment(start_s, position, rate_hz))
        self._segment_table = np.array(self._segments).T
        self._first_lines = [self.count_lines_at(segment.start_s) for segment in self._segments]
        self._stop_lines = {
            line
            for line, segment in zip(self._first_lines, self._segments, strict=True)
            if not segment.line_rate_hz
        }
        super().__init__(
            settings,
            ((self.count_lines_at(event.at_s), event) for event in select_events(settings, Reel)),
        )

    def count_lines_at(self, time_s: float) -> int:
        return math.floor(self._compute_position(time_s) + _POSITION_TOLERANCE)

    def locate_interval(self, start_s: float, duration_s: float) -> range:
        """Return the scan lines that an event covers."""
        return range(self.count_lines_at(start_s), self.count_lines_at(start_s + duration_s))

    def get_line_rate_hz(self, time_s: float) -> float:
        return self._find_segment_at(time_s).line_rate_hz

    def get_line_time_s(self, line: int) -> float:
        """Return when scan line `line` is complete, or infinity if the web never reaches it."""
        segment = self._segments[self._find_segment_index(line)]
        if not segment.line_rate_hz:
            return math.inf
        return segment.start_s + (line + 1 - segment.start_position) / segment.line_rate_hz

    def compute_schedule(self, lines: np.ndarray) -> tuple[Floats, Floats]:
        """Return the completion time in seconds and the line rate in Hz of each of `lines`.

        Scan lines that the web never reaches get `_MIN_LINE_RATE_HZ`, so all times are finite.
        """
        start_s, start_position, rate_hz = self._segment_table[
            :, np.searchsorted(self._first_lines, lines, "right") - 1
        ]
        rate_hz = np.maximum(rate_hz, _MIN_LINE_RATE_HZ)
        return start_s + (lines + 1 - start_position) / rate_hz, rate_hz

    def compute_event_times(self, lines: Any) -> Floats:
        """Return the time at which to evaluate events for a scan line, or for an array of them.

        It is just before completion, so that a step at `t` applies from `count_lines_at(t)` on.
        """
        times_s, rates_hz = self.compute_schedule(lines)
        return times_s - 2 * _POSITION_TOLERANCE / rates_hz

    def find_next_speed_change(self, line: int) -> float:
        """Return the first scan line of the segment after that of `line`, or infinity if none."""
        next_index = self._find_segment_index(line) + 1
        return self._first_lines[next_index] if next_index < len(self._segments) else math.inf

    def get_line_period_s(self, line: int) -> float:
        """Return the time between scan lines at the speed at which `line` is exposed."""
        return 1 / self._segments[self._find_segment_index(line)].line_rate_hz

    def get_exposure_rate_hz(self, line: int) -> float:
        """Return the line rate that `compute_schedule` returns for `line`."""
        return max(self._segments[self._find_segment_index(line)].line_rate_hz, _MIN_LINE_RATE_HZ)

    def is_stopped_before(self, line: int) -> bool:
        """Return whether the web stops between scan lines `line - 1` and `line`."""
        return line in self._stop_lines

    def _find_segment_at(self, time_s: float) -> _SpeedSegment:
        return self._segments[
            bisect.bisect(self._segments, max(time_s, 0), key=lambda segment: segment.start_s) - 1
        ]

    def _find_segment_index(self, line: int) -> int:
        return bisect.bisect(self._first_lines, line) - 1

    def _compute_position(self, time_s: float) -> float:
        segment = self._find_segment_at(time_s)
        return segment.start_position + max(time_s - segment.start_s, 0) * segment.line_rate_hz
