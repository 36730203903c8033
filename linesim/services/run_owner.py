"""The base of the built-in cameras, which start, resume and finish the line's run."""

from linesim.acquisition.base import FrameSource
from linesim.archive.database import wait_for_archive
from linesim.config.settings import Settings
from linesim.runtime.run_phase import RunEvent, RunPhase
from linesim.runtime.run_state import RunState, RunStore
from linesim.services.camera_base import CameraBase
from linesim.transport.frames import FrameSender
from linesim.transport.sockets import SocketSet
from linesim.transport.wire import EndOfRun


class RunOwner(CameraBase):
    def __init__(self, settings: Settings, sockets: SocketSet, source: FrameSource) -> None:
        self._archive = wait_for_archive(settings.archive.url)
        frame_bytes = settings.camera.frame_lines * source.line_bytes
        sender = FrameSender(sockets, frame_bytes, settings.transport.shares_frames)
        super().__init__(settings, sender)
        self._store = RunStore(sockets.directory)
        self._is_leftover_run = False
        """The run is a stopped camera's. It must be ended before this camera starts its own."""

    def close(self) -> None:
        super().close()
        self._archive.close()

    def _acquire_run(self) -> RunState | None:
        """Return an earlier camera's run, or a new one once the line is ready."""
        run = self._store.load_run()
        if run is None or not run.is_resumable(self._settings, self.supervised):
            if run and self.supervised:  # a supervised line has only one run
                self._apply_event(RunEvent.ARCHIVED)
            is_allowed = not self.supervised or self._store.has_start_signal()
            if self.finished or self.stopping or not is_allowed or self._sender.credit is None:
                return None
            run = RunState.from_settings(self._settings)
        self._is_leftover_run = not self.supervised and run.stop_s != self._settings.line.duration_s
        self.run_id = run.id
        self._store.save_run(run)
        return run

    def _apply_stop_request(self, run: RunState, now_s: float) -> None:
        if self.stopping and not run.is_stopped_at(now_s):
            run.stop_s = now_s
            self._store.save_run(run)

    def _end_run(self, run: RunState, end: EndOfRun) -> None:
        """Call this until `run.finished` is set, which it is once `end` is archived."""
        self._drain_run(end)
        if self._phase is RunPhase.FINISHED:
            run.finished, self.run_id = True, None
            self._store.save_run(run)
            if self._is_leftover_run:
                self._apply_event(RunEvent.RESET)
