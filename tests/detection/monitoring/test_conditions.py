"""The coverage promise under random combinations of conditions. `STRIP_COUNT` sets the count."""

import os

import numpy as np
import pytest

from tests.helpers.detection import compute_fingerprint, list_boxes, list_gaps, run_detector
from tests.helpers.strips import HEIGHT, draw_strip

FIRST_SEED = 30_000
MAX_EXCESS_LINES = 32


@pytest.mark.parametrize(
    "seed", range(FIRST_SEED, FIRST_SEED + int(os.environ.get("STRIP_COUNT", "40")))
)
def test_each_defect_is_reported_or_in_a_gap_and_gaps_lie_at_faults(seed):
    strip = draw_strip(seed)
    result = run_detector(strip.pixels)
    is_gap = np.zeros(HEIGHT, bool)
    for first_line, end_line, _ in list_gaps(result):
        is_gap[first_line:end_line] = True
    boxes = list_boxes(result)
    missed = [
        spot
        for spot in strip.spots
        if not is_gap[spot.y : spot.bottom].any() and not any(b.intersect(spot).area for b in boxes)
    ]
    assert not missed, strip.conditions
    is_near_fault = np.convolve(strip.is_faulty, np.ones(2 * MAX_EXCESS_LINES + 1), "same") > 0
    assert not (is_gap & ~is_near_fault).any(), strip.conditions


@pytest.mark.parametrize("seed", range(12))
def test_frame_heights_do_not_change_the_result(seed):
    pixels = draw_strip(seed).pixels
    expected = compute_fingerprint(run_detector(pixels, [HEIGHT]))
    assert compute_fingerprint(run_detector(pixels, [37, 256, 5, 100], seed % 3 + 1)) == expected
