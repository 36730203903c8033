"""Latency percentiles with three significant digits, in constant memory."""

import warnings
import weakref
from collections.abc import Iterable

import numpy as np

with warnings.catch_warnings():  # hdrh 0.10 declares ctypes structures without `_layout_`
    warnings.filterwarnings("ignore", "Due to '_pack_'", DeprecationWarning)
    from hdrh.histogram import HdrHistogram

_MAX_THOUSANDTHS = 10**11  # more than a day, if the unit is the millisecond


class LatencyHistogram:
    """A histogram of values in any unit, with a resolution of one thousandth of that unit.

    >>> LatencyHistogram([1.0, 1.0, 1.0, 2.0, 30.0]).to_summary()
    {'p50': 1.0, 'p99': 30.0, 'max': 30.0}
    """

    def __init__(self, values: Iterable[float] = ()) -> None:
        self._histogram = HdrHistogram(1, _MAX_THOUSANDTHS, significant_figures=3)
        self._max_value = 0.0
        # Break the reference cycle with the encoder, or 230 KB await a full garbage collection.
        self._histogram.encoder.histogram = weakref.proxy(self._histogram)
        self.record_values(values)

    def __len__(self) -> int:
        return int(self._histogram.get_total_count())

    def record_values(self, values: Iterable[float]) -> None:
        value_array = np.fromiter(values, float)
        thousandths = np.rint(1000 * value_array).clip(0, _MAX_THOUSANDTHS).astype(int)
        unique_values, counts = np.unique(thousandths, return_counts=True)
        for value, count in zip(unique_values.tolist(), counts.tolist(), strict=True):
            self._histogram.record_value(value, count)
        self._max_value = float(value_array.max(initial=self._max_value))

    def merge_histogram(self, other: LatencyHistogram) -> None:
        self._histogram.add(other._histogram)
        self._max_value = max(self._max_value, other._max_value)

    def get_percentile(self, percentile: float) -> float | None:
        return self.get_percentiles([percentile]).get(percentile)

    def get_percentiles(self, percentiles: list[float]) -> dict[float, float]:
        """Return the value at each of `percentiles` (0 to 100), or {} if the histogram is empty."""
        thousandths = self._histogram.get_percentile_to_value_dict(percentiles) if len(self) else {}
        return {
            percentile: round(min(value / 1000, self._max_value), 3)
            for percentile, value in thousandths.items()
        }

    def to_summary(self) -> dict[str, float | None]:
        values = self.get_percentiles([50, 99, 100])
        return {"p50": values.get(50), "p99": values.get(99), "max": values.get(100)}

    def to_base64(self) -> str:
        """Return HdrHistogram's standard compressed encoding, with values in thousandths."""
        return str(self._histogram.encode().decode())
