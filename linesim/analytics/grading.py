"""Grades pieces of web, which are reels or customer rolls, by their defects and coverage."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from linesim.analytics.defect_table import DefectTable, RowIndices
from linesim.config.grading import ReelGrade
from linesim.domain.intervals import LineSet
from linesim.domain.records import Alarm, Floats, Ints, LineRange

REJECT_GRADE = "reject"


class Pieces(NamedTuple):
    """Rectangles of web. The defect at `rows[i]` lies on the piece `piece_indices[i]`."""

    first_lines: Ints
    end_lines: Ints
    widths_m: Floats
    """0 where the web's width is unknown."""
    rows: RowIndices
    piece_indices: Ints
    """In ascending order."""


class GradeResult(TypedDict):
    grade: str
    tests: list[dict[str, Any]]
    """Each limit of the grade, with its measured `value` and whether it is `met`."""


class Grading(NamedTuple):
    """The result for one piece."""

    grade: str | None
    """The first grade whose tests all pass, or None for the reason in `ungraded_reason`."""
    ungraded_reason: str | None
    results: list[GradeResult]
    is_pruned: bool
    inspected_share: float
    degraded_share: float
    per_1000_m2: float | None

    def find_deciding_limit(self) -> dict[str, Any] | None:
        """Return the first failed test of the next better grade, or None if there is none."""
        deciding_limit = None
        for result in self.results if self.grade else ():
            if (test := next((test for test in result["tests"] if not test["met"]), None)) is None:
                break
            deciding_limit = {"grade": result["grade"], **test}
        return deciding_limit


class _Inspection:
    """How much of each piece was inspected, and the defect densities that follow from that."""

    def __init__(
        self, table: DefectTable, pieces: Pieces, gaps: Sequence[LineRange], alarms: Sequence[Alarm]
    ) -> None:
        self._table, self._pieces = table, pieces
        first_lines, end_lines, widths_m, rows, piece_indices = pieces
        gap_lines = LineSet(gaps)
        affected_lines = LineSet(
            [*gaps, *(alarm for alarm in alarms if alarm.cause.reduces_sensitivity)]
        )
        line_counts = end_lines - first_lines
        gap_counts = gap_lines.count_lines(first_lines, end_lines)
        degraded_counts = affected_lines.count_lines(first_lines, end_lines) - gap_counts
        self.inspected_shares = (line_counts - gap_counts) / np.maximum(line_counts, 1)
        self.degraded_shares = degraded_counts / np.maximum(line_counts, 1)
        self._areas_m2 = table.run.settings.camera.lines_to_m(1) * line_counts * widths_m
        tops = np.maximum(table["first_line"][rows], first_lines[piece_indices])
        self._is_in_gap = gap_lines.match_lines(tops)
        candidates = np.flatnonzero(self._is_in_gap)  # these begin in a gap
        tops = tops[candidates]
        bottoms = np.minimum(
            table.get_end_lines(rows[candidates]), end_lines[piece_indices[candidates]]
        )
        self._is_in_gap[candidates] = gap_lines.count_lines(tops, bottoms) == bottoms - tops
        self._piece_bounds = piece_indices.searchsorted(np.arange(len(first_lines) + 1))

    def compute_densities(self, is_counted: NDArray[np.bool_]) -> list[float | None]:
        """Return each piece's count per 1,000 m², or None if none of it was inspected.

        `is_counted` is a mask over `Pieces.rows`. The healthy part of a gap is still searched. Its
        defects do not belong to the inspected area, but the density is never less than that of all
        defects over the whole piece.
        """
        total_counts, inspected_counts = (
            np.diff(np.flatnonzero(mask).searchsorted(self._piece_bounds)).tolist()
            for mask in (is_counted, is_counted & ~self._is_in_gap)
        )
        return [
            round(1000 * max(inspected_count / share, total_count) / area_m2, 9)
            if share * area_m2
            else None
            for total_count, inspected_count, share, area_m2 in zip(
                total_counts,
                inspected_counts,
                self.inspected_shares.tolist(),
                self._areas_m2.tolist(),
                strict=True,
            )
        ]

    def evaluate_grade(self, grade: ReelGrade) -> list[GradeResult]:
        """Return the result of each piece."""
        minimum = grade.min_inspected_share
        results: list[GradeResult] = [
            {
                "grade": grade.name,
                "tests": [
                    {"min_inspected_share": minimum, "value": share, "met": share >= minimum}
                ],
            }
            for share in (self.inspected_shares - self.degraded_shares).round(12).tolist()
        ]
        for limit in grade.limits:
            is_counted = self._table["size_mm"] >= limit.min_size_mm
            if limit.classes:
                is_counted &= self._table.match_classes(limit.classes)
            densities, fields = (
                self.compute_densities(is_counted[self._pieces.rows]),
                limit.model_dump(),
            )
            for result, density in zip(results, densities, strict=True):
                is_met = density is not None and density <= limit.max_per_1000_m2
                result["tests"].append(fields | {"value": density, "met": is_met})
        return results


def grade_pieces(
    table: DefectTable,
    pieces: Pieces,
    gaps: Sequence[LineRange],
    alarms: Sequence[Alarm],
    grades: Sequence[ReelGrade],
    class_error: str | None,
) -> list[Grading]:
    """Return the grading of each piece. `class_error` reports an unknown class in `grades`."""
    inspection = _Inspection(table, pieces, gaps, alarms)
    densities = inspection.compute_densities(np.ones(len(pieces.rows), bool))
    gradings = []
    for index, results in enumerate(zip(*map(inspection.evaluate_grade, grades), strict=True)):
        is_pruned = table.run.pruned_line > int(pieces.first_lines[index])
        ungraded_reason = class_error
        if is_pruned:
            ungraded_reason = "its defects have been deleted"
        elif not inspection.inspected_shares[index]:
            ungraded_reason = "it was not inspected"
        elif not pieces.widths_m[index]:
            ungraded_reason = "the web's width is unknown"
        passed = (
            result["grade"] for result in results if all(test["met"] for test in result["tests"])
        )
        gradings.append(
            Grading(
                grade=None if ungraded_reason else next(passed, REJECT_GRADE),
                ungraded_reason=ungraded_reason,
                results=[] if is_pruned or class_error else list(results),
                is_pruned=is_pruned,
                inspected_share=round(float(inspection.inspected_shares[index]), 9),
                degraded_share=round(float(inspection.degraded_shares[index]), 9),
                per_1000_m2=None if is_pruned else densities[index],
            )
        )
    return gradings
