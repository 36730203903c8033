import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linesim.descriptors.contrast import compute_contrast
from linesim.descriptors.sample_cache import SampleCache
from tests.helpers.builders import create_noisy_web, create_sample

RADIUS = np.hypot(*np.mgrid[-20:21, -20:21])
DISK = RADIUS < 12
SATURATED = 28
BRIGHTER = 29
SHARPNESS = 30


def describe_mask(mask, crop=None):
    return compute_contrast(SampleCache(create_sample(mask, crop)))


IRREGULAR = cv2.blur(create_noisy_web(37, 23, sigma=30), (5, 5)) > 156


@pytest.mark.parametrize("mask", [DISK, DISK[14:, :25], IRREGULAR | DISK[2:39, 9:32], IRREGULAR.T])
def test_matches_numpy_reference(mask):
    crop = create_noisy_web(*mask.shape) - (60 * mask).astype(np.uint8)
    relative = crop / np.quantile(crop[~mask], 0.5, method="higher") - 1
    depth, outside_distance = (
        cv2.distanceTransform(m.astype(np.uint8), cv2.DIST_L2, 3) for m in (mask, ~mask)
    )
    padded = np.pad(relative, 1, "edge")
    gradient = np.hypot(*np.gradient(padded))[1:-1, 1:-1]
    thirds = np.digitize(depth, np.linspace(1.5, depth.max(), 4)[:3])
    zone = np.where(mask, 3 + thirds, 2 - np.digitize(outside_distance, [1.5, 3.5]))
    ranks = np.array([0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]) * (mask.sum() - 1) + 0.5
    expected = [*np.sort(relative[mask])[ranks.astype(int)]]
    for in_zone in (zone == index for index in range(7)):
        if not in_zone.any():
            expected += expected[-3:]
            continue
        expected += [relative[in_zone].mean(), relative[in_zone].std(), gradient[in_zone].mean()]
    np.testing.assert_allclose(
        describe_mask(mask, crop)[:28], np.arcsinh(np.array(expected) / 0.1), atol=1e-4
    )


def test_any_nonzero_mask_byte_counts_as_true():
    np.testing.assert_array_equal(
        describe_mask((DISK * np.uint8(255)).view(bool)), describe_mask(DISK)
    )


@given(st.integers(0, 99), st.integers(1, 250))
def test_invariant_to_gain_and_bit_depth(seed, gain):
    crop = create_noisy_web(41, 41, seed) - (60 * DISK).astype(np.uint8)
    np.testing.assert_allclose(
        describe_mask(DISK, crop.astype(np.uint16) * gain), describe_mask(DISK, crop), atol=1e-4
    )


def test_hole_is_saturated_and_light_spot_is_only_brighter():
    hole, spot = (
        describe_mask(DISK, np.where(DISK, level, 150).astype(np.uint8)) for level in (255, 200)
    )
    assert (hole[SATURATED], spot[SATURATED], spot[BRIGHTER]) == (1, 0, 1)


def test_blurred_edge_has_lower_sharpness():
    crop = np.where(DISK, 40, 160).astype(np.uint8)
    assert (
        describe_mask(DISK, cv2.GaussianBlur(crop, (0, 0), 3))[SHARPNESS]
        < describe_mask(DISK, crop)[SHARPNESS] / 2
    )


@pytest.mark.parametrize(
    "mask",
    [
        np.zeros((9, 9)),
        np.ones((9, 9)),
        np.ones((1, 1)),
        RADIUS == 0,
        np.eye(30),
        DISK & (RADIUS > 9),
        DISK[20:, 20:],
        np.tri(2000, dtype=bool),
    ],
    ids=["empty", "full", "1x1", "pixel", "line", "ring", "clipped", "oversized"],
)
@pytest.mark.parametrize("level", [None, 0, 65535])
def test_any_mask_yields_32_finite_values(mask, level):
    values = describe_mask(mask, None if level is None else np.full(mask.shape, level, np.uint16))
    assert values.shape == (32,)
    assert np.isfinite(values).all()
