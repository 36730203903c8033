"""Decides which scan lines to send, and when. The web never waits: late scan lines become a gap."""

import math

from msgspec.structs import replace

from linesim.acquisition.shedding import SheddingPolicy
from linesim.config.events import DropFrames
from linesim.config.settings import Settings
from linesim.domain.records import Exposure, GapCause, RunEnd
from linesim.timeline.fault_plan import iter_faults
from linesim.timeline.motion import Timeline
from linesim.timeline.reels import split_by_reel


class Pacer:
    """All times are in seconds from the start of the run."""

    def __init__(
        self, settings: Settings, source_lines: int | None, stop_s: float | None = None
    ) -> None:
        """The run ends after `source_lines` scan lines or at `stop_s`. None is unlimited."""
        self.timeline = Timeline(settings)
        self.next_line = 0
        self.stop_s = math.inf if stop_s is None else stop_s
        self.gap_cause = GapCause.LOST
        """Why the scan lines just before `next_line` were skipped, if they were."""
        self._source_lines = source_lines
        self._frame_lines = settings.camera.frame_lines
        self._frame_wait_s = settings.camera.frame_wait_ms / 1000
        self._shedding = SheddingPolicy(settings.transport.buffer_ms / 1000)
        self._faults = iter_faults(settings)
        self._next_fault = next(self._faults, None)
        self._drop_until_s = -math.inf

    def compute_end(self, time_s: float) -> RunEnd:
        """Return where the run ends if it continues no longer than `time_s`."""
        time_s = max(min(time_s, self.stop_s), 0)
        line_count = self.timeline.count_lines_at(time_s)
        if self._source_lines is not None and line_count >= self._source_lines:
            return RunEnd(self._source_lines, self.timeline.get_line_time_s(self._source_lines - 1))
        return RunEnd(line_count, time_s)

    def is_exhausted(self, now_s: float) -> bool:
        """Return whether the run has ended and all its scan lines are sent or skipped."""
        line = self.compute_end(now_s).line
        return self.next_line >= line and (now_s >= self.stop_s or line == self._source_lines)

    def skip_lines(self, until_s: float, cause: GapCause) -> None:
        if (line := self.compute_end(until_s).line) > self.next_line:
            self.next_line, self.gap_cause = line, cause

    def shed_late_lines(self, now_s: float, cause: GapCause) -> bool:
        """Skip scan lines if the next one is older than the buffer, and return whether it was."""
        delay_s = now_s - self.timeline.get_line_time_s(self.next_line)
        if (retained_s := self._shedding.choose_retained_s(delay_s)) is not None:
            self.skip_lines(now_s - retained_s, cause)
        return retained_s is not None

    def drop_planned_frame(self, line_count: int) -> bool:
        """Skip the next frame if it starts during a `drop_frames` fault; return whether it does."""
        time_s = self.timeline.get_line_time_s(self.next_line)
        while (fault := self._next_fault) and fault.at_s <= time_s:
            if isinstance(fault, DropFrames):
                self._drop_until_s = max(self._drop_until_s, fault.at_s + fault.for_s)
            self._next_fault = next(self._faults, None)
        if is_dropped := time_s < self._drop_until_s:
            self.next_line, self.gap_cause = self.next_line + line_count, GapCause.DROPPED
        return is_dropped

    def compute_due_s(self) -> float:
        """Return when the next frame is full, or its first scan line is `frame_wait_ms` old."""
        first_s = self.timeline.get_line_time_s(self.next_line)
        full_s = self.timeline.get_line_time_s(self.next_line + self._compute_frame_capacity() - 1)
        return min(full_s, first_s + self._frame_wait_s, self.stop_s)

    def count_ready_lines(self, now_s: float) -> int:
        return min(self.compute_end(now_s).line - self.next_line, self._compute_frame_capacity())

    def advance_frame(self, exposure: Exposure, line_count: int, clock_start_s: float) -> Exposure:
        """Advance by `line_count`, and return `exposure` with its times, gap cause and recipe."""
        first_line, cause = self.next_line, self.gap_cause
        self.next_line, self.gap_cause = first_line + line_count, GapCause.LOST
        self._shedding.record_frame()
        return replace(
            exposure,
            exposed_s=clock_start_s + self.timeline.get_line_time_s(first_line),
            line_period_s=self.timeline.get_line_period_s(first_line),
            gap_cause=cause,
            stopped=self.timeline.is_stopped_before(self.next_line),
            recipe=self.timeline.find_reel(first_line).identifiers["recipe"],
        )

    def _compute_frame_capacity(self) -> int:
        """Return the maximum scan line count of the next frame, which has one speed and reel."""
        steady_lines = self.timeline.find_next_speed_change(self.next_line) - self.next_line
        lines = range(self.next_line, self.next_line + int(min(self._frame_lines, steady_lines)))
        _, reel_lines = next(split_by_reel(self.timeline.reels, lines))
        return len(reel_lines)
