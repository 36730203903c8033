"""The minimum interval between batches of defects: 0, unless the line is short of CPU time."""

import math

_BATCH_OVERHEAD_S = 0.001  # what the three later stages spend on a batch, however small
_TIME_CONSTANT_S = 0.25  # long enough that one large defect does not count as load
_LOW_LOAD_CORES = 0.4
_HIGH_LOAD_CORES = 1.0
_MAX_DELAY_S = 0.04


class AdaptiveBatchDelay:
    def __init__(self) -> None:
        self._load_cores = 0.0
        """The moving average of the detector's load plus the overhead of one batch per defect."""
        self._updated_s = -math.inf

    def record_frame(self, time_s: float, duration_s: float, defect_count: int) -> None:
        """Account for a frame whose inspection started at `time_s` and took `duration_s`."""
        self._load_cores *= math.exp((self._updated_s - time_s) / _TIME_CONSTANT_S)
        self._load_cores += (duration_s + defect_count * _BATCH_OVERHEAD_S) / _TIME_CONSTANT_S
        self._updated_s = time_s

    @property
    def delay_s(self) -> float:
        fraction = (self._load_cores - _LOW_LOAD_CORES) / (_HIGH_LOAD_CORES - _LOW_LOAD_CORES)
        return _MAX_DELAY_S * min(max(fraction, 0), 1)
