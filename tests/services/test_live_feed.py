import math
from collections import deque

import numpy as np
import pytest

from linesim.domain.records import GapCause
from linesim.runtime.metrics import Metrics
from linesim.services import live_feed
from tests.helpers.builders import load_paper_settings
from tests.helpers.detection import create_frame

FRAME_LINES, FRAME_S = 256, 0.0032


class SlowDetector:
    """Takes `frame_s` for each frame, on a simulated clock."""

    def __init__(self, frame_s):
        self.frame_s, self.now_s, self.free_s, self.exposures = frame_s, 0.0, 0.0, []

    def get_free_slot(self):
        return memoryview(b"") if self.now_s >= self.free_s else None

    def send_frame(self, _run_id, frame):
        self.free_s = self.now_s + self.frame_s
        self.exposures.append(frame.exposure)


class Camera:
    """Loses a buffer that arrives while its driver holds `buffer_count` others."""

    has_ended, produced_line = False, 0

    def __init__(self, detector, buffer_count, lost_indices=()):
        self._detector, self._buffer_count = detector, buffer_count
        self._lost_indices = lost_indices
        self._queue, self._next_index = deque(), 0

    def get_buffer(self, line):
        while self._next_index * FRAME_S <= self._detector.now_s:
            if len(self._queue) < self._buffer_count and self._next_index not in self._lost_indices:
                self._queue.append(self._next_index)
            self._next_index += 1
        while self._queue and self._queue[0] * FRAME_LINES < line:
            self._queue.popleft()
        return self.read_frame(self._queue[0] * FRAME_LINES) if self._queue else None

    def read_frame(self, line, *_):
        pixels = np.zeros((FRAME_LINES, 8), np.uint8)
        return create_frame(pixels, line, exposed_s=line // FRAME_LINES * FRAME_S)


@pytest.mark.parametrize(("buffer_count", "max_gap_count"), [(4096, 20), (64, 150)])
def test_a_lasting_overload_loses_only_the_excess_in_a_few_long_gaps(
    monkeypatch, buffer_count, max_gap_count
):
    detector = SlowDetector(1.25 * FRAME_S)
    monkeypatch.setattr(live_feed, "read_clock", lambda: detector.now_s)
    camera = Camera(detector, buffer_count)
    feed = live_feed.LiveFeed(camera, detector, load_paper_settings(), Metrics("camera"))
    while detector.now_s < 30:
        if feed.send_next_frame("run", math.inf):
            detector.now_s = max(detector.free_s, detector.now_s + 1e-4)
    lines = [exposure.first_line for exposure in detector.exposures]
    assert 0.79 < FRAME_LINES * len(lines) / feed.next_line < 0.83
    assert np.count_nonzero(np.diff(lines) > FRAME_LINES) <= max_gap_count
    assert GapCause.OVERLOAD in {exposure.gap_cause for exposure in detector.exposures}


def test_buffers_that_a_late_camera_loses_are_no_reason_to_skip_others(monkeypatch):
    detector = SlowDetector(0)
    detector.now_s = 100 * FRAME_S
    monkeypatch.setattr(live_feed, "read_clock", lambda: detector.now_s)
    camera = Camera(detector, 4096, lost_indices=range(3, 30, 3))
    feed = live_feed.LiveFeed(camera, detector, load_paper_settings(), Metrics("camera"))
    while feed.next_line < 90 * FRAME_LINES:
        feed.send_next_frame("run", math.inf)
    assert len(detector.exposures) == 81
