"""The frame source and the camera service behind `serve_camera`."""

import math
import secrets
from collections.abc import Iterable, Iterator
from numbers import Integral

import numpy as np

from linesim.acquisition.live import Buffer, Delivery, LiveSource, LostLines
from linesim.config.settings import Settings
from linesim.domain.records import Pixels, get_pixel_dtype
from linesim.errors import InputError
from linesim.runtime.metrics import Metrics
from linesim.services.camera_base import CameraBase
from linesim.services.live_feed import LiveFeed
from linesim.transport.frames import FrameSender
from linesim.transport.sockets import SocketSet
from linesim.transport.wire import EndOfRun
from linesim.util.timing import read_clock


class IterableSource(LiveSource):
    """A user's arrays as consecutive scan lines. An integer is a number of lost scan lines."""

    MAY_BE_RECORDING = True

    def __init__(self, items: Iterable[Pixels | int], settings: Settings) -> None:
        super().__init__(settings)
        self._items = items
        self._dtype = get_pixel_dtype(settings.camera.bit_depth)
        self.line_bytes = settings.camera.frame_px * self._dtype.itemsize

    def iter_deliveries(self) -> Iterator[Delivery]:
        for item in self._items:
            if isinstance(item, Integral):
                if item < 0:
                    raise InputError(f"a number of lost scan lines must be at least 0, got {item}")
                yield LostLines(int(item))
                continue
            array = np.array(item)  # a copy, since the iterator may reuse its array
            if array.dtype != self._dtype or array.shape[1:] != (self._camera.frame_px,):
                raise InputError(
                    f"frames must be {self._dtype} and {self._camera.frame_px} px wide, got "
                    f"{array.dtype} {array.shape}; see camera.bit_depth and camera.width_px"
                )
            yield Buffer(array, self._camera.bit_depth)


class ExternalCameraService(CameraBase):
    """It has no access to the archive, whose service stores its run."""

    def __init__(
        self, source: LiveSource, settings: Settings, sockets: SocketSet, metrics: Metrics
    ) -> None:
        frame_bytes = settings.camera.frame_lines * source.line_bytes
        super().__init__(settings, FrameSender(sockets, frame_bytes, shared=False))
        self._source, self._wake_loop = source, sockets.create_waker()
        self._feed = LiveFeed(source, self._sender, settings, metrics)
        self._external_run_id = secrets.token_hex(4)
        self._stop_s = math.inf
        self._end: EndOfRun | None = None

    def close(self) -> None:
        self._source.close()
        super().close()

    def _start_run(self) -> bool:
        if has_credit := self._sender.credit is not None:
            self._source.start_reading(self._wake_loop)
        return has_credit

    def _poll_run(self) -> float:
        now_s = read_clock()
        self.error_message = self._source.describe_failure(now_s)
        if self.stopping:
            self._stop_s = min(self._stop_s, now_s)
        if self._end is None:
            due_s = self._feed.send_next_frame(self._external_run_id, self._stop_s)
            if due_s is not None:
                return due_s
            duration_s = now_s - (self._feed.first_line_s or now_s)
            self._end = self._feed.build_end(self._external_run_id, duration_s)
        self._drain_run(self._end)
        return math.inf
