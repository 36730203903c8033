"""The coverage table: every scan line of a run exactly once, as inspected or as a gap."""

from collections.abc import Iterable

from msgspec import to_builtins
from sqlalchemy import Connection, bindparam, func, select

from linesim.archive import alarms, bulk, events, totals
from linesim.archive.schema import stretches
from linesim.domain.records import Alarm, GapCause, LineRange, append_line_range

_IS_IN_RUN = stretches.c.run == bindparam("run_id")
_SELECT_RANGES = select(*stretches.c["first_line", "end_line", "gap_cause"]).where(_IS_IN_RUN)
_SELECT_LAST_RANGE = _SELECT_RANGES.order_by(stretches.c.first_line.desc()).limit(1)
_SELECT_ENCLOSING_START = select(func.max(stretches.c.first_line)).where(
    _IS_IN_RUN, stretches.c.first_line <= bindparam("first")
)
_SELECT_GAPS = _SELECT_RANGES.where(
    stretches.c.first_line >= _SELECT_ENCLOSING_START.correlate(None).scalar_subquery(),
    stretches.c.first_line < bindparam("end"),
    stretches.c.gap_cause.is_not(None),
).order_by(stretches.c.first_line)
_INSERT_RANGES = bulk.prepare_insert(stretches, ("run", "first_line", "end_line", "gap_cause"))
_UPDATE_END_LINE = bulk.prepare_update(stretches, ["end_line"])


def read_last_range(connection: Connection, run_id: str) -> LineRange:
    """Return the run's last range, or an empty one if it has none."""
    row = connection.execute(_SELECT_LAST_RANGE, {"run_id": run_id}).first()
    return LineRange(*row) if row else LineRange(0, 0)


def read_end_line(connection: Connection, run_id: str) -> int:
    """Return the number of scan lines that the run's coverage accounts for."""
    return read_last_range(connection, run_id).end_line


def read_gaps(
    connection: Connection, run_id: str, first_line: int, end_line: int
) -> list[LineRange]:
    """Return the gaps that overlap [`first_line`, `end_line`), unclipped."""
    rows = connection.execute(
        _SELECT_GAPS, {"run_id": run_id, "first": max(first_line, 0), "end": end_line}
    )
    return [LineRange(first, end, GapCause(cause)) for first, end, cause in rows.all()]


def read_gaps_and_alarms(
    connection: Connection, run_id: str, lines: range
) -> tuple[list[LineRange], list[Alarm]]:
    """Return the gaps and the alarms that overlap `lines`, unclipped.

    Scan lines that the detector has not reported yet are a `lost` gap. A reel that was changed
    while the web was stopped ends with some.
    """
    if not lines:
        return [], []
    arguments = connection, run_id, lines.start, lines.stop
    gaps = read_gaps(*arguments)
    if (end_line := read_end_line(connection, run_id)) < lines.stop:
        gaps.append(LineRange(end_line, lines.stop, GapCause.LOST))
    return gaps, alarms.read_alarms(*arguments)


def extend_coverage(
    connection: Connection, run_id: str, line_ranges: Iterable[LineRange]
) -> list[LineRange]:
    """Append the parts of `line_ranges` that are not yet covered, and return those parts.

    Scan lines that `line_ranges` skips are stored, and returned, as `lost` gaps.
    """
    last_stored = read_last_range(connection, run_id)
    added: list[LineRange] = []
    for line_range in line_ranges:
        next_line = added[-1].end_line if added else last_stored.end_line
        if line_range.first_line > next_line:
            added.append(LineRange(next_line, line_range.first_line, GapCause.LOST))
            next_line = line_range.first_line
        if line_range.end_line > next_line:
            added.append(LineRange(next_line, line_range.end_line, line_range.gap_cause))

    rows = [last_stored] if last_stored.end_line else []
    for line_range in added:
        append_line_range(rows, line_range)
    if last_stored.end_line and (extended := rows.pop(0)) != last_stored:
        _UPDATE_END_LINE(connection, [(extended.end_line, run_id, last_stored.first_line)])
    _INSERT_RANGES(
        connection,
        [
            (run_id, row.first_line, row.end_line, row.gap_cause and str(row.gap_cause))
            for row in rows
        ],
    )
    totals.add_to_totals(connection, run_id, added)
    gap_events = [events.Event("gap", detail=to_builtins(gap)) for gap in added if gap.gap_cause]
    events.append_events(connection, run_id, gap_events)
    return added
