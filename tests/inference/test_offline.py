"""Scores and ignored classes in `detect`."""

from pathlib import Path

import cv2
import pytest

from linesim import api
from linesim.detection.base import DetectionResult
from linesim.domain.records import LineRange
from linesim.evaluation.run_scoring import get_ground_truth
from linesim.inference import offline
from tests.helpers.builders import create_defect, create_noisy_web, load_paper_settings

DARK_CENTER, BRIGHT_CENTER = (60, 60), (180, 180)


def write_spots(path, seed):
    pixels = create_noisy_web(256, 256, seed)
    cv2.circle(pixels, DARK_CENTER, 6 + seed % 3, 40 + seed, cv2.FILLED)
    cv2.circle(pixels, BRIGHT_CENTER, 6 + seed % 3, 240 - seed, cv2.FILLED)
    cv2.imwrite(str(path), pixels)
    return path


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """A model that tags dark spots `dirt` and bright spots `ok`."""
    directory, examples = tmp_path_factory.mktemp("model"), []
    for seed in range(9):
        detection = api.Detection(write_spots(directory / "web.png", seed), api.load_settings())
        examples += [
            api.Example.from_sample(f"{label}-{seed}", label, defect.sample)
            for label, defect in zip(("dirt", "ok"), detection.defects, strict=True)
        ]
    api.train(examples).save(directory / "spots.model")
    return directory / "spots.model"


@pytest.mark.parametrize(("ignored", "expected"), [("[]", ["dirt", "ok"]), ("ok", ["dirt"])])
def test_an_ignored_defect_is_in_neither_the_records_nor_the_mask(
    cli, model_path, ignored, expected
):
    options = f"--model={model_path}", f"--set=classifier.ignore_classes={ignored}", "--masks=masks"
    records = cli.read_records("detect", write_spots(Path("web.png"), 4), *options)
    assert [record["class"] for record in records] == expected
    mask = api.read_image("masks/web.png") > 0
    assert (mask[DARK_CENTER], mask[BRIGHT_CENTER]) == (True, "ok" in expected)


@pytest.mark.parametrize(("name", "remedy"), [("OK", "did you mean 'ok'?"), ("7", "use one of")])
def test_an_unknown_ignored_class_is_refused(cli, model_path, name, remedy):
    options = f"--model={model_path}", f"--set=classifier.ignore_classes={name}"
    message = cli.read_input_error("detect", write_spots(Path("web.png"), 4), *options)
    assert f"classifier.ignore_classes has '{name}'" in message
    assert remedy in message


@pytest.fixture
def annotated_directory(tmp_path):
    """One image whose two spots have Pascal VOC boxes."""
    (directory := tmp_path / "annotated").mkdir()
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x - 8}</xmin><ymin>{y - 8}</ymin>"
        f"<xmax>{x + 8}</xmax><ymax>{y + 8}</ymax></bndbox></object>"
        for name, (x, y) in {"dirt": DARK_CENTER, "ok": BRIGHT_CENTER}.items()
    )
    (directory / "web.xml").write_text(f"<annotation>{objects}</annotation>")
    write_spots(directory / "web.png", 4)
    return directory


def test_a_replay_has_no_ground_truth_of_an_ignored_class(annotated_directory):
    settings = load_paper_settings(
        source__path=annotated_directory, classifier__ignore_classes=["ok"]
    )
    assert get_ground_truth(settings).classes == {"dirt"}


def test_evaluation_ignores_a_class_at_every_threshold(cli, model_path, annotated_directory):
    write_spots(clean_path := annotated_directory / "clean.png", 4)
    cv2.imwrite(str(clean_path), api.read_image(clean_path)[128:])  # only the bright spot
    options = f"--model={model_path}", "--set=classifier.ignore_classes=ok"
    *points, summary = cli.read_records("evaluate-detector", annotated_directory, *options)
    assert (summary["annotations"], summary["found"]) == (1, 1)
    rates = [point["clean_flagged"] for point in points if 7 < point["threshold_sigma"] < 15]
    assert len(rates) > 1
    assert not any(rates)


def test_a_long_defect_has_the_score_of_its_last_revision(cli, monkeypatch):
    parts = [create_defect(9, score=7.5), create_defect(9, revision=1, score=12.25)]
    result = DetectionResult(defects=parts, line_ranges=[LineRange(0, 256)])
    monkeypatch.setattr(offline, "inspect_source", lambda *_: result)
    path = write_spots(Path("web.png"), 0)
    assert [record["score"] for record in cli.read_records("detect", path)] == [12.25]
    assert "score 12.2 " in cli("detect", path).out
