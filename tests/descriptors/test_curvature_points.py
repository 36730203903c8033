import itertools

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from linesim.descriptors.curvature_points import (
    average_in_sectors,
    compute_curvature_points,
    compute_soft_memberships,
    sample_chords,
)
from linesim.descriptors.describer import Describer
from linesim.descriptors.scale_space import resample_polygon
from tests.descriptors.shapes import (
    create_blob_mask,
    create_cache,
    create_lobed_mask,
    create_polar_mask,
    rotate_mask,
)
from tests.helpers.builders import create_sample


def test_ellipse_has_curvature_points_at_its_vertices():
    ellipse = create_polar_mask(lambda t: 1 / np.hypot(np.cos(t) / 1.5, np.sin(t)), 150)
    quarters = compute_curvature_points(create_cache(ellipse), sectors=3, slots=4).reshape(4, -1)
    angles, radii, chords, spans = quarters[:, quarters[1] > 0]
    assert np.sort(radii) / radii.min() == pytest.approx([1, 1, 1.5, 1.5], abs=0.02)
    assert chords == pytest.approx(np.hypot(radii.min(), radii.max()), abs=0.05)
    assert spans == pytest.approx(np.pi / 2, abs=0.05)
    assert np.abs(np.tan(angles)) == pytest.approx(1 / 1.5, abs=0.05)


@pytest.mark.parametrize(("sectors", "slots"), [(8, 4), (3, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_curvature_points_match_reference(seed, sectors, slots):
    cache = create_cache(create_blob_mask(seed))
    xy = resample_polygon(cache.z_from_farthest, 300).view(float).reshape(-1, 2)
    for _ in range(10):
        xy = uniform_filter1d(xy, 3, axis=0, mode="wrap")
    xy = (xy - xy.mean(axis=0)) / np.sqrt(xy.var(axis=0).sum())
    xy_next, xy_previous = np.roll(xy, -30, axis=0), np.roll(xy, 30, axis=0)
    (dx, dy), (ddx, ddy) = (xy_next - xy_previous).T / 60, (xy_next - 2 * xy + xy_previous).T / 900
    curvature = (dx * ddy - dy * ddx) / np.hypot(dx, dy) ** 3
    points = xy[(curvature - np.roll(curvature, 1)) * (curvature - np.roll(curvature, -1)) > 0]
    axis = np.linalg.eigh(np.cov(points.T))[1][:, 1]
    axis *= np.sign((((points - points.mean(axis=0)) @ axis) ** 3).sum())
    points = points @ [[axis[0], -axis[1]], [axis[1], axis[0]]]
    rows = []
    for p, q in zip(points, np.roll(points, -1, axis=0), strict=True):
        a, b, c = np.hypot(*p), np.hypot(*q), np.hypot(*(q - p))
        span = np.arccos((a * a + b * b - c * c) / (2 * a * b))
        rows.append(
            (np.arctan2(*p[::-1]) / (2 * np.pi) % 1, np.arctan2(*(q - p)[::-1]), a, c, span)
        )
    expected = np.zeros((4, sectors, slots))
    for sector, members in itertools.groupby(sorted(rows), lambda row: int(row[0] * sectors)):
        for slot, row in enumerate(list(members)[:slots]):
            expected[:, sector, slot] = row[1:]
    assert compute_curvature_points(cache, sectors, slots) == pytest.approx(expected.ravel())


def test_most_curvature_points_keep_their_slots_under_scaling_and_rotation():
    is_unchanged = []
    for seed in range(20):
        mask = create_blob_mask(seed, 100)
        a, b = (
            compute_curvature_points(create_cache(m), 8, 4).reshape(4, -1)
            for m in (mask, rotate_mask(mask, 90, 1.2))
        )
        is_unchanged.extend(np.abs(a - b).max(axis=0)[a[1] > 0] < 0.15)
    assert np.mean(is_unchanged) > 0.5


def test_chord_samples_of_a_right_triangle_match_hand_computed_values():
    angles, weights, (cosines, radii, lengths, spans) = sample_chords(np.array([4, 3j, 0]))
    on_hypotenuse = np.isclose(lengths, 5)
    assert weights[on_hypotenuse].sum() == pytest.approx(5 / 12)
    assert cosines[on_hypotenuse] == pytest.approx(-0.8)
    assert spans[on_hypotenuse] == pytest.approx(np.pi / 2)
    assert radii[on_hypotenuse] == pytest.approx([3.875, 3.625, 3.375, 3.125])
    assert np.tan(angles[on_hypotenuse]) == pytest.approx(0.75 * np.array([1 / 7, 3 / 5, 5 / 3, 7]))


def test_sector_means_are_continuous_when_a_sample_crosses_a_sector_edge():
    samples = sample_chords(np.array([4, 3j, -2 - 1j]))
    before, after, shifted = (
        average_in_sectors(
            samples, compute_soft_memberships(samples.angles - samples.angles[0] + offset, 16)
        )
        for offset in (-1e-4, 1e-4, 2 * np.pi / 16 + 1e-4)
    )
    assert before == pytest.approx(after, abs=0.01)
    assert shifted == pytest.approx(np.roll(after, 1, axis=1))
    assert np.abs(shifted - after).max() > 0.5


@pytest.mark.parametrize("lobe_count", [3, 5])
def test_radius_spectrum_peaks_at_the_lobe_count(lobe_count):
    radii = compute_curvature_points(create_cache(create_lobed_mask(lobe_count))).reshape(4, 9)[1]
    assert radii[1:].argmax() + 1 == lobe_count


@pytest.mark.parametrize("sectors", [1, 7, 16])
def test_spectra_are_invariant_to_mirroring_for_any_sector_count(sectors):
    mask = create_blob_mask(0)
    a, b = (compute_curvature_points(create_cache(m), sectors) for m in (mask, np.fliplr(mask)))
    assert a.shape == (4 * (sectors // 2 + 1),)
    assert a == pytest.approx(b, abs=1e-6)


def test_slots_of_degenerate_masks_are_finite():
    samples = map(create_sample, ([[0]], [[1]], [[1, 1]], np.ones((1, 40)), np.eye(30)))
    assert np.isfinite(Describer("curvature-points:slots=4").describe(samples)).all()
