"""Derives encoder readings, stops and the positions of reel changes from a camera's frames."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

from linesim.domain.records import EncoderReading, EncoderReport, Frame, ScheduledReel

_MIN_STOP_TIMEOUT_S = 0.3
_INTERVALS_PER_STOP_TIMEOUT = 3
_MIN_LINE_PERIOD_S = 1e-9


class StopTimeout:
    """How long a camera must deliver nothing before its web counts as stopped.

    It follows the shorter of the last two intervals, so a slow web extends it and a stop does not.
    """

    def __init__(self) -> None:
        self._delivery_times_s = deque[float](maxlen=3)

    @property
    def timeout_s(self) -> float:
        intervals_s = (end_s - start_s for start_s, end_s in pairwise(self._delivery_times_s))
        return max(_INTERVALS_PER_STOP_TIMEOUT * min(intervals_s, default=0), _MIN_STOP_TIMEOUT_S)

    def record_delivery(self, time_s: float) -> None:
        if time_s not in self._delivery_times_s:  # the frames of one buffer have the same time
            self._delivery_times_s.append(time_s)


class EncoderTracker:
    """Follows the frames of one run in the detector, and collects the next `EncoderReport`.

    The detector decides where each reel starts, because it must switch recipes at that scan line.
    """

    def __init__(self, recipe: str | None, now_s: float) -> None:
        """`recipe` applies until a schedule is set."""
        self._reel = ScheduledReel(1, 0.0, recipe)
        self._upcoming_reels = deque[ScheduledReel]()
        self._reel_starts: list[tuple[int, int]] = []
        self._readings: list[EncoderReading] = []
        self._last_reading: EncoderReading | None = None
        """The end of the last frame, until it is reported or the next frame replaces it."""
        self._stop_timeout = StopTimeout()
        self._received_s, self._next_line = now_s, 0
        self._is_moving: bool | None = None  # unknown until a frame or a timeout
        self.has_changed = False
        """Whether there is anything to report."""

    def set_schedule(self, reels: Sequence[ScheduledReel]) -> None:
        """`reels` begin with the last one whose start is archived, which may be an earlier one."""
        number = max(self._reel.number, reels[0].number)
        self._reel = next((reel for reel in reels if reel.number == number), self._reel)
        self._upcoming_reels = deque(reel for reel in reels if reel.number > number)

    def split_frame(self, frame: Frame, now_s: float) -> Iterator[Frame]:
        """Record `frame`, and yield its part on each reel with that reel's recipe."""
        exposure = frame.exposure
        first_line = exposure.first_line
        if not self._is_moving:
            self._add_reading(exposure.compute_line_time_s(first_line - 1), first_line)
        while (line := self._locate_next_reel(frame)) < frame.end_line:
            if line > first_line:
                yield self._cut_part(frame, first_line, line)
                first_line = line
            self._add_reading(exposure.compute_line_time_s(line - 1), line)
            self._start_next_reel(line)
        end_s = exposure.compute_line_time_s(frame.end_line - 1)
        self._last_reading = EncoderReading(end_s, frame.end_line)
        self._stop_timeout.record_delivery(frame.delivered_s)
        self._received_s, self._next_line = now_s, frame.end_line
        self._is_moving, self.has_changed = not exposure.stopped, True
        yield self._cut_part(frame, first_line, frame.end_line)

    def detect_stop(self, now_s: float) -> bool:
        """Call this while no frame is waiting. Return whether the web has newly stopped."""
        has_stopped = (
            self._is_moving is not False and now_s > self._received_s + self._stop_timeout.timeout_s
        )
        if has_stopped:
            self._is_moving, self.has_changed = False, True
        while (
            self._is_moving is False
            and self._upcoming_reels
            and self._upcoming_reels[0].time_s <= now_s
        ):
            self._start_next_reel(self._next_line)
        return has_stopped

    def take_report(self) -> EncoderReport:
        """The current reel's start is repeated, in case the archive is restored from a backup."""
        report = EncoderReport(
            readings=(*self._readings, *filter(None, [self._last_reading])),
            moving=bool(self._is_moving),
            reel_starts=tuple(self._reel_starts),
        )
        self._readings, self._last_reading, self.has_changed = [], None, False
        del self._reel_starts[:-1]
        return report

    def _cut_part(self, frame: Frame, first_line: int, end_line: int) -> Frame:
        return frame.slice_lines(first_line, end_line, recipe=self._reel.recipe)

    def _locate_next_reel(self, frame: Frame) -> int:
        """Return the first scan line that is complete after the next reel change's time."""
        if not self._upcoming_reels:
            return frame.end_line
        exposure = frame.exposure
        offset_s = self._upcoming_reels[0].time_s - exposure.exposed_s
        offset = offset_s / max(exposure.line_period_s, _MIN_LINE_PERIOD_S)
        return max(exposure.first_line + math.floor(offset) + 1, self._next_line)

    def _start_next_reel(self, line: int) -> None:
        self._reel = self._upcoming_reels.popleft()
        self._reel_starts.append((self._reel.number, line))
        self._next_line, self.has_changed = line, True

    def _add_reading(self, time_s: float, line: int) -> None:
        self._readings += [*filter(None, [self._last_reading]), EncoderReading(time_s, line)]
        self._last_reading = None
