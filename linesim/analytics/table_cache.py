"""A cached `DefectTable` that is updated incrementally from the event log."""

import threading

from linesim.analytics.defect_table import DefectTable, DefectTableBuilder
from linesim.archive import queries, runs
from linesim.archive.database import Archive, Connection
from linesim.archive.events import EventCursor, get_cursor, read_event_page, rewind_cursor
from linesim.archive.paging import AnyRow

_PAGE_SIZE = 4000  # events
_MIN_RELOAD_BACKLOG = 40_000  # events


class DefectTableCache:
    """Thread-safe. The initial load skips the defects that end before scan line `from_line`."""

    def __init__(self, archive: Archive, run_id: str, from_line: int = 0) -> None:
        self._archive, self._run_id, self._from_line = archive, run_id, from_line
        self._lock = threading.Lock()
        self._builder = DefectTableBuilder()
        self._cursor: EventCursor | None = None
        self._cached: tuple[AnyRow, DefectTable] | None = None

    def read_table(self) -> DefectTable:
        """Return the archive's current state. The first call reads the whole run."""
        with self._lock:
            while True:
                with self._archive.read() as connection:
                    state = queries.read_run_state(connection, self._run_id)
                    if (
                        self._cached
                        and self._cached[0] == state
                        and self._has_all_reels(connection)
                    ):
                        return self._cached[1]
                    run = runs.load_run(connection, self._run_id)  # raises if `state` is None
                    assert state
                    if self._apply_events(connection, state.last_event_number):
                        self._builder.drop_pruned_rows(state.first_unlabeled_line)
                        self._cached = state, self._builder.build_table(run)
                        return self._cached[1]
                    cursor = get_cursor(connection, self._run_id, state.last_event_number)
                builder = DefectTableBuilder()  # a failed reload must leave the old rows intact
                for rows in queries.iter_table_pages(self._archive, self._run_id, self._from_line):
                    builder.append_rows(rows)
                self._builder, self._cursor = builder, cursor

    def _has_all_reels(self, connection: Connection) -> bool:
        """With an encoder, a reel's start is located after its command, and without an event."""
        assert self._cached
        run = self._cached[1].run
        return runs.refresh_run(connection, run).timeline.reels == run.timeline.reels

    def _apply_events(self, connection: Connection, last_event_number: int) -> bool:
        """Apply the events after the cursor. Return False if a reload is necessary or faster."""
        max_backlog = max(self._builder.row_count // 4, _MIN_RELOAD_BACKLOG)
        if self._cursor is None or last_event_number - self._cursor.number > max_backlog:
            return False
        if rewind_cursor(connection, self._run_id, self._cursor) != self._cursor:
            return False  # restored from a backup, so some rows no longer exist
        while (page := read_event_page(connection, self._run_id, self._cursor, _PAGE_SIZE)).events:
            rows = queries.read_table_rows(connection, page.defect_ids)
            labeled_ids = {event.defect for _, event in page.events if event.kind == "label"}
            if labeled_ids and labeled_ids - {row.id for row in rows}:
                return False  # retention has deleted a defect that is cached with a label
            if rows:
                self._builder.upsert_rows(rows)
            self._cursor = page.cursor
        return True
