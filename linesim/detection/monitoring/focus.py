"""Detects a loss of focus or contrast, from the web's texture in zones across the view."""

from dataclasses import dataclass

import numpy as np

from linesim.detection.monitoring.checks import TEXTURE_FIELDS
from linesim.domain.records import AlarmCause

_ZONE_COUNT = 8
_ZONE_CHUNKS = 4
_MIN_SAMPLE_COUNT = 120  # gives the mean to about 8%
_MIN_FINE_RATIO = 0.6  # sensor noise remains, however blurred the image is
_MIN_COARSE_RATIO = 0.5
# Multiples of those two ratios.
_CERTAIN_FACTOR = 0.85  # noise alone never gives so low a measurement
_RECOVERY_FACTOR = 1.2  # so that noise does not interrupt an alarm
_REFERENCE_MEASUREMENT_COUNT = 16
_DEFOCUS_RATIO = 0.8  # of the fine ratio to the coarse one
_MIN_TEXTURE = 0.002


@dataclass(slots=True)
class _Reference:
    """The mean fine and coarse texture of `count` measurements."""

    fine: float = 0.0
    coarse: float = 0.0
    count: int = 0

    def add_measurement(self, fine: float, coarse: float) -> None:
        self.count += 1
        self.fine += (fine - self.fine) / self.count
        self.coarse += (coarse - self.coarse) / self.count


class FocusMonitor:
    """Compares each zone with the mean of its first measurements in the piece.

    A line makes millions of measurements in a shift, so noise puts some of them below the limits.
    A zone has faded only if two consecutive ones are below the limits, or one is far below.
    """

    def __init__(self) -> None:
        self.textures = np.zeros((_ZONE_COUNT * _ZONE_CHUNKS, TEXTURE_FIELDS), np.float32)
        """The checks add their samples here."""
        self._references = [_Reference() for _ in range(_ZONE_COUNT)]
        self._was_low = [False] * _ZONE_COUNT
        self._counts = [0.0] * _ZONE_COUNT  # as of the last call
        self._faded: dict[int, tuple[float, float]] = {}  # the fine and coarse ratio, by zone

    def take_alarm_cause(self) -> AlarmCause | None:
        """Judge and clear the zones that have enough samples. The others keep their verdict."""
        zones = self.textures.reshape(_ZONE_COUNT, _ZONE_CHUNKS, TEXTURE_FIELDS)
        for zone, (fine, coarse, count, *_) in enumerate(np.add.reduce(zones, axis=1).tolist()):
            if count >= _MIN_SAMPLE_COUNT:
                zones[zone].fill(0)
                self._judge_zone(zone, fine / count, coarse / count)
            elif count == self._counts[zone]:  # it no longer shows web
                self._faded.pop(zone, None)
            self._counts[zone] = count if count < _MIN_SAMPLE_COUNT else 0
        if not self._faded:
            return None
        fine, coarse = map(sum, zip(*self._faded.values(), strict=True))
        return AlarmCause.DEFOCUS if fine < _DEFOCUS_RATIO * coarse else AlarmCause.LOW_CONTRAST

    def _judge_zone(self, zone: int, fine: float, coarse: float) -> None:
        fine, coarse = max(fine, _MIN_TEXTURE), max(coarse, _MIN_TEXTURE)
        reference = self._references[zone]
        if not reference.count:
            reference.add_measurement(fine, coarse)
            return
        fine_ratio, coarse_ratio = fine / reference.fine, coarse / reference.coarse
        factor = min(fine_ratio / _MIN_FINE_RATIO, coarse_ratio / _MIN_COARSE_RATIO)
        onset_factor = 1 if self._was_low[zone] else _CERTAIN_FACTOR
        self._was_low[zone] = factor < 1
        if factor < (_RECOVERY_FACTOR if self._faded.pop(zone, None) else onset_factor):
            self._faded[zone] = fine_ratio, coarse_ratio
        elif factor >= 1 and reference.count < _REFERENCE_MEASUREMENT_COUNT:
            reference.add_measurement(fine, coarse)
