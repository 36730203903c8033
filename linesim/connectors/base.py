"""The loop that all connectors share: deliver events, publish tags, and save the cursors."""

import asyncio
import contextlib
import logging
import threading
from abc import abstractmethod
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from linesim.archive import connectors, runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Connection, wait_for_archive
from linesim.config.settings import Settings
from linesim.connectors.commands import CommandExecutor
from linesim.connectors.feed import EventFeed
from linesim.connectors.records import FeedEvent
from linesim.connectors.reel_totals import ReelEndQueue
from linesim.connectors.tags import TagReader, TagValues
from linesim.errors import LineError
from linesim.runtime.line_client import LineClient
from linesim.runtime.loop import Service
from linesim.runtime.metrics import Metrics
from linesim.transport.sockets import SocketSet
from linesim.util.timing import read_clock

MAX_BATCH_EVENTS = 200
TIMEOUT_S = 20.0
"""The timeout of a call that runs on another thread."""
_SAVE_INTERVAL_S = 1.0
_STOPPING_TAG_INTERVAL_S = 0.25


class Connector(Service):
    tag_interval_s = 0.25
    """The time between calls of `publish_tags`."""
    delivers_reel_ends = True

    def __init__(self, settings: Settings, sockets: SocketSet, metrics: Metrics) -> None:
        super().__init__()
        self.settings = settings
        self._name = sockets.service
        self.archive = wait_for_archive(settings.archive.url)
        self.line_client = LineClient(settings, sockets, wake_on_commit=True)
        self.feed = EventFeed(self.archive, self._name, settings.line.name)
        self.unsaved_marks: list[connectors.Mark] = []
        """Saved in the same transaction as the cursors."""
        self.command_executor = CommandExecutor(
            self.archive, self.line_client, sockets.directory / f"{self._name}-commands.json"
        )
        self._report_executor = ThreadPoolExecutor(1)
        self._reel_ends = ReelEndQueue(self._report_executor, self.archive)
        self.tag_reader = TagReader(self.archive, self.line_client, self._report_executor)
        self._last_publish_s = self._last_save_s = 0.0
        self._saved_cursors: dict[str, int] = {}
        self._save_executor = ThreadPoolExecutor(1)
        self._save_future = Future[None]()
        self._save_future.set_result(None)
        self._backlog_gauge = metrics.create_gauge("backlog_events", "Events not yet delivered")()
        self.peer_up_gauge = metrics.create_gauge(
            "peer_up", "1 while the peer is reachable", "peer"
        )
        self.delivered_counter = metrics.create_counter(
            "passed_on", "Events delivered, including redeliveries"
        )()

    @abstractmethod
    def deliver_events(self, events: Sequence[FeedEvent]) -> None: ...

    @abstractmethod
    def publish_tags(self, values: TagValues) -> None: ...

    def get_capacity(self) -> int:
        """Return the number of events that `deliver_events` can accept now."""
        return MAX_BATCH_EVENTS

    def get_pending_events(self) -> Iterable[FeedEvent]:
        """Return the delivered events that must be delivered again after a restart."""
        return ()

    def count_backlog(self) -> int:
        return self.feed.backlog + len(self._reel_ends.get_pending_events())

    def is_ready_to_stop(self) -> bool:
        """Return whether all events are delivered, or cannot be delivered soon."""
        return not (self.feed.backlog or self._reel_ends.get_pending_events())

    def poll(self) -> float:
        self.line_client.poll_notifications()
        interval_s = _STOPPING_TAG_INTERVAL_S if self.stopping else self.tag_interval_s
        are_tags_due, values = read_clock() >= self._last_publish_s + interval_s, None
        try:
            self._forward_events()
            values = self.tag_reader.read_values() if are_tags_due else None
            is_archive_up = True
        except UNAVAILABLE_ERRORS:
            is_archive_up = False
        self.peer_up_gauge("archive").set(is_archive_up)
        self._backlog_gauge.set(self.count_backlog())
        if are_tags_due:
            self._last_publish_s = read_clock()
            self.publish_tags(values or self.tag_reader.get_last_values())
        if read_clock() >= self._last_save_s + _SAVE_INTERVAL_S and self._save_future.done():
            self._save_future.result()
            self._last_save_s, self._save_future = read_clock(), self._submit_save()
        are_tags_final = are_tags_due and not self.tag_reader.is_awaiting_totals
        self.finished = self.stopping and (
            not is_archive_up or (self.is_ready_to_stop() and are_tags_final)
        )
        can_deliver = is_archive_up and self.feed.backlog and self.get_capacity()
        return 0 if can_deliver else self._last_publish_s + interval_s

    def close(self) -> None:
        self.command_executor.close()
        self._report_executor.shutdown(wait=False, cancel_futures=True)
        description = f"saving the {self._name} cursors to {self.archive.name}"
        try:
            wait_for_result(self._save_future, description)
            wait_for_result(self._submit_save(), description)
        finally:
            self._save_executor.shutdown(wait=False, cancel_futures=True)
        self.archive.close()

    def _forward_events(self) -> None:
        capacity = self.get_capacity()
        events = self.feed.read_events(self.line_client.run_id, capacity)
        if capacity and self.delivers_reel_ends:
            events = self._reel_ends.exchange_events(events)
        self.deliver_events(events)

    def _submit_save(self) -> Future[None]:
        """Save cursors and marks on another thread, which waits for the write lock and the disk."""
        pending_events = *self.get_pending_events(), *self._reel_ends.get_pending_events()
        cursors = self.feed.get_cursors_before(pending_events)
        return self._save_executor.submit(self._save_progress, cursors, self.unsaved_marks[:])

    def _save_progress(self, cursors: dict[str, int], marks: list[connectors.Mark]) -> None:
        if changed_cursors := dict(cursors.items() - self._saved_cursors.items()):
            with contextlib.suppress(*UNAVAILABLE_ERRORS):  # retried by the next save
                with self.archive.write(exclusive=False) as connection:
                    self._write_progress(connection, changed_cursors, marks)
                self._saved_cursors = cursors
                del self.unsaved_marks[: len(marks)]

    def _write_progress(
        self, connection: Connection, cursors: dict[str, int], marks: list[connectors.Mark]
    ) -> None:
        """Skip deleted runs and duplicate event numbers: restoring a backup can cause both."""
        run_ids = {*cursors, *(mark.run for mark in marks)}
        existing_ids = {run_id for run_id in run_ids if runs.has_run(connection, run_id)}
        cursors = {run_id: number for run_id, number in cursors.items() if run_id in existing_ids}
        unique_marks = {(mark.run, mark.number): mark for mark in marks if mark.run in existing_ids}
        connectors.save_cursors(connection, self._name, cursors)
        connectors.add_marks(connection, list(unique_marks.values()))


def wait_for_result[T](future: Future[T], description: str) -> T:
    """Return the result of `future`, or cancel it after `TIMEOUT_S` and raise `LineError`."""
    if not wait([future], TIMEOUT_S).done:
        future.cancel()
        raise LineError(f"timed out after {TIMEOUT_S:g} s waiting for {description}")
    return future.result()


class EventLoopThread:
    """Runs the coroutines of an asyncio library on a daemon thread."""

    def __init__(self, library: str) -> None:
        logging.getLogger(library).setLevel(logging.CRITICAL)  # it logs every client error
        self._library = library
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        name = getattr(coroutine, "__qualname__", "a coroutine")
        return wait_for_result(future, f"{name} on the {self._library} event loop")
