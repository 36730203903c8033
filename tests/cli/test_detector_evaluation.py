"""`evaluate-detector`, and the `--detector` option of the other commands."""

import re
from pathlib import Path

import numpy as np
import pytest

from linesim.acquisition import inspection
from linesim.config.loading import load_settings
from linesim.detection.trained.network import WEIGHT_SHAPES, Weights
from linesim.detection.trained.storage import DetectorHeader, save_detector
from linesim.training.line_model import _compute_cache_path
from tests.helpers.annotated import (
    create_contrast_detector,
    write_annotated_image,
    write_mixed_images,
    write_voc,
)
from tests.helpers.builders import load_paper_settings

SPOT = (100, 100, 8, 8)
MIXED_FIGURES = {
    "found": 2 / 3,
    "clean_flagged": 0.5,
    "false_alarms_per_clean_image": 1,
    "box_precision": 0.5,
    "box_recall": 0.5,
    "class_accuracy": None,
    "uninspected_share": 0,
}


@pytest.fixture
def detector_option(monkeypatch):
    monkeypatch.setattr(inspection, "create_detector", create_contrast_detector)
    return "--detector", 'a "b".detector'


def write_two_classes(directory, second_class="scratch", second_level=250):
    """Write 5 images, each with a dark `pit` and a defect of `second_class`."""
    for seed in range(5):
        first, second = (100, 100, 8 + seed, 8), (300, 50, 6, 30 + seed)
        write_annotated_image(directory, seed, [(first, 30), (second, second_level)], seed=seed)
        write_voc(directory / f"images/{seed}.xml", [("pit", first), (second_class, second)])


def select_fields(record, expected):
    return {key: record[key] for key in expected}


@pytest.mark.parametrize(
    ("transform", "travel"),
    [
        (np.asarray, "vertical"),
        (np.transpose, "horizontal"),
        (lambda pixels: pixels.astype(np.uint16) * 16, "vertical"),
    ],
    ids=["plain", "horizontal", "12 bits"],
)
def test_the_summary_has_the_figures_at_the_configured_threshold(cli, tmp_path, transform, travel):
    write_mixed_images(tmp_path / "data", transform)
    *points, summary = cli.read_records(
        "evaluate-detector",
        "data",
        f"--set=source.travel={travel}",
        "--set=detector.threshold_sigma=11",
    )
    assert select_fields(summary, MIXED_FIGURES) == MIXED_FIGURES
    precisions = {point["threshold_sigma"]: point["box_precision"] for point in points}
    assert precisions[3] < precisions[11] == 0.5
    assert list(precisions) == sorted(precisions)
    assert Path(summary["report"]).read_text().count("data:image/jpeg") == 4


def test_the_recommended_threshold_separates_defects_from_harmless_marks(cli, tmp_path):
    for seed in range(6):
        write_annotated_image(tmp_path / "data", f"d{seed}", [(SPOT, 30)], [SPOT], seed=seed)
        write_annotated_image(tmp_path / "data", f"c{seed}", [(SPOT, 135)], seed=10 + seed)
    summary = cli.read_records("evaluate-detector", "data")[-1]
    assert (summary["clean_flagged"], summary["better_than_chance"]) == (1, True)
    option = f"--set=detector.threshold_sigma={summary['recommended_threshold_sigma']}"
    images = {record["image"] for record in cli.read_records("detect", "data/images", option)}
    assert images == {f"data/images/d{seed}.png" for seed in range(6)}


def test_chance_is_stated_and_useless_thresholds_are_dropped(cli, tmp_path):
    for seed in range(24):
        annotations = [SPOT] if seed % 2 else []
        write_annotated_image(tmp_path / "data", str(seed), [(SPOT, 120)], annotations)
    text = cli("evaluate-detector", "data").out
    assert "No threshold does better than chance" in text
    assert "Recommended" not in text
    assert re.findall(r"^\| ([\d.]+) ", text, re.MULTILINE)[0] == "7.25"


def test_a_clean_image_with_a_gap_does_not_pass(cli, tmp_path):
    write_annotated_image(tmp_path / "data", "lit")
    write_annotated_image(tmp_path / "data", "dark", transform=np.zeros_like)
    expected = {"found": None, "clean_flagged": 0, "clean_passed": 0.5, "uninspected_share": 0.5}
    assert select_fields(cli.read_records("evaluate-detector", "data")[-1], expected) == expected
    assert "NOT FULLY INSPECTED: 1 image(s)" in cli("evaluate-detector", "data").out


def test_a_trained_detector_is_swept_by_score(cli, tmp_path, detector_option):
    write_mixed_images(tmp_path / "data")
    *points, summary = cli.read_records("evaluate-detector", "data", *detector_option)
    assert select_fields(summary, MIXED_FIGURES) == MIXED_FIGURES
    assert (summary["threshold_score"], summary["recommended_threshold_sigma"]) == (0.5, None)
    assert all(bool(point["found"]) == (point["threshold_score"] < 0.8) for point in points)
    assert len(cli.read_records("detect", "data/images", *detector_option)) == 6


def test_a_model_is_trained_and_scored_on_detected_crops(cli, tmp_path, detector_option):
    for seed in range(5):
        dark, bright, faint = (100, 100, 8 + seed, 8), (300, 50, 4, 30 + seed), (500, 200, 9, 9)
        spots = [(dark, 30), (bright, 250), ((20, 20, 5, 5), 30)]
        write_annotated_image(tmp_path / "data", f"<i>{seed}", spots, seed=seed)
        objects = [("&lt;b&gt;pit", dark), ("scratch", bright), ("scratch", faint)]
        write_voc(tmp_path / f"data/images/<i>{seed}.xml", objects)
    (trained,) = cli.read_records("train", "data", "--boxes", "--out=m", *detector_option)
    assert trained["classes"] == {"<b>pit": 5, "scratch": 5}
    arguments = "evaluate-detector", "data", "--model=m", "--out=a/b", *detector_option
    summary = cli.read_records(*arguments)[-1]
    assert (summary["box_recall"], summary["class_accuracy"]) == (2 / 3, 1)
    page = (tmp_path / "a/b/detector.html").read_text()
    assert "&lt;b&gt;pit" in page
    assert "<b>pit" not in page
    assert "<i>0" not in page


def test_an_ignored_class_that_the_detector_misses_stays_in_the_model(
    cli, tmp_path, detector_option, caplog
):
    write_two_classes(tmp_path / "data", "water", second_level=130)
    (trained,) = cli.read_records("train", "data", "--boxes", "--out=m", *detector_option)
    assert (trained["classes"], trained["frame_px"]) == ({"pit": 5, "water": 5}, None)
    assert "class(es) water; their annotated boxes are used" in caplog.text
    arguments = "data", "--model=m", "--set=classifier.ignore_classes=water", *detector_option
    summary = cli.read_records("evaluate-detector", *arguments)[-1]
    assert (summary["annotations"], summary["box_recall"], summary["class_accuracy"]) == (5, 1, 1)


def test_train_replaces_a_model_but_no_detector_or_image(cli, tmp_path, detector_option):
    write_two_classes(tmp_path / "data")
    weights = Weights(*(np.zeros(shape, np.float32) for shape in WEIGHT_SHAPES))
    save_detector(tmp_path / "d", DetectorHeader(clean_flagged=0.1), weights)
    command = "train", "data", "--boxes", *detector_option, "--out"
    for name, expected in {
        "d": "is a linesim detector",
        "data/images/0.png": "is an image",
    }.items():
        content = (tmp_path / name).read_bytes()
        assert expected in cli.read_input_error(*command, name)
        assert (tmp_path / name).read_bytes() == content
    assert "is a directory" in cli.read_input_error(*command, "data")
    (tmp_path / "m").write_bytes(b"PK, and then corrupt")
    for _ in range(2):
        cli(*command, "m")


def test_bad_arguments_are_one_line_errors(cli, tmp_path):
    (tmp_path / "file").write_text("kept")
    assert "does not exist" in cli.read_input_error("evaluate-detector", "missing")
    assert "is a file" in cli.read_input_error("evaluate-detector", ".", "--out=file")


def test_a_detector_path_is_relative_to_its_settings_file(tmp_path):
    (tmp_path / "line.toml").write_text('detector.model = "a.detector"')
    assert load_settings(tmp_path / "line.toml").detector.model == tmp_path / "a.detector"


def test_a_retrained_detector_does_not_reuse_the_cached_model(tmp_path):
    settings, cache_paths = load_paper_settings(detector__model=tmp_path / "a"), set()
    for content in b"first", b"second":
        (tmp_path / "a").write_bytes(content)
        cache_paths.add(_compute_cache_path(settings))
    assert len(cache_paths) == 2
