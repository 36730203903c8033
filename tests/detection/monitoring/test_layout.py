"""The detector finds every web, and follows its edges without mistaking a defect for one."""

import cv2
import numpy as np
import pytest

from linesim.domain.records import AlarmCause, Box
from tests.helpers.builders import create_noisy_web
from tests.helpers.detection import find_edges, list_boxes, list_gaps, run_detector
from tests.helpers.strips import create_web, plant_spot

MARGINS = {"saturated": (255, 0), "backlight": (225, 3), "dark": (15, 1), "black": (0, 0)}
LINES, COLUMNS = np.arange(2560)[:, None], np.arange(1024)


def apply_margin(pixels, is_web, name):
    level, sigma = MARGINS[name]
    margin = create_noisy_web(*pixels.shape, seed=5, level=level, sigma=sigma)
    return np.where(is_web, pixels, margin)


def assert_only_defects(pixels, expected):
    result = run_detector(pixels)
    assert list_boxes(result) == [pytest.approx(box, abs=2) for box in expected]
    assert not list_gaps(result)


@pytest.mark.parametrize(("level", "sigma"), [(255, 0), (10, 2), (150, 0.7)])
def test_edges_are_located_by_level_or_texture_and_ignore_a_streak(level, sigma):
    pixels = create_noisy_web(256, 2048, level=level, sigma=sigma)
    pixels[:, 1100:1900] = create_noisy_web(256, 800)
    pixels[:, 1500:1530] = 240
    assert find_edges(pixels) == (pytest.approx(1100, abs=4), pytest.approx(1900, abs=4))


@pytest.mark.parametrize("ramp_direction", [1, -1])
@pytest.mark.parametrize("change", [-110, 90])
def test_defect_with_one_gradual_side_is_not_an_edge(ramp_direction, change):
    level = np.full(2048, 150.0)
    level[400:650] += np.linspace(change, 0, 250)[::ramp_direction]
    pixels = create_noisy_web(256, 2048, level=level)
    pixels[:, :60] = pixels[:, -60:] = 255
    assert find_edges(pixels) == (pytest.approx(60, abs=4), pytest.approx(1988, abs=4))


@pytest.mark.parametrize("margin", MARGINS)
def test_webs_at_different_levels_are_all_inspected(margin):
    pixels = (create_web(margin=None) * np.where(COLUMNS < 500, 1, 0.55)).astype(np.uint8)
    spots = [plant_spot(pixels, x, 500 + x) for x in (100, 330, 600, 900)]
    is_web = (
        (COLUMNS > 50) & (COLUMNS < 970) & (abs(COLUMNS - 250) > 25) & (abs(COLUMNS - 500) > 60)
    )
    assert_only_defects(apply_margin(pixels, is_web, margin), spots)


@pytest.mark.parametrize("margin", MARGINS)
@pytest.mark.parametrize("ramp_lines", [1, 100, 600])
@pytest.mark.parametrize(
    "shifts", [(-200, 0), (200, 0), (90, 90)], ids=["wider", "narrower", "shift"]
)
def test_moving_edges_are_followed(shifts, ramp_lines, margin):
    pixels, progress = create_web(margin=None), np.clip((LINES - 700) / ramp_lines, 0, 1)
    spots = [plant_spot(pixels, 270, 660), plant_spot(pixels, 270 + shifts[0], 720 + ramp_lines)]
    is_web = (250 + shifts[0] * progress <= COLUMNS) & (850 + shifts[1] * progress > COLUMNS)
    assert_only_defects(apply_margin(pixels, is_web, margin), spots)


@pytest.mark.parametrize("margin", MARGINS)
def test_second_web_is_inspected_when_it_appears_and_when_it_returns(margin):
    pixels, lines = create_web(height=3600, margin=None), np.arange(3600)[:, None]
    spots = [plant_spot(pixels, 800, y) for y in (510, 2410)]
    is_second = (abs(COLUMNS - 800) < 150) & (((lines >= 500) & (lines < 1100)) | (lines >= 2400))
    assert_only_defects(apply_margin(pixels, (abs(COLUMNS - 300) < 250) | is_second, margin), spots)


@pytest.mark.parametrize(("depth", "length"), [(30, 20), (50, 200), (200, 800)])
def test_notch_in_an_edge_is_a_defect(depth, length):
    pixels = create_web()
    pixels[700 : 700 + length, : 64 + depth] = 255
    assert_only_defects(pixels, [Box(72, 700, depth - 8, length)])


def test_rounded_notch_is_a_defect():
    pixels = create_web()
    cv2.ellipse(pixels, (64, 900), (60, 150), 0, 0, 360, 255, -1)
    assert any(
        box.intersect(Box(110, 890, 14, 20)).area for box in list_boxes(run_detector(pixels))
    )


@pytest.mark.parametrize("first_line", [0, 700])
def test_part_of_the_lamp_at_a_lower_level_is_inspected(first_line):
    pixels = create_web()
    spots = [plant_spot(pixels, x, 720 + x) for x in (200, 493, 700)]
    pixels[first_line:, 500:960] = pixels[first_line:, 500:960] * 0.3
    result = run_detector(pixels)
    assert all(any(box.intersect(spot).area for box in list_boxes(result)) for spot in spots)
    assert max(box.height for box in list_boxes(result)) < 20
    assert [alarm.cause for alarm in result.alarms] == [AlarmCause.LEVEL_CHANGE] * bool(first_line)


def test_slit_that_opens_is_reported_once_and_then_separates_two_webs():
    pixels = create_web(height=4000)
    spots = [plant_spot(pixels, x, 3000) for x in (470, 580)]
    pixels[700:, 500:570] = 255
    result = run_detector(pixels)
    tear, *others = list_boxes(result)
    assert tear == pytest.approx((500, 700, 70, 1024), abs=16)
    assert (others, list_gaps(result)) == (spots, [])


def test_wide_part_of_the_web_at_the_margins_level_is_a_gap():
    pixels = create_web()
    pixels[700:, 300:700] = 255
    assert list_gaps(run_detector(pixels)) == [(700, 2560, "saturated")]


def test_smooth_web_that_passes_for_margin_is_still_searched():
    pixels = create_web(margin=None)
    pixels[:, 700:] = create_noisy_web(2560, 324, level=200, sigma=1)
    assert_only_defects(pixels, [plant_spot(pixels, 850, 900)])


def test_graded_dark_margin_is_no_gap():
    pixels = create_web(margin=None)
    pixels[:, :500] = create_noisy_web(2560, 500, level=np.repeat([2, 7], [420, 80]), sigma=0.4)
    assert_only_defects(pixels, [plant_spot(pixels, 700, 900)])


def test_margin_stays_margin_while_its_light_changes():
    pixels = create_web(height=4000, margin=None)
    margin = np.where(abs(np.arange(4000) - 1500) < 800, 1.3, 3)[:, None] * pixels[:, :300]
    pixels[:, :300] = margin.clip(0, 255)
    assert_only_defects(pixels, [])


@pytest.mark.parametrize(
    "gains",
    [
        np.where(abs(COLUMNS - 500) < 20, 2, 1),
        np.where(abs(COLUMNS - 500) < 125, 0.7, 1),
        1 - 0.3 * np.exp(-(((COLUMNS - 500) / 28) ** 2)),
    ],
    ids=["saturated", "wide", "soft"],
)
def test_streak_from_the_first_scan_line_is_reported(gains):
    pixels = create_web(width=2048)
    pixels[:, :1024] = (pixels[:, :1024] * gains).clip(0, 255)
    (box,) = list_boxes(run_detector(pixels))
    assert (box.x < 500 < box.right, box.height) == (True, pytest.approx(2560, abs=4))
