"""The event log: every change to a run, numbered from 1 in commit order.

A reader's cursor stays valid when a backup is restored. After a restore, the numbers of the lost
events are reused, so a number alone does not identify an event. The new events have later
timestamps than all that were read before.

Each part of a defect is logged as `defect`, or as `ignored` if the defect is ignored at that time.
A label or a new prediction that changes this is followed by `excluded` or `included`.
"""

import functools
import json
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from linesim.archive import bulk
from linesim.archive.schema import events
from linesim.domain.records import Defect

DEFECT_EVENT_KINDS = ("defect", "included")
"""The kinds of event that publish a defect. An `included` one was ignored until then."""

_SELECT_LAST_NUMBER = select(func.max(events.c.number)).where(events.c.run == bindparam("run_id"))
_INSERT_EVENTS = bulk.prepare_insert(events, ("run", "number", "time", "kind", "defect", "detail"))
_SELECT_LATEST_EVENT = (
    select(events.c.number, events.c.time)
    .where(events.c.run == bindparam("run_id"), events.c.number <= bindparam("number"))
    .where(events.c.time <= bindparam("time"))
    .order_by(events.c.number.desc())
    .limit(1)
)


class Event(NamedTuple):
    kind: str
    defect: str | None = None
    detail: dict[str, object] | None = None


class EventCursor(NamedTuple):
    """The last event that was read from a run's log."""

    number: int = 0
    time: datetime = datetime.min


class EventPage(NamedTuple):
    events: list[tuple[int, Event]]
    """(number, event) pairs in log order."""
    defect_ids: list[str]
    """The distinct defects that `events` refer to."""
    cursor: EventCursor
    """The cursor from which to read the next page."""


def append_events(connection: Connection, run_id: str, new_events: Sequence[Event]) -> None:
    _insert_rows(
        connection,
        run_id,
        [
            (kind, defect_id, None if detail is None else json.dumps(detail))
            for kind, defect_id, detail in new_events
        ],
    )


def append_defect_events(
    connection: Connection, run_id: str, parts: Sequence[Defect], ignored_ids: Container[str]
) -> None:
    """Append a `defect` or `ignored` event for each of `parts`, faster than `append_events`."""
    rows: list[bulk.Row] = [
        (
            "ignored" if part.id in ignored_ids else "defect",
            part.id,
            _encode_revision(part.revision),
        )
        for part in parts
    ]
    _insert_rows(connection, run_id, rows)


@functools.lru_cache
def _encode_revision(revision: int) -> str:
    return json.dumps({"revision": revision})


def _insert_rows(connection: Connection, run_id: str, rows: list[bulk.Row]) -> None:
    """Number, timestamp and insert `rows` of kind, defect id and JSON detail."""
    if rows:
        now = bulk.format_time(datetime.now(UTC))
        _INSERT_EVENTS(
            connection,
            [
                (run_id, number, now, *row)
                for number, row in enumerate(rows, read_last_number(connection, run_id) + 1)
            ],
        )


def read_last_number(connection: Connection, run_id: str) -> int:
    return connection.scalar(_SELECT_LAST_NUMBER, {"run_id": run_id}) or 0


def read_events_after(
    connection: Connection, run_id: str, number: int, limit: int
) -> list[tuple[int, Event]]:
    """Return up to `limit` events that follow event `number`, as (number, event) pairs."""
    query = (
        select(*events.c["number", "kind", "defect", "detail"])
        .where(events.c.run == run_id, events.c.number > number)
        .order_by(events.c.number)
    )
    return [(row[0], Event(*row[1:])) for row in connection.execute(query.limit(limit))]


def read_event_details(
    connection: Connection, run_id: str, kind: str, max_number: int
) -> Sequence[Mapping[str, Any]]:
    """Return the detail of each event of `kind` up to event `max_number`, in log order."""
    query = select(events.c.detail).where(
        events.c.run == run_id, events.c.number <= max_number, events.c.kind == kind
    )
    return connection.scalars(query.order_by(events.c.number)).all()


def count_events(connection: Connection, run_id: str, kinds: Sequence[str], max_number: int) -> int:
    """Count the events of `kinds` up to event `max_number`, including those deleted by retention.

    Retention deletes only events of defects, so this subtracts the count of all other kinds.
    """
    query = select(func.count()).where(
        events.c.run == run_id, events.c.number <= max_number, events.c.kind.not_in(kinds)
    )
    return max_number - (connection.scalar(query) or 0)


def get_cursor(connection: Connection, run_id: str, number: int) -> EventCursor:
    """Return a cursor at event `number`, or at the preceding event if that one does not exist."""
    return rewind_cursor(connection, run_id, EventCursor(number, datetime.max))


def rewind_cursor(connection: Connection, run_id: str, cursor: EventCursor) -> EventCursor:
    """Return a cursor at the last event up to `cursor` that is still in the log."""
    row = connection.execute(_SELECT_LATEST_EVENT, {"run_id": run_id, **cursor._asdict()}).first()
    return EventCursor(*row) if row else EventCursor()


def read_event_page(
    connection: Connection,
    run_id: str,
    cursor: EventCursor,
    limit: int,
    max_backlog: int | None = None,
) -> EventPage:
    """Return up to `limit` events that follow `cursor`, which is first rewound if necessary.

    With `max_backlog`, all but that many of the newest events are skipped.
    """
    cursor = rewind_cursor(connection, run_id, cursor)
    skipped_number = read_last_number(connection, run_id) - max_backlog if max_backlog else 0
    entries = read_events_after(connection, run_id, max(cursor.number, skipped_number), limit)
    return EventPage(
        entries,
        list({event.defect for _, event in entries if event.defect}),
        get_cursor(connection, run_id, entries[-1][0]) if entries else cursor,
    )
