import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linesim.config.inspection import DetectorSettings
from linesim.config.loading import load_settings
from linesim.detection.matched_filter.image_segmentation import segment_crop_or_image, segment_image
from linesim.simulator.web import SimulatedWeb

SETTINGS = DetectorSettings()
SHAPES = {
    "spot": np.s_[90:104, 60:72],
    "scratch along": np.s_[:, 120:126],
    "scratch across": np.s_[40:46, :],
    "patch": np.s_[40:160, 50:160],
}


def render_image(levels, seed=0, noise=3, gain=1):
    pixels = (levels + np.random.default_rng(seed).normal(0, noise, levels.shape)) * gain
    return pixels.round().astype(np.uint8 if gain == 1 else np.uint16)


def create_uneven_illumination(height=200, width=200):
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return 120 + 15 * x + 8 * y - 5 * x**2


def compute_iou(mask, expected):
    return (mask & expected).sum() / (mask | expected).sum()


@pytest.mark.parametrize("gain", [1, 200])
@pytest.mark.parametrize("contrast", [0.7, 1.3])
@pytest.mark.parametrize("shape", SHAPES)
def test_bright_and_dark_defects_are_segmented_under_uneven_illumination(shape, contrast, gain):
    expected = np.zeros((200, 200), bool)
    expected[SHAPES[shape]] = True
    pixels = render_image(create_uneven_illumination() * np.where(expected, contrast, 1), gain=gain)
    mask = segment_image(pixels, SETTINGS)
    assert mask[expected].mean() > 0.95
    assert not (mask > cv2.dilate(expected.view(np.uint8), np.ones((5, 5), np.uint8))).any()


@pytest.mark.parametrize("side", [24, 64, 512])
def test_defect_covering_a_third_of_the_image_is_segmented_at_any_size(side):
    expected = np.zeros((side, side), bool)
    expected[side // 5 : -side // 5, side // 5 : -side // 5] = True
    assert (
        compute_iou(segment_image(render_image(np.where(expected, 60, 120)), SETTINGS), expected)
        > 0.8
    )


def test_faint_dark_spot_and_pinhole_are_detected_beside_a_bright_hole():
    levels = create_uneven_illumination()
    levels[20:50, 20:50], levels[150:160, 150:160], levels[100, 30] = 240, 100, 170
    mask = segment_image(render_image(levels), SETTINGS)
    assert mask[[35, 155, 100], [35, 155, 30]].all()
    assert cv2.connectedComponents(mask.view(np.uint8))[0] == 4


def test_lower_threshold_detects_a_fainter_defect():
    levels = np.full((100, 100), 100.0)
    levels[40:50, 40:50] = 92
    pixels = render_image(levels, noise=5)
    assert segment_image(pixels, DetectorSettings(threshold_sigma=5))[45, 45]
    assert not segment_image(pixels, DetectorSettings(threshold_sigma=15)).any()


@given(st.integers(4, 120), st.integers(4, 120), st.sampled_from([0, 1, 15]), st.integers(0, 99))
def test_noisy_and_uniform_images_have_empty_masks(height, width, noise, seed):
    mask = segment_image(render_image(np.full((height, width), 120), seed, noise), SETTINGS)
    assert mask.shape == (height, width)
    assert not mask.any()


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("shape", [(4, 4), (16, 16), (200, 200), (512, 300), (4, 512)])
def test_uneven_illumination_is_not_a_defect(shape, noise):
    assert not segment_image(
        render_image(create_uneven_illumination(*shape), noise=noise), SETTINGS
    ).any()


@pytest.mark.parametrize("preset", ["paper", "steel"])
def test_defect_free_simulated_web_has_empty_masks(preset):
    rate_keys = ["per_m2", "streaks_per_km", "repeats_per_km"]
    settings = load_settings(
        preset, ["camera.dead_share=0", *(f"defects.{k}=0" for k in rate_keys)]
    )
    web = SimulatedWeb(settings).read_frame(0, 200).pixels
    for left in range(400, 3400, 200):
        assert not segment_image(web[:, left : left + 200], settings.detector).any()


def test_crop_mask_excludes_specks_beside_the_defect():
    expected = np.zeros((60, 60), bool)
    expected[20:40, 25:35] = True
    levels = np.where(expected, 60, 120)
    levels[8, 50] = 30
    assert compute_iou(segment_crop_or_image(render_image(levels)), expected) > 0.99
    assert not segment_crop_or_image(render_image(np.full((60, 60), 120))).any()


def test_mask_contains_all_defects_if_one_crosses_the_border():
    expected = np.zeros((200, 200), bool)
    expected[SHAPES["scratch along"]] = expected[SHAPES["spot"]] = True
    assert (
        compute_iou(
            segment_crop_or_image(
                render_image(create_uneven_illumination() * np.where(expected, 0.8, 1))
            ),
            expected,
        )
        > 0.7
    )


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_mask_has_the_shape_of_a_tiny_crop(height, width, seed):
    pixels = np.random.default_rng(seed).choice([0, 9, 255], (height, width)).astype(np.uint8)
    assert segment_crop_or_image(pixels).shape == (height, width)
