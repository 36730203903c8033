"""Loading `[[recipes]]`."""

import re
from pathlib import Path

import pytest

from linesim.config.loading import load_settings, make_paths_absolute
from linesim.config.printing import format_toml
from linesim.config.settings import Settings
from linesim.errors import InputError

RECIPES_PAGE = Path(__file__).parents[2] / "docs/recipes.md"


def load_text(directory, text):
    (path := directory / "mill.toml").write_text(text)
    return load_settings(path)


def test_the_documented_recipes_load_and_survive_printing_and_storage(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", RECIPES_PAGE.read_text(), re.DOTALL)
    settings = load_text(tmp_path, text)
    newsprint, kraft = map(settings.apply_recipe, ("newsprint", "kraft"))
    assert (newsprint.detector.min_area_px, kraft.detector.min_area_px) == (6, 1)
    assert newsprint.reel_grades == settings.reel_grades != kraft.reel_grades
    assert kraft.classifier.model == tmp_path / "kraft.model"
    assert load_text(tmp_path, format_toml(settings)).recipes == settings.recipes
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


def test_empty_values_unset_the_lines_model_and_marking_rules(tmp_path):
    text = 'detector.model = "a"\nrecipes = [{name = "r", detector.model = "", marking = []}]'
    settings = load_text(tmp_path, format_toml(load_text(tmp_path, text)))
    assert (settings.apply_recipe("r").detector.model, settings.apply_recipe("r").marking) == (
        None,
        (),
    )


def test_paths_expand_the_home_directory_and_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/mill")
    recipes = 'recipes=[{name = "r", detector.model = "~/a", classifier.model = "b"}]'
    applied = make_paths_absolute(load_settings("paper", [recipes])).apply_recipe("r")
    assert applied.detector.model == Path("/home/mill/a")
    assert applied.classifier.model == tmp_path / "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('recipes = [{name = "r", detector.treshold = 5}]', "recipes.0.detector.treshold = 5"),
        ('recipes = [{name = "r", detector.min_area_px = 0}]', "detector.min_area_px = 0"),
        ('recipes = [{name = "r", detector.min_area_px = ""}]', "detector.min_area_px"),
        ('recipes = [{name = "r", camera.pixel_mm = 1}]', "recipes.0.camera"),
        ('recipes = [{name = "r", classifier.workers = 2}]', "cannot set classifier.workers"),
        ('recipes = [{name = "r"}, {name = "r"}]', "the name 'r' twice"),
        ('recipes = [{name = ""}]', "recipes.0.name"),
        ('recipes = ["r"]', "recipes.0"),
        ('line.recipe = "s"\nrecipes = [{name = "r"}]', "unknown recipe 's'; expected one of r"),
        ('timeline = [{event = "reel", at_s = 1, recipe = "s"}]', "unknown recipe 's'"),
        ("line.reel_id = 7", "line.reel_id = 7"),
    ],
)
def test_an_invalid_recipe_is_rejected_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_text(tmp_path, text)
