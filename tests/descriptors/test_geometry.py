from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from scipy.spatial import ConvexHull

from linesim.descriptors import geometry
from linesim.descriptors.sample_cache import SampleCache
from linesim.errors import InputError
from tests.descriptors.shapes import create_blob_mask, create_cache, seeds
from tests.helpers.builders import create_sample


@given(seeds)
def test_simple_shape_matches_textbook_formulas(seed):
    cache = create_cache(create_blob_mask(seed))
    points = cache.boundary_points - cache.boundary_points.mean(axis=0)
    next_points = np.roll(points, -1, axis=0)
    perimeter = np.linalg.norm(next_points - points, axis=1).sum()
    area = np.linalg.det(np.stack([points, next_points], axis=1)).sum() / 2
    covariance = np.cov(points.T, bias=True) + np.eye(2) / 12
    small, large = np.linalg.eigvalsh(covariance)
    euclidean = np.linalg.norm(points, axis=1)
    elliptic = np.sqrt((points @ np.linalg.inv(covariance) * points).sum(axis=1))
    expected = [2 * np.sqrt(np.pi * area) / perimeter, ConvexHull(points).area / perimeter]
    expected += [
        small / large,
        *(radii.var() / radii.mean() ** 2 for radii in (euclidean, elliptic)),
    ]
    assert geometry.compute_simple_shape(cache) == pytest.approx(expected, rel=1e-5)


def test_chain_codes_match_hand_computed_values():
    wide, triangle = create_cache(np.ones((2, 5))), create_cache(np.tri(4))
    assert geometry.compute_chain_code_histogram(wide) * 10 == pytest.approx(
        [4, 0, 1, 0, 4, 0, 1, 0]
    )
    assert geometry.compute_chain_code_histogram(triangle) * 3 == pytest.approx(
        [0, 0, 1, 0, 1, 0, 0, 1]
    )


@given(seeds)
def test_rotation_by_90_degrees_shifts_chain_codes_by_two(seed):
    mask = create_blob_mask(seed)
    original, rotated = (
        geometry.compute_chain_code_histogram(create_cache(m)) for m in (mask, np.rot90(mask))
    )
    assert rotated == pytest.approx(np.roll(original, 2))


def test_size_is_in_millimeters_and_requires_the_pixel_pitch():
    sample = create_sample(np.pad(np.ones((4, 10)), 3))
    assert np.exp(geometry.compute_size(SampleCache(sample))) == pytest.approx([10, 2, 5])
    with pytest.raises(InputError, match="pixel pitch"):
        geometry.compute_size(SampleCache(replace(sample, pixel_mm=None)))
