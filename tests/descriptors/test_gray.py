import numpy as np
import pytest
from hypothesis import given
from skimage.feature import graycomatrix, graycoprops

from linesim.descriptors import gray
from tests.descriptors.shapes import create_cache, create_random_crop, seeds


def create_unmasked_cache(crop):
    return create_cache(np.ones(crop.shape), crop)


def count_reference_cooccurrences(crop, levels, distance):
    level = (crop / 256 * levels).astype(np.uint8)
    return graycomatrix(level, [distance], [0, np.pi / 2], levels, symmetric=True).sum(axis=(2, 3))


@pytest.mark.parametrize(("levels", "distance"), [(16, 1), (32, 3), (10, 12), (256, 2)])
@given(seed=seeds)
def test_cooccurrence_and_haralick_match_scikit_image(seed, levels, distance):
    crop = create_random_crop(seed, (9, 17), level_count=200)
    pairs = count_reference_cooccurrences(crop, levels, distance)
    names = ["contrast", "entropy", "ASM", "correlation", "homogeneity"]
    expected = [graycoprops(pairs[..., None, None], name).item() for name in names]
    assert np.array_equal(
        gray.compute_binary_cooccurrence(create_unmasked_cache(crop), levels, distance),
        pairs.ravel() > 0,
    )
    assert gray.compute_haralick(create_unmasked_cache(crop), levels, distance) == pytest.approx(
        expected
    )


@given(seeds)
def test_correlograms_match_scikit_image(seed):
    crop = create_random_crop(seed, (12, 15), level_count=200)
    pairs = np.array(
        [count_reference_cooccurrences(crop, 16, distance) for distance in (1, 3, 5, 7)]
    )
    expected = pairs / pairs.sum(axis=2, keepdims=True).clip(1)
    assert np.allclose(gray.compute_correlogram(create_unmasked_cache(crop)), expected.ravel())
    assert np.allclose(
        gray.compute_autocorrelogram(create_unmasked_cache(crop)),
        expected.diagonal(0, 1, 2).ravel(),
    )


def test_correlogram_matches_hand_computed_values():
    crop = np.array([[0, 0, 0, 255]], np.uint8)
    assert gray.compute_correlogram(create_unmasked_cache(crop), 2, (1,)) == pytest.approx(
        [4 / 5, 1 / 5, 1, 0]
    )


@given(seeds)
def test_histogram_matches_numpy(seed):
    crop = create_random_crop(seed, (9, 11))
    assert gray.compute_histogram(create_unmasked_cache(crop), 8) == pytest.approx(
        np.histogram(crop, 8, (0, 256))[0] / 99
    )


@pytest.mark.parametrize("side", [1, 5])
def test_uniform_crop_has_contrast_0_and_correlation_1(side):
    assert gray.compute_haralick(
        create_unmasked_cache(np.full((side, side), 99, np.uint8))
    ).tolist() == [0, 0, 1, 1, 1]
