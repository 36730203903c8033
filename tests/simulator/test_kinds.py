import cv2
import numpy as np
import pytest

from linesim.config.loading import load_settings
from linesim.simulator.materials import MATERIALS
from linesim.simulator.truth import GroundTruth

KINDS = {
    f"{material} {name}": kind
    for material in MATERIALS
    for name, kind in MATERIALS[material].kinds.items()
}
parametrize_kinds = pytest.mark.parametrize("name", KINDS)


def draw_templates(name, lengths_px, seed=0):
    rng = np.random.default_rng(seed)
    for length in lengths_px:
        template = KINDS[name].draw_template(rng, float(length))
        if template.opening is None:
            template = template._replace(opening=np.zeros_like(template.transmission))
        yield template


def test_materials_register_14_paper_and_8_steel_kinds():
    assert [len(MATERIALS[name].kinds) for name in ("paper", "steel")] == [14, 8]
    assert [name for name, kind in KINDS.items() if kind.at_edge] == ["paper edge_crack"]
    assert all(
        set(material.repeating_kinds) <= set(material.kinds) for material in MATERIALS.values()
    )


@parametrize_kinds
def test_template_is_valid_and_within_the_height_bound_at_any_length(name):
    lengths = [*np.geomspace(0.5, 400, 40), 2000]
    for length, template in zip(lengths, draw_templates(name, lengths), strict=True):
        assert template.transmission.shape == template.opening.shape == template.mask.shape
        assert [layer.dtype for layer in template] == [np.float32, np.float32, bool]
        assert len(template.mask) <= 1.3 * length + 32
        assert template.mask.any()
        assert 0 < template.transmission.min() <= template.transmission.max() < 4
        assert 0 <= template.opening.min() <= template.opening.max() <= 1.001


@parametrize_kinds
def test_mask_is_connected_and_covers_most_of_the_contrast(name):
    for template in draw_templates(name, np.geomspace(12, 300, 25)):
        dilated = cv2.dilate(template.mask.astype(np.uint8), np.ones((5, 5), np.uint8))
        contrast = np.abs(template.transmission - 1) + template.opening
        assert cv2.connectedComponents(dilated)[0] == 2
        assert contrast[dilated > 0].sum() > 0.75 * contrast.sum()


@parametrize_kinds
def test_only_kinds_with_holes_have_openings(name):
    hole_fraction = np.mean(
        [template.opening.max() > 0.5 for template in draw_templates(name, [30] * 40)]
    )
    if name == "paper water_drop":
        assert 0 < hole_fraction < 0.5
    else:
        assert hole_fraction == name.endswith(("hole", "crack"))


def test_subpixel_holes_of_equal_length_are_distinct():
    openings = {
        template.opening.round(2).tobytes() for template in draw_templates("paper hole", [1.5] * 50)
    }
    assert len(openings) == 50


def test_edge_crack_is_widest_at_the_left_of_its_mask():
    for template in draw_templates("paper edge_crack", np.geomspace(16, 180, 20)):
        left, _, width, _ = cv2.boundingRect(template.mask.astype(np.uint8))
        gap_px = template.opening.sum(axis=0)[left : left + width]
        assert gap_px[1] > 2 * gap_px[-3]


@pytest.mark.parametrize("material", MATERIALS)
def test_about_5_percent_are_invisible_and_10_to_25_percent_are_marginal(material):
    overrides = ["defects.streaks_per_km=0", "defects.repeats_per_km=0"]
    settings = load_settings(material, ["line.seed=77", "defects.per_m2=5", *overrides])
    line_area_m2 = settings.web_px * (settings.camera.pixel_mm / 1000) ** 2
    defects = GroundTruth(settings).list_defects(0, round(800 / line_area_m2))
    sigmas = np.array([defect.contrast_sigma for defect in defects])
    assert 0.04 <= np.mean(sigmas < 10) <= 0.065
    assert 0.10 <= np.mean((sigmas >= 10) & (sigmas < 20)) <= 0.25
