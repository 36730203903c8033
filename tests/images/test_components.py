import numpy as np
import pytest
from scipy import ndimage

from linesim.images.components import count_components


@pytest.mark.parametrize("density", [0, 0.1, 0.4, 0.6, 1])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (1, 40), (40, 1), (7, 5), (40, 40), (100, 100)])
def test_component_count_matches_scipy(shape, density):
    for mask in np.random.default_rng(0).random((30, *shape)) < density:
        expected = ndimage.label(mask, np.ones((3, 3)))[1]
        assert count_components(mask) == count_components(mask.T) == expected
