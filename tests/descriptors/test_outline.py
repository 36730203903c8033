import cv2
import numpy as np
import pytest

from linesim.descriptors.outline import compute_hull_length, find_boundary_points
from linesim.images.masks import trace_boundary


@pytest.mark.parametrize("density", [0.3, 0.6, 0.8, 1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (3, 3), (4, 6), (12, 9)])
def test_boundary_and_hull_length_match_opencv(shape, density):
    for mask in np.random.default_rng(0).random((100, *shape)) < density:
        points = find_boundary_points(mask)
        assert np.array_equal(points, trace_boundary(mask))
        if len(points):
            expected = cv2.arcLength(cv2.convexHull(points), closed=True)
            assert compute_hull_length(points) == pytest.approx(expected)
