"""The simulator and the detector on one core, against OpenCV on the simplest comparable task."""

import itertools
import statistics
import time

import cv2
import numpy as np
import peer_line
from measure import SEED
from tables import check_target, is_selected, print_table

from linesim.config.loading import load_settings
from linesim.detection.matched_filter.detector import MatchedFilterDetector
from linesim.domain.records import Exposure, Frame
from linesim.simulator.web import SimulatedWeb

COLUMNS = ("Stage", "Gpx/s", "Peer", "Peer Gpx/s", "Ratio", "Target")
LINES = peer_line.LINES
WIDTH_PX = peer_line.WIDTH_PX
FRAME_COUNT = peer_line.FRAMES_PER_DEFECT
ROUND_COUNT = 7
ROUND_S = 0.4
PAPER = load_settings(
    "paper", options={"line.seed": int(SEED), "camera.threads": 1, "detector.threads": 1}
)


def measure_rates(*functions):
    """Return the median Gpx/s of each function, which takes a frame index.

    The functions alternate, and the first round is a warm-up.
    """
    counters, results = [itertools.count() for _ in functions], [[] for _ in functions]
    for _ in range(1 + ROUND_COUNT):
        for function, counter, result in zip(functions, counters, results, strict=True):
            start_s, frame_count = time.perf_counter(), 0
            while time.perf_counter() < start_s + ROUND_S:
                for _ in range(FRAME_COUNT):
                    function(next(counter))
                frame_count += FRAME_COUNT
            result.append(frame_count * LINES * WIDTH_PX / (time.perf_counter() - start_s) / 1e9)
    return [statistics.median(result[1:]) for result in results]


def measure_simulator():
    web, frames = SimulatedWeb(PAPER), np.zeros((FRAME_COUNT, LINES, WIDTH_PX), np.uint8)
    return measure_rates(
        lambda index: web.read_frame(LINES * index, LINES, frames[index % FRAME_COUNT].data),
        lambda index: cv2.randn(frames[index % FRAME_COUNT], 170, peer_line.NOISE),
    )


def measure_detector():
    """Measure on the stock line's frames, one in sixteen of which has a defect."""
    shape = FRAME_COUNT, LINES, WIDTH_PX
    frames = (
        np.random.default_rng(0).normal(peer_line.LEVEL, peer_line.NOISE, shape).astype(np.uint8)
    )
    cv2.ellipse(frames[1], (4000, 128), (30, 18), 25, 0, 360, (90,), -1)
    detector, bounds = (
        MatchedFilterDetector(PAPER.detector),
        [peer_line.limits(scale) for scale in peer_line.SCALES],
    )

    def feed_frame(index):
        exposure = Exposure(first_line=LINES * index, bit_depth=8, pixel_mm=0.5)
        result = detector.feed(Frame(exposure, frames[index % FRAME_COUNT]))
        assert len(result.defects) == (index % FRAME_COUNT == 1)

    return measure_rates(
        feed_frame, lambda index: peer_line.outlines(frames[index % FRAME_COUNT], bounds)
    )


def generate_rows(*names):
    cv2.setNumThreads(1)
    for stage, measure, peer, min_ratio in (
        ("Simulator: `paper` with its defects", measure_simulator, "`cv2.randn`", 15),
        (
            "Detector: learning, filtering and segmentation",
            measure_detector,
            "The stock line's filters",
            2.5,
        ),
    ):
        if is_selected(stage, names):
            linesim_rate, peer_rate = measure()
            yield (
                stage,
                f"{linesim_rate:.1f}",
                peer,
                f"{peer_rate:.2f}",
                f"{linesim_rate / peer_rate:.1f}×",
                check_target(f"{min_ratio}×", linesim_rate >= min_ratio * peer_rate),
            )


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
