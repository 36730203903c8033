"""How defects are distributed over a range of web, and how much of each part was inspected.

The bins have round sizes and begin at multiples of them, so they stay in place while a map pans.
"""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from linesim.analytics.defect_table import DefectTable, RowIndices
from linesim.analytics.maps import MAX_MARKS
from linesim.archive import queries
from linesim.archive.database import Archive
from linesim.domain.intervals import LineSet
from linesim.domain.records import Alarm, Ints, LineRange

_MAX_TREND_BINS = 120
_MAX_PROFILE_BINS = 50
_WIDTH_SAMPLE_COUNT = 20
_EPSILON_M = 1e-6  # keeps a streak that ends on a bound out of the next bin


class Histogram(TypedDict):
    """Each defect counts in the bin of its center, after clipping to the range."""

    bin_size: float
    bounds: list[float]
    """One more than there are bins. The first bin and the last may be partial."""
    counts: dict[str, list[int]]
    """By class."""
    uninspected_shares: list[float]
    degraded_shares: list[float]
    """Inspected under an alarm that reduces sensitivity."""


class Distributions(TypedDict):
    width_mm: float
    """Spans the web and the defects' centers."""
    trend: Histogram
    """Along the web, in meters from the start of the run."""
    profile: Histogram
    """Across the web, in millimeters from its left edge."""
    density: list[list[int]] | None
    """The count in each bin of `trend` and of `profile`, if not every defect has a mark.

    A streak counts along its whole length.
    """


def compute_distributions(
    archive: Archive,
    table: DefectTable,
    rows: RowIndices,
    lines: range,
    gaps: Sequence[LineRange],
    alarms: Sequence[Alarm],
    from_cd_mm: float | None = None,
    to_cd_mm: float | None = None,
) -> Distributions:
    """Bin the defects at `rows`. They, `gaps` and `alarms` overlap the scan lines `lines`."""
    camera = table.run.settings.camera
    pixel_m = camera.lines_to_m(1)
    along = _Bins(lines.start * pixel_m, lines.stop * pixel_m, _MAX_TREND_BINS)
    bound_lines = np.round(along.bounds / pixel_m).astype(np.int64)
    with archive.read() as connection:
        sample_lines = np.linspace(lines.start, lines.stop, _WIDTH_SAMPLE_COUNT, dtype=int).tolist()
        samples_px = queries.read_web_widths_px(connection, table.run.id, sample_lines)
    widths_px = [width or camera.width_px for width in samples_px]
    widths_mm = camera.pixel_mm * np.interp(bound_lines, sample_lines, widths_px)
    cd_mm = table["cd_mm"][rows]
    width_mm = float(max(widths_mm.max(), cd_mm.max(initial=0)))
    range_mm = from_cd_mm or 0, width_mm if to_cd_mm is None else to_cd_mm
    low_mm, high_mm = np.clip(range_mm, 0, width_mm).tolist()
    across = _Bins(low_mm, high_mm, _MAX_PROFILE_BINS)
    counts, density = _count_defects(table, rows, along, across, across.find_indices(cd_mm))

    # Scan line counts by bin along the web. Across it, they count only where the web reaches.
    totals = np.diff(bound_lines)
    degrading = [alarm for alarm in alarms if alarm.cause.reduces_sensitivity]
    uninspected, affected = (
        line_set.count_lines(bound_lines[:-1], bound_lines[1:])
        for line_set in (LineSet(gaps), LineSet([*gaps, *degrading]))
    )
    inspected, degraded = totals - uninspected, affected - uninspected
    has_web = across.bounds[:-1, None] < np.maximum(widths_mm[:-1], widths_mm[1:])
    return {
        "width_mm": width_mm,
        "trend": _build_histogram(table, along, counts.sum(axis=2), totals, inspected, degraded),
        "profile": _build_histogram(
            table, across, counts.sum(axis=1), totals.sum(), has_web @ inspected, has_web @ degraded
        ),
        "density": density.tolist() if len(rows) > MAX_MARKS else None,
    }


def _count_defects(
    table: DefectTable, rows: RowIndices, along: _Bins, across: _Bins, across_indices: Ints
) -> tuple[Ints, Ints]:
    """Return the counts by (class, along, across), and the density by (along, across)."""
    along_indices = along.find_indices(table["md_m"][rows])
    streaks = np.flatnonzero(table["size_mm"][rows] > 1000 * along.size)
    extents_m = table.get_extents_m(rows[streaks]).clip(along.bounds[0], along.bounds[-1])
    along_indices[streaks] = along.find_indices(extents_m.mean(axis=0))
    shape = len(table.classes), len(along), len(across)
    cells = (table["class"][rows] * shape[1] + along_indices) * shape[2] + across_indices
    counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)

    # Each streak adds 1 from its first bin to its last, except to that of its center.
    first_indices = along.find_indices(extents_m[0] + _EPSILON_M)
    last_indices = along.find_indices(extents_m[1] - _EPSILON_M)
    centers, changes = along_indices[streaks], np.zeros((len(along) + 1, len(across)), np.int64)
    for starts, stops in (first_indices, centers), (centers + 1, last_indices + 1):
        np.add.at(changes, (starts, across_indices[streaks]), 1)
        np.add.at(changes, (stops, across_indices[streaks]), -1)
    return counts, counts.sum(axis=0) + changes.cumsum(axis=0)[:-1]


def _build_histogram(
    table: DefectTable, bins: _Bins, counts: Ints, totals: Ints, inspected: Ints, degraded: Ints
) -> Histogram:
    """`counts` are by class and bin. The other arrays are numbers of scan lines by bin."""
    class_counts = sorted(zip(table.classes, counts.tolist(), strict=True))
    return {
        "bin_size": bins.size,
        "bounds": bins.bounds.round(6).tolist(),
        "counts": {name: bin_counts for name, bin_counts in class_counts if any(bin_counts)},
        "uninspected_shares": ((totals - inspected) / np.maximum(totals, 1)).tolist(),
        "degraded_shares": (degraded / np.maximum(totals, 1)).tolist(),
    }


class _Bins:
    """Divides [`low`, `high`] at the multiples of a round size, into about `max_count` or fewer.

    >>> bins = _Bins(15, 50, 4)
    >>> bins.bounds.tolist(), bins.find_indices(np.array([0, 19, 20, 50])).tolist()
    ([15.0, 20.0, 30.0, 40.0, 50.0], [0, 0, 1, 3])
    """

    def __init__(self, low: float, high: float, max_count: int) -> None:
        high = max(low, high)
        min_size = max((high - low) / max_count, 1e-3)
        power = 10.0 ** math.floor(math.log10(min_size))
        self.size = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_size)
        self._first_multiple = math.floor(round(low / self.size, 6))
        inner_multiples = np.arange(self._first_multiple + 1, round(high / self.size, 6))
        self.bounds: NDArray[np.float64] = np.r_[low, inner_multiples * self.size, high]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def find_indices(self, values: NDArray[np.floating]) -> Ints:
        """Return the bin of each value, or the nearest bin. Division is faster than a search."""
        indices = values / self.size
        indices -= self._first_multiple
        return indices.clip(0, len(self) - 1, out=indices).astype(np.int64)
