"""The archive service: it commits and acknowledges batches, and runs maintenance in between."""

import logging
import math
import os
import shutil

from msgspec.structs import replace

from linesim.archive import runs
from linesim.archive.database import (
    UNAVAILABLE_ERRORS,
    IntegrityError,
    describe_error,
    wait_for_archive,
)
from linesim.archive.writer import BatchWriter
from linesim.config.settings import Settings
from linesim.domain.records import Batch
from linesim.errors import FatalError
from linesim.evaluation.run_scoring import get_ground_truth
from linesim.runtime.loop import Service
from linesim.runtime.metrics import Metrics
from linesim.runtime.run_state import RunState, RunStore
from linesim.services.line_metrics import LineMetrics
from linesim.services.maintenance import LatencyFlushTask, RetentionTask, ScoringTask
from linesim.services.reel_scheduler import ReelScheduler
from linesim.services.run_registration import register_external_run
from linesim.transport.notifications import get_publisher
from linesim.transport.sockets import MAX_QUEUED_MESSAGES, PullSocket, PushSocket, SocketSet
from linesim.transport.wire import Acknowledgement, CommitNotification, MalformedError
from linesim.util.timing import read_clock

log = logging.getLogger(__name__)

_COMMIT_INTERVAL_S = 0.05  # batches that arrive faster share a transaction and its disk sync
_MARKER_COMMIT_INTERVAL_S = 0.01  # a marker receives a defect only once it is committed
_MAX_COMMIT_DEFECTS = 1024  # so that acknowledgements continue while a backlog is cleared
_FINAL_SCORING_TIMEOUT_S = 1.0  # the supervisor scores the remainder
_NICENESS = 5  # on a busy machine, detection and classification have priority


class ReorderBuffer:
    """Restores the order of batches, which a stage with several workers does not preserve.

    It holds the batches of the latest detector only. Any other live detector retransmits its own.
    """

    def __init__(self) -> None:
        self._detector = ""
        self._batches: dict[int, Batch] = {}

    def __len__(self) -> int:
        return len(self._batches)

    def add_batches(self, batches: list[Batch]) -> None:
        for batch in batches:
            if batch.detector != self._detector or len(self) >= MAX_QUEUED_MESSAGES:
                self._detector, self._batches = batch.detector, {}
            self._batches[batch.number] = batch

    def peek_batches(self, defect_limit: int) -> list[Batch]:
        """Return the earliest batches, up to the one with which they reach `defect_limit`."""
        batches = []
        for _, batch in sorted(self._batches.items()):
            batches.append(batch)
            if (defect_limit := defect_limit - len(batch.defects)) <= 0:
                break
        return batches

    def remove_batch(self, batch: Batch) -> None:
        del self._batches[batch.number]


class ArchiveService(Service):
    def __init__(self, settings: Settings, sockets: SocketSet, metrics: Metrics) -> None:
        self._settings, self._sockets, self._metrics = settings, sockets, metrics
        self._archive = wait_for_archive(settings.archive.url)
        self._writer = BatchWriter(self._archive, read_clock)
        self._line_metrics = LineMetrics(metrics)
        get_ground_truth(settings)  # fills its cache before the first batch
        os.nice(_NICENESS)
        self._batch_socket = PullSocket(sockets)
        self._detector_socket = PushSocket(sockets, "detector")
        self._reel_scheduler = (
            ReelScheduler(settings, self._archive, sockets, self._detector_socket, metrics)
            if settings.has_encoder
            else None
        )
        self._pending = ReorderBuffer()
        self._has_backlog = False
        self._scoring = ScoringTask(self._archive, self._line_metrics, self._add_scoring_time)
        self._latency_flush = LatencyFlushTask(self._writer)
        self._retention = RetentionTask(self._archive, settings)
        self._tasks = self._scoring, self._latency_flush, self._retention

        metrics.create_gauge("archive_writable", "1 while commits succeed")().set_function(
            lambda: self.error_message is None
        )
        if path := self._archive.path:
            metrics.create_gauge("archive_free_bytes", "Free disk space")().set_function(
                lambda: shutil.disk_usage(path.parent).free
            )

    def poll(self) -> float:
        self.finished = self.stopping
        self._pending.add_batches(received := self._batch_socket.receive_messages(Batch))
        self._metrics.queue_depth.set(len(self._pending))
        try:
            if received or self._has_backlog:
                self._commit_pending()
            if self.stopping:
                self._scoring.next_due_s = self._latency_flush.next_due_s = 0
            for task in self._tasks:
                if read_clock() >= task.next_due_s:
                    task.run_step()
        except UNAVAILABLE_ERRORS as error:  # the detector retransmits the unacknowledged batches
            if self.error_message is None:
                self.error_message = (
                    f"cannot write to {self._archive.name}: {describe_error(error)}"
                )
                log.warning("%s", self.error_message)
            self._has_backlog = False
            self._scoring.next_due_s = self._latency_flush.next_due_s = math.inf
            self._retention.next_due_s = self._retention.next_pass_s
        due_s = 0 if self._has_backlog else min(task.next_due_s for task in self._tasks)
        if self._reel_scheduler:
            return min(due_s, self._reel_scheduler.poll_commands(self.run_id))
        return due_s

    def close(self) -> None:
        self._archive.close()

    def _commit_pending(self) -> None:
        started_s = read_clock()
        batches = self._pending.peek_batches(_MAX_COMMIT_DEFECTS)
        if self._settings.has_external_camera:
            self._register_external_runs(batches)
        if "classifier" in self._settings.transport.outside:
            batches = [_fill_tagged_s(batch, started_s) for batch in batches]
        try:
            commit = self._writer.commit_batches(batches)
        except IntegrityError as error:
            raise FatalError("the detector sent a defect id that is already archived") from error
        for reason in commit.rejections:
            self._sockets.reject_message(MalformedError(reason), "classifier")
        if self.error_message:
            log.warning("%s is writable again", self._archive.name)
            self.error_message = None
        self._metrics.stage_time.observe(commit.time_s - started_s)
        self._line_metrics.declare_classes(batches[-1].classes if batches else ())
        self._line_metrics.record_commit(commit)
        stored = [batch for batch in batches if batch.number < commit.batch_counts[batch.detector]]
        for batch in stored:
            self._pending.remove_batch(batch)
            if batch.run and batch.run != self.run_id:
                self._switch_run(batch.run)
            if batch.end:  # before the acknowledgement, so that the run is complete by then
                self._latency_flush.run_step()
                self._scoring.score_to_end(
                    _FINAL_SCORING_TIMEOUT_S if self.supervised else math.inf
                )
        if self.run_id and (commit.defects or commit.line_ranges or commit.alarms):
            get_publisher(self._sockets).publish_notification(CommitNotification(self.run_id))
        if self._reel_scheduler:  # first, so that a new detector has the recipe before any frame
            self._reel_scheduler.send_schedule(self.run_id)
        for detector, batch_count in commit.batch_counts.items():
            self._detector_socket.send_message(Acknowledgement(detector, batch_count))
        self._has_backlog = bool(stored) and len(self._pending) > len(batches) - len(stored)
        self.sleep_until_s = started_s + (
            _MARKER_COMMIT_INTERVAL_S if self._settings.modbus.enabled else _COMMIT_INTERVAL_S
        )
        self._scoring.schedule_step(commit)
        self._latency_flush.schedule_step()

    def _register_external_runs(self, batches: list[Batch]) -> None:
        for batch in batches:
            if batch.run and batch.run != self.run_id:
                start_s = batch.started_s or read_clock()
                run = RunState.from_settings(self._settings, batch.run, start_s)
                register_external_run(self._archive, RunStore(self._sockets.directory), run)
                self._switch_run(batch.run)

    def _add_scoring_time(self, duration_s: float) -> None:
        self.scoring_s += duration_s

    def _switch_run(self, run_id: str) -> None:
        with self._archive.read() as connection:
            run = runs.load_run(connection, run_id)
        self._scoring.set_run(run)
        self._retention.set_run(run)
        self.run_id = run_id


def _fill_tagged_s(batch: Batch, default_s: float) -> Batch:
    """Return `batch` with `default_s` wherever an external classifier has left `tagged_s` unset."""
    defects = (replace(defect, tagged_s=defect.tagged_s or default_s) for defect in batch.defects)
    return replace(batch, defects=tuple(defects))


create_service = ArchiveService
