"""Switching detectors at a recipe change."""

import itertools
import shutil
from pathlib import Path

import cv2
import pytest

from linesim.config.inspection import DetectorSettings
from linesim.detection.base import DetectionResult
from linesim.detection.recipe_detector import create_recipe_detector
from linesim.domain.records import AlarmCause, Box, Frame, GapCause, LineRange
from tests.helpers.detection import compute_fingerprint, create_frame, list_boxes, list_gaps
from tests.helpers.strips import create_web, plant_spot

TRAINED_PATH = Path(__file__).with_name("trained") / "web.detector"
SETTINGS = {
    None: DetectorSettings(),
    "same": DetectorSettings(),
    "coarse": DetectorSettings(threshold_sigma=8),
    "large": DetectorSettings(min_area_px=400),
    "trained": DetectorSettings(model=TRAINED_PATH, threshold_score=0.99),
}
WEB = create_web(8000, 512, margin=None)
SWITCH_LINE = 3001
PAIRS = [(None, "coarse"), (None, "trained"), ("trained", None)]


def inspect_web(pixels, recipes, settings=None, skipped=range(0), stop_line=None, piece_lines=None):
    """Feed `pixels` under `recipes`, by first scan line. Each frame is overwritten after use."""
    detector, result = create_recipe_detector(settings or SETTINGS), DetectionResult()
    starts = range(0, len(pixels), piece_lines or len(pixels))
    cuts = {*range(0, len(pixels), 200), *starts, *recipes, skipped.start, skipped.stop}
    previous = None
    for top, bottom in itertools.pairwise(sorted({*cuts, stop_line or 0, len(pixels)})):
        if top in skipped:
            continue
        exposure = create_frame(
            pixels,
            top,
            recipe=recipes[max(line for line in recipes if line <= top)],
            gap_cause=GapCause.DROPPED,
            stopped=bottom == stop_line,
            new_piece=top in starts,
        ).exposure
        result.extend(detector.feed(frame := Frame(exposure, pixels[top:bottom].copy())))
        if previous:
            previous.pixels[:] = 0
        previous = frame
    result.extend(detector.finish())
    return result


def assert_each_found_once(result, spots):
    boxes = list_boxes(result)
    assert [sum(bool(box.intersect(spot).area) for box in boxes) for spot in spots] == [1] * len(
        spots
    )
    assert len(boxes) == len(spots)
    assert len({(defect.id, defect.revision) for defect in result.defects}) == len(result.defects)


@pytest.mark.parametrize("stop_line", [None, SWITCH_LINE])
@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_switch_has_no_gap_and_reports_each_defect_once(first, second, stop_line):
    pixels = create_web(6144, 1024, margin=None)[:5000]
    offsets = (-700, -14, -7, 100, -1, 0, 1)
    spots = [
        plant_spot(pixels, 40 + 150 * index, SWITCH_LINE + offset)
        for index, offset in enumerate(offsets)
    ]
    result = inspect_web(pixels, {0: first, SWITCH_LINE: second}, stop_line=stop_line)
    assert (result.line_ranges, result.alarms) == ([LineRange(0, 5000)], [])
    assert_each_found_once(result, spots)
    assert not any(defect.truncated for defect in result.defects)


def test_each_reel_is_inspected_with_its_own_settings():
    pixels = WEB.copy()
    spots = [
        plant_spot(pixels, 60 + 70 * index, line)
        for index, line in enumerate((2985, 3003, 3285, 3303, 5985, 6003))
    ]
    result = inspect_web(pixels, {0: None, 3001: "large", 3301: None, 6001: "large"})
    assert result.line_ranges == [LineRange(0, 8000)]
    assert_each_found_once(result, [spots[0], spots[3], spots[4]])


def test_recipes_with_equal_settings_do_not_restart_the_detector():
    pixels = WEB[:4000].copy()
    plant_spot(pixels, 100, SWITCH_LINE)
    results = [inspect_web(pixels, {0: None, SWITCH_LINE: name}) for name in ("same", None)]
    assert compute_fingerprint(results[0]) == compute_fingerprint(results[1])


@pytest.mark.parametrize("second", ["coarse", "trained"])
def test_a_streak_across_the_switch_stays_one_defect(second):
    pixels = WEB.copy()
    pixels[1000:7000, 200:205] //= 2
    spot = plant_spot(pixels, 350, 5000)
    result = inspect_web(pixels, {0: None, SWITCH_LINE: second})
    assert_each_found_once(result, [Box(200, 1000, 5, 6000), spot])
    assert list_boxes(result)[0].height == pytest.approx(6000, abs=10)
    assert not list_gaps(result)


@pytest.mark.parametrize("skipped", [range(2800, 3001), range(2800, 3200), range(3003, 3200)])
def test_a_gap_at_the_switch_keeps_its_extent_and_cause(skipped):
    result = inspect_web(WEB[:5000], {0: None, SWITCH_LINE: "coarse"}, skipped=skipped)
    assert list_gaps(result) == [(skipped.start, skipped.stop, GapCause.DROPPED)]
    assert not result.defects


@pytest.mark.parametrize("switch_line", [200, 201, 300, 398])
def test_a_switch_within_a_small_image_has_no_gap(switch_line):
    pixels = WEB[:600, :200].copy()
    spots = [plant_spot(pixels, 50, line) for line in (100, 250, 350, 500)]
    result = inspect_web(pixels, {0: None, switch_line: "coarse"}, piece_lines=200)
    assert result.line_ranges == [LineRange(0, 600)]
    assert_each_found_once(result, spots)


def test_a_frozen_camera_stays_a_gap_across_the_switch():
    pixels = WEB[:5000].copy()
    for line in range(1500, 4000):
        pixels[line] = pixels[line - 500]
    result = inspect_web(pixels, {0: None, SWITCH_LINE: "coarse"})
    assert list_gaps(result) == [(1500, 4000, GapCause.FROZEN)]


def test_an_alarm_continues_across_the_switch():
    pixels = create_web(16_000, 1024, margin=None)
    pixels[6000:] = cv2.GaussianBlur(pixels[6000:], (0, 0), 3)
    (alarm,) = inspect_web(pixels, {0: None, 12_001: "coarse"}).alarms
    assert alarm.cause in (AlarmCause.DEFOCUS, AlarmCause.LOW_CONTRAST)
    assert alarm.first_line < 12_001 < 15_000 < alarm.end_line


def test_a_switch_reads_no_file(tmp_path):
    path = Path(shutil.copy(TRAINED_PATH, tmp_path))
    detector = create_recipe_detector(SETTINGS | {"trained": DetectorSettings(model=path)})
    path.unlink()
    result = detector.feed(create_frame(WEB[:1000], recipe="trained"))
    result.extend(detector.finish())
    assert result.line_ranges == [LineRange(0, 1000)]
