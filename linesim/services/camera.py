"""The built-in camera: it owns the run, and sends a source's frames on the run's schedule."""

import math

from linesim.acquisition.base import FrameSource
from linesim.acquisition.live import LiveSource
from linesim.acquisition.pacing import Pacer
from linesim.acquisition.sources import open_source
from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.domain.records import Frame, GapCause
from linesim.kernels.threads import resolve_thread_count
from linesim.runtime.metrics import Metrics, WebCounters
from linesim.runtime.run_state import RunState
from linesim.services.command_handler import CommandHandler, RunSchedule
from linesim.services.live_camera import LiveCameraService
from linesim.services.run_owner import RunOwner
from linesim.services.run_registration import register_run
from linesim.services.web_gauges import register_web_gauges
from linesim.transport.commands import start_command_server
from linesim.transport.sockets import SocketSet
from linesim.transport.wire import EndOfRun
from linesim.util.timing import read_clock

_MAX_SLEEP_S = 0.05  # a command takes effect later than this
_MIN_SLEEP_S = 1e-4  # avoids a busy loop while the web waits for a command's commit


class CameraService(RunOwner):
    def __init__(
        self, source: FrameSource, settings: Settings, sockets: SocketSet, metrics: Metrics
    ) -> None:
        super().__init__(settings, sockets, source)
        self._source = source
        self._pacer = Pacer(settings, self._source.end_line)
        self._commands = CommandHandler(self._archive)
        start_command_server(sockets, self._commands.execute_command)
        self._detector_peer = self._sender.peer
        self._delay_cause = GapCause.CAMERA_LATE
        """The cause recorded if scan lines are shed. It is the camera itself, unless it has waited
        for a slot or lost its detector since it was last on time or last shed scan lines."""
        self._stage_time = metrics.stage_time
        self._web_counters = WebCounters(metrics)
        self._now_s = self._max_lateness_s = 0.0
        self._register_gauges(metrics)

    def restore_files(self) -> None:
        if schedule := self._commands.schedule:
            self._store.restore_run(schedule.run)

    def _start_run(self) -> bool:
        if (run := self._acquire_run()) is None:
            return False
        self._detector_peer = self._sender.peer
        resumed_s = run.elapsed_s
        settings = register_run(self._archive, run).settings
        self._pacer = Pacer(settings, self._source.end_line, run.stop_s)
        self._pacer.skip_lines(resumed_s, GapCause.LOST)  # an earlier camera may have sent these
        self._commands.schedule = RunSchedule(
            run, settings, self._pacer.timeline, self._source.apply_timeline(settings)
        )
        return True

    def _poll_run(self) -> float:
        pacer = self._pacer
        if self._sender.peer != self._detector_peer:
            self._detector_peer = self._sender.peer
            pacer.gap_cause = self._delay_cause = GapCause.LOST
        now_s, (run, _, pacer.timeline, self._source) = self._commands.get_schedule()
        self._apply_stop_request(run, now_s)
        pacer.stop_s = math.inf if run.stop_s is None else run.stop_s
        self._now_s = now_s
        has_shed = pacer.shed_late_lines(now_s, self._delay_cause)
        if pacer.is_exhausted(now_s):
            end = pacer.compute_end(now_s)
            self._end_run(run, EndOfRun(run=run.id, end=end, gap_cause=pacer.gap_cause))
            if run.finished:
                self._commands.schedule = None
            return math.inf
        if now_s < (due_s := pacer.compute_due_s()):
            return self._schedule_sleep(run.clock_start_s + due_s)
        if pacer.drop_planned_frame(line_count := pacer.count_ready_lines(now_s)):
            return 0
        if (slot := self._sender.get_free_slot()) is None:
            if self._delay_cause is GapCause.CAMERA_LATE:
                self._delay_cause = GapCause.OVERLOAD
            return math.inf
        if has_shed:
            self._delay_cause = GapCause.CAMERA_LATE
        self._max_lateness_s = max(self._max_lateness_s, now_s - due_s)
        self._send_frame(run, line_count, slot)
        due_s = run.clock_start_s + pacer.compute_due_s()
        if due_s <= read_clock() or pacer.is_exhausted(now_s):
            return 0
        return self._schedule_sleep(due_s)

    def _schedule_sleep(self, due_s: float) -> float:
        """Sleep through credit messages too: waking for one costs as much as rendering a frame."""
        self._delay_cause = GapCause.CAMERA_LATE  # the camera is on time
        now_s = read_clock()
        self.sleep_until_s = min(max(due_s, now_s + _MIN_SLEEP_S), now_s + _MAX_SLEEP_S)
        return self.sleep_until_s

    def _send_frame(self, run: RunState, line_count: int, slot: memoryview) -> None:
        started_s = read_clock()
        frame = self._source.read_frame(self._pacer.next_line, line_count, slot)
        exposure = self._pacer.advance_frame(frame.exposure, len(frame.pixels), run.clock_start_s)
        self._sender.send_frame(run.id, Frame(exposure, frame.pixels))
        self._stage_time.observe(read_clock() - started_s)
        self._web_counters.count_frame(frame)

    def _register_gauges(self, metrics: Metrics) -> None:
        """These gauges are computed on each scrape, not for each frame."""
        metrics.queue_depth.set_function(lambda: self._sender.in_flight_count)
        register_web_gauges(
            metrics,
            self._settings.camera,
            lambda: self._pacer.compute_end(self._now_s).line,
            lambda: self._pacer.timeline.get_line_rate_hz(self._now_s) if self.run_id else 0,
        )
        metrics.create_gauge("worst_lateness_seconds", "Longest delay of a frame")().set_function(
            lambda: self._max_lateness_s
        )


def create_service(settings: Settings, sockets: SocketSet, metrics: Metrics) -> RunOwner:
    thread_count = resolve_thread_count(settings.camera.threads, process_count=2)  # and a detector
    source = open_source(override_settings(settings, {"camera.threads": thread_count}))
    if isinstance(source, LiveSource):
        return LiveCameraService(source, settings, sockets, metrics)
    return CameraService(source, settings, sockets, metrics)
