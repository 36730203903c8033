import numpy as np

from linesim.detection.matched_filter.filter_bank import _read_offsets
from linesim.detection.matched_filter.residuals import _find_row_minima, _subtract_background


def test_background_subtraction_matches_numpy_reference():
    rng = np.random.default_rng(0)
    pixels, level, offsets = (rng.random(shape, np.float32) for shape in ((5, 12), 7, 5))
    expected = pixels - level[:3].repeat(4) - offsets[:, None]
    _subtract_background(pixels, level, offsets)
    assert np.array_equal(pixels, expected)


def test_row_minima_match_numpy_reference():
    values, minima = np.random.default_rng(0).random((7, 20), np.float32), np.empty(7, np.float32)
    _find_row_minima(values, 3, 11, minima)
    assert np.array_equal(minima, values[:, 3:11].min(axis=1))


def test_offsets_wrap_around_the_ring_buffer_and_repeat_after_the_last_row():
    ring = 64 * np.arange(1024, dtype=np.float32)
    offsets = np.empty(14, np.float32)
    _read_offsets(ring, 4 * 1023 + 2, 1025, offsets)
    assert offsets.tolist() == [1023] * 2 + [0] * 4 + [1] * 8
