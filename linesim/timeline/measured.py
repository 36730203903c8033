"""The motion of a web that linesim does not drive, as its camera's encoder has measured it.

A line-scan camera is triggered by the encoder, so the number of scan lines is the position. That
number is exact in every reading. Only the times between old readings are approximated.
"""

import bisect
import math
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from linesim.config.events import Reel
from linesim.config.settings import Settings
from linesim.domain.records import EncoderReading
from linesim.timeline.motion import BaseTimeline, select_events

UNREACHED_LINE = 2**53 - 1
"""The first scan line of a reel whose change the web has not reached."""
RATE_WINDOW_S = 0.5
"""A speed is measured over this time, which averages out the jitter of the frames' arrival."""

_RECENT_COUNT = 100  # readings that are never removed
_MIN_OLD_COUNT, _MAX_OLD_COUNT = 300, 400
_MIN_INTERVAL_S = 1e-6


class Motion(Struct, frozen=True):
    """The stored readings of a run. Times are in seconds from its start, and strictly increase."""

    times_s: tuple[float, ...] = (0.0,)
    lines: tuple[int, ...] = (0,)
    moving_until_s: float = 0.0
    """The web is assumed to keep its last speed until this time."""
    reel_lines: tuple[int, ...] = ()
    """The first scan line of each reel after the first that has started."""

    def extend(
        self, readings: Iterable[EncoderReading], moving_until_s: float, reel_lines: Iterable[int]
    ) -> Motion:
        """Return the motion with later `readings` and reels. Neither can lie before the last."""
        times_s, lines = list(self.times_s), list(self.lines)
        all_reel_lines = list(self.reel_lines)
        for line in reel_lines:
            all_reel_lines.append(max(line, lines[-1], *all_reel_lines[-1:]))
        for time_s, line in readings:
            if line > lines[-1] or time_s > times_s[-1] + _MIN_INTERVAL_S:
                times_s.append(round(max(time_s, times_s[-1] + _MIN_INTERVAL_S), 6))
                lines.append(max(line, lines[-1]))
        _remove_old_readings(times_s, lines, all_reel_lines)
        return Motion(tuple(times_s), tuple(lines), moving_until_s, tuple(all_reel_lines))


def _remove_old_readings(times_s: list[float], lines: list[int], reel_lines: list[int]) -> None:
    """Bound the number of readings by removing those that change the curve least (Visvalingam).

    The first and last reading at each of `reel_lines` remain, since they are a reel's times.
    """

    def compute_areas() -> np.ndarray:
        """Return the area for each reading but the first and the recent ones, or infinity."""
        end = len(lines) - _RECENT_COUNT + 1
        intervals_s, line_counts = np.diff(times_s[:end]), np.diff(lines[:end])
        areas = np.abs(intervals_s[:-1] * line_counts[1:] - intervals_s[1:] * line_counts[:-1])
        is_kept = np.isin(lines[1 : end - 1], reel_lines) & (line_counts[:-1] + line_counts[1:] > 0)
        return np.where(is_kept, np.inf, areas)

    if len(lines) <= _RECENT_COUNT + _MAX_OLD_COUNT + 2 * len(reel_lines):
        return
    for _ in range(len(lines) - _RECENT_COUNT - _MIN_OLD_COUNT - 2 * len(reel_lines)):
        index = 1 + int(compute_areas().argmin())
        del times_s[index], lines[index]


class MeasuredTimeline(BaseTimeline):
    """The timeline of a run with an encoder. It is never ahead of the last reading.

    >>> motion = Motion(times_s=(0, 1, 3, 4), lines=(0, 1000, 1000, 1500), moving_until_s=9)
    >>> timeline = MeasuredTimeline(Settings(), motion)
    >>> timeline.count_lines_at(2), timeline.count_lines_at(5), timeline.predict_lines_at(5)
    (1000, 1500, 2000)
    """

    def __init__(self, settings: Settings, motion: Motion) -> None:
        self.motion = motion
        unreached = [UNREACHED_LINE] * len(events := select_events(settings, Reel))
        super().__init__(settings, zip([*motion.reel_lines, *unreached], events, strict=False))

    def count_lines_at(self, time_s: float) -> int:
        return math.floor(np.interp(time_s, self.motion.times_s, self.motion.lines))

    def predict_lines_at(self, time_s: float) -> int:
        last_s = self.motion.times_s[-1]
        moving_s = max(min(time_s, self.motion.moving_until_s) - last_s, 0)
        return self.count_lines_at(time_s) + math.floor(moving_s * self.get_line_rate_hz(last_s))

    def get_line_rate_hz(self, time_s: float) -> float:
        times_s, lines = self.motion.times_s, self.motion.lines
        if time_s >= max(times_s[-1], self.motion.moving_until_s):
            return 0.0
        first = last = min(bisect.bisect(times_s, time_s), len(times_s) - 1)
        while (
            first
            and times_s[last] - times_s[first] < RATE_WINDOW_S
            and lines[first - 1] < lines[first]  # the window does not include a stop
        ):
            first -= 1
        return (lines[last] - lines[first]) / (times_s[last] - times_s[first] or math.inf)

    def get_line_time_s(self, line: int) -> float:
        """A scan line after the last reading has the time of that reading."""
        times_s, lines = self.motion.times_s, self.motion.lines
        if (index := bisect.bisect(lines, max(line, 0))) == len(lines):
            return times_s[-1]
        segment = slice(index - 1, index + 1)
        return float(np.interp(line + 1, lines[segment], times_s[segment]))
