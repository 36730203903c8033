"""The built-in camera for a live source: it owns the run, and the encoder sets the pace."""

import math

from linesim.acquisition.live import LiveSource
from linesim.config.settings import Settings
from linesim.runtime.metrics import Metrics
from linesim.runtime.run_state import EncoderCheckpoint, RunState
from linesim.services.live_feed import LiveFeed
from linesim.services.run_owner import RunOwner
from linesim.services.run_registration import register_run
from linesim.transport.sockets import SocketSet
from linesim.transport.wire import EndOfRun
from linesim.util.timing import read_clock


class LiveCameraService(RunOwner):
    def __init__(
        self, source: LiveSource, settings: Settings, sockets: SocketSet, metrics: Metrics
    ) -> None:
        super().__init__(settings, sockets, source)
        self._source, self._wake_loop = source, sockets.create_waker()
        self._feed = LiveFeed(source, self._sender, settings, metrics)
        self._run: RunState | None = None
        self._end: EndOfRun | None = None

    def restore_files(self) -> None:
        """Also update the position from which a restarted camera continues."""
        if (run := self._run) and not run.finished:
            run.checkpoint = EncoderCheckpoint(
                run.elapsed_s, self._feed.next_line, self._source.clock.line_period_s
            )
            self._store.save_run(run)

    def close(self) -> None:
        self._source.close()
        super().close()

    def _start_run(self) -> bool:
        if (run := self._acquire_run()) is None:
            return False
        archived_line = register_run(self._archive, run).timeline.count_lines_at(math.inf)
        self._run, self._end = run, None
        source = self._source
        source.produced_line = 0
        if checkpoint := run.checkpoint:
            source.produced_line = checkpoint.line
            source.clock.line_period_s = checkpoint.line_period_s
            source.skip_outage(min(run.elapsed_s, run.stop_s or math.inf) - checkpoint.elapsed_s)
            source.produced_line = max(source.produced_line, archived_line + 1)
        self._feed.next_line = source.produced_line
        self.restore_files()
        if not run.is_stopped_at(run.elapsed_s):
            source.start_reading(self._wake_loop)
        return True

    def _poll_run(self) -> float:
        run = self._run
        assert run
        self.error_message = self._source.describe_failure(read_clock())
        self._apply_stop_request(run, run.elapsed_s)
        if self._end is None:
            stop_s = math.inf if run.stop_s is None else run.stop_s
            due_s = self._feed.send_next_frame(run.id, run.clock_start_s + stop_s)
            if due_s is not None:
                return due_s
            self._end = self._feed.build_end(run.id, min(run.elapsed_s, stop_s))
        self._end_run(run, self._end)
        return math.inf
