import numba
import numpy as np
import pytest

from linesim.kernels.simd import (
    cast_vector,
    deinterleave_and_widen,
    deinterleave_lanes,
    is_any_above,
    load_vector,
    prefetch_elements,
    shift_lanes,
    store_vector,
    sum_lane_pairs,
)

RNG = np.random.default_rng(0)


def test_arithmetic_preserves_the_dtype_and_matches_numpy():
    @numba.njit
    def run_kernel(a, b, out):
        x, y = load_vector(a, 1, 32), load_vector(b, 0, 32)
        prefetch_elements(a, 10**9, 64)
        store_vector(out, (0, 0), x * y + x - 3)
        store_vector(out, (1, 0), (x >> 2 & y) | 1)
        store_vector(out, (2, 0), max(abs(x), y) - min(x, 7))
        store_vector(out, (3, 0), shift_lanes(x, y, 3))

    a, b = RNG.integers(-30_000, 30_000, (2, 33), np.int16)
    out, x, y = np.zeros((4, 32), np.int16), a[1:], b[:32]
    run_kernel(a, b, out)
    extremes = np.maximum(abs(x), y) - np.minimum(x, 7)
    assert np.array_equal(out, [x * y + x - 3, (x >> 2 & y) | 1, extremes, np.r_[y[-3:], x[:-3]]])


def test_unsigned_lanes_stay_unsigned():
    @numba.njit
    def run_kernel(pixels, out):
        vector = load_vector(pixels, 0, 64)
        (even, odd), (wide_even, wide_odd) = (
            deinterleave_lanes(vector),
            deinterleave_and_widen(vector),
        )
        store_vector(out, (0, 0), cast_vector(max(even, odd), np.float32))
        store_vector(out, (1, 0), cast_vector(wide_even - wide_odd, np.float32))
        return is_any_above(vector, 199), is_any_above(vector, 200)

    pixels, out = RNG.integers(0, 200, 64, np.uint8), np.zeros((2, 32), np.float32)
    pixels[37] = 200
    assert run_kernel(pixels, out) == (True, False)
    even, odd = pixels.reshape(-1, 2).T.astype(int)
    assert np.array_equal(out, [np.maximum(even, odd), even - odd])


def test_bounds_checking_covers_every_lane():
    @numba.njit(boundscheck=True)
    def copy_vector(values, source, out, target):
        store_vector(out, target, load_vector(values, source, 4))

    values, out = np.arange(6), np.zeros((2, 5), int)
    copy_vector(values, 2, out, (1, 1))
    for source, target in [(3, (0, 0)), (-1, (0, 0)), (0, (0, 2)), (0, (1, -1)), (0, (2, 0))]:
        with pytest.raises(IndexError):
            copy_vector(values, source, out, target)
    assert out.tolist() == [[0, 0, 0, 0, 0], [0, 2, 3, 4, 5]]


@pytest.mark.parametrize(("dtype", "wide_dtype"), [(np.uint8, np.int16), (np.int16, np.int32)])
def test_lane_pairs_are_summed_in_vectors_of_any_size(dtype, wide_dtype):
    @numba.njit
    def run_kernel(values, out):
        store_vector(out, 0, sum_lane_pairs(load_vector(values, 0, 128), 1, 3))
        store_vector(out, 64, sum_lane_pairs(load_vector(values, 128, 8), 1, 3))

    values = RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 136, dtype, endpoint=True)
    run_kernel(values, out := np.zeros(68, wide_dtype))
    assert np.array_equal(out, values.reshape(-1, 2) @ [1, 3])
