import cv2
import numpy as np
import pytest

from linesim.detection.medians import compute_running_median


@pytest.mark.parametrize("shape", [(1,), (5,), (64,), (3, 130)])
@pytest.mark.parametrize("size", [9, 21])
@pytest.mark.parametrize(
    ("border_type", "mode"), [(cv2.BORDER_REFLECT, "symmetric"), (cv2.BORDER_REPLICATE, "edge")]
)
def test_running_median_matches_numpy_reference(shape, size, border_type, mode):
    profiles = np.random.default_rng(0).standard_normal(shape, np.float32)
    padded = np.pad(profiles, [(0, 0)] * (len(shape) - 1) + [(size // 2,) * 2], mode)
    expected = np.median(np.lib.stride_tricks.sliding_window_view(padded, size, -1), -1)
    assert np.array_equal(compute_running_median(profiles, size, border_type), expected)
