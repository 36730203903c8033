import numpy as np
import pytest
import pywt
from hypothesis import given

from linesim.descriptors import fourier
from tests.descriptors.shapes import (
    count_zero_crossings,
    create_blob_mask,
    create_cache,
    seeds,
    smooth_curve,
)


def pick_terms(signal, length):
    terms = np.abs(np.fft.fft(signal))
    return terms[[*range(-(length // 2 - 1), 0), *range(2, length // 2 + 1)]] / terms[1]


def compute_normalized_harmonics(signal, orders):
    terms = np.abs(np.fft.fft(signal))
    return terms[orders] / terms[0]


def compute_triangle_areas(z):
    x, y = z.real, z.imag
    return (x * np.roll(y, -1) - np.roll(x, -1) * y) / 2


def compute_periodic_cwt(z, scale, wavelet):
    """Return the CWT of the middle of five periods, corrected for PyWavelets' differencing."""
    tiled = pywt.cwt(np.tile(z, 5), [scale], wavelet, precision=16)[0][0]
    return np.fft.ifft(np.fft.fft(tiled.reshape(5, -1)[2]) / np.sinc(np.fft.fftfreq(len(z))))


@pytest.mark.parametrize("length", [4, 16, 64])
@given(seed=seeds)
def test_contour_radius_and_area_descriptors_match_fft(seed, length):
    cache = create_cache(create_blob_mask(seed))
    z, orders = cache.z, np.arange(1, length + 1)
    assert fourier.compute_contour_fourier(cache, length) == pytest.approx(pick_terms(z, length))
    assert fourier.compute_radius_fourier(cache, length) == pytest.approx(
        compute_normalized_harmonics(abs(z), orders)
    )
    assert fourier.compute_area_fourier(cache, length) == pytest.approx(
        compute_normalized_harmonics(compute_triangle_areas(z), orders)
    )


@pytest.mark.parametrize(("wavelet", "scales"), [("cgau2", (10, 15, 20)), ("cgau5", (6, 30.5))])
@pytest.mark.parametrize("seed", range(3))
def test_multiscale_matches_pywavelets_on_a_tiled_boundary(seed, wavelet, scales):
    cache = create_cache(create_blob_mask(seed))
    expected = np.concatenate(
        [pick_terms(compute_periodic_cwt(cache.z, a, wavelet), 16) for a in scales]
    )
    actual = fourier.compute_multiscale_fourier(cache, 16, scales, wavelet)
    assert actual == pytest.approx(expected, rel=0.01, abs=1e-4)


@pytest.mark.parametrize(("wavelet", "scale"), [("cgau1", 16), ("cgau2", 2)])
def test_single_scale_matches_pywavelets(wavelet, scale):
    cache = create_cache(create_blob_mask(1))
    expected = pick_terms(compute_periodic_cwt(cache.z, scale, wavelet), 8)
    assert fourier.compute_wavelet_fourier(cache, 8, scale, wavelet) == pytest.approx(
        expected, rel=0.01
    )


@pytest.mark.parametrize(("radius", "tolerance"), [(8, 1e-9), (60, 0.003)])
@pytest.mark.parametrize("seed", range(4))
def test_boundary_scale_matches_iterative_smoothing(seed, radius, tolerance):
    cache, shares, expected = create_cache(create_blob_mask(seed, radius)), (0.3, 1, 0.05, 0), []
    for share in shares:
        z = cache.z
        while count_zero_crossings(z) > share * count_zero_crossings(cache.z):
            z = smooth_curve(z)
        expected.extend(pick_terms(z, 16))
    actual = fourier.compute_boundary_scale_fourier(cache, 16, shares)
    assert actual == pytest.approx(expected, abs=tolerance)


def test_only_short_boundaries_are_padded_starting_at_the_farthest_point():
    short, long = create_cache(create_blob_mask(0, 8)), create_cache(create_blob_mask(0, 25))

    def pick_padded_terms(z, size):
        return pick_terms(np.pad(np.roll(z, -abs(z).argmax()), (0, size - len(z))), 16)

    assert fourier.compute_padded_fourier(short) == pytest.approx(pick_padded_terms(short.z, 1024))
    assert fourier.compute_padded_fourier(long) == pytest.approx(pick_terms(long.z, 16))
    assert fourier.compute_padded_fourier(long, size=512, under=512) == pytest.approx(
        pick_padded_terms(long.z, 512)
    )
    assert fourier.compute_padded_fourier(long, size=64, under=512) == pytest.approx(
        pick_terms(long.z, 16)
    )


def test_color_area_matches_monte_carlo_triangle_means():
    mask = create_blob_mask(2)
    y, x = np.indices(mask.shape)
    crop = (120 + 60 * np.sin(x / 9) + 50 * np.cos(y / 13)).astype(np.uint8)
    cache = create_cache(mask, crop)
    points, means = cache.boundary_points, []
    weights = np.random.default_rng(0).dirichlet([1, 1, 1], 20_000)  # uniform over a triangle
    for edge in zip(points, np.roll(points, -1, axis=0), strict=True):
        inside = (weights @ np.array([points.mean(axis=0), *edge])).round().astype(int)
        means.append(crop[inside[:, 1], inside[:, 0]].mean())
    expected = compute_normalized_harmonics(
        compute_triangle_areas(cache.z) + 1j * np.array(means), [1, 2, 3, 4, -4, -3, -2, -1]
    )
    assert fourier.compute_color_area_fourier(cache, 8) == pytest.approx(expected, abs=0.002)


def test_two_pixel_boundary_has_zero_higher_order_terms():
    assert fourier.compute_contour_fourier(create_cache([[1, 1]]), 8) == pytest.approx(
        [0, 0, 1, 0, 0, 0]
    )
