"""Tracks the illumination from row to row, so that flicker and grade changes cause no false alarm.

A change that most of a column band shares is illumination, not a defect. Each cell row's offset
from the background is measured and subtracted from the next row. Small offsets are tracked
immediately and larger ones slowly, so a strong bar across the web is still detected, and a lamp
failure is a flood.
"""

import numpy as np

from linesim.domain.records import Floats, Ints
from linesim.kernels.jit import unmanaged_inline

OFFSET, TREND, BRIGHTNESS = range(3)
"""A band's state, in fixed point: the offset to subtract, its slow part, the mean background."""

_MIN_BAND_CELLS = 128  # in a narrower band, one defect could be mistaken for illumination
# As fractions of the brightness:
_DEADBAND = 0.002
_MAX_IMMEDIATE_OFFSET = 0.04
_MAX_TREND_PER_ROW = 0.004
_MAX_TRACKED_OFFSET = 0.25


@unmanaged_inline
def track_illumination(residual: Ints, state: Floats) -> None:
    """Update a band's `state` from `residual`, a row of its inspected cells less the offset."""
    if len(residual) < _MIN_BAND_CELLS:
        return
    length = len(residual) // 5 // 16 * 16
    stride = (len(residual) - length) // 4
    lowest = second_lowest = np.inf
    highest = second_highest = -np.inf
    for fifth in range(5):
        mean = _compute_mean(residual, fifth * stride, length)
        lowest, second_lowest = min(lowest, mean), min(second_lowest, max(lowest, mean))
        highest, second_highest = max(highest, mean), max(second_highest, min(highest, mean))
    error = _clip_value(0.0, second_lowest, second_highest)  # shared by four of the five fifths

    level = state[BRIGHTNESS]
    deviation = state[OFFSET] + error - _clip_magnitude(error, _DEADBAND * level) - state[TREND]
    if abs(deviation) < _MAX_TRACKED_OFFSET * level:
        trend = _clip_magnitude(deviation, _MAX_TREND_PER_ROW * level)
        state[TREND] += trend
        state[OFFSET] = state[TREND] + _clip_magnitude(
            deviation - trend, _MAX_IMMEDIATE_OFFSET * level
        )
    else:
        state[OFFSET] = state[TREND]


@unmanaged_inline
def _compute_mean(cells: Ints, start: int, count: int) -> float:
    """Return the mean in fixed point. Cell values have a quarter of the fixed-point scale."""
    values, total = cells[start:], np.int32(0)
    for i in range(count):
        total = np.int32(total + np.int32(values[i]))
    return 4 * int(total) / count


@unmanaged_inline
def _clip_magnitude(value: float, limit: float) -> float:
    return _clip_value(value, -limit, limit)


@unmanaged_inline
def _clip_value(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
