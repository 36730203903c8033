"""Varies a window as a line's lamp, camera and margins do. None of it is a defect."""

import cv2
import numpy as np

from linesim.domain.records import Floats, Mask, Pixels
from linesim.training.detector.synthetic import draw_log_uniform

_MAX_GAMMA_RATIO = _MAX_GAIN_RATIO = 1.35
_LEVEL_RANGE = 0.07, 0.7  # of full scale; darker web is a gap
_MAX_NOISE = 0.01  # of full scale
_MIN_MEAN = 0.04
_MAX_FLICKER = 0.03  # the monitor corrects stronger flicker
_MAX_COLUMN_SPREAD = 0.03
_NEW_LEVEL_PROBABILITY = 0.2
_FLICKER_PROBABILITY = _COLUMN_GAIN_PROBABILITY = 0.1
_MARGIN_PROBABILITY, _FAULT_PROBABILITY = 0.1, 0.07
_MAX_LANE_RATIO = 2


def vary_illumination(pixels: Pixels, bit_depth: int, rng: np.random.Generator) -> Floats:
    """Return `pixels` as fractions of full scale, with other gains, contrast and noise."""
    gamma = _MAX_GAMMA_RATIO ** rng.uniform(-1, 1)
    gain = _MAX_GAIN_RATIO ** rng.uniform(-1, 1)
    levels = np.linspace(0, 1, 2**bit_depth, dtype=np.float32)
    mean = max(cv2.mean(pixels)[0] / len(levels), _MIN_MEAN)
    if has_new_level := rng.random() < _NEW_LEVEL_PROBABILITY:
        gain = draw_log_uniform(*_LEVEL_RANGE, rng) / mean
    fractions: Floats = (gain * mean * (levels / mean) ** gamma).take(pixels, mode="clip")
    if has_new_level and gain < 1:  # the sensor's noise does not fall with the light
        noise = rng.uniform(0, _MAX_NOISE) * (1 - gain)
        fractions += noise * rng.standard_normal(pixels.shape, np.float32)
    if rng.random() < _FLICKER_PROBABILITY:
        fractions *= rng.normal(1, rng.uniform(0, _MAX_FLICKER / 2), (len(pixels), 1))
    if rng.random() < _COLUMN_GAIN_PROBABILITY:
        fractions *= rng.normal(1, rng.uniform(0, _MAX_COLUMN_SPREAD), pixels.shape[1])
    return fractions


def draw_obstruction(pixels: Floats, rng: np.random.Generator) -> Mask | None:
    """Sometimes replace part of the web by a margin, another lane or a fault. Return its mask."""
    choice = rng.random()
    if choice < _MARGIN_PROBABILITY:
        return _draw_margin(pixels, rng)
    if choice < _MARGIN_PROBABILITY + _FAULT_PROBABILITY:
        return _draw_fault(pixels, rng)
    return None


def _draw_margin(pixels: Floats, rng: np.random.Generator) -> Mask:
    """A band along the web, which may be a slit or extend beyond the window, and may wander."""
    height, width = pixels.shape
    band_px = rng.uniform(48, 3 * width)
    left = rng.uniform(8 - band_px, width - 8)
    slope = rng.normal(0, 0.2) * (rng.random() < 0.3)
    lefts = left + slope * np.arange(height, dtype=np.float32)[:, None]
    columns = np.arange(width, dtype=np.float32)
    is_margin: Mask = (columns >= lefts) & (columns < lefts + band_px)
    if rng.random() < 0.3:
        margin = pixels * np.float32(_MAX_LANE_RATIO ** rng.uniform(-1, 1))
    else:
        level = rng.uniform(0, 0.05) if rng.random() < 0.4 else rng.uniform(0, 1.3)
        margin = level + rng.uniform(0, 0.01) * rng.standard_normal(pixels.shape, np.float32)
    np.copyto(pixels, margin, where=is_margin)
    return is_margin


def _draw_fault(pixels: Floats, rng: np.random.Generator) -> Mask:
    """The detector fills faulty pixels with the gray level of their column."""
    height, width = pixels.shape
    top, line_count = int(rng.integers(-32, height)), int(2 ** rng.uniform(0, 8))
    left = int(rng.integers(-2 * width, width - 16))
    right = max(left + int(rng.integers(width, 6 * width)), 16)
    is_faulty = np.zeros(pixels.shape, bool)
    is_faulty[max(top, 0) : max(top + line_count, 1), max(left, 0) : right] = True
    np.copyto(pixels, pixels.mean(axis=0) * np.float32(rng.normal(1, 0.02)), where=is_faulty)
    return is_faulty
