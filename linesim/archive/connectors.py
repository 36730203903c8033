"""The connectors' persistent state: their event-log cursors and the outcomes of marker commands."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from linesim.archive.schema import cursors, defects, marks, runs


class Mark(NamedTuple):
    """A row of the `marks` table."""

    run: str
    number: int
    defect: str
    first_line: int
    margin_m: float
    plc_margin_m: float | None
    missed: bool


class MarkStatistics(NamedTuple):
    last_number: int = 0
    command_count: int = 0
    missed_count: int = 0
    min_margin_m: float | None = None


def load_cursors(connection: Connection, connector: str, line_name: str) -> dict[str, int]:
    """Return the last event number that `connector` processed, by run id, oldest run first."""
    query = (
        select(cursors.c.run, cursors.c.number)
        .join(runs)
        .where(cursors.c.connector == connector, runs.c.line == line_name)
    )
    return dict(connection.execute(query.order_by(runs.c.started)).all())


def save_cursors(connection: Connection, connector: str, numbers: Mapping[str, int]) -> None:
    """Insert or update the cursors of `connector`. `numbers` maps run ids to event numbers."""
    for run_id, number in numbers.items():
        update = cursors.update().where(cursors.c.connector == connector, cursors.c.run == run_id)
        if not connection.execute(update.values(number=number)).rowcount:
            connection.execute(
                cursors.insert().values(connector=connector, run=run_id, number=number)
            )


def count_defects_after(connection: Connection, run_id: str, line: int) -> int:
    """Count the defects that end after scan line `line`, unless they are ignored."""
    query = select(func.count()).where(
        defects.c.run == run_id, defects.c.end_line > line, ~defects.c.ignored
    )
    return connection.scalar(query) or 0


def add_marks(connection: Connection, new_marks: Sequence[Mark]) -> None:
    """Insert `new_marks`, replacing any rows left by a commit whose outcome was unknown."""
    for run_id in {mark.run for mark in new_marks}:
        min_number = min(mark.number for mark in new_marks if mark.run == run_id)
        connection.execute(
            marks.delete().where(marks.c.run == run_id, marks.c.number >= min_number)
        )
    if new_marks:
        connection.execute(marks.insert(), [mark._asdict() for mark in new_marks])


def has_plc(connection: Connection, run_id: str) -> bool:
    """Return whether a PLC has acknowledged any marker command of the run."""
    query = select(marks.c.number).where(marks.c.run == run_id, marks.c.plc_margin_m.is_not(None))
    return connection.scalar(query.limit(1)) is not None


def update_mark_statistics(
    connection: Connection, run_id: str, from_line: int, previous: MarkStatistics
) -> MarkStatistics:
    """Return `previous` plus the newer commands that start at or after scan line `from_line`."""
    query = select(
        func.max(marks.c.number),
        func.count(),
        func.count(case((marks.c.missed, 1))),
        func.min(func.coalesce(marks.c.plc_margin_m, marks.c.margin_m)),
    ).where(
        marks.c.run == run_id,
        marks.c.number > previous.last_number,
        marks.c.first_line >= from_line,
    )
    last_number, command_count, missed_count, min_margin_m = connection.execute(query).one()
    if not command_count:
        return previous
    return MarkStatistics(
        last_number,
        previous.command_count + command_count,
        previous.missed_count + missed_count,
        min_margin_m if previous.min_margin_m is None else min(min_margin_m, previous.min_margin_m),
    )
