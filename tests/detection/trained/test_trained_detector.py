"""A detector that `train-detector` fits to clean web, through the commands and as a stream."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from linesim.acquisition.inspection import merge_revisions
from linesim.config.inspection import DetectorSettings
from linesim.detection.columns import ColumnMap
from linesim.detection.frame_history import FrameHistory
from linesim.detection.registry import create_detector
from linesim.detection.trained.regions import RegionExtractor
from linesim.detection.trained.storage import DetectorHeader, load_detector, save_detector
from linesim.domain.records import Box, GapCause
from linesim.images.files import write_image
from tests.helpers.detection import (
    compute_fingerprint,
    create_frame,
    list_boxes,
    list_gaps,
    run_detector,
)
from tests.helpers.strips import HEIGHT, create_sheet, create_web, draw_strip, plant_spot

WEB = create_web(6144, 1024, margin=None)


@pytest.fixture
def detector_path():
    """A file of format 1: `--steps 2000` on `write_clean_images`. Training varies by processor."""
    return Path(__file__).with_name("web.detector")


def write_clean_images(directory):
    """All at one gray level, although the strips that the tests inspect have many."""
    rng = np.random.default_rng(0)
    for index in range(30):
        pixels = 150 * create_sheet(rng, 256, 512) + rng.normal(0, 2, (256, 512))
        write_image(directory / f"{index}.png", pixels.round().astype(np.uint8))


def test_clean_images_alone_teach_what_a_defect_is(cli, tmp_path):
    write_clean_images(tmp_path / "clean")
    cli("train-detector", tmp_path / "clean", "--out", tmp_path / "d", "--steps", 600)
    pixels = WEB[:256, :512].copy()
    spot = plant_spot(pixels, 200, 100)
    result, _ = inspect_piece(pixels, tmp_path / "d")
    assert max(result.defects, key=lambda defect: defect.score).box.intersect(spot).area


def inspect_piece(pixels, detector_path):
    detector = create_detector(DetectorSettings(model=detector_path))
    result = detector.feed(create_frame(pixels, new_piece=True))
    result.extend(detector.finish())
    return result, detector.view


def test_detect_reports_each_defect_with_a_score_and_nothing_else(cli, detector_path, tmp_path):
    pixels = WEB[:1000, :777].copy()
    spots = [plant_spot(pixels, 100, 250), plant_spot(pixels, 750, 980, gain=1.5)]
    write_image(tmp_path / "a.png", pixels)
    records = cli.read_records("detect", tmp_path / "a.png", "--detector", detector_path)
    assert len(records) == len(spots)
    for record, spot in zip(records, spots, strict=True):
        box = Box(*record["box_px"])
        assert box.intersect(spot).area > spot.area / 2
        assert box.intersect(spot.expand(24)) == box


def test_annotations_teach_which_marks_are_harmless(cli, tmp_path):
    """Dark and bright spots are equally visible, and only the dark ones are annotated."""
    rng = np.random.default_rng(0)
    for split, index in itertools.product(("train", "test"), range(24)):
        pixels = WEB[128 * index + 3072 * (split == "test") :][:128, :256].copy()
        plant_spot(pixels, int(rng.integers(10, 90)), int(rng.integers(10, 100)), gain=1.5)
        if index % 2:
            spot = plant_spot(pixels, int(rng.integers(150, 230)), int(rng.integers(10, 100)))
            mask = np.zeros_like(pixels)
            mask[spot.y : spot.bottom, spot.x : spot.right] = 255
            write_image(tmp_path / split / "masks" / f"{index}.png", mask)
        write_image(tmp_path / split / "images" / f"{index}.png", pixels)
    options = "--out", tmp_path / "d", "--steps", 400, "--clean-flagged", 0.01
    (record,) = cli.read_records("train-detector", tmp_path / "train", *options)
    assert [record[f"{key}_images"] for key in ("annotated", "clean", "held_out")] == [12, 12, 4]
    options = "--detector", tmp_path / "d", "--out", tmp_path / "evaluation"
    score = cli.read_records("evaluate-detector", tmp_path / "test", *options)[-1]
    assert score["found"] == 1
    assert score["clean_flagged"] <= 1 / 12


@pytest.mark.parametrize("seed", range(30_000, 30_020))
def test_each_defect_is_reported_or_in_a_gap_under_random_conditions(detector_path, seed):
    strip = draw_strip(seed)
    result = run_detector(strip.pixels, model=detector_path)
    assert (result.line_ranges[0].first_line, result.line_ranges[-1].end_line) == (0, HEIGHT)
    is_gap = np.zeros(HEIGHT, bool)
    for first_line, end_line, _ in list_gaps(result):
        is_gap[first_line:end_line] = True
    boxes = list_boxes(result)
    inspected = [spot for spot in strip.spots if not is_gap[spot.y : spot.bottom].any()]
    assert all(any(box.intersect(spot).area for box in boxes) for spot in inspected)
    assert is_gap[strip.is_faulty].sum() >= 0.9 * strip.is_faulty.sum()


@pytest.mark.parametrize("seed", range(6))
def test_frame_heights_do_not_change_the_result(detector_path, seed):
    pixels, settings = (
        draw_strip(seed).pixels,
        {"model": detector_path, "crop_px": 100 * (seed % 2)},
    )
    expected = compute_fingerprint(run_detector(pixels, [HEIGHT], **settings))
    result = run_detector(pixels, [37, 256, 5, 100], seed % 3 + 1, **settings)
    assert expected[0]
    assert compute_fingerprint(result) == expected


def test_a_scratch_is_found_in_a_column_that_later_counts_as_dead(detector_path):
    pixels = WEB[:4096].copy()
    pixels[400:500, 500:502] = pixels[600:, 500:502] = 10
    pixels[600:, :200] = 0
    boxes = list_boxes(run_detector(pixels, [2048], model=detector_path))
    assert any(box.intersect(Box(500, 400, 2, 100)).area for box in boxes)


def test_a_crop_does_not_depend_on_columns_that_count_as_dead_later(detector_path):
    pixels = WEB[:4096].copy()
    plant_spot(pixels, 494, 400)
    pixels[600:, 500:502], pixels[600:, :200] = 10, 0
    defects = run_detector(pixels, [2048], model=detector_path).defects
    (defect,) = (defect for defect in defects if defect.box.intersect(Box(494, 400, 14, 14)).area)
    expected = pixels[defect.crop_box.to_slices(Box(0, 0, 0, 0))]
    np.testing.assert_array_equal(defect.sample.crop, expected)


@pytest.mark.parametrize("level", [25, 50, 100, 220])
def test_a_spot_is_found_at_gray_levels_that_training_did_not_show(detector_path, level):
    rng = np.random.default_rng(level)
    pixels = level * create_sheet(rng, 1024, 512)
    spot = plant_spot(pixels, 200, 500)
    pixels = (pixels + rng.normal(0, 2, pixels.shape)).round().clip(0, 255).astype(np.uint8)
    defects = run_detector(pixels, model=detector_path).defects
    assert max(defects, key=lambda defect: defect.score).box.intersect(spot).area


@pytest.mark.parametrize(("width", "gain"), [(1, 0.7), (4, 0.85), (10, 1.2)])
def test_a_long_streak_is_one_defect(detector_path, width, gain):
    pixels, streak = WEB[:4096].copy(), Box(500, 500, width, 3000)
    pixels[500:3500, 500 : 500 + width] = pixels[500:3500, 500 : 500 + width] * gain
    defects = merge_revisions(run_detector(pixels, model=detector_path).defects)
    overlaps = [defect.box.intersect(streak) for defect in defects]
    assert [overlap for overlap in overlaps if overlap.area] == [streak]


def test_a_long_region_is_reported_in_parts_under_one_id():
    history, web = FrameHistory(ColumnMap.from_layout(1024)), Box(0, 0, 1024, 3600)
    history.append(create_frame(WEB[:3600]))
    logits = np.full((450, 128), -5, np.float32)
    logits[40:420, 62], logits[200, 62] = 1, 3
    regions = RegionExtractor(history, web, DetectorSettings(), lambda _: 0)
    defects = regions.add_logits(logits, web.bottom, is_final=True)
    assert [defect.revision for defect in defects] == [0, 1, 2, 3]
    (streak,) = merge_revisions(defects)
    assert streak.box == Box(495, 320, 10, 3040)
    assert streak.score == pytest.approx(1 / (1 + np.exp(-3)))


def test_bit_depth_does_not_change_the_result(detector_path):
    pixels = WEB[:1024].copy()
    plant_spot(pixels, 300, 500)
    expected = list_boxes(run_detector(pixels, model=detector_path))
    result = run_detector(pixels.astype(np.uint16) << 4, bit_depth=12, model=detector_path)
    assert list_boxes(result) == expected != []


@pytest.mark.parametrize(
    ("cause", "create_lines"),
    [
        (GapCause.NO_SIGNAL, lambda lines: 0),
        (GapCause.DARK, lambda lines: lines // 12),
        (GapCause.SATURATED, lambda lines: 255),
        (GapCause.FROZEN, lambda lines: lines[0]),
    ],
)
def test_a_fault_in_a_short_strip_is_a_gap(detector_path, cause, create_lines):
    pixels = WEB[:500].copy()
    pixels[300:360] = create_lines(pixels[299:359])
    result, _ = inspect_piece(pixels, detector_path)
    assert list_gaps(result) == [(300, 360, cause)]
    assert list_boxes(result) == []


def test_a_black_margin_in_a_short_strip_is_no_gap_and_no_defect(detector_path):
    pixels = WEB[:256].copy()
    pixels[:, :333] = 0
    result, view = inspect_piece(pixels, detector_path)
    assert (list_gaps(result), result.defects, view) == ([], [], (1024, 333, 1024))


@pytest.mark.parametrize("shape", [(4, 4), (5, 300), (700, 9), (17, 33), (600, 40)])
def test_a_tiny_piece_is_covered(detector_path, shape):
    result, _ = inspect_piece(WEB[: shape[0], : shape[1]].copy(), detector_path)
    assert result.line_ranges[-1].end_line == shape[0]


def test_an_unusable_file_is_refused_with_its_cause(cli, detector_path, tmp_path):
    write_image(image_path := tmp_path / "a.png", WEB[:64, :64])
    weights, header = load_detector(detector_path), DetectorHeader(clean_flagged=0.1)
    save_detector(tmp_path / "newer", header.model_copy(update={"format": 2}), weights)
    save_detector(tmp_path / "small", header, weights._replace(tile_layer=weights.tile_layer[1:]))
    (tmp_path / "cut").write_bytes(detector_path.read_bytes()[:-500])
    for name, expected in {
        "newer": "from a newer linesim",
        "small": "inconsistent",
        "cut": "corrupt",
        "a.png": "not a linesim detector",
        "absent": "No such file",
    }.items():
        assert expected in cli.read_input_error("detect", image_path, "--detector", tmp_path / name)
    assert "not a linesim model" in cli.read_input_error(
        "classify", image_path, "--model", detector_path
    )


def test_unusable_training_input_is_refused_before_training(cli, tmp_path):
    write_image(tmp_path / "a.png", WEB[:64, :64])
    command = "train-detector", tmp_path, "--out"
    assert "at least 6 images, got 1" in cli.read_input_error(*command, tmp_path / "d")
    assert "got 5.0" in cli.read_input_error(*command, tmp_path / "d", "--clean-flagged", 5)
    assert "directory" in cli.read_input_error(*command, tmp_path)
    assert "a.png" in cli.read_input_error(*command, tmp_path / "a.png")
    write_image(tmp_path / "b.png", WEB[:8, :64])
    assert "b.png has 64×8 px" in cli.read_input_error(*command, tmp_path / "d")
