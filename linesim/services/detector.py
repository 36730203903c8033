"""The detector service: frames in, batches out, each retained until the archive acknowledges it."""

import bisect
import gc
import logging
import math
import secrets
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from linesim.config.inspection import DetectorSettings
from linesim.config.settings import Settings
from linesim.detection.base import DetectionResult, Detector
from linesim.detection.recipe_detector import create_recipe_detector
from linesim.detection.registry import warm_up_detector
from linesim.domain.records import Batch, Defect, Frame, GapCause, LineRange, RunEnd, View
from linesim.inference.model_setup import adapt_crop_size, load_configured_model
from linesim.kernels.threads import resolve_thread_count
from linesim.runtime.loop import Service
from linesim.runtime.metrics import Metrics, WebCounters
from linesim.services.batch_delay import AdaptiveBatchDelay
from linesim.services.preview import Previewer
from linesim.timeline.encoder import EncoderTracker
from linesim.transport import wire
from linesim.transport.frames import FrameReceiver
from linesim.transport.notifications import get_publisher
from linesim.transport.retransmit_queue import RetransmitQueue
from linesim.transport.sockets import MAX_BATCH_BYTES, PullSocket, PushSocket, SocketSet
from linesim.util.timing import read_clock

log = logging.getLogger(__name__)

_EMPTY_BATCH_INTERVAL_S = 0.25  # how long web without defects accumulates into one batch
_ENCODER_REPORT_INTERVAL_S = 0.1
_CREDIT_INTERVAL_S = 0.1
_MAX_BATCH_DEFECTS = 256
_ARCHIVE_MESSAGE_TYPES: tuple[type[wire.Acknowledgement | wire.ReelSchedule], ...] = (
    wire.Acknowledgement,
    wire.ReelSchedule,
)
_MAX_AGE_BUFFERS = 2  # in `transport.buffer_ms`; the camera may use one before it sends a frame
_MAX_LAG_BUFFERS = 4  # how far the later stages may fall behind, in `transport.buffer_ms`


class DetectorService(Service):
    def __init__(
        self,
        detector_factory: Callable[[], Detector],
        settings: Settings,
        sockets: SocketSet,
        metrics: Metrics,
    ) -> None:
        """`detector_factory` is called once for each run."""
        self._detector_factory, self._sockets = detector_factory, sockets
        self._settings = settings
        self._max_queued_bytes = settings.transport.unacknowledged_mb * 1e6
        self._buffer_s = settings.transport.buffer_ms / 1000
        self._id = secrets.token_hex(4)
        self._receiver = FrameReceiver(sockets, self._id)
        self._acknowledgement_socket = PullSocket(sockets)
        self._descriptor_socket = PushSocket(sockets, *settings.list_workers("descriptor"))
        self._queue = self._create_queue(Batch(detector=self._id, number=0))
        self._is_line_ready = self._is_stale = False
        self._batch_positions = deque[tuple[str | None, int]]([(None, 0), (None, 0)])
        """The run and `_next_line` of the last acknowledged batch and of each queued batch."""

        self._run_id: str | None = None
        self._started_s: float | None = None
        self._detector = detector_factory()
        self._next_line = 0
        self._recipe_names = {None, *settings.recipe_names}
        self._recipe_changes: list[tuple[int, str | None]] = [(0, None)]
        """The first scan line and the name of each recipe of the run."""
        self._encoder: EncoderTracker | None = None
        """Set during a run whose camera follows an encoder."""
        self._schedule: wire.ReelSchedule | None = None
        self._stop_frame: Frame | None = None
        """The empty frame that tells the detector of a stop after its last frame."""
        self._pending = DetectionResult()
        self._batched_s = self._credited_s = 0.0
        self._batch_delay = AdaptiveBatchDelay()
        self._ended_run_id: str | None = None
        self._archived_run_id: str | None = None
        self._end_batch_count = 0
        """`_ended_run_id` is archived once this many batches are acknowledged."""

        self._previewer = Previewer(get_publisher(sockets))
        self._stage_time = metrics.stage_time
        self._web_counters = WebCounters(metrics)
        self._retransmits = metrics.create_counter("resends", "Batches retransmitted")()
        self._web_left = metrics.create_gauge("web_left_meters", "The web's left edge in the view")
        self._web_width = metrics.create_gauge("web_width_meters", "The web's tracked width")
        self._reported_view: View | None = None
        metrics.queue_depth.set_function(lambda: len(self._queue))
        metrics.create_gauge("unacknowledged_bytes", "Size of the retained batches")().set_function(
            lambda: self._queue.queued_bytes
        )

    def poll(self) -> float:
        self._read_acknowledgements()
        queue = self._queue
        if self.stopping:
            self._flush_detector()
        message = self._receiver.receive_frame()
        if isinstance(message, wire.EndOfRun) and not self.stopping:
            self._end_run(message)
        elif isinstance(message, tuple) and not self.stopping:
            self._receive_frame(*message)
        elif message is None and read_clock() >= self._credited_s + _CREDIT_INTERVAL_S:
            self._release_abandoned_ring()
        if message is None and self._encoder and self._encoder.detect_stop(read_clock()):
            self._report_stop()
        self._send_batches()
        is_archived = queue.acknowledged_count >= self._end_batch_count
        archived_run_id = self._ended_run_id if is_archived else None
        if self._is_line_ready and (
            (message and self._receiver.is_credit_requested)
            or archived_run_id != self._archived_run_id
            or read_clock() >= self._credited_s + _CREDIT_INTERVAL_S
        ):
            self._receiver.send_credit(archived_run_id)
            self._credited_s = read_clock()
        self._archived_run_id = archived_run_id
        self.finished = self.stopping and not (queue and self._is_line_ready)
        self.is_active |= bool(queue)
        return min(queue.next_due_s, self._compute_batch_due_s(), read_clock() + _CREDIT_INTERVAL_S)

    def _create_queue(self, first_batch: Batch) -> RetransmitQueue:
        queue = RetransmitQueue(
            self._descriptor_socket.send_message, _MAX_LAG_BUFFERS * self._buffer_s
        )
        queue.append_batch(wire.encode(first_batch), read_clock())
        return queue

    def _read_acknowledgements(self) -> None:
        for message in self._acknowledgement_socket.receive_messages(*_ARCHIVE_MESSAGE_TYPES):
            if isinstance(message, wire.ReelSchedule):
                self._apply_schedule(message)
            elif message.detector == self._id and message.batches < self._queue.acknowledged_count:
                self._restart_numbering()
            elif message.detector == self._id:
                self._queue.acknowledge_batches(message.batches, read_clock())
                self._is_line_ready |= message.batches > 0
        while len(self._batch_positions) > len(self._queue) + 1:
            self._batch_positions.popleft()

    def _apply_schedule(self, schedule: wire.ReelSchedule) -> None:
        """Also join its run, which has no frame to announce it while the web stands still."""
        self._schedule = schedule
        if self._run_id in (None, self._ended_run_id):
            self._switch_run(schedule.run)
        if self._encoder and schedule.run == self._run_id:
            self._encoder.set_schedule(schedule.reels)

    def _restart_numbering(self) -> None:
        """Continue under a new token, after the archive has lost batches that it acknowledged.

        That happens when it is restored from a backup. The new batch 0 declares as lost all scan
        lines that those batches could hold defects of. The archive skips those that it still has.
        """
        log.warning("the archive has lost acknowledged batches; their web is recorded as a gap")
        previous = self._queue
        position = run_id, end_line = self._batch_positions[-len(previous) - 1]
        self._batch_positions.insert(-len(previous) - 1, position)
        self._id = secrets.token_hex(4)
        lost = LineRange(0, end_line, GapCause.LOST)
        self._queue = self._create_queue(
            Batch(detector=self._id, number=0, run=run_id, stretches=(lost,))
        )
        for number, payload in enumerate(previous.list_batches(), 1):
            batch = replace(wire.decode(payload, Batch), detector=self._id, number=number)
            self._queue.append_batch(wire.encode(batch), read_clock())
        self._end_batch_count += 1 - previous.acknowledged_count

    def _release_abandoned_ring(self) -> None:
        """Unmap the ring of a camera that has exited, or the next camera's may not fit."""
        if self._receiver.detach_abandoned_ring():
            self._end_sequence()
            gc.collect()

    def _receive_frame(self, run_id: str, frame: Frame) -> None:
        self._switch_run(run_id)
        if reason := self._check_frame(frame):
            self._sockets.reject_message(wire.MalformedError(reason), "camera")
            self._end_sequence()  # the frame that the detector reads is now released
            return
        self._next_line = frame.end_line
        self._started_s = self._started_s or frame.exposure.compute_line_time_s(0)
        # The camera sheds what it cannot send in time, which wastes no work. This is for a stall,
        # or a camera that does not. The hysteresis is wide, as each gap costs a new background.
        max_age_s = self._buffer_s * (1 if self._is_stale else _MAX_AGE_BUFFERS)
        self._is_stale = read_clock() - frame.delivered_s > max_age_s
        for part in self._encoder.split_frame(frame, read_clock()) if self._encoder else [frame]:
            self._inspect_frame(run_id, part)

    def _inspect_frame(self, run_id: str, frame: Frame) -> None:
        started_s = read_clock()
        if frame.exposure.recipe != self._recipe_changes[-1][1]:
            self._recipe_changes.append((frame.exposure.first_line, frame.exposure.recipe))
        if self._is_stale or self._is_queue_full():
            cause = GapCause.OVERLOAD if self._is_stale else GapCause.BACKLOG
            self._end_sequence(frame.end_line, cause)
            return
        self._pending.extend(result := self._detector.feed(frame))
        self._stop_frame = _create_stop_frame(frame) if self._encoder else None
        self._web_counters.count_frame(frame)
        self._previewer.add_frame(run_id, frame)
        if (view := self._detector.view) and view != self._reported_view:
            self._reported_view = view
            self._web_left().set(view.left_px * frame.exposure.pixel_mm / 1000)
            self._web_width().set((view.right_px - view.left_px) * frame.exposure.pixel_mm / 1000)
        self._stage_time.observe(duration_s := read_clock() - started_s)
        self._batch_delay.record_frame(started_s, duration_s, len(result.defects))

    def _report_stop(self) -> None:
        """Inspect the scan lines that the detector holds back until more arrive."""
        if self._settings.source.pylon.strips:
            self._end_sequence()
        elif self._stop_frame:
            self._pending.extend(self._detector.feed(self._stop_frame))

    def _end_sequence(self, end_line: int = 0, gap_cause: GapCause = GapCause.LOST) -> None:
        self._pending.extend(self._detector.finish(end_line, gap_cause))
        self._stop_frame = None

    def _check_frame(self, frame: Frame) -> str | None:
        """Return why `frame` cannot be inspected, or None if it can."""
        if frame.exposure.first_line < self._next_line:
            return f"scan line {frame.exposure.first_line} was sent twice"
        if (recipe := frame.exposure.recipe) not in self._recipe_names:
            return f"unknown recipe {recipe!r:.80}; give all stages the same settings"
        return None

    def _find_recipe(self, defect: Defect) -> str | None:
        index = bisect.bisect(self._recipe_changes, defect.box.center_line, key=itemgetter(0))
        return self._recipe_changes[index - 1][1]

    def _end_run(self, message: wire.EndOfRun) -> None:
        self._switch_run(message.run)
        self._end_sequence(message.end.line, message.gap_cause)
        self._enqueue_pending(message.end)
        self._encoder = None
        self._ended_run_id, self._end_batch_count = message.run, self._queue.next_number

    def _switch_run(self, run_id: str) -> None:
        if run_id != self._run_id:
            self._flush_detector()
            self._run_id, self._detector, self._next_line = run_id, self._detector_factory(), 0
            self._recipe_changes, self._started_s = [(0, None)], None
            if self._settings.has_encoder:
                self._encoder = EncoderTracker(self._settings.line.recipe or None, read_clock())
                if self._schedule and self._schedule.run == run_id:
                    self._encoder.set_schedule(self._schedule.reels)

    def _flush_detector(self) -> None:
        self._end_sequence()
        if self._pending.line_ranges or self._pending.alarms:
            self._enqueue_pending()

    def _is_queue_full(self) -> bool:
        return self._queue.is_lag_increasing or self._queue.queued_bytes > self._max_queued_bytes

    def _compute_batch_due_s(self) -> float:
        if self._pending.defects:
            return self._batched_s + self._batch_delay.delay_s
        if self._is_queue_full():
            return math.inf
        if self._encoder and self._encoder.has_changed:
            return self._batched_s + _ENCODER_REPORT_INTERVAL_S
        if self._pending.line_ranges or self._pending.alarms:
            return self._batched_s + _EMPTY_BATCH_INTERVAL_S
        return math.inf

    def _send_batches(self) -> None:
        if read_clock() >= self._compute_batch_due_s():
            self._enqueue_pending()
        previous_count = self._queue.retransmit_count
        self._queue.send_due_batches(read_clock())
        if self._queue.retransmit_count > previous_count:
            self._retransmits.inc(self._queue.retransmit_count - previous_count)

    def _enqueue_pending(self, end: RunEnd | None = None) -> None:
        """The line ranges go in the last batch, since they assert that their defects were sent."""
        result, self._pending, self._batched_s = self._pending, DetectionResult(), read_clock()
        groups = _split_defects(
            [
                replace(defect, id=f"{self._run_id}-{defect.id}", recipe=self._find_recipe(defect))
                for defect in result.defects
            ]
        )
        for group in groups:
            batch = Batch(
                detector=self._id,
                number=self._queue.next_number,
                run=self._run_id,
                defects=tuple(group),
                stretches=tuple(result.line_ranges) if group is groups[-1] else (),
                alarms=tuple(result.alarms) if group is groups[-1] else (),
                view=self._detector.view,
                started_s=self._started_s,
                end=end if group is groups[-1] else None,
                encoder=self._encoder.take_report() if self._encoder else None,
            )
            self._queue.append_batch(wire.encode(batch), self._batched_s)
            self._batch_positions.append((self._run_id, self._next_line))


def _create_stop_frame(last_frame: Frame) -> Frame:
    frame = last_frame.slice_lines(last_frame.end_line, last_frame.end_line)
    return Frame(replace(frame.exposure, stopped=True), np.empty_like(frame.pixels))


def _split_defects(defects: list[Defect]) -> list[list[Defect]]:
    """Return at least one group, each well within `MAX_BATCH_BYTES`."""
    groups: list[list[Defect]] = [[]]
    group_bytes = 0
    for defect in defects:
        if group_bytes > MAX_BATCH_BYTES // 8 or len(groups[-1]) == _MAX_BATCH_DEFECTS:
            groups.append([])
            group_bytes = 0
        groups[-1].append(defect)
        group_bytes += defect.sample.crop.nbytes + defect.sample.mask.nbytes
    return groups


def create_service(settings: Settings, sockets: SocketSet, metrics: Metrics) -> DetectorService:
    warmed_paths = set[Path | None]()
    # Files and real cameras can deliver either pixel type, whatever the settings say.
    bit_depths = [settings.camera.bit_depth] if settings.simulated else [8, 16]

    def prepare_detector(applied: Settings) -> DetectorSettings:
        if applied.detector.model not in warmed_paths:
            warm_up_detector(applied.detector, bit_depths, small_images=not applied.simulated)
            warmed_paths.add(applied.detector.model)
        detector = adapt_crop_size(applied, load_configured_model(applied)).detector
        # The simulator needs as many cores as the built-in detector. A trained one needs far more.
        process_count = 2 if settings.simulated and not detector.model else 1
        thread_count = resolve_thread_count(detector.threads, process_count)
        return detector.model_copy(update={"threads": thread_count})

    settings_by_recipe = settings.map_recipes(prepare_detector)
    return DetectorService(
        lambda: create_recipe_detector(settings_by_recipe), settings, sockets, metrics
    )
