"""Flicker and uneven column profiles are corrected, and a loss of focus raises an alarm."""

import cv2
import numpy as np
import pytest

from linesim.domain.records import AlarmCause, Box
from tests.helpers.detection import list_boxes, list_gaps, run_detector
from tests.helpers.strips import create_web, plant_spot

LINES, ACROSS = np.arange(2560)[:, None], np.linspace(-1, 1, 1024)
RNG = np.random.default_rng(0)
FLICKERS = {
    "fast": np.sin(2 * np.pi * LINES / 5),
    "mains": np.sin(2 * np.pi * LINES / 80),
    "slow": np.sin(2 * np.pi * LINES / 900),
    "pulsed": -1.0 * (LINES % 50 < 10),
    "random": RNG.uniform(-1, 1, LINES.shape),
}
PROFILES = {
    "column gain": RNG.normal(1, 0.02, 1024),
    "fall-off": 1 - 0.5 * ACROSS**8,
    "vignetting": 1 - 0.5 * ACROSS**2,
    "highlight": 0.45 + 0.95 * np.exp(-((ACROSS * 512 / 28) ** 2)),
    "lamp segments": 1 + 0.15 * np.sin(ACROSS * 20),
}


def illuminate(pixels, gains):
    return (pixels * gains).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("first_line", [0, 800])
@pytest.mark.parametrize("name", FLICKERS)
def test_faint_defects_are_detected_under_flicker(name, first_line):
    pixels = create_web(margin=None)
    spots = [plant_spot(pixels, 100 + y // 3, y, gain=0.85) for y in range(130, 2500, 310)]
    result = run_detector(illuminate(pixels, 1 + 0.25 * FLICKERS[name] * (first_line <= LINES)))
    assert (list_boxes(result), list_gaps(result)) == ([pytest.approx(s, abs=6) for s in spots], [])
    assert {alarm.cause for alarm in result.alarms} == {AlarmCause.FLICKER}


def test_bar_that_exceeds_the_flicker_is_a_defect():
    pixels = create_web(margin=None)
    pixels[1500:1506] //= 3
    result = run_detector(illuminate(pixels, 1 + 0.1 * FLICKERS["mains"]))
    assert list_boxes(result) == [pytest.approx((0, 1500, 1024, 6), abs=16)]


def test_flicker_alarm_ends_after_the_flicker():
    lines = np.arange(6000)[:, None]
    gains = 1 + 0.2 * np.sin(lines / 9) * (lines < 1500)
    result = run_detector(illuminate(create_web(height=6000, margin=None), gains))
    (alarm,) = result.alarms
    assert (1500 <= alarm.end_line < 3500, result.defects) == (True, [])


@pytest.mark.parametrize("gain", [0.4, 0.9, 1.5])
def test_step_of_the_lamp_is_neither_a_defect_nor_a_gap(gain):
    pixels = create_web(margin=None)
    spots = [plant_spot(pixels, 300, 880), plant_spot(pixels, 600, 910)]
    result = run_detector(illuminate(pixels, np.where(LINES < 903, 1, gain)))
    assert (list_boxes(result), list_gaps(result)) == (spots, [])
    assert [alarm.cause for alarm in result.alarms] == [AlarmCause.LEVEL_CHANGE]


@pytest.mark.parametrize("name", PROFILES)
def test_uneven_profile_hides_neither_a_spot_nor_a_streak(name):
    pixels = create_web(margin=None)
    spots = [plant_spot(pixels, x, 300 + 2 * x, gain=0.75) for x in (10, 480, 505, 1000)]
    pixels[:, 750:770] = pixels[:, 750:770] * 0.7
    expected = [pytest.approx(box, abs=5) for box in (Box(750, 0, 20, 2560), *spots)]
    assert list_boxes(run_detector(illuminate(pixels, PROFILES[name]))) == expected


def test_large_soft_defect_at_the_start_is_not_learned_as_the_profile():
    stain = 1 - 0.6 * np.exp(-((ACROSS * 512 / 50) ** 2)) * (LINES < 200)
    (box,) = list_boxes(run_detector(illuminate(create_web(margin=None), stain)))
    assert box.bottom == pytest.approx(200, abs=20)


@pytest.mark.parametrize("columns", [slice(None), slice(0, 400)], ids=["whole", "part"])
def test_loss_of_focus_raises_an_alarm_while_it_lasts(columns):
    pixels = create_web(height=6144, margin=None)
    blurred = cv2.GaussianBlur(pixels[2048:4096].astype(np.float32), (0, 0), 10)
    pixels[2048:4096, columns] = (blurred + RNG.normal(0, 1, blurred.shape))[:, columns].round()
    result = run_detector(pixels)
    assert (result.alarms[0].first_line, result.alarms[-1].end_line) == (2048, 4096)
    assert all(alarm.cause.reduces_sensitivity for alarm in result.alarms)
    assert not list_gaps(result)


def test_loss_of_contrast_raises_an_alarm():
    pixels = create_web(height=4096, margin=None)
    pixels[2048:] = (150 + 0.35 * (pixels[2048:] - 150.0)).round()
    assert [alarm.cause for alarm in run_detector(pixels).alarms] == [AlarmCause.LOW_CONTRAST]
