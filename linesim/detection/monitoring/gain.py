"""Decides whether a change of brightness across the web is the illumination or a defect.

A bar across the web is short and isolated, and is left in the image. Flicker recurs or lasts, and
is corrected on each scan line. The correction is limited to the range that the flicker has shown,
so a stronger bar stays visible. A large, lasting step has the view learned again.
"""

import numpy as np

from linesim.detection.monitoring.checks import GainRange
from linesim.detection.monitoring.lookahead import PERSISTENCE_LINES
from linesim.domain.records import Floats, Ints
from linesim.kernels.jit import unmanaged_kernel

BLOCK_LINES = 256
"""The baseline is updated at multiples of this."""
_MIN_TOLERANCE = 0.03
_TOLERANCE_SIGMA = 7
_MAX_BAR_LINES = 256
_MIN_FLICKER_LINES = 100
_MIN_SWING_LINES = 16
_MIN_FLICKER_EXCURSIONS = 4
_STEP_SETTLING_LINES = 16
_MAX_FOLLOWED_STEP = 0.075  # the search for defects follows it without a false alarm
_RANGE_MARGIN = 0.2  # beyond the measured range of flicker, relative to that range
_MAX_BASELINE_STEP = 0.01  # for each block, which the search for defects can follow
_RELEARN_RATIO = 1.5  # beyond this gain, the learned noise no longer holds


class GainTracker:
    def __init__(self, sigma: float) -> None:
        """`sigma` is the standard error of a scan line's measured gain."""
        self._tolerance = max(_MIN_TOLERANCE, _TOLERANCE_SIGMA * sigma)
        self.range = GainRange(1.0, 1 - self._tolerance, 1 + self._tolerance, False, 0)
        self.last_gain = 1.0
        self._gain_sum, self._line_count = 0.0, 0  # since the last block
        self._block: list[Floats] = []  # its gains under correction
        self._recent: list[Floats] = []  # those of the last blocks

    def record_gains(self, gains: Floats) -> Floats | None:
        """Record those of the next scan lines. Return a copy if they are to be corrected."""
        self.last_gain = float(gains[-1])
        if self.range.is_corrected:
            self._block.append(gains.copy())
            return self._block[-1]
        self._gain_sum += _sum_gains(gains)
        self._line_count += len(gains)
        return None

    def end_block(self) -> bool:
        """Follow the gains recorded since the last call. Return whether to learn the view again."""
        mean, baseline = self._gain_sum / max(self._line_count, 1), self.range.baseline
        self._gain_sum, self._line_count = 0.0, 0
        if not self.range.is_corrected:
            self._center_range(mean, mean, is_corrected=False)
            return _is_far(mean)
        gains, self._block = np.concatenate(self._block), []
        self._recent = [*self._recent[1 - PERSISTENCE_LINES // BLOCK_LINES :], gains]
        recent = np.concatenate(self._recent)
        if len(recent) < PERSISTENCE_LINES:
            return False
        low, high = float(recent.min()), float(recent.max())
        if high - low < self._tolerance * (high + low):
            mean, limit = float(recent.mean()), _MAX_BASELINE_STEP * baseline
            step = min(max(mean - baseline, -limit), limit)
            self._center_range(baseline + step, mean, is_corrected=abs(step) == limit)
        return _is_far(min(max(1, low / baseline), high / baseline))

    def find_step(self, gains: Floats) -> float | None:
        """Return the new level at which `gains` stay from an unexpected one on, if they do."""
        settled = gains[_STEP_SETTLING_LINES:]
        if self.range.is_corrected or len(settled := settled[settled > 0]) <= _MAX_BAR_LINES:
            return None
        low, median, high = np.percentile(settled, [2, 50, 98]).tolist()
        is_new = not self.range.low <= median <= self.range.high
        return median if is_new and high - low < self._tolerance * (high + low) else None

    def follow_step(self, line: int, gain: float) -> bool:
        """Expect `gain` from `line` on and return true, unless it needs the view learned again."""
        if is_small := abs(gain / self.range.baseline - 1) < _MAX_FOLLOWED_STEP:
            self.range = self.range._replace(ignored_until=line + _STEP_SETTLING_LINES)
            self._center_range(gain, gain, is_corrected=False)
            self._gain_sum, self._line_count = 0.0, 0
        return is_small

    def judge_gains(self, line: int, gains: Floats) -> None:
        """Correct `gains`, those from the unexpected scan line `line` on, unless they are a bar."""
        ignored_until = line + min(len(gains), PERSISTENCE_LINES // 2)
        gains = gains[gains > 0]
        signs = (gains > self.range.high).astype(np.int8) - (gains < self.range.low)
        self.range = self.range._replace(ignored_until=ignored_until)
        if _is_flicker(signs):
            low, high = np.percentile(gains, [2, 98]).tolist()
            margin = _RANGE_MARGIN * (high - low)
            self.range = self.range._replace(
                low=min(low * (1 - self._tolerance) - margin, self.range.low),
                high=max(high * (1 + self._tolerance) + margin, self.range.high),
                is_corrected=True,
            )
            self._recent = []

    def _center_range(self, baseline: float, center: float, is_corrected: bool) -> None:
        low, high = center * (1 - self._tolerance), center * (1 + self._tolerance)
        self.range = GainRange(baseline, low, high, is_corrected, self.range.ignored_until)


@unmanaged_kernel
def _sum_gains(gains: Floats) -> float:
    """This runs for each frame, and a call of NumPy's sum has more overhead."""
    total = 0.0
    for gain in gains:
        total += gain
    return total


def _is_flicker(signs: Ints) -> bool:
    """Return whether excursions of the gain last, recur, or swing both ways.

    `signs` is 1 or -1 for each scan line above or below the expected range. It is shorter than
    `PERSISTENCE_LINES` at the end of a piece or before a fault.
    """
    high_count, low_count = np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)
    count = high_count + low_count
    excursion_count = np.count_nonzero((signs[1:] != signs[:-1]) & (signs[1:] != 0)) + 1
    is_frequent = count >= min(_MIN_FLICKER_LINES, max(len(signs) // 4, _MIN_SWING_LINES))
    return bool(
        count > min(_MAX_BAR_LINES, max(len(signs) // 2, _MIN_FLICKER_LINES))
        or (is_frequent and excursion_count >= _MIN_FLICKER_EXCURSIONS)
        or min(high_count, low_count) >= _MIN_SWING_LINES
    )


def _is_far(gain: float) -> bool:
    return not 1 / _RELEARN_RATIO < gain < _RELEARN_RATIO
