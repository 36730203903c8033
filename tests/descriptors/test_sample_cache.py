from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from linesim.descriptors.sample_cache import SampleCache, compute_harmonics
from tests.descriptors.shapes import create_blob_mask, create_cache, create_random_crop, seeds
from tests.helpers.builders import create_sample


@given(seeds)
def test_boundary_is_centered_and_first_harmonic_is_dominant(seed):
    cache = create_cache(create_blob_mask(seed))
    z = cache.boundary_points @ [1, 1j]
    assert cache.z == pytest.approx(z - z.mean())
    assert np.abs(np.fft.fft(cache.z)).argmax() == 1


@pytest.mark.parametrize(
    ("point_count", "period"), [(1, 1), (2, 2), (7, 7), (8, 8), (9, 64), (9973,) * 2]
)
def test_harmonics_match_fft_and_are_zero_above_nyquist(point_count, period):
    signal = np.random.default_rng(0).normal(size=(point_count, 2)) @ [1, 1j]
    expected, actual = (
        np.abs(np.fft.fft(signal, period)) / period,
        compute_harmonics(signal, period, 6),
    )
    for n in range(-6, 7):
        assert actual[n] == pytest.approx(expected[n] if 2 * abs(n) <= period else 0)


def test_quantization_spans_the_bit_depth_and_clips_larger_values():
    sample = create_sample(np.ones((1, 5)), np.array([[0, 1023, 1024, 4095, 60000]], np.uint16))
    assert SampleCache(replace(sample, bit_depth=12)).get_quantized_crop(4).tolist() == [
        [0, 0, 1, 3, 3]
    ]


def test_cache_entries_are_keyed_by_their_parameters():
    mask = create_blob_mask(0)
    crop = create_random_crop(0, mask.shape)
    shared = create_cache(mask, crop)
    for size, distance in [(4, 1), (4, 2), (8, 1), (4, 1)]:
        uncached = create_cache(mask, crop)
        assert np.array_equal(
            shared.get_cooccurrences(size, distance), uncached.get_cooccurrences(size, distance)
        )
        assert np.array_equal(shared.get_harmonics(size), uncached.get_harmonics(size))
