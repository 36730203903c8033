"""Faults of the signal are gaps with their cause, on exactly their scan lines."""

import numpy as np
import pytest

from linesim.config.inspection import DetectorSettings
from linesim.detection.base import DetectionResult
from linesim.detection.registry import create_detector
from linesim.domain.records import Box, GapCause
from tests.helpers.builders import create_noisy_web
from tests.helpers.detection import create_frame, list_boxes, list_gaps, run_detector
from tests.helpers.strips import create_web, plant_spot

WHOLE, PART = slice(None), slice(300, 700)


def repeat_lines(lag):
    def apply(pixels, lines, columns):
        rows = np.arange(lines.start, lines.stop)
        pixels[lines, columns] = pixels[lines.start - lag + (rows - lines.start) % lag, columns]

    return apply


def fill_lines(level, sigma=0):
    def apply(pixels, lines, columns):
        noise = np.random.default_rng(1).normal(level, sigma, pixels[lines, columns].shape)
        pixels[lines, columns] = noise.round().clip(0, 255)

    return apply


FAULTS = {
    "black": (fill_lines(0), GapCause.NO_SIGNAL),
    "dark": (fill_lines(4, 1), GapCause.DARK),
    "dark with a black level": (fill_lines(16, 1), GapCause.DARK),
    "saturated": (fill_lines(255), GapCause.SATURATED),
    "repeated line": (repeat_lines(1), GapCause.FROZEN),
    "repeated frame": (repeat_lines(250), GapCause.FROZEN),
}


@pytest.mark.parametrize("columns", [WHOLE, PART], ids=["whole", "part"])
@pytest.mark.parametrize("line_count", [40, 1300], ids=["short", "lasting"])
@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_a_gap_and_the_rest_is_inspected(name, line_count, columns):
    (apply_fault, cause), pixels, end = FAULTS[name], create_web(margin=60), 605 + line_count
    spots = [plant_spot(pixels, 500, 585), plant_spot(pixels, 500, end + 4)]
    if columns is PART:
        spots.insert(1, plant_spot(pixels, 850, 620))
    apply_fault(pixels, slice(605, end), columns)
    result = run_detector(pixels)
    assert list_gaps(result) == [(605, end, cause)]
    assert list_boxes(result) == spots


@pytest.mark.parametrize("end_line", [100, 400, 2560])
@pytest.mark.parametrize(
    ("level", "sigma", "cause"),
    [(0, 0, "no_signal"), (128, 0, "no_signal"), (3, 1, "dark"), (255, 0, "saturated")],
)
def test_fault_from_the_first_scan_line_is_a_gap(level, sigma, cause, end_line):
    pixels = create_web(margin=60)
    fill_lines(level, sigma)(pixels, slice(0, end_line), WHOLE)
    spots = [plant_spot(pixels, 500, end_line + 6)] if end_line < len(pixels) else []
    result = run_detector(pixels)
    assert (list_gaps(result), list_boxes(result)) == ([(0, end_line, cause)], spots)


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_saturation_follows_the_bit_depth(bit_depth):
    pixels = create_web(margin=20).astype(np.uint16) << bit_depth - 8
    pixels[600:700] = 2**bit_depth - 2 ** max(bit_depth - 12, 0)
    assert list_gaps(run_detector(pixels, bit_depth=bit_depth)) == [(600, 700, "saturated")]


@pytest.mark.parametrize(("margin", "sigma"), [(255, 0), (220, 2), (20, 1)])
def test_web_break_is_a_flood(margin, sigma):
    pixels = create_web(margin=margin)
    fill_lines(margin, sigma)(pixels, slice(600, 1900), WHOLE)
    result = run_detector(pixels)
    assert (list_gaps(result), result.defects) == ([(600, 1900, "flood")], [])


def test_single_lost_and_repeated_scan_lines_are_gaps_and_keep_the_sensitivity():
    pixels = create_web(height=6000)
    lost = range(303, 5000, 16)  # in step with the samples of the signal and of the noise
    pixels[lost], pixels[5500] = 0, pixels[5499]
    spot = plant_spot(pixels, 400, 5200, gain=0.85)
    result = run_detector(pixels)
    expected = [(line, line + 1, "no_signal") for line in lost] + [(5500, 5501, "frozen")]
    assert (list_gaps(result), list_boxes(result)) == (expected, [pytest.approx(spot, abs=3)])


@pytest.mark.parametrize("columns", [slice(0, 400), slice(400, 470), slice(400, 800)], ids=str)
@pytest.mark.parametrize("first_line", [0, 700])
def test_dead_camera_is_a_gap_wherever_it_is(first_line, columns):
    pixels = create_web()
    spot = plant_spot(pixels, 870, 1500)
    pixels[first_line:, columns] = 0
    result = run_detector(pixels)
    assert (list_gaps(result), list_boxes(result)) == ([(first_line, 2560, "no_signal")], [spot])


def test_lamp_that_fades_out_ends_in_a_gap():
    gains = np.linspace(1, 0, 20_000, dtype=np.float32)[:, None]
    pixels = create_web(height=20_000, width=512, margin=None) * gains
    pixels = (pixels + create_noisy_web(20_000, 512, level=4, sigma=1)).astype(np.uint8)
    result = run_detector(pixels)
    gaps = list_gaps(result)
    assert 17_000 < gaps[0][0] <= gaps[-1][0] < 19_400
    assert (gaps[-1][1:], result.defects) == ((20_000, "dark"), [])


@pytest.mark.parametrize(("names", "is_frozen"), [("aaaa", False), ("abab", True), ("abcd", True)])
def test_replay_that_starts_over_is_not_frozen(names, is_frozen):
    pixels, result = create_web(height=600), DetectionResult()
    detector = create_detector(DetectorSettings())
    for index, name in enumerate(names):
        line = 600 * index
        result.extend(detector.feed(create_frame(pixels, line, image=name, image_line=line)))
    result.extend(detector.finish())
    assert bool(list_gaps(result)) == is_frozen


def test_drawn_image_without_noise_is_inspected():
    pixels = np.full((900, 1024), 200, np.uint8)
    pixels[500:530, 300:400] = 60
    result = run_detector(pixels)
    assert (list_gaps(result), list_boxes(result)) == ([], [Box(300, 500, 100, 30)])


@pytest.mark.parametrize("name", ["black", "dark", "saturated", "repeated line", "repeated frame"])
def test_fault_in_a_small_image_is_a_gap(name):
    (apply_fault, cause), pixels = FAULTS[name], create_web(400, 300, margin=None)
    apply_fault(pixels, slice(300, 400), WHOLE)
    detector = create_detector(DetectorSettings())
    result = detector.feed(create_frame(pixels, new_piece=True))
    result.extend(detector.finish())
    assert (list_gaps(result), result.defects) == ([(300, 400, cause)], [])


@pytest.mark.parametrize("first_line", [0, 700])
def test_dead_outer_camera_is_not_a_black_margin(first_line):
    pixels, detector = create_web(margin=None), create_detector(DetectorSettings())
    pixels[first_line:, :256] = 0
    result = detector.feed(create_frame(pixels, cameras=4))
    result.extend(detector.finish())
    assert list_gaps(result) == [(first_line, 2560, "no_signal")]


def test_lamp_failure_with_a_high_black_level_is_a_gap():
    pixels = create_web()
    fill_lines(25, 2)(pixels, slice(700, 2560), WHOLE)
    assert list_gaps(run_detector(pixels)) == [(700, 2560, "dark")]


def test_scan_lines_that_are_lost_in_step_with_the_samples_are_only_gaps():
    pixels = create_web()
    pixels[15::16] = 0
    result = run_detector(pixels)
    assert (len(list_gaps(result)), result.defects, result.alarms) == (160, [], [])


@pytest.mark.parametrize("stop_line", [5, 30])
def test_stop_after_a_few_scan_lines_does_not_spoil_the_background(stop_line):
    pixels, detector = create_web(margin=None), create_detector(DetectorSettings())
    spot = plant_spot(pixels, 300, 400)
    pixels = (pixels * (1 + 0.25 * np.sin(np.arange(2560) / 13)[:, None])).astype(np.uint8)
    result = detector.feed(create_frame(pixels[:stop_line], stopped=True))
    result.extend(detector.feed(create_frame(pixels[stop_line:], stop_line)))
    result.extend(detector.finish())
    assert (list_boxes(result)[-1], list_gaps(result)) == (spot, [])
