"""A downscaled image of the web for the console, produced only while it has a subscriber."""

import math

import cv2
import numpy as np

from linesim.detection.columns import ColumnMap
from linesim.domain.records import Frame, Pixels
from linesim.transport.notifications import Publisher
from linesim.transport.wire import Preview
from linesim.util.timing import read_clock

_MAX_WIDTH_PX = 640
_MAX_ROW_RATE_HZ = 160  # more would scroll too quickly to be visible
_PUBLISH_INTERVAL_S = 0.5  # each strip makes every browser repaint the web


class Previewer:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._has_subscribers, self._published_s = False, 0.0
        self._strips: list[Pixels] = []
        self._layout = "", 0, 0  # the run id, stride and view width of `_strips`
        self._first_line = self._next_line = 0

    def add_frame(self, run_id: str, frame: Frame) -> None:
        if read_clock() >= self._published_s + _PUBLISH_INTERVAL_S:
            self._publish_strips()
            self._has_subscribers = self._publisher.has_subscribers(Preview)
            self._published_s = read_clock()
        if not self._has_subscribers:
            return
        exposure, width_px = frame.exposure, min(_MAX_WIDTH_PX, frame.view_px)
        min_stride = max(1 / (_MAX_ROW_RATE_HZ * (exposure.line_period_s or 1)), 1)
        stride = max(2 ** math.ceil(math.log2(min_stride)), frame.view_px // width_px)
        first_row = -exposure.first_line % stride
        if not len(rows := frame.pixels[first_row::stride]):
            return
        first_line = exposure.first_line + first_row
        layout = run_id, stride, frame.view_px
        if layout != self._layout or first_line != self._next_line:
            self._publish_strips()
        if not self._strips:
            self._layout, self._first_line = layout, first_line
        self._next_line = first_line + stride * len(rows)
        view = ColumnMap.from_frame(frame).read_columns(rows, 0, frame.view_px)
        resized = cv2.resize(view, (width_px, len(rows)), interpolation=cv2.INTER_AREA)
        self._strips.append(
            np.asarray(cv2.convertScaleAbs(resized, alpha=2.0 ** (8 - exposure.bit_depth)))
        )

    def _publish_strips(self) -> None:
        if self._strips:
            run_id, stride, view_px = self._layout
            self._publisher.publish_notification(
                Preview(
                    run=run_id,
                    first_line=self._first_line,
                    stride=stride,
                    view_px=view_px,
                    pixels=np.concatenate(self._strips),
                )
            )
            self._strips = []
