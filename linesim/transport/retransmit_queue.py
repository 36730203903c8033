"""The batches that the archive has not yet acknowledged, and when to send them. No I/O."""

import math
from collections import deque
from collections.abc import Callable

_WINDOW_BATCHES = 64
_WINDOW_BYTES = 16 * 2**20
_MIN_TIMEOUT_S, _MAX_TIMEOUT_S = 0.4, 5.0
_ACK_INTERVALS_PER_TIMEOUT = 3
_TIMEOUTS_PER_OUTAGE = 2
_MIN_BYTES_PER_S = 8e6  # the throughput for small defects on a CPU-limited line
_SEND_RETRY_DELAY_S = 0.02


class RetransmitQueue:
    """Go-back-N: if acknowledgements time out, all batches are sent again from the oldest.

    A killed peer loses its unread messages, so only an acknowledgement confirms delivery.

    A batch's lag is the time from its arrival to its acknowledgement. After an outage the lag
    starts high and decreases, so no action is needed. Behind a stage that is too slow it keeps
    increasing until load is shed, and `is_lag_increasing` reports that case.
    """

    def __init__(self, send: Callable[[bytes], bool], max_lag_increase_s: float = math.inf) -> None:
        """`send` returns whether the socket accepted the batch.

        `is_lag_increasing` is set while the lag exceeds its minimum since the last outage by more
        than `max_lag_increase_s`.
        """
        self._send, self._max_lag_increase_s = send, max_lag_increase_s
        self._queue: deque[tuple[bytes, float]] = deque()  # batch and arrival time
        self._last_ack_s = -math.inf
        self._min_lag_s = 0.0
        self._in_flight_count = self._in_flight_bytes = 0  # a prefix of the queue
        self._sent_count = 0  # of distinct batches
        self._mean_ack_interval_s = 0.0  # a moving average, while any batch is unacknowledged
        self._timer_start_s = math.inf  # infinite while no batch is in flight
        self._send_retry_s = math.inf
        self.acknowledged_count = self.queued_bytes = self.retransmit_count = 0
        self.is_lag_increasing = False

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def next_number(self) -> int:
        """The sequence number of the next batch to be appended."""
        return self.acknowledged_count + len(self._queue)

    @property
    def next_due_s(self) -> float:
        """When `send_due_batches` must next be called, unless a message arrives earlier."""
        return min(self._timer_start_s + self._timeout_s, self._send_retry_s)

    @property
    def _timeout_s(self) -> float:
        """Longer with a slow stage or a heavy load, which retransmission would make worse."""
        min_timeout_s = _MIN_TIMEOUT_S + self._in_flight_bytes / _MIN_BYTES_PER_S
        adaptive_timeout_s = _ACK_INTERVALS_PER_TIMEOUT * self._mean_ack_interval_s
        return min(max(adaptive_timeout_s, min_timeout_s), _MAX_TIMEOUT_S)

    def append_batch(self, batch: bytes, now_s: float) -> None:
        self._queue.append((batch, now_s))
        self.queued_bytes += len(batch)

    def list_batches(self) -> list[bytes]:
        return [batch for batch, _ in self._queue]

    def acknowledge_batches(self, batch_count: int, now_s: float) -> None:
        """Apply a cumulative acknowledgement. A stale or impossible `batch_count` is ignored."""
        if not self.acknowledged_count < batch_count <= self._sent_count:
            return
        lag_s = now_s - self._queue[0][1]
        interval_s = min(now_s - self._last_ack_s, lag_s, _MAX_TIMEOUT_S * _TIMEOUTS_PER_OUTAGE)
        is_after_outage = interval_s >= _TIMEOUTS_PER_OUTAGE * self._timeout_s
        self._mean_ack_interval_s += (interval_s - self._mean_ack_interval_s) / 8  # as TCP's SRTT
        self._last_ack_s = now_s
        self._min_lag_s = lag_s if is_after_outage else min(self._min_lag_s, lag_s)
        for _ in range(batch_count - self.acknowledged_count):
            batch_bytes = len(self._queue.popleft()[0])
            self.queued_bytes -= batch_bytes
            if self._in_flight_count:
                self._in_flight_count -= 1
                self._in_flight_bytes -= batch_bytes
        self.is_lag_increasing = bool(self) and lag_s > self._min_lag_s + self._max_lag_increase_s
        self.acknowledged_count = batch_count
        self._timer_start_s = now_s if self._in_flight_count else math.inf

    def send_due_batches(self, now_s: float) -> None:
        """Fill the send window, restarting from the oldest batch if the timer has expired."""
        if now_s >= self._timer_start_s + self._timeout_s:
            self._in_flight_count = self._in_flight_bytes = 0
            self._timer_start_s = math.inf
        self._send_retry_s = math.inf
        while (
            self._in_flight_count < min(len(self), _WINDOW_BATCHES)
            and self._in_flight_bytes < _WINDOW_BYTES
        ):
            batch, _ = self._queue[self._in_flight_count]
            if not self._send(batch):
                self._send_retry_s = now_s + _SEND_RETRY_DELAY_S
                return
            self._in_flight_count += 1
            self._in_flight_bytes += len(batch)
            self.retransmit_count += (
                self.acknowledged_count + self._in_flight_count <= self._sent_count
            )
            self._sent_count = max(
                self._sent_count, self.acknowledged_count + self._in_flight_count
            )
            self._timer_start_s = min(self._timer_start_s, now_s)
