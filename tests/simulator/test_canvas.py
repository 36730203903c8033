"""The canvas's kernels round like their NumPy references, so that stored runs stay reproducible."""

import math

import cv2
import numpy as np
import pytest
from scipy import ndimage

from linesim.simulator.blur import blur_image
from linesim.simulator.canvas import (
    Canvas,
    _build_noise_bank,
    _crop_layers,
    _sample_bank,
    apply_ramp,
)
from linesim.simulator.defect_generator import _add_shot_noise


def create_canvas():
    return Canvas(np.random.default_rng(0), 30, 18, 0.4)


def test_apply_ramp_matches_numpy():
    field = create_canvas().sample_noise(3)
    assert np.array_equal(apply_ramp(field, 0.7, 0.5), np.clip(field * 0.7 + 0.5, 0, 1))


@pytest.mark.parametrize("start", [(3.5, 7.25), (500.3, 2.8), (0.1, 511.9)])
def test_sample_bank_matches_scipy_where_coordinates_wrap(start):
    bank, field = _build_noise_bank(smooth=False), np.empty((26, 22), np.float32)
    _sample_bank(bank, 1.3, -0.4, start[0], -0.3, 0.9, start[1], field)
    rows, columns = np.indices(field.shape)
    coordinates = -0.3 * columns + 0.9 * rows + start[1], 1.3 * columns - 0.4 * rows + start[0]
    expected = ndimage.map_coordinates(bank[:512, :512], coordinates, order=1, mode="grid-wrap")
    assert field == pytest.approx(expected, abs=2e-4)


def test_coordinates_match_numpy():
    canvas, rng = create_canvas(), np.random.default_rng(0)
    rows, columns = canvas.across.shape
    x = np.arange(columns, dtype=np.float32) - (columns / 2 - rng.random())
    y = np.arange(rows, dtype=np.float32)[:, None] - (rows / 2 - rng.random())
    assert np.array_equal(canvas.across, x * math.cos(0.4) - y * math.sin(0.4))
    assert np.array_equal(canvas.along, x * math.sin(0.4) + y * math.cos(0.4))


def test_sample_ellipse_matches_numpy():
    reference, a, b = create_canvas(), 4.5, 7.5
    u, v = reference.across * (1 / a) - 0.2, reference.along * (1 / b) + 0.6
    depth = 1 - np.sqrt(u * u + v * v)
    noise_weight = np.clip((depth + 0.25) * 2.5, 0, 1)
    expected = (depth + 0.3 * noise_weight * reference.sample_noise(1.3 * a, (b / a) ** 0.7)) * a
    assert np.array_equal(create_canvas().sample_ellipse(0.3, 0.5, (0.1, -0.3)), expected)


def test_sample_polygon_matches_numpy():
    reference = Canvas(rng := np.random.default_rng(0), 30, 18, 0.4)
    u, v, start = reference.across / 9, reference.along / 15, rng.random() * 4
    expected = 1.05 - np.hypot(u, v)
    for side, (jitter, distance) in enumerate(rng.random((4, 2))):
        angle = 2 * math.pi * (start + side + 0.6 * jitter) / 4
        edge = 0.35 + 0.4 * distance - u * math.cos(angle) - v * math.sin(angle)
        expected = np.minimum(expected, edge)
    expected = (expected + 0.1 * reference.sample_noise(0.7 * 9)) * 9
    assert create_canvas().sample_polygon(4, 0.1) == pytest.approx(expected, abs=1e-5)


def test_painted_layers_match_numpy():
    canvas = create_canvas()
    first, second, opening, contrast = (apply_ramp(canvas.sample_noise(3)) for _ in range(4))
    canvas.paint_contrast(first, -0.3)
    canvas.paint_contrast(second, contrast)
    canvas.paint_opening(opening)
    blended = first * -0.3 + second * (contrast - first * -0.3)
    alpha = np.max([first, second, opening], axis=0)
    assert np.array_equal(canvas._layers, [blended, opening, alpha])


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (30, 21), (70, 130)])
@pytest.mark.parametrize("sigmas_px", [(0, 0.3), (0.6, 0.7), (3, 1)])
def test_blur_image_matches_opencv(shape, sigmas_px):
    image = np.random.default_rng(0).random(shape, np.float32)
    taps = [cv2.getGaussianKernel(round(8 * sigma + 1) | 1, sigma) for sigma in sigmas_px]
    assert blur_image(image, *sigmas_px) == pytest.approx(
        cv2.sepFilter2D(image, -1, *taps), abs=1e-6
    )


@pytest.mark.parametrize("noise_size", [7, 500])
def test_add_shot_noise_matches_numpy(noise_size):
    gain = np.linspace(0, 2, 100, dtype=np.float32)
    noise = np.random.default_rng(0).standard_normal(noise_size, np.float32)
    expected = gain + np.sqrt(np.maximum(gain * (1 - gain), 0) / 50) * np.resize(noise, 100)
    _add_shot_noise(gain, noise, 50.0)
    assert gain == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "painted_cells", [[], [(0, 0)], [(6, 8)], [(1, 7), (4, 2)], [(0, 8), (6, 0)]]
)
def test_crop_layers_matches_numpy(painted_cells):
    layers = np.random.default_rng(0).standard_normal((3, 7, 9), np.float32)
    layers[2] = 0
    for y, x in painted_cells:
        layers[2, y, x] = 0.5
    rows, columns = (
        slice(min(indices), max(indices) + 1) if painted_cells else slice(0)
        for indices in layers[2].nonzero()
    )
    expected = np.pad(layers[:, rows, columns], ((0, 0), (2, 2), (2, 2)))
    expected[0] += 1
    assert np.array_equal(_crop_layers(layers, 2), expected)
