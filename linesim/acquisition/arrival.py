"""Assigns times to the scan lines of a live source, from when their buffers arrive. No I/O.

The source may also be a recording, which never makes its reader wait and must be paced. A buffer
is therefore due one nominal duration after the previous one. A source that keeps making its reader
wait is a camera, and earns an allowance by which its buffers may be earlier than that.
"""

from collections import deque
from typing import NamedTuple

from linesim.timeline.encoder import StopTimeout
from linesim.timeline.measured import RATE_WINDOW_S

_BLOCKING_THRESHOLD_S = 0.001
_MIN_WAIT_FRACTION = 0.25  # of a buffer's nominal duration; a recording's disk is faster
_MAX_ALLOWANCE_S = 10.0


class Fetch(NamedTuple):
    """The timing of one request to a source."""

    arrived_s: float
    duration_s: float
    wait_s: float
    """The part of `duration_s` in which the thread did not compute."""


class ArrivalClock:
    def __init__(self, nominal_period_s: float, frame_lines: int, is_paced: bool) -> None:
        """`nominal_period_s` is the time between scan lines at `line.speed_m_s`, or else 0."""
        self.line_period_s = nominal_period_s
        """The latest measurement. A stop does not change it."""
        self._paced_period_s = nominal_period_s if is_paced else 0.0
        self._frame_lines = frame_lines
        self._window = deque[tuple[float, int]]()  # the end time and total scan lines of buffers
        self.stop_timeout = StopTimeout()
        self._allowance_s = self._total_wait_s = 0.0
        self._has_waited = False

    def record_buffer(self, line_count: int, fetch: Fetch) -> float:
        """Return the time of the buffer's last scan line. For a recording, it is in the future."""
        if not self._window:
            end_s = fetch.arrived_s + max(line_count - self._frame_lines, 0) * self._paced_period_s
            total_lines = 0
        else:
            previous_s, total_lines = self._window[-1]
            end_s = self._estimate_end_s(previous_s + line_count * self.line_period_s, fetch)
            end_s += self._compute_delay_s(line_count, end_s - previous_s, fetch)
            if end_s - previous_s > self.stop_timeout.timeout_s + line_count * self._paced_period_s:
                self._window.clear()
        self.stop_timeout.record_delivery(end_s)
        self._measure_period(end_s, total_lines + line_count)
        return end_s

    def _estimate_end_s(self, expected_s: float, fetch: Fetch) -> float:
        """A buffer that arrives at once is from the source's backlog, so it may be older."""
        self._total_wait_s += fetch.wait_s
        if max(fetch.duration_s, self._total_wait_s) < _BLOCKING_THRESHOLD_S and self.line_period_s:
            return min(expected_s, fetch.arrived_s)
        self._total_wait_s = 0.0
        return fetch.arrived_s

    def _compute_delay_s(self, line_count: int, interval_s: float, fetch: Fetch) -> float:
        """Return how long to delay a buffer that would end `interval_s` after the previous one."""
        nominal_s = line_count * self._paced_period_s
        has_waited = fetch.wait_s > _MIN_WAIT_FRACTION * nominal_s
        if has_waited and self._has_waited:  # one wait alone is a pause, or the scheduler's
            self._allowance_s = min(self._allowance_s + 2 * nominal_s, _MAX_ALLOWANCE_S)
        self._has_waited = has_waited
        early_s = max(nominal_s - interval_s, 0)
        allowed_s = min(early_s, self._allowance_s, nominal_s)
        self._allowance_s -= allowed_s
        return early_s - allowed_s

    def _measure_period(self, end_s: float, total_lines: int) -> None:
        window = self._window
        while len(window) > 1 and end_s - window[1][0] >= RATE_WINDOW_S:
            window.popleft()
        if window and end_s > window[0][0]:
            self.line_period_s = (end_s - window[0][0]) / (total_lines - window[0][1])
        window.append((end_s, total_lines))
