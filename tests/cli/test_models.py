import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial import distance

from linesim import api
from linesim.images.files import read_image


def compute_accuracy(records):
    return np.mean(
        [record["best_class"] == Path(record["image"]).parent.name for record in records]
    )


def test_describe_prints_a_vector_and_its_scipy_metric(cli, tmp_path):
    shape = np.pad(np.tri(20, dtype=np.uint8), 5) * 255
    cv2.imwrite(tmp_path / "a.png", shape)
    cv2.imwrite(tmp_path / "b.png", 255 - shape)
    first, second = cli.read_records("describe", ".", "--descriptor", "contour-fourier:length=8")
    assert (first["image"], len(first["vector"]), first["vector"]) == ("a.png", 6, second["vector"])
    assert getattr(distance, first["metric"])(first["vector"], second["vector"]) == 0


def test_model_is_insensitive_to_the_crop_margin(cli, loose_crops, tight_crops):
    (trained,) = cli.read_records("train", loose_crops, "--out", "m.model")
    assert (trained["frame_px"], trained["pixel_mm"]) == (None, None)
    assert "size" not in trained["descriptor"].split("+")
    assert compute_accuracy(cli.read_records("classify", tight_crops, "--model", "m.model")) > 0.9


def classify_rendered_web(cli, loose_crops, *extra_options):
    """Train on `loose_crops`, and return (true class, predicted class) for defects in a new web."""
    cli("train", loose_crops, "--out", "m.model", "--pixel-mm", 0.5)
    density_options = ["--set", "defects.per_m2=40", "--set", "camera.width_px=2048"]
    truth = cli.read_records(
        "render", "--length-m", 8, "--out", "web.png", *density_options, *extra_options
    )
    detected = cli.read_records("detect", "web.png", "--model", "m.model", *extra_options)
    tags = [
        (planted["class"], record["class"])
        for planted in truth
        for record in detected
        if planted["class"] in ("hole", "scrap", "water_drop")
        and np.abs(np.subtract(record["box_px"], planted["box_px"])).max() < 6
    ]
    assert len(tags) > 20
    return tags


@pytest.mark.parametrize("bit_depth", [8, 12])
def test_model_trained_on_user_crops_classifies_detector_crops(cli, loose_crops, bit_depth):
    tags = classify_rendered_web(cli, loose_crops, f"--set=camera.bit_depth={bit_depth}")
    assert np.mean([true_class == tag for true_class, tag in tags]) > 0.9


def test_tags_at_half_the_pixel_size_are_correct_or_unknown(cli, loose_crops):
    tags = classify_rendered_web(cli, loose_crops, "--set=camera.pixel_mm=0.25")
    assert all(tag in (true_class, "unknown") for true_class, tag in tags)
    assert {true_class for true_class, tag in tags if tag == true_class} == {
        "hole",
        "scrap",
        "water_drop",
    }


def test_incompatible_pixel_size_is_rejected(cli, loose_crops):
    cli("train", loose_crops, "--out", "m.model", "--pixel-mm", 0.05)
    assert "trained at 0.05 mm" in cli.read_input_error("run", "--model", "m.model")


def test_surface_model_receives_crops_of_the_training_size(cli, surfaces, tmp_path):
    assert cli.read_records("train", surfaces, "--out", "m.model")[0]["frame_px"] == 96
    web = cv2.blur(np.random.default_rng(1).normal(130, 30, (600, 600)), (9, 1)).astype(np.uint8)
    web[300:303, 300:303] = 30
    cv2.imwrite(tmp_path / "web.png", web)
    model = api.Model.load(tmp_path / "m.model")
    (defect,) = api.Detection(tmp_path / "web.png", api.load_settings(), model).defects
    assert defect.sample.crop.shape == (96, 96)
    assert model.predict(defect.vector[None])[0].best_class == "across"


def test_evaluate_compares_descriptors_and_reports_duplicates_and_suspects(cli, surfaces, tmp_path):
    shutil.copytree(surfaces, "data")
    shutil.copy("data/even/coil0-0.png", "data/even/coil0-copy.png")
    shutil.move("data/along/coil1-1.png", "data/across/coil1-wrong.png")
    options = (
        "--descriptor texture --descriptor histogram --descriptor css --classifier knn --shots 3"
    )
    records = cli.read_records("evaluate", "data", *options.split(), "--groups", r"coil\d")
    texture, histogram, css, duplicates, *suspects, plots = records
    assert texture["k_fold"] == pytest.approx(36 / 37)
    assert texture["leave_one_out"] > 0.8 > 0.6 > histogram["leave_one_out"]
    assert (css["classifier"], css["k_fold"]) == (None, None)
    assert duplicates["images"] == ["data/even/coil0-0.png", "data/even/coil0-copy.png"]
    assert {record["image"] for record in suspects} <= {"data/across/coil1-wrong.png"}
    assert all(read_image(tmp_path / file).std() > 10 for file in plots["files"])


def test_search_ranks_a_directory_and_writes_a_contact_sheet(cli, surfaces, tmp_path):
    query = surfaces / "along/coil0-0.png"
    hits = cli.read_records("search", query, "--in", surfaces, "--top", 11, "--sheet", "sheet.png")
    assert [hit["class"] for hit in hits] == ["along"] * 11
    assert 0 < hits[0]["distance"] <= hits[-1]["distance"]
    assert read_image(tmp_path / "sheet.png").shape == (412, 1016)


@pytest.mark.parametrize("command", ["train --out m.model", "evaluate"])
def test_a_data_set_with_one_usable_class_is_rejected(cli, surfaces, tmp_path, command):
    shutil.copytree(surfaces / "along", "data/along")
    assert "along" in cli.read_input_error(*command.split(), "data")
    (tmp_path / "data/even").mkdir()
    shutil.copy(surfaces / "even/coil0-0.png", "data/even")
    assert "even" in cli.read_input_error(*command.split(), "data")


def test_unreadable_example_is_reported(cli, surfaces, tmp_path):
    shutil.copytree(surfaces, "data")
    (tmp_path / "data/even/bad.png").write_text("not an image")
    assert "data/even/bad.png" in cli.read_input_error("train", "data", "--out", "m.model")
    assert not (tmp_path / "m.model").exists()
