"""The optical image of a region: the light from defects and background, blurred by defocus.

Only the surroundings of defects and web boundaries are convolved; the sensor blurs the texture.
A pixel's value must not depend on the region that contains it. The convolution therefore sums in a
fixed order, which OpenCV's does not, and its weights sum to exactly 1.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from linesim.domain.records import Box, Floats, Mask
from linesim.kernels.jit import inline, kernel
from linesim.kernels.simd import is_any_above, load_vector, store_vector
from linesim.simulator.defect_instances import DefectInstance
from linesim.simulator.geometry import WebGeometry

_RADIUS_SIGMAS = 3
_SIMD_WIDTH = 32
_WEIGHT_STEP = 2.0**-20  # sums of its multiples up to 1 are exact in float32


def compute_blur_radius(sigma_px: float) -> int:
    """Return the largest distance in pixels over which a defocus of `sigma_px` spreads light."""
    return math.ceil(_RADIUS_SIGMAS * sigma_px)


def iter_optical_images(
    region: Box,
    sigma_px: float,
    defects: Iterable[DefectInstance],
    shadows: Sequence[tuple[Box, Floats]],
    geometry: WebGeometry,
    background: float,
) -> Iterator[tuple[Box, Floats]]:
    """Yield runs of columns of `region`, each with its light relative to clean web, as float32.

    All other columns are clean web. `defects` must include those within the blur radius of
    `region`. `shadows` are boxes in `region` with their gain, which is not blurred.
    """
    weights, radius = _get_gaussian_weights(sigma_px), compute_blur_radius(sigma_px)
    padded = region.expand(radius)
    gains = list(shadows)
    for defect in defects:
        if (source := defect.intersect(padded)).area:
            target = source.expand(radius).intersect(region)
            contrast = defect.compute_gain(source) - 1
            gains.append((target, 1 + _blur_region(contrast, source, target, weights)))

    boundaries = geometry.compute_boundaries(np.maximum(np.arange(padded.y, padded.bottom), 0))
    lows, highs = boundaries.min(axis=1).tolist(), boundaries.max(axis=1).tolist()
    # The columns that each boundary can affect, and those that each area of background can.
    lefts = [math.floor(low) - radius for low in lows]
    rights = [math.ceil(high) + radius for high in highs]
    boundary_runs = _merge_runs(zip(lefts, rights, strict=True), region)
    background_runs = zip([region.x, *lefts[1::2]], [*rights[::2], region.right], strict=True)

    for run in _merge_runs([*background_runs, *((box.x, box.right) for box, _ in gains)], region):
        image = np.ones((run.height, run.width), np.float32)
        for box, gain in gains:
            if run.x <= box.x < run.right:
                image[box.to_slices(run)] *= gain
        coverage = _compute_background_coverage(boundaries[:, :1].copy(), run.x, run.width)
        for box in boundary_runs:
            if run.x <= box.x < run.right:
                source, slices = box.expand(radius), box.to_slices(run)
                sharp = _compute_background_coverage(boundaries, source.x, source.width)
                blurred = _blur_region(sharp, source, box, weights)
                image[slices] += np.float32(background - 1) * blurred
                coverage[slices] = 0
        # In the remaining columns, the coverage is the same in every scan line.
        image += np.float32(background - 1) * coverage
        yield run, image


def warm_up_optics() -> None:
    """Load or compile the kernels."""
    box = Box(0, 0, 1, 1)
    coverage = _compute_background_coverage(np.zeros((2, 1)), 0, 1)
    _blur_region(coverage, box, box, _get_gaussian_weights(0))


def _merge_runs(runs: Iterable[tuple[int, int]], region: Box) -> list[Box]:
    """Return the union of the columns `runs` within `region`, as disjoint boxes of its height."""
    boxes: list[Box] = []
    for left, right in sorted(runs):
        if (box := Box.from_edges(left, region.y, right, region.bottom).intersect(region)).area:
            boxes.append(boxes.pop().union(box) if boxes and box.x <= boxes[-1].right else box)
    return boxes


@functools.lru_cache
def _get_gaussian_weights(sigma_px: float) -> Floats:
    radius = compute_blur_radius(sigma_px)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma_px, 0.01)) ** 2)
    weights = np.round(weights / weights.sum() / _WEIGHT_STEP) * _WEIGHT_STEP
    weights[radius] += 1 - weights.sum()
    return np.asarray(weights, np.float32)


def _blur_region(values: Floats, source: Box, target: Box, weights: Floats) -> Floats:
    """Return the blurred image in `target`. The image is `values` in `source`, and 0 elsewhere."""
    radius = len(weights) // 2
    # The kernel reads and writes whole vectors, so both arrays have spare columns.
    padded = target.expand(radius)
    padded_values = np.zeros((padded.height, padded.width + 2 * _SIMD_WIDTH), np.float32)
    overlap = source.intersect(padded)
    padded_values[overlap.to_slices(padded)] = values[overlap.to_slices(source)]
    blurred = np.empty((target.height, target.width + _SIMD_WIDTH), np.float32)
    _convolve_separably(padded_values, weights, blurred)
    return blurred[:, : target.width]


@kernel
def _convolve_separably(values: Floats, weights: Floats, out: Floats) -> None:
    """Convolve `values` with the symmetric `weights`, without padding, in whole vectors.

    Most columns beside a boundary are all 0 or all 1, and the vertical pass skips those.
    """
    radius = len(weights) // 2
    is_constant = _find_constant_vectors(values)
    sums = values[0].copy()
    for row in range(len(out)):
        for index in range(len(is_constant)):
            if not is_constant[index]:
                x, y = index * _SIMD_WIDTH, row + radius
                total = load_vector(values, (y, x), _SIMD_WIDTH) * weights[radius]
                for tap in range(1, radius + 1):
                    above = load_vector(values, (y - tap, x), _SIMD_WIDTH)
                    below = load_vector(values, (y + tap, x), _SIMD_WIDTH)
                    total = total + (above + below) * weights[radius + tap]
                store_vector(sums, x, total)
        for x in range(0, out.shape[1] - _SIMD_WIDTH, _SIMD_WIDTH):
            total = load_vector(sums, x + radius, _SIMD_WIDTH) * weights[radius]
            for tap in range(1, radius + 1):
                left = load_vector(sums, x + radius - tap, _SIMD_WIDTH)
                right = load_vector(sums, x + radius + tap, _SIMD_WIDTH)
                total = total + (left + right) * weights[radius + tap]
            store_vector(out, (row, x), total)


@inline
def _find_constant_vectors(values: Floats) -> Mask:
    """Return for each vector of columns whether every column of it is all 0 or all 1."""
    is_constant = np.empty(values.shape[1] // _SIMD_WIDTH, np.bool_)
    for index in range(len(is_constant)):
        first = load_vector(values, (0, index * _SIMD_WIDTH), _SIMD_WIDTH)
        deviation = max(first * first - first, first - first * first)
        for y in range(1, len(values)):
            vector = load_vector(values, (y, index * _SIMD_WIDTH), _SIMD_WIDTH)
            deviation = max(deviation, max(vector - first, first - vector))
        is_constant[index] = not is_any_above(deviation, 0)
    return is_constant


@kernel
def _compute_background_coverage(boundaries: Floats, left: int, width: int) -> Floats:
    """Return the fraction of each pixel that is background, for `width` columns from `left`."""
    coverage = np.ones((boundaries.shape[1], width), np.float32)
    for row in range(len(coverage)):
        for index in range(0, len(boundaries), 2):
            start, stop = boundaries[index, row] - left, boundaries[index + 1, row] - left
            for x in range(max(math.floor(start), 0), min(math.ceil(stop), width)):
                coverage[row, x] -= min(x + 1, stop) - max(x, start)
    return coverage
