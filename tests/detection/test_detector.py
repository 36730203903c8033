import itertools
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linesim.acquisition.inspection import inspect_source, merge_revisions
from linesim.config.inspection import DetectorSettings
from linesim.detection.base import DetectionResult
from linesim.detection.matched_filter.detector import MatchedFilterDetector
from linesim.domain.records import MAX_CROP_PX, Box, Exposure, Frame, GapCause, LineRange
from linesim.evaluation.scoring import ReportedDefect, compute_score
from linesim.simulator.truth import GroundTruth
from linesim.simulator.web import SimulatedWeb
from tests.helpers.builders import create_noisy_web, load_paper_settings
from tests.helpers.detection import compute_fingerprint, create_frame, list_boxes, run_detector


@pytest.fixture(scope="module")
def mixed_web():
    pixels = (
        SimulatedWeb(load_paper_settings(camera__width_px=2400, defects__per_m2=8))
        .read_frame(0, 6001)
        .pixels
    )
    pixels[700:3300, 500:504] = 60
    pixels[4400:4900] = 255
    return pixels, compute_fingerprint(run_detector(pixels))


@given(
    st.lists(st.sampled_from([3, 17, 64, 255, 256, 1000, 6001]), min_size=1, max_size=4),
    st.integers(1, 9),
)
def test_frame_heights_do_not_change_the_result(mixed_web, heights, lifetime_frames):
    pixels, expected = mixed_web
    assert len(expected[0]) > 20
    assert compute_fingerprint(run_detector(pixels, heights, lifetime_frames)) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"camera__bit_depth": 12},
        {"camera__width_px": 1024, "camera__count": 4},
        {"web__formation": 0, "camera__vignetting": 0.4},
        {"line__width_m": 1.0},
    ],
    ids=str,
)
def test_simulated_defects_are_detected_without_false_alarms(overrides):
    settings, lines = load_paper_settings(line__seed=77, defects__per_m2=0.5, **overrides), 200_000
    parts = inspect_source(SimulatedWeb(settings), settings, lines).defects
    reports = [ReportedDefect(defect.box, "") for defect in merge_revisions(parts)]
    score = compute_score(GroundTruth(settings).list_defects(0, lines), reports, range(lines))
    assert score.visible > 40
    assert score.recall >= 0.97
    assert score.false_alarms <= 1  # at this density, two defects occasionally overlap


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("box", "contrast"),
    [
        (Box(201, 403, 1, 1), 50),
        (Box(200, 400, 5, 5), 14),
        (Box(200, 400, 40, 40), 5),
        (Box(200, 400, 3, 150), 8),
        (Box(200, 400, 150, 3), 8),
    ],
    ids=["speck", "spot", "faint patch", "faint line along", "faint line across"],
)
def test_defects_of_each_scale_and_direction_are_detected(box, contrast, sign):
    pixels = create_noisy_web(800, 512).astype(int)
    pixels[box.to_slices(Box(0, 0, 512, 800))] += sign * contrast
    (detected,) = list_boxes(run_detector(pixels.astype(np.uint8)))
    assert detected.intersect(box).area > 0.6 * box.area
    assert detected.area < 4 * box.expand(4).area


@pytest.mark.parametrize(
    ("scale", "bit_depth"), [(np.uint8(1), 8), (np.uint16(16), 12), (np.uint16(257), 16)]
)
def test_a_sharp_defect_across_two_frames_has_its_exact_mask_and_crop(scale, bit_depth):
    pixels, shape = create_noisy_web(800, 512) * scale, np.tri(30, dtype=bool)
    pixels[500:530, 100:130][shape] = 20
    (defect,) = run_detector(pixels, bit_depth=bit_depth).defects
    assert (defect.box, defect.truncated) == (Box(100, 500, 30, 30), False)
    np.testing.assert_array_equal(defect.sample.mask[defect.box.to_slices(defect.crop_box)], shape)
    np.testing.assert_array_equal(
        defect.sample.crop, pixels[defect.crop_box.to_slices(Box(0, 0, 0, 0))]
    )


@pytest.fixture(scope="module")
def storm_web():
    storm = {"event": "storm", "at_s": 0, "for_s": 1, "per_m2": 31, "size_mm": [4, 16]}
    settings = load_paper_settings(timeline=[storm | {"kinds": ["dirt", "hole", "thin_area"]}])
    return SimulatedWeb(settings).read_frame(0, 8192).pixels, GroundTruth(settings).list_defects(
        0, 8192
    )


def test_storm_defects_are_detected_separately_at_any_frame_height(storm_web):
    pixels, planted = storm_web
    result = run_detector(pixels)
    score = compute_score(
        planted, [ReportedDefect(box, "") for box in list_boxes(result)], range(8000)
    )
    assert score.recall > 0.98
    assert not score.false_alarms
    assert compute_fingerprint(run_detector(pixels, (100, 1000))) == compute_fingerprint(result)


def test_storm_does_not_delay_coverage_by_merging_regions(storm_web):
    pixels, _ = storm_web
    detector, covered_lines = MatchedFilterDetector(DetectorSettings()), []
    for line in range(0, len(pixels), 256):
        result = detector.feed(create_frame(pixels[line : line + 256], line))
        covered_lines.append(result.line_ranges[-1].end_line if result.line_ranges else 0)
    assert all(end > 256 * index for index, end in enumerate(covered_lines) if index >= 16)


def test_neighboring_defects_are_not_merged():
    pixels = create_noisy_web(800, 512)
    pixels[400:410, 100:110] = pixels[400:410, 130:140] = 20
    assert list_boxes(run_detector(pixels)) == [Box(100, 400, 10, 10), Box(130, 400, 10, 10)]


def test_defects_below_min_area_are_omitted():
    pixels = create_noisy_web(800, 512)
    pixels[400:402, 100:102] = pixels[400:410, 300:310] = 20
    assert list_boxes(run_detector(pixels, min_area_px=20)) == [Box(300, 400, 10, 10)]


def test_streak_is_reported_as_revisions_and_never_enters_the_background():
    pixels = create_noisy_web(30_000, 512)
    pixels[:, 300:304] = 90
    result = run_detector(pixels)
    assert [defect.revision for defect in result.defects] == list(range(len(result.defects)))
    assert max(defect.crop_box.height for defect in result.defects) < 2200
    (streak,) = merge_revisions(result.defects)
    assert (streak.box.height, streak.area_px) == (30_000, pytest.approx(120_000, rel=0.01))


def test_no_range_is_reported_before_its_defects(mixed_web):
    detector, covered_line = MatchedFilterDetector(DetectorSettings()), 0
    for line in range(0, 4000, 40):
        result = detector.feed(create_frame(mixed_web[0][line : line + 40], line))
        assert all(defect.box.y >= covered_line for defect in result.defects if not defect.revision)
        covered_line = result.line_ranges[-1].end_line if result.line_ranges else covered_line
    assert covered_line > 3500


def test_an_oversized_defect_has_a_crop_within_the_limit():
    pixels = create_noisy_web(2200, 8192)
    pixels[1100:1900, 1000:4000] = 30
    (defect,) = run_detector(pixels).defects
    assert defect.box.intersect(Box(1000, 1100, 3000, 800)).area == 3000 * 800
    assert defect.sample.crop.size <= MAX_CROP_PX
    assert defect.sample.pixel_mm == 1


def test_a_flood_is_a_gap_and_inspection_resumes():
    pixels = create_noisy_web(6000, 4096)
    pixels[1000:1600] = create_noisy_web(600, 4096, seed=1, sigma=25)
    pixels[5000:5010, 70:80] = 20
    result = run_detector(pixels)
    before, gap, after = result.line_ranges
    assert (before.gap_cause, gap.gap_cause, after.gap_cause) == (None, GapCause.FLOOD, None)
    assert 950 < gap.first_line <= 1000 < gap.end_line < 1632
    assert list_boxes(result) == [Box(70, 5000, 10, 10)]


def test_a_defect_that_touches_a_gap_is_truncated():
    pixels = create_noisy_web(1000, 512)
    pixels[490:610, 100:110] = 20
    detector, result = MatchedFilterDetector(DetectorSettings()), DetectionResult()
    result.extend(detector.feed(create_frame(pixels[:501])))
    result.extend(detector.feed(create_frame(pixels[600:], 600, gap_cause=GapCause.OVERLOAD)))
    result.extend(detector.finish())
    assert list_boxes(result) == [Box(100, 490, 10, 11), Box(100, 600, 10, 10)]
    assert all(defect.truncated for defect in result.defects)
    assert result.line_ranges[1] == LineRange(501, 600, GapCause.OVERLOAD)


def test_open_defect_is_reported_when_the_web_stops_and_revised_later():
    pixels = create_noisy_web(1000, 512)
    pixels[480:540, 100:110] = 20
    detector = MatchedFilterDetector(DetectorSettings())
    (first,) = detector.feed(create_frame(pixels[:500], stopped=True)).defects
    (second,) = detector.feed(create_frame(pixels[500:], 500)).defects
    assert (first.box, second.box) == (Box(100, 480, 10, 20), Box(100, 480, 10, 60))
    assert (second.id, second.revision, second.area_px) == (first.id, 1, 600)


def test_slow_drift_of_level_and_edges_causes_no_false_alarm():
    pixels = create_noisy_web(60_000, 512, level=np.linspace(150, 142, 60_000)[:, None])
    pixels[np.arange(512) < np.linspace(40, 90, 60_000)[:, None]] = 255
    pixels[59_000:59_010, 200:210] = 20
    (defect,) = run_detector(pixels).defects
    assert defect.web_left_px == pytest.approx(89, abs=4)


@given(st.integers(1, 40), st.integers(1, 300), st.sampled_from([30, 128, 250]))
def test_tiny_or_uniform_image_has_no_defects_and_full_coverage(lines, width, level):
    result = run_detector(np.full((lines, width), level, np.uint8))
    cause = GapCause.TOO_SHORT if min(lines, width) < 4 else None
    assert (result.defects, result.line_ranges) == ([], [LineRange(0, lines, cause)])


@pytest.mark.parametrize(
    "band", [slice(0, 100), slice(0, 128), slice(0, 200), slice(512, 768)], ids=str
)
@pytest.mark.parametrize("width", [1024, 4096])
def test_dark_band_does_not_reduce_later_sensitivity(band, width):
    pixels = create_noisy_web(2000, width)
    pixels[band] //= 2
    pixels[1300:1308, 200:208] -= 20
    assert [box for box in list_boxes(run_detector(pixels)) if box.y > 1100] == [
        pytest.approx((200, 1300, 8, 8), abs=2)
    ]


@pytest.mark.parametrize(("level", "sigma", "band"), [(249, 1, 100), (24, 1, 200)])
def test_inspection_resumes_on_very_bright_and_very_dark_web(level, sigma, band):
    pixels = create_noisy_web(3000, 2048, level=level, sigma=sigma)
    pixels[600:900] = pixels[2000:2010, 70:80] = band
    assert list_boxes(run_detector(pixels)) == [Box(70, 2000, 10, 10)]


@pytest.mark.parametrize("side", [100, 150, 190])
def test_large_defect_in_the_initial_background_block_is_detected(side):
    pixels = create_noisy_web(256, 4096)
    pixels[20 : 20 + side, 1000 : 1000 + side] = 40
    assert list_boxes(run_detector(pixels)) == [pytest.approx((1000, 20, side, side), abs=4)]


def test_spot_beside_a_long_diagonal_crease_is_a_separate_defect():
    pixels = create_noisy_web(2600, 2400)
    cv2.line(pixels, (100, 300), (2200, 2400), 40, 3)
    pixels[700:712, 200:212] = 40
    crease, spot = list_boxes(run_detector(pixels))
    assert (crease.height, spot) == (pytest.approx(2104, abs=3), Box(200, 700, 12, 12))


def test_low_noise_web_has_the_same_defects_in_any_file_format():
    pixels = create_noisy_web(1000, 1024, level=np.linspace(120, 160, 1024), sigma=0.3)
    noisy = create_noisy_web(1000, 1024, sigma=2)
    pixels[600:610, 70:80] = noisy[600:610, 70:80] = 40
    assert (
        list_boxes(run_detector(pixels * np.uint16(257)))
        == list_boxes(run_detector(pixels))
        == [Box(70, 600, 10, 10)]
    )
    jpeg = cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], 0)
    assert len(list_boxes(run_detector(jpeg))) == 1


@pytest.mark.parametrize("heights", [(256,), (17, 100)])
def test_crop_px_sets_the_minimum_crop_size(heights):
    pixels = create_noisy_web(1000, 512)
    pixels[20:30, 10:20] = pixels[500:510, 300:310] = pixels[980:990, 490:500] = 20
    defects = run_detector(pixels, heights, crop_px=200).defects
    assert [defect.crop_box for defect in defects] == [
        (0, 0, 200, 200),
        (205, 405, 200, 200),
        (312, 885, 200, 115),
    ]
    np.testing.assert_array_equal(defects[1].sample.crop, pixels[405:605, 205:405])
    assert defects[1].sample.mask.sum() == defects[1].sample.mask[95:105, 95:105].sum() == 100


@pytest.mark.parametrize("x", [470, 490, 505, 520])
def test_defect_in_a_camera_overlap_is_detected_once_in_view_coordinates(x):
    web = create_noisy_web(800, 1000)
    web[400:420, x : x + 20] = 20
    pixels = np.hstack([web[:, :532], (web[:, 468:] * 0.95).astype(np.uint8)])
    detector = MatchedFilterDetector(DetectorSettings())
    result = detector.feed(create_frame(pixels, cameras=2, overlap_px=64))
    assert (list_boxes(result), detector.view.width_px) == ([Box(x, 400, 20, 20)], 1000)


def test_dead_pixels_are_neither_defects_nor_holes_in_one():
    pixels = create_noisy_web(1000, 512)
    pixels[600:620, 95:115] = 250
    pixels[:, [100, 300, 301, 511]] = 2
    (defect,) = run_detector(pixels).defects
    assert (defect.box, defect.area_px) == (Box(95, 600, 20, 20), 400)


@pytest.mark.parametrize("line", [2500, 3020, 3050, 3066, 3080])  # parts are split near 3,050
def test_defect_on_a_streak_is_a_separate_defect(line):
    pixels = create_noisy_web(6000, 512)
    pixels[500:5500, 300:304] = 100
    pixels[line : line + 30, 260:330] = 20
    streak, spot = list_boxes(run_detector(pixels))
    assert streak == pytest.approx((300, 500, 4, 5000), abs=12)
    assert spot == pytest.approx((260, line, 70, 30), abs=2)


def test_bar_across_the_web_is_not_suppressed_as_flicker():
    pixels = create_noisy_web(1000, 2048)
    pixels[600:606] -= 25
    assert list_boxes(run_detector(pixels)) == [pytest.approx((0, 600, 2048, 6), abs=12)]


def test_defect_processed_in_strips_has_one_id():
    pixels = create_noisy_web(2200, 26_000)
    pixels[1080:2000, 1000:7000] = 60
    parts = run_detector(pixels).defects
    (merged,) = merge_revisions(parts)
    assert len(parts) > 4
    assert (*merged.box, merged.area_px) == pytest.approx(
        (1000, 1080, 6000, 920, 6000 * 920), rel=0.003
    )


def test_region_memory_scales_with_area_and_not_with_defect_count():
    pixels = create_noisy_web(1024, 1024)
    for y, x in itertools.product(range(300, 900, 30), range(200, 800, 30)):
        pixels[y : y + 4, x : x + 4] = 20
    run_detector(pixels)  # exclude kernel loading from the measurement
    tracemalloc.start()
    result = run_detector(pixels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result.defects) > 360
    assert sum(defect.area_px for defect in result.defects) == 400 * 16
    assert peak < 40 * pixels.size


def test_growing_illumination_gradient_causes_no_false_alarm_between_bands():
    detector, web = (
        MatchedFilterDetector(DetectorSettings()),
        create_noisy_web(1024, 16_384).astype(np.float32),
    )
    for number in range(120):
        pixels = np.roll(web, 7 * number, axis=1) * np.linspace(
            1, 1 + number / 400, web.shape[1], dtype=np.float32
        )
        exposure = Exposure(first_line=1024 * number, bit_depth=8, pixel_mm=0.5)
        assert not detector.feed(Frame(exposure, pixels.round().astype(np.uint8))).defects
