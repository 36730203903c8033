"""Draws defects into clean web, so that the network learns what is unlike the material.

A defect is a shape with an effect. Both are random, and the effect is scaled to the web's texture.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from linesim.domain.records import Box, Floats, Mask

_MIN_CHANGE = 0.012  # of full scale: a smaller change, such as in a black margin, is no defect
_MIN_SPREAD = 0.01  # of the gray level, for web with almost no texture


def draw_defect(pixels: Floats, rng: np.random.Generator) -> Mask:
    """Draw a defect into `pixels`, which range from 0 to 1. Return its mask, which may be empty."""
    draw_shape, apply_effect = _KINDS[rng.integers(len(_KINDS))]
    shape, mask = np.zeros(pixels.shape, np.uint8), np.zeros(pixels.shape, bool)
    draw_shape(shape, rng.uniform(0, pixels.shape[::-1]), rng)
    image_box = Box(0, 0, *pixels.shape[::-1])
    if not (bounds := Box(*cv2.boundingRect(shape))).area:
        return mask
    slices = bounds.expand(20).intersect(image_box).to_slices(image_box)
    web, opacity = pixels[slices], shape[slices] / np.float32(255)
    feather_px = draw_log_uniform(0.4, 0.6 + _measure_thickness(opacity) / 5, rng)
    opacity = np.asarray(cv2.GaussianBlur(opacity, (0, 0), feather_px))
    opacity /= opacity.max()
    change = (apply_effect(web, opacity, rng) - web) * opacity
    change = np.clip(web + change, 0, 1) - web
    is_inside = opacity > 0.35
    if np.abs(change[is_inside]).mean() >= _MIN_CHANGE:
        web += change
        mask[slices] = is_inside
    return mask


def _draw_crack(shape: np.ndarray, center: Floats, rng: np.random.Generator) -> None:
    """A straight or jagged line. Half of them run along or across the web."""
    step_count, length = 12, draw_log_uniform(24, 320, rng)
    angle = rng.integers(2) * math.pi / 2 if rng.random() < 0.5 else rng.uniform(0, math.pi)
    angles = angle + rng.normal(0, rng.choice([0, 0.15, 0.5]), step_count)
    points = np.cumsum(np.stack([np.cos(angles), np.sin(angles)], axis=1), axis=0)
    points = center + (points - points.mean(axis=0)) * length / step_count
    thickness = int(draw_log_uniform(1, 9, rng))
    cv2.polylines(shape, [points.round().astype(np.int32)], False, 255, thickness)


def _draw_streak(shape: np.ndarray, center: Floats, rng: np.random.Generator) -> None:
    """A line along the web that extends beyond the window, so that its ends give no clue."""
    shape[:, int(center[0]) :][:, : int(draw_log_uniform(1, 16, rng))] = 255


def _draw_spot(shape: np.ndarray, center: Floats, rng: np.random.Generator) -> None:
    _draw_blob(shape, center, draw_log_uniform(1.5, 24, rng), rng)


def _draw_patch(shape: np.ndarray, center: Floats, rng: np.random.Generator) -> None:
    _draw_blob(shape, center, draw_log_uniform(14, 64, rng), rng)


def _draw_blob(shape: np.ndarray, center: Floats, radius: float, rng: np.random.Generator) -> None:
    """An ellipse with an irregular outline."""
    directions = np.exp(2j * np.pi * np.arange(16) / 16)
    outline = radius * directions * np.exp(rng.normal(0, rng.uniform(0, 0.3), 16))
    elongation = draw_log_uniform(1, 2, rng)
    outline = outline.real * elongation + 1j * outline.imag / elongation
    outline *= np.exp(1j * rng.uniform(0, math.pi))
    points = center + np.stack([outline.real, outline.imag], axis=1)
    cv2.fillPoly(shape, [points.round().astype(np.int32)], 255)


def _shift_level(web: Floats, opacity: Floats, rng: np.random.Generator) -> Floats:
    """Lighter or darker by enough to stand out from the texture at the scale of the shape."""
    area = float(opacity.sum())
    side = round(math.sqrt(min(area, 16 * _measure_thickness(opacity), 100)))
    spread = max(float(cv2.blur(web, (side, side)).std()), _MIN_SPREAD * float(web.mean()))
    min_sigma = 2.5 + 10 / math.sqrt(area)
    offset = rng.choice([-1, 1]) * spread * min_sigma * draw_log_uniform(1, 5, rng)
    texture_gain = 1 if rng.random() < 0.6 else rng.uniform(0, 1.5)
    return np.asarray(web.mean() + offset + texture_gain * (web - web.mean()), np.float32)


def _fade_texture(web: Floats, _opacity: Floats, rng: np.random.Generator) -> Floats:
    """Blurred, with part of the texture or some noise remaining."""
    blurred = cv2.GaussianBlur(web, (0, 0), draw_log_uniform(1, 6, rng))
    detail = web - blurred
    noise = rng.standard_normal(web.shape, np.float32) * detail.std()
    detail_gain, noise_gain = rng.uniform(-0.2, 0.4, 2).clip(0).tolist()
    return np.asarray(blurred + detail_gain * detail + noise_gain * noise)


def _amplify_texture(web: Floats, _opacity: Floats, rng: np.random.Generator) -> Floats:
    return np.asarray(web.mean() + rng.uniform(2, 3.5) * (web - web.mean()), np.float32)


def _distort_texture(web: Floats, _opacity: Floats, rng: np.random.Generator) -> Floats:
    height, width = web.shape
    scale = rng.uniform(1.6, 2.5) ** rng.choice([-1, 1])
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(30, 150), scale)
    return np.asarray(cv2.warpAffine(web, matrix, (width, height), borderMode=cv2.BORDER_REFLECT))


def _measure_thickness(opacity: Floats) -> float:
    """Return about the width of the shape at its widest."""
    is_inside = np.pad(opacity > 0.5, 1)  # without a zero, all distances are infinite
    return float(cv2.distanceTransform(is_inside.view(np.uint8), cv2.DIST_C, 3).max()) * 2


def draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * math.pow(high / low, rng.random())


_KINDS: tuple[tuple[Callable[..., None], Callable[..., Floats]], ...] = (
    *[(_draw_crack, _shift_level)] * 4,
    *[(_draw_spot, _shift_level)] * 3,
    (_draw_streak, _shift_level),
    (_draw_patch, _shift_level),
    *[(_draw_patch, _fade_texture)] * 2,
    (_draw_patch, _amplify_texture),
    (_draw_patch, _distort_texture),
)
"""Drawn with equal probability."""
