"""Recipes and the plant's identifiers on a running line."""

import signal

import pytest

from linesim import api
from linesim.classification.model import Model
from linesim.config.loading import load_settings
from linesim.errors import InputError
from linesim.images.files import write_image
from linesim.services import classifier
from tests.helpers.builders import create_sample
from tests.helpers.strips import create_web, plant_spot

IMAGE_LINES = 6000
RECIPES = """
extends = "paper"
timeline = [
    {event = "reel", at_s = 0.3001, reel_id = "007", order_id = "1E5", recipe = "large"},
    {event = "reel", at_s = 0.6001, reel_id = "=cmd", recipe = "sorted"},
]

[[recipes]]
name = "large"
detector.min_area_px = 300

[[recipes]]
name = "sorted"
classifier = {model = "spots.model", ignore_classes = ["bright"]}
"""


@pytest.fixture
def config_path(tmp_path):
    """A looped image with a dark and a bright spot in each 500 scan lines, and two recipes."""
    pixels, samples = create_web(IMAGE_LINES, 512, margin=None), []
    for line in range(10, IMAGE_LINES, 500):
        for x, gain in (100, 0.4), (300, 1.6):
            spot = plant_spot(pixels, x, line, gain).expand(6)
            crop = pixels[spot.y : spot.bottom, spot.x : spot.right]
            samples.append(create_sample(abs(crop - 150.0) > 40, crop.copy()))
    write_image(tmp_path / "web.png", pixels)
    describer = api.Describer("contrast")
    model = Model.fit(describer, describer.describe(samples), ["dark", "bright"] * 12)
    model.save(tmp_path / "spots.model")
    (path := tmp_path / "mill.toml").write_text(RECIPES)
    return path


def test_each_reel_follows_its_recipe_through_restarts(line, cli, config_path):
    source = config_path.with_name("web.png")
    run = line(["run", config_path, "--source", source, "--loop", "--continuous"])
    for stage in ("descriptor", "classifier", "detector", "camera"):
        run.wait_until(lambda: run.query_archive("SELECT 1 FROM defects WHERE reel = 3"))
        run.wait_for_more_defects()
        run.kill_and_wait_for_restart(stage)
    run.wait_for_more_defects(30)
    run.wait_for_summary(signal.SIGTERM)
    assert run.read_gap_causes() == [None, "lost", None, "lost", None]

    def list_records(reel):
        return cli.read_records("export", "--archive", run.archive, "--reel", reel)

    assert [(record["class"], record["recipe"]) for record in list_records(1)] == [
        ("unclassified", None)
    ] * 12
    assert list_records(2) == []
    records = [record for record in list_records(3) if not record["truncated"]]
    assert min(record["reel_md_m"] for record in records) < 0.01
    assert {
        (record["reel_id"], record["order_id"], record["recipe"], record["error"])
        for record in records
    } == {("=cmd", "1E5", "sorted", None)}
    assert {(record["cd_mm"] > 100, record["ignored"]) for record in records} == {
        (False, False),
        (True, True),
    }


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("detector.model = 'missing.detector'", "missing.detector"),
        ("classifier.model = 'missing.model'", "missing.model"),
    ],
)
def test_a_bad_file_of_an_unused_recipe_stops_the_start(cli, tmp_path, assignment, message):
    path = tmp_path / "mill.toml"
    path.write_text(f"extends = 'paper'\n[[recipes]]\nname = 'kraft'\n{assignment}")
    error = cli.read_input_error("run", path, "--set", "console.enabled=false")
    assert "recipe 'kraft'" in error
    assert str(tmp_path / message) in error
    assert not (tmp_path / "linesim.db").exists()


def test_detect_applies_the_first_recipe_unless_it_is_overridden(cli, config_path):
    def count_defects(*assignments):
        options = [f"--set={assignment}" for assignment in assignments]
        return len(cli.read_records("detect", "web.png", "--config", config_path, *options))

    assert count_defects() == 24
    assert count_defects("line.recipe=large") == 0
    assert count_defects("line.recipe=sorted") == 12
    assert count_defects("line.recipe=large", "detector.min_area_px=1") == 24


def test_a_class_that_a_recipes_model_lacks_stops_the_classifier(tmp_path, config_path):
    config_path.write_text(RECIPES + "marking = [{classes = ['brigth']}]")
    options = {"source.path": tmp_path / "web.png", "archive.url": str(tmp_path / "a.db")}
    with pytest.raises(InputError, match=r"recipe 'sorted': marking.0.classes .* mean 'bright'"):
        classifier.create_service(load_settings(config_path, options=options), None, None)
