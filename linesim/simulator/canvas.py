"""The canvas on which one defect is drawn, and the template that results.

A shape is a depth field: each cell's signed distance from the outline in pixels, positive inside.
Adding noise to the depth makes the outline irregular, and a ramp through 0 yields an edge with
subpixel accuracy. Small defects are drawn on cells finer than a pixel and large ones on coarser
cells, which bounds the cost at both extremes.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from linesim.domain.records import Floats, Mask
from linesim.images.components import count_components
from linesim.kernels.jit import kernel, unmanaged_inline, unmanaged_kernel

_MAX_OUTLINE_RADIUS = 1.25  # of an irregular outline, relative to the nominal radius
_MARGIN_PX = 3
_DEFAULT_MAX_CELLS = 20_000
_SUPERSAMPLING_BELOW_PX = 6
_SUPERSAMPLED_CELL_PX = 1 / 3
_BANK_TEXELS = 2**9  # a power of two, because indices wrap by a bit mask
_BANK_PADDING = 1, 16  # rows and columns. Without it, all rows would share a few cache sets
_FEATURE_TEXELS = 10
_MIN_CONTRAST = -0.97
_LOW_CONTRAST_PROBABILITY = 0.15
_CONTRAST, _OPENING, _ALPHA = range(3)  # the layers of a canvas


class DefectTemplate(NamedTuple):
    """A defect before the camera's optics apply."""

    transmission: Floats
    """The light transmitted or reflected by the sheet, relative to clean web."""
    opening: Floats | None
    """The fraction of each pixel that lies in a hole, or None if there is no hole."""
    mask: Mask
    """The pixels that belong to the defect."""


class DefectKind(NamedTuple):
    draw_template: Callable[[np.random.Generator, float], DefectTemplate]
    """Takes `rng` and `length_px`. The template is at most 1.3 × `length_px` + 32 px tall."""
    min_length_mm: float
    max_length_mm: float
    at_edge: bool = False
    """Whether the defect starts at the web's edge, which is at the left of the template's mask."""


class Canvas:
    """A grid of cells with three layers: contrast, opening, and the alpha of both."""

    def __init__(
        self,
        rng: np.random.Generator,
        length_px: float,
        width_px: float,
        angle: float,
        max_cells: int = _DEFAULT_MAX_CELLS,
    ) -> None:
        """Allocate about `max_cells` cells or fewer for a defect at `angle` radians from the MD."""
        self._rng, self._radii = rng, (width_px / 2, length_px / 2)
        cos, sin = math.cos(angle), math.sin(angle)
        width = _MAX_OUTLINE_RADIUS * math.hypot(width_px * cos, length_px * sin) + 2
        height = _MAX_OUTLINE_RADIUS * math.hypot(width_px * sin, length_px * cos) + 2
        self.cell_px = cell_px = (
            _SUPERSAMPLED_CELL_PX
            if length_px < _SUPERSAMPLING_BELOW_PX
            else max(width * height / max_cells, 1) ** 0.5
        )
        column_count, row_count = math.ceil(width / cell_px), math.ceil(height / cell_px)
        self._rotation = cos * cell_px, sin * cell_px
        fields = np.zeros((5, row_count, column_count), np.float32)
        _fill_coordinates(
            column_count / 2 - rng.random(), row_count / 2 - rng.random(), *self._rotation, fields
        )
        self.across: Floats = fields[0]
        self.along: Floats = fields[1]
        """With `across`, each cell's offset from the defect's center on its axes, in pixels."""
        self._layers = fields[2:]
        self._shape, self._max_edge_px, self._has_opening = (
            (row_count, column_count),
            cell_px,
            False,
        )

    def sample_noise(self, feature_px: float, aspect: float = 1, smooth: bool = False) -> Floats:
        """Return noise within ±2, with features `feature_px` wide and `aspect` times as long."""
        across_scale = _FEATURE_TEXELS / feature_px
        along_scale, (cos, sin) = across_scale / aspect, self._rotation
        x, y = self._rng.random() * _BANK_TEXELS, self._rng.random() * _BANK_TEXELS
        field = np.empty(self._shape, np.float32)
        xx, xy, yx, yy = (
            cos * across_scale,
            -sin * across_scale,
            sin * along_scale,
            cos * along_scale,
        )
        _sample_bank(_build_noise_bank(smooth), xx, xy, x, yx, yy, y, field)
        return field

    def sample_ellipse(
        self, roughness: float, scale: float = 1, center: tuple[float, float] = (0, 0)
    ) -> Floats:
        """Return the depth field of an irregular ellipse.

        `roughness`, `scale` and `center` (across, along) are relative to the defect's radii.
        """
        a, b = self._radii[0] * scale, self._radii[1] * scale
        depth = self.sample_noise(1.3 * a, (b / a) ** 0.7)
        _convert_noise_to_ellipse(
            self.across, self.along, a, b, center[0] / scale, center[1] / scale, roughness, depth
        )
        return depth

    def sample_polygon(self, side_count: int, roughness: float) -> Floats:
        """Return the depth field of a random convex polygon with a rough outline."""
        a, b = self._radii
        start, sides = self._rng.random() * side_count, self._rng.random((side_count, 2))
        depth = self.sample_noise(0.7 * a)
        _convert_noise_to_polygon(self.across, self.along, a, b, start, sides, roughness, depth)
        return depth

    def compute_taper(self, steepness: float = 2, center: float = 0, scale: float = 1) -> Floats:
        """Return a window along the defect that is 1 in the middle and falls to 0 at both ends.

        `center` and `scale` are relative to the defect's half length.
        """
        v = self.along * (1 / (self._radii[1] * scale)) - center / scale
        return apply_ramp((1 - v * v) * steepness)

    def rasterize_shape(self, depth: Floats, edge_px: float = 0) -> Floats:
        """Return the coverage of each cell by the shape `depth`, with an edge `edge_px` wide."""
        if edge_px > self._max_edge_px:
            self._max_edge_px = edge_px
        return apply_ramp(depth, 1 / max(edge_px, self.cell_px), 0.5)

    def rasterize_curve(self, offset: Floats, width_px: float | Floats) -> Floats:
        """Return the coverage of each cell by the curve `offset` = 0, at least one cell wide."""
        return self.rasterize_shape(np.maximum(width_px * 0.5, 0.6 * self.cell_px) - np.abs(offset))

    def paint_contrast(self, coverage: Floats, contrast: float | Floats) -> None:
        """Blend in a shape whose light is 1 + `contrast` times that of clean web."""
        if not isinstance(contrast, np.ndarray):
            value, contrast = contrast, np.empty(self._shape, np.float32)
            contrast.fill(value)
        assert coverage.shape == contrast.shape == self._shape  # the kernel does not check
        _blend_contrast(coverage, contrast, self._layers)

    def paint_opening(self, coverage: Floats) -> None:
        assert coverage.shape == self._shape
        _add_opening(coverage, self._layers)
        self._has_opening = True

    def to_template(self) -> DefectTemplate:
        """Resample the layers to pixels and crop them.

        The mask is where alpha reaches half of its maximum, without outlying components.
        """
        layers, cell_px = self._layers, self.cell_px
        max_alpha = _clamp_contrast(layers)
        if cell_px < 1:
            layers = np.array([_resize_layer(layer, cell_px, cv2.INTER_AREA) for layer in layers])
            max_alpha = float(layers[_ALPHA].max())
        threshold = 0.5 * max_alpha
        if (weights := self._compute_outlier_weights(layers[_ALPHA] >= threshold)) is not None:
            layers *= weights
        padded = _crop_layers(layers, math.ceil(_MARGIN_PX / max(cell_px, 1)))
        transmission, alpha = padded[_CONTRAST], padded[_ALPHA]
        opening = padded[_OPENING] if self._has_opening else None
        if cell_px > 1:
            transmission, alpha = (
                _resize_layer(transmission, cell_px),
                _resize_layer(alpha, cell_px),
            )
            opening = None if opening is None else _resize_layer(opening, cell_px)
        if cell_px > 1 or weights is not None:
            threshold = min(threshold, cv2.minMaxLoc(alpha)[1])
        return DefectTemplate(transmission, opening, alpha >= threshold)

    def _compute_outlier_weights(self, mask: Mask) -> Floats | None:
        """Return weights that fall to 0 away from the largest cluster of components in `mask`.

        Return None if there is only one cluster.
        """
        if count_components(mask) <= 1:
            return None
        mask_image = mask.view(np.uint8)
        dilated = (
            cv2.dilate(mask_image, np.ones((3, 3), np.uint8)) if self.cell_px < 1.25 else mask_image
        )
        label_count, labels = cv2.connectedComponents(dilated)
        if label_count <= 2:
            return None
        largest = labels == np.bincount(labels[mask].astype(np.intp)).argmax()
        distance = cv2.distanceTransform((~largest).view(np.uint8), cv2.DIST_L2, 3)
        weights = apply_ramp(1 - distance * (self.cell_px / (self._max_edge_px + 2 * self.cell_px)))
        return np.where(largest | ~mask, weights, 0)


def apply_ramp(field: Floats, gain: float = 1.0, offset: float = 0.0) -> Floats:
    """Return `field` × `gain` + `offset`, clipped to [0, 1]."""
    values = np.empty(field.shape, np.float32)
    _compute_ramp(np.ascontiguousarray(field, np.float32), gain, offset, values)
    return values


# A small defect has so few cells that NumPy's call overhead exceeds the arithmetic. Each kernel
# below fuses several NumPy calls and rounds identically, because every operation is in float32.


@unmanaged_kernel
def _compute_ramp(field: Floats, gain: float, offset: float, out: Floats) -> None:
    source, target = field.flat, out.flat
    for i in range(field.size):
        target[i] = _clip_to_unit(source[i] * np.float32(gain) + np.float32(offset))


@unmanaged_kernel
def _blend_contrast(coverage: Floats, contrast: Floats, layers: Floats) -> None:
    weights, values = coverage.flat, contrast.flat
    blended, alpha = layers[_CONTRAST].flat, layers[_ALPHA].flat
    for i in range(coverage.size):
        blended[i] += weights[i] * (values[i] - blended[i])
        alpha[i] = max(alpha[i], weights[i])


@unmanaged_kernel
def _add_opening(coverage: Floats, layers: Floats) -> None:
    weights, opening, alpha = coverage.flat, layers[_OPENING].flat, layers[_ALPHA].flat
    for i in range(coverage.size):
        opening[i], alpha[i] = max(opening[i], weights[i]), max(alpha[i], weights[i])


@unmanaged_kernel
def _clamp_contrast(layers: Floats) -> float:
    """Raise the contrast to at least `_MIN_CONTRAST`, and return the maximum of alpha."""
    contrast, alpha, max_alpha = layers[_CONTRAST].flat, layers[_ALPHA].flat, np.float32(0)
    for i in range(layers[_CONTRAST].size):
        contrast[i] = max(contrast[i], np.float32(_MIN_CONTRAST))
    for i in range(layers[_ALPHA].size):
        max_alpha = max(max_alpha, alpha[i])
    return float(max_alpha)


@unmanaged_kernel
def _fill_coordinates(
    center_x: float, center_y: float, cos: float, sin: float, fields: Floats
) -> None:
    c, s = np.float32(cos), np.float32(sin)
    for row in range(fields.shape[1]):
        across, along, y = fields[0, row], fields[1, row], np.float32(row) - np.float32(center_y)
        for column in range(len(across)):
            x = np.float32(np.int32(column)) - np.float32(center_x)
            across[column], along[column] = x * c - y * s, x * s + y * c


@unmanaged_kernel
def _sample_bank(
    bank: Floats, xx: float, xy: float, x0: float, yx: float, yy: float, y0: float, field: Floats
) -> None:
    """Fill `field` by bilinear sampling of `bank` at an affine transform of each cell.

    OpenCV's equivalent is several times slower where the coordinates wrap.
    """
    f32, wrap = np.float32, _BANK_TEXELS - 1
    texels, stride = bank.flat, _BANK_TEXELS + _BANK_PADDING[1]
    for row in range(field.shape[0]):
        row_x, row_y = f32(row) * f32(xy) + f32(x0), f32(row) * f32(yy) + f32(y0)
        for column in range(field.shape[1]):
            x, y = f32(column) * f32(xx) + row_x, f32(column) * f32(yx) + row_y
            left, top = np.floor(x), np.floor(y)
            i = (np.int32(top) & wrap) * stride + (np.int32(left) & wrap)
            a, b, c, d = texels[i], texels[i + 1], texels[i + stride], texels[i + stride + 1]
            upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
            field[row, column] = upper + (y - top) * (lower - upper)


@unmanaged_kernel
def _convert_noise_to_ellipse(
    across: Floats,
    along: Floats,
    a: float,
    b: float,
    center_u: float,
    center_v: float,
    roughness: float,
    field: Floats,
) -> None:
    """Convert the noise in `field` in place to the depth field of an irregular ellipse.

    `a` and `b` are the semi-axes. The noise fades out toward `_MAX_OUTLINE_RADIUS`.
    """
    f32, xs, ys, values = np.float32, across.flat, along.flat, field.flat
    for i in range(field.size):
        u, v = xs[i] * f32(1 / a) - f32(center_u), ys[i] * f32(1 / b) - f32(center_v)
        depth = f32(1) - np.sqrt(u * u + v * v)
        noise_weight = _clip_to_unit((depth + f32(_MAX_OUTLINE_RADIUS - 1)) * f32(2.5))
        values[i] = (depth + f32(roughness) * noise_weight * values[i]) * f32(a)


@kernel
def _convert_noise_to_polygon(
    across: Floats,
    along: Floats,
    a: float,
    b: float,
    start: float,
    sides: Floats,
    roughness: float,
    field: Floats,
) -> None:
    """Convert the noise in `field` in place to the depth field of an ellipse cut by `sides`.

    Each side has a jitter of its direction and a distance, both in [0, 1). `start` rotates them.
    """
    f32, xs, ys, values = np.float32, across.flat, along.flat, field.flat
    depth = np.empty(field.size, np.float32)
    for i in range(field.size):
        u, v = xs[i] * f32(1 / a), ys[i] * f32(1 / b)
        depth[i] = f32(1.05) - np.sqrt(u * u + v * v)
    for side in range(len(sides)):
        angle = 2 * math.pi * (start + side + 0.6 * sides[side, 0]) / len(sides)
        cos, sin, distance = math.cos(angle), math.sin(angle), 0.35 + 0.4 * sides[side, 1]
        for i in range(field.size):
            u, v = xs[i] * f32(1 / a), ys[i] * f32(1 / b)
            depth[i] = min(depth[i], f32(distance - u * cos - v * sin))
    for i in range(field.size):
        values[i] = (depth[i] + f32(roughness) * values[i]) * f32(a)


@kernel
def _crop_layers(layers: Floats, margin: int) -> Floats:
    """Crop `layers` to nonzero alpha plus `margin`, and convert contrast to transmission."""
    _, top, left = layers.shape
    bottom = right = 0
    for y in range(layers.shape[1]):
        first, end = 0, layers.shape[2]
        while first < end and not layers[_ALPHA, y, first] > 0:
            first += 1
        while first < end and not layers[_ALPHA, y, end - 1] > 0:
            end -= 1
        if first < end:
            top, left, bottom, right = min(top, y), min(left, first), y + 1, max(right, end)
    height, width = max(bottom - top, 0), max(right - left, 0)
    out = np.zeros((3, height + 2 * margin, width + 2 * margin), np.float32)
    for layer in range(3):
        for y in range(height):
            for x in range(width):  # unsigned indices need no wraparound, so this vectorizes
                value = layers[layer, top + y, np.uintp(left + x)]
                out[layer, margin + y, np.uintp(margin + x)] = value
    transmission = out[_CONTRAST].flat
    for i in range(out[_CONTRAST].size):
        transmission[i] += np.float32(1)
    return out


@unmanaged_inline
def _clip_to_unit(value: np.float32) -> np.float32:
    return min(max(value, np.float32(0)), np.float32(1))


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a random number whose logarithm is uniform between those of `low` and `high`."""
    return float(low * (high / low) ** rng.random())


def sample_contrast(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a contrast that is usually above 0.75 × `high`, with a thin tail down to `low`."""
    return sample_log_uniform(
        rng, low if rng.random() < _LOW_CONTRAST_PROBABILITY else 0.75 * high, high
    )


def sample_symmetric(rng: np.random.Generator, limit: float) -> float:
    """Return a uniform random number within ±`limit`."""
    return limit * (2 * rng.random() - 1)


def create_spot_canvas(
    rng: np.random.Generator,
    length_px: float,
    max_aspect: float,
    max_angle: float,
    max_cells: int = _DEFAULT_MAX_CELLS,
) -> Canvas:
    """Return a canvas for a defect with a random aspect ratio and angle from the MD."""
    return Canvas(
        rng,
        length_px,
        length_px / sample_log_uniform(rng, 1.05, max_aspect),
        sample_symmetric(rng, max_angle),
        max_cells,
    )


def _resize_layer(layer: Floats, factor: float, interpolation: int = cv2.INTER_LINEAR) -> Floats:
    return np.asarray(cv2.resize(layer, None, None, factor, factor, interpolation))


@functools.cache
def _build_noise_bank(smooth: bool) -> Floats:
    """Return periodic noise: Gaussian spectrum if `smooth`, else the power law of a torn edge."""
    white_noise = np.random.default_rng(int(smooth)).standard_normal((_BANK_TEXELS, _BANK_TEXELS))
    frequency_squared = (
        np.fft.fftfreq(_BANK_TEXELS)[:, None] ** 2 + np.fft.rfftfreq(_BANK_TEXELS) ** 2
    )
    frequency_squared *= (2 * _FEATURE_TEXELS) ** 2
    spectrum = np.exp(-frequency_squared) if smooth else (1 + frequency_squared) ** -1.0
    field = np.fft.irfft2(
        np.fft.rfft2(white_noise) * spectrum * frequency_squared / (frequency_squared + 0.1)
    )
    bank = np.asarray(2 * np.tanh(0.6 * field / field.std()), np.float32)
    return np.pad(bank, [(0, count) for count in _BANK_PADDING], "wrap")
