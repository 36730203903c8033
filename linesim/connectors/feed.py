"""Reads the event logs of a line's runs, from a cursor for each."""

from collections.abc import Iterable
from datetime import datetime

from linesim.archive import connectors, events, export, runs
from linesim.archive.database import Archive, Connection
from linesim.archive.events import EventCursor, get_cursor, read_event_page, rewind_cursor
from linesim.connectors.records import FeedEvent, convert_event
from linesim.services.run_registration import is_run_live


class EventFeed:
    """Reads every run from its first event, once the line has announced the run."""

    def __init__(self, archive: Archive, connector_name: str, line_name: str) -> None:
        self._archive = archive
        self._runs = dict[str, runs.Run]()
        with archive.read() as connection:
            self._stored_cursors = connectors.load_cursors(connection, connector_name, line_name)
            self._cursor_times: dict[str, datetime] = {}
            """The latest timestamp that the cursor of each run has had."""
            for run_id, number in self._stored_cursors.items():
                if number > events.read_last_number(connection, run_id):
                    self._stored_cursors[run_id] = number = 0  # it was saved just after a restore
                self._cursor_times[run_id] = get_cursor(connection, run_id, number).time
            self.cursors = {
                run_id: number
                for run_id, number in self._stored_cursors.items()
                if _needs_reading(connection, run_id, number)
            }
            """The number of the last event read, by run ID, oldest run first."""
        self.backlog = 0
        """The number of unread events."""

    def read_events(self, current_run_id: str | None, limit: int) -> list[FeedEvent]:
        """Read up to `limit` log entries of the oldest run that has a backlog.

        The cursor advances only after the transaction has ended, so an error loses no events.
        """
        with self._archive.read() as connection:
            if (
                current_run_id
                and current_run_id not in self.cursors
                and runs.has_run(connection, current_run_id)
            ):
                self.cursors[current_run_id] = self.get_event_number(current_run_id)
            self._rewind_cursors(connection)
            backlogs = {
                run_id: events.read_last_number(connection, run_id) - number
                for run_id, number in self.cursors.items()
            }
            self.backlog = sum(backlogs.values())
            if not (limit and self.backlog):
                return []
            run = self.load_run(
                connection, next(run_id for run_id, count in backlogs.items() if count)
            )
            cursor = EventCursor(self.cursors[run.id], datetime.max)  # rewound above
            page = read_event_page(connection, run.id, cursor, limit)
            defects = {
                record["id"]: record
                for record in export.read_defect_records(connection, page.defect_ids)
                if not record["ignored"]
            }
            feed_events = [
                feed_event
                for number, event in page.events
                for feed_event in convert_event(connection, run, number, event, defects)
            ]
        self._cursor_times[run.id] = max(
            page.cursor.time, self._cursor_times.get(run.id, datetime.min)
        )
        self.backlog -= page.cursor.number - cursor.number
        self.cursors[run.id] = page.cursor.number
        return feed_events

    def get_event_number(self, run_id: str) -> int:
        """Return the number of the last event read from `run_id`, by this or an earlier process."""
        return self.cursors.get(run_id, self._stored_cursors.get(run_id, 0))

    def load_run(self, connection: Connection, run_id: str) -> runs.Run:
        """Return the run, and refresh its cached copy."""
        cached = self._runs.get(run_id)
        self._runs[run_id] = (
            runs.refresh_run(connection, cached) if cached else runs.load_run(connection, run_id)
        )
        return self._runs[run_id]

    def get_cursors_before(self, pending_events: Iterable[FeedEvent]) -> dict[str, int]:
        """Return the cursors from which all of `pending_events` would be read again."""
        cursors = dict(self.cursors)
        for event in pending_events:
            if event.run.id in cursors:
                cursors[event.run.id] = min(cursors[event.run.id], event.number - 1)
        return cursors

    def _rewind_cursors(self, connection: Connection) -> None:
        """Move each cursor back over the events that a restore from a backup has removed."""
        for run_id, number in list(self.cursors.items()):
            cursor = EventCursor(number, self._cursor_times.get(run_id, datetime.min))
            self.cursors[run_id] = rewind_cursor(connection, run_id, cursor).number
            if not self.cursors[run_id] and not runs.has_run(connection, run_id):
                del self.cursors[run_id]
                self._stored_cursors.pop(run_id, None)


def _needs_reading(connection: Connection, run_id: str, number: int) -> bool:
    """Return whether an earlier run has, or can still get, events after event `number`.

    An open run was either abandoned, and ends when the next one starts, or is live. A live run is
    read only once the line announces it, because it may belong to another line of the same name.
    """
    if runs.has_ended(connection, run_id):
        return number < events.read_last_number(connection, run_id)
    return not is_run_live(runs.load_run(connection, run_id))
