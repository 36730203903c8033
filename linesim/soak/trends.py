"""The change of a measurement over a run."""

from collections.abc import Sequence
from statistics import median

_MIN_VALUE_COUNT = 4


def compute_end_medians(values: Sequence[float | None]) -> tuple[float, float] | None:
    """Return the medians of the first and last 10% of `values`, which are robust to outliers.

    None is a missing value. Return None if `values` are too few, or are all missing at one end.

    >>> compute_end_medians([1, 1, 9, *[2] * 24, 3, 3, 0])
    (1, 3)
    >>> print(compute_end_medians([1, 2, 3, 4, None]))
    None
    """
    count = max(len(values) // 10, 1)
    first, last = (
        [value for value in end if value is not None] for end in (values[:count], values[-count:])
    )
    has_trend = first and last and len(values) >= _MIN_VALUE_COUNT
    return (median(first), median(last)) if has_trend else None
