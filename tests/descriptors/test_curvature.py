import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from linesim.descriptors.curvature import (
    compute_css,
    compute_css_distance,
)
from linesim.descriptors.scale_space import resample_polygon
from tests.descriptors.shapes import (
    count_zero_crossings,
    create_blob_mask,
    create_cache,
    create_lobed_mask,
)


def find_css_maxima(mask):
    maxima = compute_css(create_cache(mask)).reshape(-1, 2)
    return maxima[maxima[:, 1] > 0]


def compute_reference_match_cost(source_maxima, target_maxima):
    source_maxima, target_maxima = (
        [(u, h) for u, h in v.reshape(-1, 2) if h] for v in (source_maxima, target_maxima)
    )
    if not source_maxima or not target_maxima:
        return sum(height for _, height in source_maxima + target_maxima)
    alignments = [
        [u for u, h in maxima if h > 0.8 * maxima[0][1]]
        for maxima in (source_maxima, target_maxima)
    ]
    costs = []
    for start, target, direction in itertools.product(*alignments, (1, -1)):
        unmatched, cost = list(target_maxima), 0
        for position, height in source_maxima:
            offsets = {
                m: abs((direction * (position - start) + target - m[0] + 0.5) % 1 - 0.5)
                for m in unmatched
            }
            candidates = {
                m: np.hypot(offset, height - m[1]) for m, offset in offsets.items() if offset <= 0.2
            }
            cost += min(candidates.values(), default=height)
            if candidates:
                unmatched.remove(min(candidates, key=candidates.get))
        costs.append(cost + sum(height for _, height in unmatched))
    return min(costs)


def test_resampling_spaces_points_equally_along_a_square():
    expected = [0, 1, 2, 2 + 1j, 2 + 2j, 1 + 2j, 2j, 1j]
    assert resample_polygon(np.array([0, 2, 2 + 2j, 2j]), 8) == pytest.approx(expected)


def test_disk_has_no_css_maxima():
    assert not len(find_css_maxima(create_lobed_mask(0)))


@pytest.mark.parametrize("lobe_count", [3, 5])
def test_each_concavity_yields_one_css_maximum(lobe_count):
    positions, heights = find_css_maxima(create_lobed_mask(lobe_count)).T
    assert np.sort(positions) == pytest.approx(np.arange(lobe_count) / lobe_count, abs=0.015)
    assert heights == pytest.approx(heights[0], rel=0.06)


@pytest.mark.parametrize("seed", range(4))
def test_css_heights_match_the_gaussian_sigma_that_removes_crossings(seed):
    mask = create_blob_mask(seed, 60)
    z = resample_polygon(create_cache(mask).z_from_farthest, 200)
    heights = find_css_maxima(mask)[:, 1] * 200
    assert len(heights) > 1
    for sigma in [*heights - 0.2, *heights + 0.2]:
        smooth = gaussian_filter1d(z, sigma, mode="wrap", truncate=8)
        if sigma > heights[-1] - 0.1:
            assert count_zero_crossings(smooth) == 2 * np.count_nonzero(heights > sigma)


def test_css_distance_matches_hand_computed_values():
    a, shifted_mirror, b = [0, 0.1, 0.3, 0.05], [0.5, 0.1, 0.2, 0.05], [0, 0.1, 0.33, 0.01]
    others = np.array([shifted_mirror, b, [0, 0.12, 0, 0], [0, 0, 0, 0]])
    assert compute_css_distance(np.array([a]), others)[0] == pytest.approx([0, 0.05, 0.07, 0.15])


def test_css_distance_matches_python_reference():
    rng = np.random.default_rng(0)
    maxima = rng.random((25, 6, 2))
    maxima[..., 1] = -np.sort(-maxima[..., 1]) / 5 * (np.arange(6) < rng.integers(0, 7, (25, 1)))
    a, b = np.split(maxima.reshape(25, -1), [10])
    expected = [
        [min(compute_reference_match_cost(u, v), compute_reference_match_cost(v, u)) for v in b]
        for u in a
    ]
    assert compute_css_distance(a, b) == pytest.approx(np.array(expected))
