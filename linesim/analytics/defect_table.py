"""A run's defects as in-memory columns.

Filtering, counting and mapping a million rows takes SQL about a second and NumPy a few
milliseconds. An SQL index for every query would instead slow down the line that writes the rows.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linesim.archive.paging import AnyRow
from linesim.archive.runs import Run

RowIndices = NDArray[np.intp]
Columns = dict[str, NDArray[Any]]

_TIE_BREAK_BITS = 20
_COLUMN_DTYPES: dict[str, Any] = {
    "id": object,  # not a list, which each full garbage collection would traverse
    "sort_key": np.int64,  # the end line and a CRC of the id: unique, and equal in every process
    "id_hash": np.int64,  # to look up a row
    "first_line": np.int64,
    "class": np.int32,  # an index into `classes`
    "is_labeled": np.bool_,
    "is_ignored": np.bool_,
    "reel": np.int32,
    "md_m": np.float64,
    **dict.fromkeys(("cd_mm", "x_px", "width_mm", "size_mm", "area_mm2", "confidence"), np.float32),
}


@dataclass(frozen=True, slots=True)
class DefectTable:
    """A snapshot of a run's defects. A user's label overrides the predicted class."""

    run: Run
    classes: Sequence[str]
    columns: Columns

    def __len__(self) -> int:
        return len(self["id"])

    def __getitem__(self, column_name: str) -> NDArray[Any]:
        return self.columns[column_name]

    def match_classes(self, class_names: Sequence[str]) -> NDArray[np.bool_]:
        """Return a mask of the rows whose class is in `class_names`."""
        return np.isin(self.classes, class_names).take(self["class"])

    def match_lines(self, lines: range) -> NDArray[np.bool_]:
        """Return a mask of the rows that overlap the scan lines `lines`."""
        if not lines:
            return np.zeros(len(self), bool)
        ends_after_start = self["sort_key"] >= (lines.start + 1) << _TIE_BREAK_BITS
        return (self["first_line"] < lines.stop) & ends_after_start

    def get_end_lines(self, row_indices: RowIndices | slice = slice(None)) -> NDArray[np.int64]:
        return np.asarray(self["sort_key"][row_indices] >> _TIE_BREAK_BITS)

    def get_extents_m(self, row_indices: RowIndices) -> NDArray[np.float64]:
        """Return where the rows begin and end in run meters, with shape (2, row count)."""
        lines = np.array([self["first_line"][row_indices], self.get_end_lines(row_indices)])
        return np.asarray(lines * self.run.settings.camera.lines_to_m(1)).round(6)

    def select_counted_rows(self, lines: range | None = None) -> RowIndices:
        """Return the rows that are not ignored and that overlap `lines`, by default any line."""
        is_selected = ~self["is_ignored"]
        if lines is not None:
            is_selected &= self.match_lines(lines)
        return np.flatnonzero(is_selected)

    def select_top_rows(self, column_name: str, row_indices: RowIndices, limit: int) -> RowIndices:
        """Return the `limit` of `row_indices` with the largest `column_name`, largest first."""
        if not limit:
            return row_indices[:0]
        keys = -self[column_name][row_indices]
        top = np.argpartition(keys, limit)[:limit] if len(row_indices) > limit else slice(None)
        return row_indices[top][keys[top].argsort(kind="stable")]


class DefectTableBuilder:
    """Accumulates rows from `queries.iter_table_pages` and `queries.read_table_rows`.

    The columns grow geometrically, so appending rarely copies them.
    """

    def __init__(self) -> None:
        self.row_count = 0
        self.class_codes: dict[str, int] = {}
        self._buffers = {name: np.empty(0, dtype) for name, dtype in _COLUMN_DTYPES.items()}

    def build_table(self, run: Run) -> DefectTable:
        return DefectTable(run, list(self.class_codes), self._get_columns())

    def append_rows(self, rows: Sequence[AnyRow]) -> None:
        self._write_rows(
            slice(self.row_count, self.row_count + len(rows)), self._convert_rows(rows), len(rows)
        )

    def upsert_rows(self, rows: Sequence[AnyRow]) -> None:
        """Replace the stored row of each defect in `rows`, or append one if there is none."""
        new_columns, hashes = self._convert_rows(rows), self._get_columns()["id_hash"]
        row_by_hash = {
            hashes[row]: row for row in np.flatnonzero(np.isin(hashes, new_columns["id_hash"]))
        }
        row_indices = np.array([row_by_hash.get(key, -1) for key in new_columns["id_hash"]])
        added_count = int(np.count_nonzero(is_new := row_indices < 0))
        row_indices[is_new] = self.row_count + np.arange(added_count)
        self._write_rows(row_indices, new_columns, added_count)

    def drop_pruned_rows(self, first_unlabeled_line: int | None) -> None:
        """Mirror retention: drop unlabeled rows that end before `first_unlabeled_line`.

        None drops all unlabeled rows.
        """
        columns = self._get_columns()
        is_kept = columns["is_labeled"]
        if first_unlabeled_line is not None:
            is_kept = is_kept | (columns["sort_key"] >= first_unlabeled_line << _TIE_BREAK_BITS)
        if not is_kept.all():
            self._buffers = {name: values[is_kept] for name, values in columns.items()}
            self.row_count = int(np.count_nonzero(is_kept))

    def _get_columns(self) -> Columns:
        return {name: buffer[: self.row_count] for name, buffer in self._buffers.items()}

    def _write_rows(
        self, destination: RowIndices | slice, new_columns: Columns, added_count: int
    ) -> None:
        row_count = self.row_count + added_count
        for name, values in self._get_columns().items():
            if row_count > len(self._buffers[name]):
                self._buffers[name] = np.empty(row_count + row_count // 2, values.dtype)
                self._buffers[name][: self.row_count] = values
            self._buffers[name][destination] = new_columns[name]
        self.row_count = row_count

    def _convert_rows(self, rows: Sequence[AnyRow]) -> Columns:
        end_lines, ids, predictions, labels, *numbers, is_ignored = zip(*rows, strict=True)
        first_line, reel, md_m, cd_mm, x_px, width_px, *sides_mm, area_mm2, confidence = np.array(
            numbers, float
        )
        tie_breaks = np.array([zlib.crc32(key.encode()) for key in ids]) % 2**_TIE_BREAK_BITS
        codes = [
            self.class_codes.setdefault(label or prediction, len(self.class_codes))
            for label, prediction in zip(labels, predictions, strict=True)
        ]
        return {
            "id": np.array(ids, object),
            "sort_key": np.array(end_lines) << _TIE_BREAK_BITS | tie_breaks,
            "id_hash": np.array(list(map(hash, ids))),
            "class": np.array(codes),
            "is_labeled": np.array(list(map(bool, labels))),
            "is_ignored": np.array(is_ignored),
            "first_line": first_line,
            "reel": reel,
            "md_m": md_m,
            "cd_mm": cd_mm,
            "x_px": x_px + width_px / 2,
            "width_mm": sides_mm[1],
            "size_mm": np.maximum(*sides_mm),
            "area_mm2": area_mm2,
            "confidence": confidence,
        }
