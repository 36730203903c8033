"""The geometry of slitting: lanes across the web, sets along it, and the rolls that defects touch.

Every interval is half-open, so a defect that ends exactly at a cut touches only one side of it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from linesim.domain.records import Floats, Ints
from linesim.errors import InputError

MAX_LANES = 500
MAX_ROLLS = 10_000
MAX_ROLL_DEFECTS = 5_000_000
"""The limit on the sum of the rolls' defect counts."""

_MAX_WIDTH_MM = 1e6
_MIN_ROLL_LENGTH_M, _MAX_ROLL_LENGTH_M = 0.01, 1e9  # the minimum is the largest pixel


@dataclass(frozen=True, slots=True)
class SlitPattern:
    """`trim_mm` is cut off the left edge. The web to the right of the last lane is also trim."""

    widths_mm: tuple[float, ...]
    trim_mm: float = 0
    roll_length_m: float | None = None
    """None means that the whole reel is one set."""

    def __post_init__(self) -> None:
        if len(self.widths_mm) > MAX_LANES:
            raise InputError(
                f"slit_widths_mm has {len(self.widths_mm):,} lanes; specify at most {MAX_LANES}"
            )
        for width_mm in self.widths_mm:
            _check_range("slit_widths_mm", width_mm, 1, _MAX_WIDTH_MM)
        _check_range("trim_mm", self.trim_mm, 0, _MAX_WIDTH_MM)
        if self.roll_length_m is not None:
            _check_range(
                "roll_length_m", self.roll_length_m, _MIN_ROLL_LENGTH_M, _MAX_ROLL_LENGTH_M
            )

    @classmethod
    def parse(cls, widths_text: str, trim_mm: float, roll_length_m: float | None) -> Self:
        try:
            widths_mm = tuple(map(float, widths_text.split(",")))
        except ValueError:
            raise InputError(
                f"slit_widths_mm is {widths_text[:100]!r}; "
                "specify numbers separated by commas, such as 1200,800"
            ) from None
        return cls(widths_mm, trim_mm, roll_length_m)

    def compute_lane_bounds_mm(self) -> Floats:
        """Return the position of each knife, from the web's left edge.

        >>> SlitPattern((1200, 800), trim_mm=25).compute_lane_bounds_mm().tolist()
        [25.0, 1225.0, 2025.0]
        """
        return np.cumsum([self.trim_mm, *self.widths_mm], dtype=float).round(6)

    def compute_set_bounds(self, line_count: int, line_pitch_m: float) -> Ints:
        """Return the number of scan lines that are unwound before each set, and after the last.

        >>> SlitPattern((500,), roll_length_m=40).compute_set_bounds(100_000, 0.001).tolist()
        [0, 40000, 80000, 100000]
        """
        roll_lines = self.roll_length_m / line_pitch_m if self.roll_length_m else line_count
        set_count = math.ceil((line_count - 0.5) / roll_lines)  # no set is rounded to 0 scan lines
        if (roll_count := set_count * len(self.widths_mm)) > MAX_ROLLS:
            raise InputError(
                f"roll_length_m of {self.roll_length_m:g} gives {roll_count:,} rolls, "
                f"over the limit of {MAX_ROLLS:,}; increase it"
            )
        starts = np.floor(np.arange(set_count) * roll_lines + 0.5).astype(np.int64)
        return np.append(starts, line_count)


class Spans(NamedTuple):
    """For each defect, the half-open range of the indices of the lanes or sets that it touches."""

    starts: Ints
    stops: Ints


def find_spans(bounds: Floats | Ints, lows: Floats | Ints, highs: Floats | Ints) -> Spans:
    """Return the intervals between adjacent `bounds` that each [`lows`, `highs`) overlaps.

    >>> spans = find_spans(np.array([10, 20, 30]), np.array([0, 15, 19]), np.array([10, 20, 99]))
    >>> spans.starts.tolist(), spans.stops.tolist()
    ([0, 0, 0], [0, 1, 2])
    """
    return Spans(bounds[1:].searchsorted(lows, "right"), bounds[:-1].searchsorted(highs, "left"))


def assign_defects(sets: Spans, lanes: Spans, lane_count: int) -> tuple[Ints, Ints]:
    """Return a defect index and a roll index for each roll that a defect touches.

    Rolls are indexed by set, then by lane. The pairs are sorted by roll, then by defect.
    """
    lane_counts = lanes.stops - lanes.starts
    roll_counts = (sets.stops - sets.starts) * lane_counts
    if (pair_count := int(roll_counts.sum())) > MAX_ROLL_DEFECTS:
        raise InputError(
            f"the rolls would list {pair_count:,} defects, over the limit of "
            f"{MAX_ROLL_DEFECTS:,}; increase slit_widths_mm or roll_length_m"
        )
    defects = np.repeat(np.arange(len(roll_counts)), roll_counts)
    offsets = np.arange(pair_count) - (roll_counts.cumsum() - roll_counts)[defects]
    set_offsets, lane_offsets = np.divmod(offsets, lane_counts[defects])
    rolls = (sets.starts[defects] + set_offsets) * lane_count + lanes.starts[defects] + lane_offsets
    order = rolls.argsort(kind="stable")
    return defects[order], rolls[order]


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(
            f"{name} has the value {value:g}; specify a number from {minimum:g} to {maximum:,.0f}"
        )
