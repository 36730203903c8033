"""Detects a storm: a defect density several times that of the preceding web."""

from collections import deque
from dataclasses import dataclass

_DENSITY_RATIO = 5
_MIN_DEFECT_COUNT = 30
_BASELINE_PRIOR_COUNT = 10  # added to the baseline, so that a short or clean one raises no storm
_MAX_SAMPLE_COUNT = 1800


@dataclass(slots=True)
class _Sample:
    first_line: int
    inspected_line_count: int
    defect_count: int
    is_storm: bool = False


class StormDetector:
    """Compares the density of the newest `_MIN_DEFECT_COUNT` defects with the earlier samples'.

    Storms are excluded from that baseline. One that lasts for all samples becomes the baseline.

    >>> detector = StormDetector()
    >>> [detector.add_sample(100 * i, 100, count) for i, count in enumerate([20, 20, 300, 20, 20])]
    [None, None, 200, None, None]
    """

    def __init__(self) -> None:
        self._samples = deque[_Sample](maxlen=_MAX_SAMPLE_COUNT)

    def add_sample(
        self, first_line: int, inspected_line_count: int, defect_count: int
    ) -> int | None:
        """Add the next range of web, of which at least one scan line must be inspected.

        If it is in a storm, return the first scan line of the samples that show this.
        """
        self._samples.append(_Sample(first_line, inspected_line_count, defect_count))
        earlier = list(self._samples)
        recent = [earlier.pop()]
        while earlier and _count_defects(recent) < _MIN_DEFECT_COUNT:
            recent.append(earlier.pop())
        baseline = [sample for sample in earlier if not sample.is_storm]
        if not baseline:
            return None
        baseline_count = _count_defects(baseline) + _BASELINE_PRIOR_COUNT
        min_density = _DENSITY_RATIO * baseline_count / _count_lines(baseline)
        if any(
            _count_defects(part) < min_density * _count_lines(part) for part in (recent, recent[:1])
        ):
            return None
        for sample in recent:
            sample.is_storm = True
        return recent[-1].first_line


def _count_defects(samples: list[_Sample]) -> int:
    return sum(sample.defect_count for sample in samples)


def _count_lines(samples: list[_Sample]) -> int:
    return sum(sample.inspected_line_count for sample in samples)
