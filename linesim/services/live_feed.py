"""Sends a live source's scan lines to the detector. The web never waits: late ones become a gap."""

import math

from msgspec.structs import replace

from linesim.acquisition.live import LiveSource
from linesim.acquisition.shedding import SheddingPolicy
from linesim.config.settings import Settings
from linesim.domain.causes import DESCRIPTIONS
from linesim.domain.records import Frame, GapCause, RunEnd
from linesim.runtime.metrics import Metrics, WebCounters
from linesim.transport.frames import FrameSender
from linesim.transport.wire import EndOfRun
from linesim.util.timing import read_clock


class LiveFeed:
    """All times are on the line clock."""

    def __init__(
        self, source: LiveSource, sender: FrameSender, settings: Settings, metrics: Metrics
    ) -> None:
        self._source, self._sender = source, sender
        self._frame_lines = settings.camera.frame_lines
        self._buffer_s = settings.transport.buffer_ms / 1000
        self._shedding = SheddingPolicy(self._buffer_s)
        self._shed_until_s = -math.inf
        self._blocked_end_line = -1
        """The end of the last frame that had to wait for a slot."""
        self._stage_time, self._web_counters = metrics.stage_time, WebCounters(metrics)
        metrics.queue_depth.set_function(lambda: sender.in_flight_count)
        metrics.create_gauge("gap_active", "1 while no scan lines arrive", "cause", "description")(
            GapCause.LOST, DESCRIPTIONS[GapCause.LOST]
        ).set_function(lambda: source.describe_failure(read_clock()) is not None)
        self._gap_cause = GapCause.LOST
        self.next_line = 0
        self.first_line_s: float | None = None
        """The time of the first scan line, once it has arrived."""

    def send_next_frame(self, run_id: str, stop_s: float) -> float | None:
        """Return when more is due, or None after the source's last frame or that at `stop_s`."""
        # These are read first, since the reader thread sets them after it has queued a buffer.
        has_ended, produced_line = self._source.has_ended, self._source.produced_line
        if (buffer := self._source.get_buffer(self.next_line)) is None:
            self.next_line = max(self.next_line, produced_line)
            return None if has_ended or read_clock() >= stop_s else stop_s
        self.first_line_s = self.first_line_s or buffer.exposure.exposed_s
        # A loss while the detector is the bottleneck means that the driver's queue is full.
        has_overflowed = buffer.exposure.first_line > self.next_line == self._blocked_end_line
        self.next_line = max(self.next_line, buffer.exposure.first_line)
        frame = buffer.slice_lines(self.next_line, self.next_line + self._frame_lines)
        if read_clock() < (due_s := min(frame.delivered_s, stop_s)):
            return due_s
        if frame.delivered_s > stop_s:
            return None
        self._update_shedding(due_s, has_overflowed)
        if due_s < self._shed_until_s:
            self._gap_cause = GapCause.OVERLOAD
        elif (slot := self._sender.get_free_slot()) is None:
            self._blocked_end_line = frame.end_line
            return due_s + self._buffer_s
        else:
            self._send_frame(run_id, slot)
        self.next_line = frame.end_line
        return 0

    def build_end(self, run_id: str, duration_s: float) -> EndOfRun:
        end = RunEnd(self.next_line, max(duration_s, 0))
        return EndOfRun(run=run_id, end=end, gap_cause=self._gap_cause)

    def _update_shedding(self, due_s: float, has_overflowed: bool) -> None:
        now_s = read_clock()
        if due_s >= self._shed_until_s and (
            retained_s := self._shedding.choose_retained_s(now_s - due_s, has_overflowed)
        ):
            self._shed_until_s = now_s - retained_s

    def _send_frame(self, run_id: str, slot: memoryview) -> None:
        started_s = read_clock()
        frame = self._source.read_frame(self.next_line, self._frame_lines, slot)
        exposure = replace(frame.exposure, gap_cause=self._gap_cause)
        self._sender.send_frame(run_id, Frame(exposure, frame.pixels))
        self._shedding.record_frame()
        self._gap_cause = GapCause.LOST
        self._stage_time.observe(read_clock() - started_s)
        self._web_counters.count_frame(frame)
