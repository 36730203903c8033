"""Filtering defects by class, position, size and confidence, and paginating them, newest first."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from linesim.analytics.defect_table import DefectTable, RowIndices
from linesim.archive.runs import Run
from linesim.domain.records import UNCLASSIFIED, UNKNOWN
from linesim.errors import InputError

Selection = tuple[DefectTable, RowIndices]

_MAX_SORT_KEY_DIGITS = 18  # fits in an int64
_MAX_LINE = 2**42  # beyond any run, and fits in a sort key


class DefectFilter(BaseModel):
    """A defect matches each reel and each range of positions that it overlaps."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True, extra="forbid")

    reel: int | None = Field(default=None, ge=1, le=10**9)
    classes: list[str] = Field(default=[], alias="class")
    """The user's label if there is one, otherwise the predicted class. Repeatable."""
    from_m: float | None = None
    """Along the web, from the start of the run."""
    to_m: float | None = None
    from_reel_m: float | None = None
    """Along the web, from the start of `reel`."""
    to_reel_m: float | None = None
    from_cd_mm: float | None = None
    """Across the web, from its left edge."""
    to_cd_mm: float | None = None
    min_size_mm: float | None = None
    """The longer side of the bounding box."""
    max_size_mm: float | None = None
    min_confidence: float | None = None
    max_confidence: float | None = None
    doubtful: bool = False
    """Only unlabeled defects that are unknown, unclassified or of low confidence."""
    labeled: bool | None = None
    """True for only the defects that a user has labeled, and false for only the others."""
    ignored: bool | None = None
    """True for only the defects of `classifier.ignore_classes`, and false for only the others."""

    @model_validator(mode="after")
    def _check_reel(self) -> Self:
        if self.reel is None and (self.from_reel_m, self.to_reel_m) != (None, None):
            raise ValueError("from_reel_m and to_reel_m need a reel")
        return self

    def compute_line_bounds(self, run: Run) -> tuple[float, float]:
        """Return where the selected web begins and ends, in scan lines, which may be fractional."""
        pixel_m = run.settings.camera.lines_to_m(1)
        first_line, end_line = 0.0, float(_MAX_LINE)
        if self.reel:
            reel_starts = run.timeline.reel_start_lines[self.reel - 1 : self.reel + 1]
            first_line, end_line, *_ = *reel_starts, _MAX_LINE, _MAX_LINE
        for origin_line, from_m, to_m in (
            (first_line, self.from_reel_m, self.to_reel_m),
            (0, self.from_m, self.to_m),
        ):
            if from_m is not None:
                first_line = max(first_line, round(origin_line + from_m / pixel_m, 3))
            if to_m is not None:
                end_line = min(end_line, round(origin_line + to_m / pixel_m, 3))
        return first_line, end_line

    def match_rows(self, table: DefectTable, doubtful_below: float = 0) -> NDArray[np.bool_]:
        """Return a mask of the matching rows. A confidence under `doubtful_below` counts as low."""
        is_match = table.match_classes(self.classes) if self.classes else np.ones(len(table), bool)
        first_line, end_line = self.compute_line_bounds(table.run)
        is_match &= table.match_lines(
            range(math.floor(first_line), math.ceil(end_line))
            if first_line <= end_line
            else range(0)
        )
        bounds = {
            "size_mm": (self.min_size_mm, self.max_size_mm),
            "confidence": (self.min_confidence, self.max_confidence),
        }
        with np.errstate(over="ignore"):  # a bound that overflows the column's dtype is infinite
            if self.from_cd_mm is not None:
                is_match &= table["cd_mm"] + table["width_mm"] / 2 >= self.from_cd_mm
            if self.to_cd_mm is not None:
                is_match &= table["cd_mm"] - table["width_mm"] / 2 <= self.to_cd_mm
            for column_name, (minimum, maximum) in bounds.items():
                if minimum is not None:
                    is_match &= table[column_name] >= minimum
                if maximum is not None:
                    is_match &= table[column_name] <= maximum
        if self.labeled is not None:
            is_match &= table["is_labeled"] == self.labeled
        if self.ignored is not None:
            is_match &= table["is_ignored"] == self.ignored
        if self.doubtful:
            is_match &= ~table["is_labeled"] & (
                table.match_classes([UNKNOWN, UNCLASSIFIED])
                | (table["confidence"] < doubtful_below)
            )
        return is_match

    def select_rows(self, table: DefectTable, doubtful_below: float = 0) -> RowIndices:
        return np.flatnonzero(self.match_rows(table, doubtful_below))


class Page(NamedTuple):
    ids: list[str]
    total: int
    next_cursor: str | None
    """Identifies the next page, even if defects are added. None on the last page."""


def paginate_defects(selections: Sequence[Selection], cursor: str | None, limit: int) -> Page:
    """Return up to `limit` defects after `cursor`. `selections` has the newest run first."""
    rows: list[tuple[DefectTable, int]] = []
    next_cursor = None
    for table, row_indices in _skip_to_cursor(selections, cursor) if cursor else selections:
        rows += [
            (table, row)
            for row in table.select_top_rows("sort_key", row_indices, limit + 1 - len(rows))
        ]
        if len(rows) > limit:
            last_table, last_row = rows[limit - 1]
            next_cursor = f"{last_table.run.id}.{last_table['sort_key'][last_row]}"
            break
    return Page(
        [table["id"][row] for table, row in rows[:limit]],
        sum(len(row_indices) for _, row_indices in selections),
        next_cursor,
    )


def _skip_to_cursor(selections: Sequence[Selection], cursor: str) -> list[Selection]:
    run_id, _, sort_key = cursor.rpartition(".")
    for index, (table, rows) in enumerate(selections):
        if (
            table.run.id == run_id
            and sort_key.isdecimal()
            and len(sort_key) <= _MAX_SORT_KEY_DIGITS
        ):
            return [
                (table, rows[table["sort_key"][rows] < int(sort_key)]),
                *selections[index + 1 :],
            ]
    raise InputError("cursor does not belong to this query; pass the previous page's `next`")
