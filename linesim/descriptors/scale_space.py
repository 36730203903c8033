"""Smoothing a closed curve with [¼, ½, ¼], and tracking its curvature's zero crossings."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from linesim.descriptors.sample_cache import ComplexArray
from linesim.kernels.jit import inline, kernel

_MIN_CROSS_PRODUCT = 1e-9  # a smaller magnitude is rounding noise, and has no sign
_PASSES_BEFORE_HALVING = 128  # σ is then 8 points
_MIN_POINTS = 8


def resample_polygon(z: ComplexArray, count: int) -> ComplexArray:
    """Return `count` equally spaced points along the closed polygon `z`, starting at `z[0]`."""
    closed = np.append(z, z[0])
    arc_lengths = np.append(0, np.abs(np.diff(closed)).cumsum())
    return np.asarray(np.interp(np.arange(count) * arc_lengths[-1] / count, arc_lengths, closed))


def count_smoothing_passes(z: ComplexArray, fractions: Sequence[float]) -> list[float]:
    """Return the pass count after which at most each of `fractions` of the crossings remains.

    That can take N² passes. So after every 128 passes, every second point is dropped and a pass
    counts four times as much, which makes the cost linear in N.
    """
    curve, is_convex = z.copy(), np.empty(len(z), np.bool_)
    initial_count = crossing_count = _mark_convex_points(curve, is_convex)
    passes, weight, budget = 0.0, 1.0, _PASSES_BEFORE_HALVING
    passes_by_fraction = {}
    for fraction in sorted(fractions, reverse=True):
        while crossing_count > fraction * initial_count and len(curve) >= _MIN_POINTS:
            new_passes, crossing_count = _smooth_curve(
                curve, is_convex, np.empty_like(is_convex), int(fraction * initial_count), budget
            )
            passes, budget = passes + new_passes * weight, budget - new_passes
            if not budget:
                count, half = len(curve), len(curve) // 2
                curve = np.interp(np.arange(half) * count / half, np.arange(count), curve)
                is_convex = np.empty(half, np.bool_)
                weight, budget = (len(z) / half) ** 2, _PASSES_BEFORE_HALVING
        passes_by_fraction[fraction] = passes
    return [passes_by_fraction[fraction] for fraction in fractions]


def iter_vanishing_arcs(z: ComplexArray) -> Iterator[tuple[float, int]]:
    """Yield the midpoint of each arc between two crossings, and the pass that removes the arc."""
    curve, count = z.copy(), len(z)
    is_convex, was_convex = np.empty(count, np.bool_), np.empty(count, np.bool_)
    crossing_count, passes = _mark_convex_points(curve, is_convex), 0
    max_passes = count**2 // 2  # σ is then half the curve
    while crossing_count and passes < max_passes:
        new_passes, crossing_count = _smooth_curve(
            curve, is_convex, was_convex, crossing_count - 1, max_passes - passes
        )
        passes += new_passes
        starts = np.flatnonzero(was_convex != np.roll(was_convex, 1))
        lengths = np.diff(starts, append=starts[0] + count)
        survives = np.logical_or.reduceat(
            np.roll(was_convex == is_convex, -starts[0]), starts - starts[0]
        )
        for midpoint in (starts + (lengths - 1) / 2)[~survives]:
            yield midpoint % count, passes


@kernel
def _smooth_curve(
    z: ComplexArray,
    is_convex: NDArray[np.bool_],
    was_convex: NDArray[np.bool_],
    max_crossings: int,
    max_passes: int,
) -> tuple[int, int]:
    """Smooth `z` in place until at most `max_crossings` remain; return (passes, crossing count).

    `was_convex` receives `is_convex` as it was one pass earlier. The loop is compiled because one
    pass is too short to call from Python.
    """
    for passes in range(1, max_passes + 1):
        first, previous = z[0], z[-1]
        for k in range(len(z)):
            current, following = z[k], z[k + 1] if k + 1 < len(z) else first
            z[k] = 0.25 * (previous + following) + 0.5 * current
            previous, was_convex[k] = current, is_convex[k]
        crossing_count = _mark_convex_points(z, is_convex)
        if crossing_count <= max_crossings:
            return passes, crossing_count
    return max_passes, crossing_count


@kernel
def _mark_convex_points(z: ComplexArray, is_convex: NDArray[np.bool_]) -> int:
    """Set `is_convex` where x′y″ − y′x″ is positive, and return the number of sign changes.

    A straight segment keeps the preceding sign, so the first loop finds the initial sign.
    """
    is_positive, crossing_count = True, 0
    for k in range(len(z) - 1, -1, -1):
        cross_product = _compute_cross_product(z, k)
        if abs(cross_product) > _MIN_CROSS_PRODUCT:
            is_positive = cross_product > 0
            break
    for k in range(len(z)):
        cross_product = _compute_cross_product(z, k)
        if abs(cross_product) > _MIN_CROSS_PRODUCT and is_positive != (cross_product > 0):
            is_positive, crossing_count = not is_positive, crossing_count + 1
        is_convex[k] = is_positive
    return crossing_count


@inline
def _compute_cross_product(z: ComplexArray, k: int) -> float:
    incoming, outgoing = z[k] - z[k - 1], z[k + 1 - len(z)] - z[k]
    return float(incoming.real * outgoing.imag - incoming.imag * outgoing.real)
