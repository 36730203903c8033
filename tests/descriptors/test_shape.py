from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist, cityblock

from linesim.descriptors.sample_cache import SampleCache
from linesim.descriptors.shape import compute_shape
from linesim.descriptors.shape_curves import (
    compress_major_axis,
    compute_envelope,
    resample_and_standardize,
)
from tests.helpers.builders import create_sample

LENGTH = 380
SPANS = (2, 4, 8, 16, 32)
ANGLES = 2 * np.pi * np.arange(360) / 360

seeds = st.integers(0, 2**32 - 1)
angles = st.floats(0, 2 * np.pi)


def create_blob_curve(seed):
    """Return a smooth, asymmetric closed curve with lobes."""
    rng, orders = np.random.default_rng(seed), np.arange(2, 8)[:, None]
    waves = rng.uniform(0.05, 0.2, (6, 1)) * np.cos(orders * ANGLES + rng.uniform(0, 7, (6, 1)))
    z = np.exp(waves.sum(axis=0) + 1j * ANGLES)
    return z - z.mean()


def rasterize_curve(z, side=200):
    vertices = np.column_stack([z.real, z.imag]) + side / 2
    return cv2.fillPoly(np.zeros((side, side), np.uint8), [vertices.round().astype(np.int32)], 1)


def describe_curve(z):
    return compute_shape(SimpleNamespace(z=z))


def describe_mask(mask, crop=None):
    return compute_shape(SampleCache(create_sample(mask, crop)))


def resample_reference(z, point_count=128):
    z = np.roll(z, -np.abs(z).argmax())
    closed = np.append(z, z[0])
    arc_lengths = np.append(0, np.abs(np.diff(closed)).cumsum())
    resampled = np.interp(
        np.linspace(0, arc_lengths[-1], point_count, endpoint=False), arc_lengths, closed
    )
    return (resampled - resampled.mean()) / resampled.std()


def compress_reference(z):
    xy = np.column_stack([z.real, z.imag])
    variances, axes = np.linalg.eigh(np.cov(xy.T))
    minor, major = np.sqrt(variances + 0.01 * variances.mean())
    return xy @ axes @ np.diag([1, np.sqrt(minor / major)]) @ axes.T @ [1, 1j]


def compute_reference_envelope(z):
    sectors = np.round(np.angle(z / z[0]) * 32 / np.pi) % 64
    max_radii = [np.abs(z[sectors == sector]).max(initial=0) for sector in range(64)]
    return max_radii * np.exp(1j * np.pi * np.arange(64) / 32)


def compute_reference_chords(z):
    step = np.abs(z - np.roll(z, 1)).mean()
    incoming = [(z - np.roll(z, span)) / (span * step) for span in SPANS]
    outgoing = [(np.roll(z, -span) - z) / (span * step) for span in SPANS]
    return np.array(incoming), np.array(outgoing)


def compute_reference_turn_histograms(z):
    u, v = compute_reference_chords(z)
    weights = np.array([np.interp(np.angle(v / u), [-2, -1, 0, 1, 2], row) for row in np.eye(5)])
    return np.einsum("isk,jsk->sij", weights[:, :-1], weights[:, 1:]).ravel() / 128


def compute_reference_spectra(z):
    u, v = compute_reference_chords(z)
    bend_spectra = np.fft.fft([u.real * v.imag - u.imag * v.real, np.abs(v - u)])[..., :10]
    rings = [np.interp(np.abs(z), 0.4 * np.arange(6), row) for row in np.eye(6)[1:5]]
    ring_spectra = rings @ np.exp(1j * np.outer(np.angle(z), np.arange(10)))
    return np.abs(np.append(bend_spectra, ring_spectra)) / 128


def compute_reference_shape(z):
    compressed = compress_reference(z)
    envelope = compute_reference_envelope(resample_reference(compressed, 512))
    turns = 1.5 * np.sqrt(compute_reference_turn_histograms(resample_reference(z)))
    return np.append(
        turns,
        [np.sqrt(compute_reference_spectra(resample_reference(c))) for c in (compressed, envelope)],
    )


@given(seeds)
def test_matches_numpy_reference(seed):
    assert describe_curve(create_blob_curve(seed)) == pytest.approx(
        compute_reference_shape(create_blob_curve(seed)), abs=1e-4
    )


def test_matches_numpy_reference_with_center_outside_the_region():
    hook = np.zeros((40, 50), bool)
    hook[:, :4] = hook[:3] = hook[-6:, :30] = True
    assert describe_mask(hook) == pytest.approx(
        compute_reference_shape(SampleCache(create_sample(hook)).z), abs=1e-4
    )


def test_circle_has_constant_bend_at_each_span():
    areas, bends = (describe_curve(np.exp(1j * ANGLES))[100:200] ** 2).reshape(2, 5, 10)
    turn = 2 * np.pi * np.array(SPANS) / 128
    chord = 2 * np.sin(turn / 2) / turn
    assert areas[:, 0] == pytest.approx(chord**2 * np.sin(turn), abs=1e-3)
    assert bends[:, 0] == pytest.approx(chord**2 * turn, abs=1e-3)
    assert max(areas[:, 1:].max(), bends[:, 1:].max()) < 1e-3


def test_resampling_starts_at_the_farthest_point_and_skips_duplicates():
    expected = np.array([2, 1, 0, -1, -2, -1, 0, 1]) / np.sqrt(1.5)
    assert resample_and_standardize(np.array([-1, -1, 3, 3, 0], complex), 8) == pytest.approx(
        expected
    )


def test_compression_takes_the_square_root_of_the_axis_ratio():
    ellipse = (4 * np.cos(ANGLES) + 1j * np.sin(ANGLES)) * np.exp(0.7j)
    radii = np.abs(compress_major_axis(ellipse))
    assert radii.max() / radii.min() == pytest.approx(2, rel=0.03)


def test_envelope_keeps_the_farthest_point_of_each_sector():
    assert compute_envelope(np.array([3j, 1j, -1, -2, 1]), 4) == pytest.approx([3, 2j, 0, -1j])


@given(seeds, angles, st.floats(0.01, 1000), st.integers(0, 359), st.booleans())
def test_curve_is_invariant_to_rotation_scale_start_and_mirroring(
    seed, angle, scale, start, mirror
):
    z = create_blob_curve(seed)
    transformed = np.roll(z[::-1].conj() if mirror else z, start) * scale * np.exp(1j * angle)
    assert describe_curve(transformed) == pytest.approx(describe_curve(z), abs=1e-5)


@given(seeds, st.integers(0, 30), st.integers(0, 30), st.integers(0, 3), st.booleans())
def test_mask_is_invariant_to_translation_90_degree_rotation_and_mirroring(
    seed, down, right, turns, flip
):
    mask = rasterize_curve(30 * create_blob_curve(seed))
    radii = np.sort(np.abs(SampleCache(create_sample(mask)).z))
    assume(radii[-1] - radii[-2] > 1e-6)
    transformed = np.pad(np.rot90(mask.T if flip else mask, turns), ((down, 0), (right, 0)))
    assert describe_mask(transformed) == pytest.approx(describe_mask(mask), abs=1e-5)


@pytest.mark.parametrize("length", [2, 9, 30, 129])
def test_thin_line_is_invariant_to_length_and_slope(length):
    for line in np.ones((length, 1)), np.eye(length), np.eye(length)[::-1]:
        assert describe_mask(line) == pytest.approx(describe_mask(np.ones((1, 50))), abs=1e-3)


@pytest.mark.parametrize(
    "transform",
    [lambda z: z * np.exp(0.6j), lambda z: z * 0.4, lambda z: 1.15 * z.real + 1j * z.imag],
    ids=["rotated", "scaled", "stretched"],
)
def test_nearest_neighbor_of_a_transformed_shape_is_its_original(transform):
    curves = [40 * create_blob_curve(seed) for seed in range(30)]
    originals = [describe_mask(rasterize_curve(z)) for z in curves]
    copies = [describe_mask(rasterize_curve(transform(z))) for z in curves]
    assert cdist(copies, originals, "cityblock").argmin(axis=1).tolist() == list(range(30))


def test_envelope_is_robust_to_a_crack():
    intact = rasterize_curve(40 * create_blob_curve(0))
    cracked = intact.copy()
    cracked[100:102, 100:] = 0
    before, after = (describe_mask(mask)[100:].reshape(2, 140) for mask in (intact, cracked))
    compressed, envelope = map(cityblock, before, after, strict=True)
    assert envelope < compressed / 2


def test_holes_small_components_and_gray_levels_are_ignored():
    disk = rasterize_curve(30 * np.exp(1j * ANGLES))
    ring = disk - rasterize_curve(20 * np.exp(1j * ANGLES))
    ring[3, 3] = 1
    assert np.array_equal(
        describe_mask(ring, np.full(ring.shape, 4095, np.uint16)), describe_mask(disk)
    )


@pytest.mark.parametrize("mask", [np.zeros((5, 5)), np.ones((1, 1))], ids=["empty", "one pixel"])
def test_mask_without_an_outline_is_treated_as_a_square(mask):
    assert describe_mask(mask) == pytest.approx(describe_mask(np.ones((9, 9))), abs=1e-3)


@given(arrays(bool, st.tuples(st.integers(1, 8), st.integers(1, 8)), fill=st.nothing()))
def test_any_small_mask_yields_380_finite_values(mask):
    values = describe_mask(mask)
    assert values.shape == (LENGTH,)
    assert np.isfinite(values).all()


def test_large_irregular_region_at_the_border_yields_finite_values():
    values = describe_mask(np.random.default_rng(0).random((2000, 2000)) < 0.6)
    assert values.shape == (LENGTH,)
    assert np.isfinite(values).all()
