"""The `curvature-points` descriptor: features of the polygon through the curvature's extrema.

Stored models and vectors name every parameter, so `slots` selects the layout that they were
computed with. The values for `slots` ≥ 1 are those of release 0.5.0, and must not change.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from linesim.descriptors.sample_cache import ComplexArray, SampleCache
from linesim.descriptors.scale_space import resample_polygon
from linesim.domain.records import Floats

SectorCount = Annotated[int, Field(ge=1, le=64)]
SlotCount = Annotated[int, Field(ge=0, le=64)]

BOUNDARY_POINTS = 300
PUBLISHED_STEP = BOUNDARY_POINTS // 10
DEFAULT_STEP = BOUNDARY_POINTS // 20
DEFAULT_SECTORS = 16
_CHORD_FRACTIONS = (np.arange(4) + 0.5) / 4  # where each chord is sampled
_PRIOR_WEIGHT = 0.5  # relative to 1 / sectors; shrinks the mean of a nearly empty sector to 0


class ChordSamples(NamedTuple):
    """n points along a polygon's chords."""

    angles: Floats
    """The n angles about the centroid, in radians."""
    weights: Floats
    """The n fractions of the perimeter that the points represent."""
    features: Floats
    """4 × n: cos θ of the chord's angle θ, radius, chord length and central angle."""


def compute_curvature_points(
    cache: SampleCache, sectors: SectorCount = DEFAULT_SECTORS, slots: SlotCount = 0
) -> Floats:
    """Return four features of the curvature extrema, binned by angle about the centroid.

    The vector's quarters hold, in this order: the angle of the chord to the next extremum against
    the principal axis, the distance from the centroid, the chord's length, and the angle that the
    chord spans at the centroid.

    With `slots` ≥ 1, each quarter has the published layout of `sectors` × `slots` values. One
    additional extremum shifts the others to different slots, and a flipped axis or a mirrored shape
    permutes the sectors. So `slots` = 0 departs from the publication: it takes the principal axis
    from the whole boundary, averages each feature in overlapping sectors, and returns the
    `sectors` // 2 + 1 DFT magnitudes of those means, which no such permutation changes.

    Choices that the publication does not specify: the boundary has s = 300 points and an RMS radius
    of 1, the box filter is 3 wide, and the axis points in the direction of positive skew. The
    curvature's step is s/20 if `slots` = 0, and otherwise the publication's example of s/10.
    """
    boundary = smooth_boundary(cache.z_from_farthest)
    if slots:
        points = find_curvature_extrema(boundary, PUBLISHED_STEP)
        return fill_slots(
            points * compute_principal_axis(points).conjugate(), sectors, slots
        ).ravel()
    points = find_curvature_extrema(boundary, DEFAULT_STEP)
    samples = sample_chords(points * compute_principal_axis(boundary).conjugate())
    means = average_in_sectors(samples, compute_soft_memberships(samples.angles, sectors))
    return compute_sector_spectra(means).ravel()


def smooth_boundary(z: ComplexArray) -> ComplexArray:
    """Return `z` with s = 300 points, after s/30 box filter passes, at mean 0 and RMS radius 1."""
    z = resample_polygon(z, BOUNDARY_POINTS)
    spectrum = np.fft.fft(z - z.mean())
    box_response = (1 + 2 * np.cos(2 * np.pi * np.fft.fftfreq(len(z)))) / 3
    z = np.fft.ifft(spectrum * box_response ** (len(z) // 30))
    return z / (math.sqrt(np.vdot(z, z).real / len(z)) or 1)


def find_curvature_extrema(z: ComplexArray, step: int) -> ComplexArray:
    """Return the points of `z` at its curvature's extrema, by central differences of `step`."""
    z_next, z_previous = np.roll(z, -step), np.roll(z, step)
    dz, ddz = (z_next - z_previous) / 2, z_next - 2 * z + z_previous
    curvature = (dz.conj() * ddz).imag / np.maximum(np.abs(dz), 1e-2) ** 3
    slope = np.roll(curvature, -1) - curvature
    nonflat_indices = np.flatnonzero(np.abs(slope) > 1e-6)  # rounding noise must not create extrema
    is_increasing = slope[nonflat_indices] > 0
    return np.asarray(z[nonflat_indices[is_increasing != np.roll(is_increasing, 1)]])


def compute_principal_axis(points: ComplexArray) -> complex:
    """Return the unit vector along which `points` have maximum variance and nonnegative skew."""
    if not len(points):
        return 1
    centered = points - points.mean()
    axis = complex(np.exp(0.5j * np.angle(centered @ centered)))
    return axis if ((centered / axis).real ** 3).sum() >= 0 else -axis


def fill_slots(points: ComplexArray, sectors: int, slots: int) -> Floats:
    """Return the 4 × `sectors` × `slots` features of `points`. A full sector drops its last."""
    angle_fractions = np.angle(points) / (2 * np.pi) % 1
    order = angle_fractions.argsort()
    sector = np.minimum(angle_fractions[order] * sectors, sectors - 1).astype(int)
    slot = np.arange(len(order)) - sector.searchsorted(sector)
    has_slot = slot < slots
    values = np.zeros((4, sectors, slots))
    values[:, sector[has_slot], slot[has_slot]] = _compute_features(points)[:, order[has_slot]]
    return values


def sample_chords(points: ComplexArray) -> ChordSamples:
    """Sample each chord of the polygon `points`, so that it counts in every sector it crosses.

    The radius is interpolated between the chord's ends. The chord's angle θ becomes cos θ, which
    can be averaged because it is continuous at ±π.
    """
    fractions = _CHORD_FRACTIONS[:, None]
    angles, radii, lengths, central_angles = _compute_features(points)
    features = np.tile([np.cos(angles), radii, lengths, central_angles], len(fractions))
    features[1] += (fractions * (np.roll(radii, -1) - radii)).ravel()
    positions = points + fractions * (np.roll(points, -1) - points)
    return ChordSamples(
        np.angle(positions).ravel(), features[2] / (features[2].sum() or 1), features
    )


def compute_soft_memberships(angles: Floats, sectors: int) -> Floats:
    """Return `angles` × `sectors` von Mises weights, with a peak of 1 and a σ of half a sector."""
    centers = (np.arange(sectors) + 0.5) * 2 * np.pi / sectors
    return np.asarray(np.exp((sectors / np.pi) ** 2 * (np.cos(angles[:, None] - centers) - 1)))


def average_in_sectors(samples: ChordSamples, memberships: Floats) -> Floats:
    """Return each feature's weighted mean in each sector, given samples × sectors `memberships`."""
    weights = memberships * samples.weights[:, None]
    prior_weight = _PRIOR_WEIGHT / memberships.shape[1]
    return np.asarray(samples.features @ weights / (weights.sum(axis=0) + prior_weight))


def compute_sector_spectra(means: Floats) -> Floats:
    """Return the DFT magnitudes of each row of `means`, which ignore shift, reversal and sign."""
    return np.asarray(np.abs(np.fft.rfft(means, norm="forward")))


def _compute_features(points: ComplexArray) -> Floats:
    """Return the rows chord angle, radius, chord length and central angle for `points`."""
    next_points = np.roll(points, -1)
    chords, spans = next_points - points, np.angle(next_points * points.conj())
    return np.array([np.angle(chords), np.abs(points), np.abs(chords), np.abs(spans)])
