"""The `css` descriptor: the zero crossings of the boundary's curvature across scales."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from linesim.descriptors.sample_cache import SampleCache
from linesim.descriptors.scale_space import iter_vanishing_arcs, resample_polygon
from linesim.domain.records import Floats
from linesim.kernels.jit import inline, kernel

Count = Annotated[int, Field(ge=1, le=64)]

_CSS_POINTS = 200
_MIN_HEIGHT_FRACTION = 0.2  # of the highest maximum; lower ones are noise
_MIN_SIGMA = 2  # in points; lower maxima are the steps between pixels
_ALIGNMENT_HEIGHT_FRACTION = 0.8  # of the highest maximum; higher ones are tried as alignments
_MAX_MATCH_OFFSET = 0.2  # as a fraction of the boundary


def compute_css(cache: SampleCache, maxima: Count = 10) -> Floats:
    """Return (position, height) of the highest `maxima` of Mokhtarian's curvature scale space.

    The boundary is resampled to 200 points and smoothed until it is convex. A maximum is where two
    zero crossings of the curvature merge, and its height is the smoothing's σ at that pass. Both
    are fractions of the boundary's length, with positions relative to the highest maximum. Unused
    entries are zero.
    """
    arcs = iter_vanishing_arcs(resample_polygon(cache.z_from_farthest, _CSS_POINTS))
    peaks = [(position, math.sqrt(passes / 2)) for position, passes in arcs][::-1][:maxima]
    vector = np.zeros((maxima, 2))
    for row, (position, sigma) in zip(vector, peaks, strict=False):
        if sigma >= max(_MIN_HEIGHT_FRACTION * peaks[0][1], _MIN_SIGMA):
            row[:] = (position - peaks[0][0]) % _CSS_POINTS, sigma
    return vector.ravel() / _CSS_POINTS


def compute_css_distance(a: Floats, b: Floats) -> Floats:
    """Return the n × m minimum matching costs between n `css` vectors `a` and m vectors `b`.

    Each of one shape's high maxima is aligned with each of the other's, with and without mirroring.
    Then, in descending height, each maximum is matched to the nearest unmatched one within a fifth
    of the boundary. A pair costs its distance in the scale space, and an unmatched maximum costs
    its height. Matching runs in both directions, so the cost is symmetric.
    """
    a, b = (np.array(v, np.float64, order="C").reshape(len(v), v.shape[1] // 2, 2) for v in (a, b))
    return np.asarray(np.minimum(_compute_match_costs(a, b), _compute_match_costs(b, a).T))


@kernel
def _compute_match_costs(a: Floats, b: Floats) -> Floats:
    """Return the costs of matching `a` to `b`. Matching is sequential, so NumPy cannot batch it."""
    costs, unmatched_heights = np.empty((len(a), len(b))), np.empty(b.shape[1])
    for row in range(len(a)):
        for column in range(len(b)):
            source, target, min_cost = a[row], b[column], np.inf
            for i in range(_count_alignment_candidates(source)):
                for j in range(_count_alignment_candidates(target)):
                    for direction in (1.0, -1.0):
                        shift = target[j, 0] - direction * source[i, 0]
                        min_cost = min(
                            min_cost,
                            _compute_alignment_cost(
                                source, target, direction, shift, unmatched_heights, min_cost
                            ),
                        )
            costs[row, column] = min_cost
    return costs


@inline
def _count_alignment_candidates(maxima: Floats) -> int:
    count = 1
    while count < len(maxima) and maxima[count, 1] > _ALIGNMENT_HEIGHT_FRACTION * maxima[0, 1]:
        count += 1
    return count


@inline
def _compute_alignment_cost(
    source: Floats,
    target: Floats,
    direction: float,
    shift: float,
    unmatched_heights: Floats,
    cost_limit: float,
) -> float:
    """Return the cost of one alignment, stopping early once it reaches `cost_limit`.

    `direction` is −1 to mirror `source`, or 1. `unmatched_heights` is a scratch buffer.
    """
    for j in range(len(target)):
        unmatched_heights[j] = target[j, 1]
    cost = 0.0
    for i in range(len(source)):
        if not source[i, 1] or cost >= cost_limit:
            break
        nearest, min_squared_distance = -1, np.inf
        for j in range(len(target)):
            if unmatched_heights[j]:
                offset = direction * source[i, 0] + shift - target[j, 0]
                offset = abs(offset - np.rint(offset))
                squared_distance = offset**2 + (source[i, 1] - unmatched_heights[j]) ** 2
                if offset <= _MAX_MATCH_OFFSET and squared_distance < min_squared_distance:
                    nearest, min_squared_distance = j, squared_distance
        if nearest < 0:
            cost += source[i, 1]
        else:
            cost += math.sqrt(min_squared_distance)
            unmatched_heights[nearest] = 0
    for height in unmatched_heights:
        cost += height
    return cost
