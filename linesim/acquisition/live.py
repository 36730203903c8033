"""The base of the frame sources that deliver scan lines at their own rate, and may block."""

import contextlib
import math
import queue
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from linesim.acquisition.arrival import ArrivalClock, Fetch
from linesim.acquisition.base import FrameSource
from linesim.config.settings import Settings
from linesim.domain.records import Exposure, Frame, Pixels
from linesim.util.timing import read_clock

_MAX_QUEUED_BUFFERS = 4
_STOP_POLL_INTERVAL_S = 0.1
_MIN_LOSS_DURATION_S = 1.0  # of consecutive losses; a shorter series is only a gap
_MIN_LOSS_TIMEOUT_S = 2.0  # without a further loss, after which the web may have stopped
_JOIN_TIMEOUT_S = 2.0  # a user's iterator may block for ever


class Buffer(NamedTuple):
    """Consecutive scan lines, which the source does not modify later."""

    pixels: Pixels
    bit_depth: int
    new_piece: bool = False


class LostLines(NamedTuple):
    """Scan lines that the encoder has counted, but that did not arrive."""

    line_count: int
    reason: str = "the source reports only lost scan lines"


class Outage(NamedTuple):
    """A time in which the encoder was not counted. The web is assumed to have kept its speed."""

    duration_s: float


type Delivery = Buffer | LostLines | Outage


class _LossSeries(NamedTuple):
    """Consecutive `LostLines`, with no buffer between them."""

    first_s: float
    last_s: float
    timeout_s: float
    reason: str


class LiveSource(FrameSource):
    """A thread numbers and timestamps the deliveries. Only the current buffer can be read."""

    MAY_BE_RECORDING: ClassVar[bool]

    def __init__(self, settings: Settings) -> None:
        self._camera = camera = settings.camera
        speed_m_s = settings.line.speed_m_s
        self.clock = ArrivalClock(
            camera.lines_to_m(1) / speed_m_s if speed_m_s else 0.0,
            camera.frame_lines,
            is_paced=self.MAY_BE_RECORDING,
        )
        self.produced_line = 0
        """The scan lines before this one are queued, were read, or are lost."""
        self.has_ended = False
        self.error_message: str | None = None
        """Set during an outage."""
        self._losses: _LossSeries | None = None
        self._queue = queue.Queue[Frame | BaseException](_MAX_QUEUED_BUFFERS)
        self._current: Frame | None = None
        self._stop_event = threading.Event()
        self._thread: threading.Thread | None = None

    @abstractmethod
    def iter_deliveries(self) -> Iterator[Delivery]:
        """Yield until the source ends or `_stop_event` is set. This runs on the reader thread."""

    def start_reading(self, notify: Callable[[], None]) -> None:
        """`notify` is called on the reader thread after each delivery, and at the end."""
        self._thread = threading.Thread(target=self._read_deliveries, args=(notify,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop_event.set()
        if self._thread:
            self._thread.join(_JOIN_TIMEOUT_S)

    def skip_outage(self, duration_s: float) -> None:
        """Skip the scan lines of `duration_s` at the last measured speed, and at least one."""
        self.produced_line += max(round(duration_s / (self.clock.line_period_s or math.inf)), 1)

    def describe_failure(self, now_s: float) -> str | None:
        """Return why no scan lines arrive although the web may be moving, or None.

        The detector learns of a gap only from the next frame, so it sees a stopped web meanwhile.
        """
        losses = self._losses
        if (
            self.error_message is None
            and losses
            and losses.last_s - losses.first_s >= _MIN_LOSS_DURATION_S
            and now_s < losses.last_s + losses.timeout_s
        ):
            return f"the camera loses every buffer: {losses.reason}"
        return self.error_message

    def get_buffer(self, line: int) -> Frame | None:
        """Return the first buffer that ends after `line`, or None if it has not arrived."""
        if self._current is None or self._current.end_line <= line:
            try:
                item = self._queue.get_nowait()
            except queue.Empty:
                return None
            if isinstance(item, BaseException):
                raise item
            self._current = item
        return self._current

    def read_frame(
        self, first_line: int, line_count: int, memory: memoryview | None = None
    ) -> Frame:
        assert self._current
        frame = self._current.slice_lines(first_line, first_line + line_count)
        np.copyto(
            pixels := np.ndarray(frame.pixels.shape, frame.pixels.dtype, memory), frame.pixels
        )
        return Frame(frame.exposure, pixels)

    def _read_deliveries(self, notify: Callable[[], None]) -> None:
        try:
            for delivery, fetch in _time_fetches(self.iter_deliveries()):
                if self._stop_event.is_set():
                    break
                self._record_delivery(delivery, fetch)
                notify()
        except BaseException as error:  # raised again in the service's thread
            self._enqueue_item(error)
        self.has_ended = True
        notify()

    def _record_delivery(self, delivery: Delivery, fetch: Fetch) -> None:
        match delivery:
            case Outage(duration_s):
                self.skip_outage(duration_s)
            case LostLines(line_count, reason) if line_count:
                self.clock.record_buffer(line_count, fetch)
                self.produced_line += line_count
                first_s = self._losses.first_s if self._losses else fetch.arrived_s
                timeout_s = max(self.clock.stop_timeout.timeout_s, _MIN_LOSS_TIMEOUT_S)
                self._losses = _LossSeries(first_s, fetch.arrived_s, timeout_s, reason)
            case Buffer(pixels) if len(pixels):
                self._losses = None
                self._enqueue_item(self._build_frame(delivery, fetch))
                self.produced_line += len(pixels)

    def _build_frame(self, buffer: Buffer, fetch: Fetch) -> Frame:
        end_s = self.clock.record_buffer(len(buffer.pixels), fetch)
        exposure = Exposure(
            first_line=self.produced_line,
            bit_depth=buffer.bit_depth,
            pixel_mm=self._camera.pixel_mm,
            exposed_s=end_s - (len(buffer.pixels) - 1) * self.clock.line_period_s,
            line_period_s=self.clock.line_period_s,
            delivered_s=min(end_s, fetch.arrived_s),
            new_piece=buffer.new_piece or self.produced_line == 0,
            cameras=self._camera.count,
            overlap_px=self._camera.overlap_px,
        )
        return Frame(exposure, buffer.pixels)

    def _enqueue_item(self, item: Frame | BaseException) -> None:
        while not self._stop_event.is_set():
            with contextlib.suppress(queue.Full):
                self._queue.put(item, timeout=_STOP_POLL_INTERVAL_S)
                return


def _time_fetches(deliveries: Iterator[Delivery]) -> Iterator[tuple[Delivery, Fetch]]:
    while True:
        requested_s, requested_cpu_s = read_clock(), time.thread_time()
        if (delivery := next(deliveries, None)) is None:
            return
        arrived_s, cpu_s = read_clock(), time.thread_time() - requested_cpu_s
        duration_s = arrived_s - requested_s
        yield delivery, Fetch(arrived_s, duration_s, max(duration_s - cpu_s, 0))
