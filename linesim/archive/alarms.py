"""The alarms table: one row for each uninterrupted range of scan lines with one cause.

An alarm is open until the coverage is `ALARM_TIMEOUT_LINES` past its end, or the run ends. The
event log has one event when it opens and one when it closes, however long it lasts.
"""

from collections.abc import Sequence
from dataclasses import asdict

from sqlalchemy import Connection, bindparam, select

from linesim.archive import bulk, events, totals
from linesim.archive.schema import alarms
from linesim.archive.totals import ALARM_TIMEOUT_LINES
from linesim.domain.records import Alarm, AlarmCause, append_alarm

_MAX_LINE = 2**53
_SELECT_ALARMS = (
    select(*alarms.c["first_line", "end_line", "cause"])
    .where(alarms.c.run == bindparam("run_id"), alarms.c.end_line > bindparam("first"))
    .where(alarms.c.first_line + 0 < bindparam("end"))  # `+ 0` selects the index on `end_line`
)
_INSERT_ALARMS = bulk.prepare_insert(alarms, ("end_line", "run", "first_line", "cause"))
_UPDATE_END_LINES = bulk.prepare_update(alarms, ["end_line"])


def read_alarms(
    connection: Connection, run_id: str, first_line: int, end_line: int = _MAX_LINE
) -> list[Alarm]:
    """Return the alarms that overlap [`first_line`, `end_line`), unclipped and in web order."""
    parameters = {"run_id": run_id, "first": first_line, "end": end_line}
    rows = sorted(map(tuple, connection.execute(_SELECT_ALARMS, parameters).all()))
    return [Alarm(first, end, AlarmCause(cause)) for first, end, cause in rows]


def extend_alarms(
    connection: Connection, run_id: str, parts: Sequence[Alarm], added_lines: range
) -> list[Alarm]:
    """Store the scan lines of `parts` that follow the stored alarms of their cause; return those.

    `added_lines` are the scan lines by which the same commit has extended the coverage.
    """
    added_parts = _clip_parts(connection, run_id, parts) if parts else []
    stored = _read_open_alarms(connection, run_id, added_lines.start)
    merged = stored.copy()
    for part in added_parts:
        append_alarm(merged, part)
    opened = merged[len(stored) :]
    extended = [alarm for alarm, before in zip(merged, stored, strict=False) if alarm != before]
    for statement, rows in (_UPDATE_END_LINES, extended), (_INSERT_ALARMS, opened):
        statement(
            connection, [(row.end_line, run_id, row.first_line, str(row.cause)) for row in rows]
        )
    totals.add_to_totals(connection, run_id, added_parts)
    closed = [alarm for alarm in merged if alarm.end_line < added_lines.stop - ALARM_TIMEOUT_LINES]
    _append_alarm_events(connection, run_id, opened, is_active=True)
    _append_alarm_events(connection, run_id, closed, is_active=False)
    return added_parts


def close_alarms(connection: Connection, run_id: str, covered_line: int) -> None:
    """Log the end of all alarms that are open at `covered_line`, the end of the run's coverage."""
    open_alarms = _read_open_alarms(connection, run_id, covered_line)
    _append_alarm_events(connection, run_id, open_alarms, is_active=False)


def _read_open_alarms(connection: Connection, run_id: str, covered_line: int) -> list[Alarm]:
    return read_alarms(connection, run_id, covered_line - ALARM_TIMEOUT_LINES - 1)


def _clip_parts(connection: Connection, run_id: str, parts: Sequence[Alarm]) -> list[Alarm]:
    """Remove the stored scan lines, which a detector sends again after a restore or a restart."""
    end_lines = totals.read_totals(connection, run_id).end_lines
    clipped = []
    for part in parts:
        if (first_line := max(part.first_line, end_lines.get(part.cause, 0))) < part.end_line:
            clipped.append(Alarm(first_line, part.end_line, part.cause))
            end_lines[part.cause] = part.end_line
    return clipped


def _append_alarm_events(
    connection: Connection, run_id: str, changed_alarms: Sequence[Alarm], is_active: bool
) -> None:
    details = [asdict(alarm) | {"active": is_active} for alarm in changed_alarms]
    events.append_events(
        connection, run_id, [events.Event("alarm", None, item) for item in details]
    )
