"""One client's server-sent events.

Each client reads the event log from its own cursor, so a slow client delays no other. All clients
share the status.
"""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Sequence
from typing import Any

from fastapi.concurrency import run_in_threadpool
from fastapi.sse import format_sse_event

from linesim.archive import events, runs
from linesim.archive.events import Event, EventCursor, get_cursor, read_event_page
from linesim.archive.export import read_defect_records
from linesim.console.context import ConsoleContext
from linesim.errors import InputError
from linesim.timeline.reels import ReelStart, split_by_reel
from linesim.util.timing import read_clock

_POLL_INTERVAL_S = 0.1
_LOG_INTERVAL_S = 0.25
_STATUS_INTERVAL_S = 0.5
_PAGE_SIZE = 500
_MAX_NUMBER_DIGITS = 15
_REEL_EVENT_KINDS = ("reel", "gap", "alarm")


class EventStream:
    def __init__(
        self,
        context: ConsoleContext,
        last_event_id: str | None,
        *,
        with_log: bool,
        with_previews: bool,
        max_backlog: int | None,
    ) -> None:
        """Start after `last_event_id`, or at the end of the current run's log if it is None.

        With `max_backlog`, each read skips all but that many of the newest events.
        """
        self._context = context
        self._with_log, self._max_backlog = with_log, max_backlog
        self._preview_client = context.line_client if with_previews else None
        self._run_id, self._cursor = context.get_current_run_id(), EventCursor()
        with context.archive.read() as connection:
            if last_event_id:
                self._run_id, _, number = last_event_id.rpartition(":")
                if not (
                    number.isdecimal()
                    and len(number) <= _MAX_NUMBER_DIGITS
                    and runs.has_run(connection, self._run_id)
                ):
                    raise InputError(f"expected an event id as RUN:NUMBER, got {last_event_id}")
                self._cursor = get_cursor(connection, self._run_id, int(number))
            elif self._run_id:
                self._cursor = get_cursor(
                    connection, self._run_id, events.read_last_number(connection, self._run_id)
                )

    async def iter_chunks(self) -> AsyncIterator[bytes]:
        """Yield encoded events until the console closes, and then the run's final status."""
        log_read_s = status_sent_s = -math.inf
        preview_number = 0
        while not self._context.closing.is_set():
            if read_clock() >= status_sent_s + _STATUS_INTERVAL_S:
                status_sent_s = read_clock()
                status = await run_in_threadpool(self._context.read_shared_status)
                yield _encode_event("status", status)
            client = self._preview_client
            for number, preview in client.request_previews(preview_number) if client else ():
                preview_number = number
                yield _encode_event("preview", preview)
            if self._with_log and read_clock() >= log_read_s + _LOG_INTERVAL_S:
                yield b"".join(page := await run_in_threadpool(self._read_log_page))
                if len(page) == _PAGE_SIZE:
                    continue
                log_read_s = read_clock()
            await asyncio.sleep(_POLL_INTERVAL_S)
        yield _encode_event("status", await run_in_threadpool(self._context.read_status))

    def _read_log_page(self) -> list[bytes]:
        """Return the next encoded events, and switch to the current run at the end of a log."""
        current_run_id = self._context.get_current_run_id()
        if (run_id := self._run_id) is None:
            self._run_id = current_run_id
            return []
        with self._context.archive.read() as connection:
            page = read_event_page(connection, run_id, self._cursor, _PAGE_SIZE, self._max_backlog)
            defects = {
                record["id"]: record for record in read_defect_records(connection, page.defect_ids)
            }
            needs_reels = any(event.kind in _REEL_EVENT_KINDS for _, event in page.events)
            reels = runs.load_run(connection, run_id).timeline.reels if needs_reels else []
        self._cursor = page.cursor
        if not page.events and current_run_id != run_id:
            self._run_id, self._cursor = current_run_id, EventCursor()
        return [
            _encode_event(event.kind, defects[event.defect], f"{run_id}:{number}")
            if event.defect
            else _encode_run_event(event, run_id, number, reels)
            for number, event in page.events
            if event.defect is None or event.defect in defects
        ]


def _encode_run_event(event: Event, run_id: str, number: int, reels: Sequence[ReelStart]) -> bytes:
    """Encode an event with the fields of its reel. A gap becomes one event for each reel.

    Only the last of those has the id, so that a client that resumes misses none.
    """
    data: dict[str, Any] = {"run": run_id, **(event.detail or {})}
    records = [data]
    if event.kind == "reel":
        records = [{**data, **reels[data["reel"] - 1].record_fields}]
    elif event.kind in _REEL_EVENT_KINDS:
        parts = list(split_by_reel(reels, range(data["first_line"], data["end_line"])))
        if event.kind == "gap":
            records = [
                {**data, "first_line": part.start, "end_line": part.stop, **reel.record_fields}
                for reel, part in parts
            ]
        else:
            reel, _ = parts[0 if data["active"] else -1]
            records = [{**data, **reel.record_fields}]
    *earlier, last = records
    encoded = b"".join(_encode_event(event.kind, record) for record in earlier)
    return encoded + _encode_event(event.kind, last, f"{run_id}:{number}")


def _encode_event(kind: str, data: object, event_id: str | None = None) -> bytes:
    """The id comes first, so that a client that reads line by line has it before the data."""
    id_line = f"id: {event_id}\n" if event_id else ""
    return id_line.encode() + format_sse_event(event=kind, data_str=json.dumps(data))
