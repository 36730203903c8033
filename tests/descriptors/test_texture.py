import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linesim.descriptors.sample_cache import SampleCache
from linesim.descriptors.texture import compute_texture
from tests.helpers.builders import create_noisy_web, create_sample

NEIGHBOR_OFFSETS = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]


def describe_crop(crop, **parameters):
    return compute_texture(SampleCache(create_sample(np.zeros(crop.shape), crop)), **parameters)


def compute_pattern_frequencies(bits):
    bits = np.array(bits)
    changes = (bits != np.roll(bits, 1, axis=0)).sum(axis=0)
    classes = np.where(changes <= 2, bits.sum(axis=0), 9)
    return np.sqrt(np.bincount(classes.ravel(), minlength=10) / classes.size)


def describe_reference_level(level, stride):
    height, width = level.shape
    neighbors = [
        (level[y : height - 2 + y, x : width - 2 + x] - level[1:-1, 1:-1])
        for y, x in NEIGHBOR_OFFSETS
    ]
    neighbors = np.array(neighbors, float)[:, ::stride]
    diagonal, along, antidiagonal, across = differences = np.abs(neighbors[:4]).mean(axis=(1, 2))
    neighbors /= differences.mean()
    gradient, laplacian = (
        np.hypot(neighbors[3] - neighbors[7], neighbors[5] - neighbors[1]),
        neighbors.mean(axis=0),
    )
    parts = [
        (gradient, [1, 2, 4]),
        (laplacian.clip(0), [1, 2, 4]),
        (-laplacian.clip(None, 0), [2, 4]),
    ]
    means = [np.mean(part**p) ** (1 / p) + 0.02 for part, orders in parts for p in orders]
    floor = 0.02 * (along + across)
    directions = [
        np.log((along + floor) / (across + floor)),
        abs(np.log((diagonal + floor) / (antidiagonal + floor))),
        np.log((diagonal + antidiagonal) / (along + across)),
    ]
    return (
        [*compute_pattern_frequencies(neighbors > 1), *compute_pattern_frequencies(neighbors < -1)],
        np.log(means),
        directions,
        differences.mean(),
    )


@pytest.mark.parametrize(("shape", "stride"), [((31, 44), 1), ((90, 5), 1), ((300, 400), 2)])
def test_matches_numpy_reference(shape, stride):
    crop = cv2.blur(create_noisy_web(*shape, sigma=20), (3, 1))
    first = crop.astype(np.float32)
    levels = (
        describe_reference_level(first, stride),
        describe_reference_level(cv2.pyrDown(first), 1),
    )
    *groups, units = zip(*levels, strict=True)
    expected = np.concatenate([*map(np.ravel, groups), np.diff(np.log(units))])
    np.testing.assert_allclose(describe_crop(crop, octaves=2), expected, atol=1e-4)


@given(st.integers(0, 99), st.integers(1, 200), st.integers(0, 9000))
def test_invariant_to_gain_brightness_and_bit_depth(seed, gain, offset):
    crop = create_noisy_web(40, 50, seed)
    np.testing.assert_allclose(
        describe_crop(crop.astype(np.uint16) * gain + offset), describe_crop(crop), atol=1e-3
    )


def test_distinguishes_streaks_along_and_across_the_web():
    streaks = np.tile(create_noisy_web(1, 40), (40, 1))
    assert describe_crop(streaks, octaves=1)[28] < -3
    assert describe_crop(streaks.T, octaves=1)[28] > 3


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 2), (3, 3), (2, 70_000), (2000, 2000)])
@pytest.mark.parametrize("sigma", [0, 5])
def test_any_crop_size_yields_127_finite_values(shape, sigma):
    values = describe_crop(create_noisy_web(*shape, sigma=sigma))
    assert values.shape == (127,)
    assert np.isfinite(values).all()
