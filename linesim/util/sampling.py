"""Deterministic sampling of ordered items."""

import numpy as np
from numpy.typing import NDArray

_GOLDEN_RATIO_FRACTION = (5**0.5 - 1) / 2


def compute_sampling_keys(indices: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return a key in [0, 1) for each index. The smallest keys are evenly spread over `indices`.

    >>> sorted(compute_sampling_keys(np.arange(100)).argsort()[:5].tolist())
    [0, 13, 34, 68, 89]
    """
    products = indices * _GOLDEN_RATIO_FRACTION
    return np.asarray(products - np.floor(products), np.float64)
