"""Runs a whole line: validates its inputs, supervises it, drains it and reports its summary."""

import contextlib
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from linesim.acquisition.sources import create_source
from linesim.analytics.summary import Summary, summarize_run
from linesim.archive import reels, runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive, describe_error
from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.domain.records import RunEnd
from linesim.errors import LineError, NotFoundError, StoppedError
from linesim.inference.model_setup import load_configured_model
from linesim.runtime.heap import trim_heap
from linesim.runtime.listeners import open_listeners
from linesim.runtime.loop import DRAIN_TIMEOUT_S
from linesim.runtime.run_phase import RunEvent, RunPhase, advance_phase
from linesim.runtime.run_state import RunState, RunStore
from linesim.supervisor.children import check_programs
from linesim.supervisor.faults import FaultInjector
from linesim.supervisor.first_start import prepare_model
from linesim.supervisor.processes import Supervisor
from linesim.supervisor.progress_monitor import ProgressMonitor
from linesim.training.line_model import map_line_models, resolve_describer
from linesim.transport import ring
from linesim.transport.runtime_directory import create_private_directory
from linesim.util import signals
from linesim.util.progress import ProgressCallback
from linesim.util.timing import read_clock, use_unix_epoch

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.1
_SIGNAL_DEBOUNCE_S = 0.2  # a wrapper process may forward the same signal again


class RunningLine(NamedTuple):
    """A line whose run has started."""

    archive: Archive
    run: RunState
    supervisor: Supervisor
    request_stop: Callable[[], None]
    """Ends the run, as Ctrl-C does."""


class Watcher(Protocol):
    """The callbacks through which a caller of `run_line` observes the run."""

    def on_ready(self, addresses: dict[str, Any]) -> None: ...

    def on_tick(self, line: RunningLine) -> None: ...

    def on_summary(self, summary: Summary) -> None: ...


def run_line(settings: Settings, watcher: Watcher, progress: ProgressCallback) -> None:
    """Raise `InputError` before anything has started, or `LineError` after the summary."""
    if settings.transport.uses_tcp:
        use_unix_epoch()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_handle_stop_signals(_abort_startup))
        check_programs(settings)
        listeners = open_listeners(
            settings, *settings.supervised_services, *settings.auxiliary_services
        )
        for listener in listeners.values():
            stack.enter_context(listener)
        directory = stack.enter_context(create_private_directory(settings.transport.folder))
        settings, source_lines = _check_source(settings, directory, progress)
        settings.map_recipes(_check_model_files)
        archive = stack.enter_context(Archive(settings.archive.url, create=True))
        archive.check_writable()
        map_line_models(settings, lambda applied: prepare_model(applied, progress))
        trim_heap()  # releases up to 700 MB after training

        stop_times_s: list[float] = []  # one for each stop request
        store = RunStore(directory)
        supervisor = Supervisor(
            override_settings(settings, {"transport.folder": directory}), listeners
        )
        monitor = ProgressMonitor(supervisor, archive, source_lines)
        try:
            with (
                _handle_stop_signals(lambda: stop_times_s.append(read_clock())),
                supervisor,
                contextlib.closing(FaultInjector(supervisor, archive)) as injector,
            ):
                _supervise_run(supervisor, injector, monitor, watcher, archive, store, stop_times_s)
        finally:
            archive.check_file()  # a summary would count data that is gone
            if run := store.load_run():
                _conclude_run(archive, run, monitor.compute_end(run), watcher, progress)


def _check_source(
    settings: Settings, directory: Path, progress: ProgressCallback
) -> tuple[Settings, int | None]:
    """Check the source's input and that its ring fits in `directory`.

    Return `settings` with those inferred from the input, and the source's `end_line`.
    """
    source = create_source(settings)
    settings = override_settings(settings, source.check_input(progress))
    if settings.transport.shares_frames:
        ring.check_free_space(directory, settings.camera.frame_lines * source.line_bytes)
    return settings, source.end_line


def _check_model_files(settings: Settings) -> None:
    """Raise `InputError` for an unusable model or detector, before a service fails to load it."""
    resolve_describer(settings, load_configured_model(settings))  # rejects a mismatch
    if settings.detector.model:
        from linesim.detection.registry import create_detector  # loads Numba

        create_detector(settings.detector)


def _supervise_run(
    supervisor: Supervisor,
    injector: FaultInjector,
    monitor: ProgressMonitor,
    watcher: Watcher,
    archive: Archive,
    store: RunStore,
    stop_times_s: list[float],
) -> None:
    def request_stop() -> None:
        stop_times_s[:] = stop_times_s or [read_clock()]

    has_external_camera = supervisor.settings.has_external_camera
    run: RunState | None = None
    phase = RunPhase.WAITING
    timeout_s = _POLL_INTERVAL_S
    while phase is not RunPhase.FINISHED:
        if supervisor.poll_services(timeout_s):
            watcher.on_ready(supervisor.addresses)
        archive.check_file()
        store.restore_run(run)
        if supervisor.finished:
            return
        if phase is RunPhase.WAITING and supervisor.are_connectors_ready:
            store.signal_start()  # not earlier, since the marker must miss no defect
        if phase is RunPhase.WAITING or has_external_camera:  # which may start another run
            run = store.load_run() or run
        monitor.check_progress(run)
        if run:
            phase = advance_phase(phase, RunEvent.START)
        if run and has_external_camera and _has_ended(archive, run):
            request_stop()
        if stop_times_s or (run and run.is_stopped_at(run.elapsed_s)):
            phase = advance_phase(phase, RunEvent.STOP)
            injector.close()
        if run:
            timeout_s = min(injector.start_due_faults(run.elapsed_s), _POLL_INTERVAL_S)
            watcher.on_tick(RunningLine(archive, run, supervisor, request_stop))
        if stop_times_s and phase is RunPhase.STOPPING:
            if stop_times_s[-1] > stop_times_s[0] + _SIGNAL_DEBOUNCE_S:
                raise StoppedError("stopped without draining; the web in flight is a gap")
            if read_clock() > stop_times_s[0] + DRAIN_TIMEOUT_S:
                raise LineError(
                    f"the line did not drain in {DRAIN_TIMEOUT_S:g} s: {monitor.explain_stall()}"
                )
            supervisor.request_drain()


def _has_ended(archive: Archive, run: RunState) -> bool:
    with contextlib.suppress(*UNAVAILABLE_ERRORS), archive.read() as connection:
        if runs.has_ended(connection, run.id):
            return True
    return run.is_stopped_at(run.elapsed_s)


@contextlib.contextmanager
def _handle_stop_signals(on_stop: Callable[[], None]) -> Iterator[None]:
    with signals.preserve_handlers():
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        signals.install_stop_handler(on_stop, include_sighup=not is_under_nohup)
        yield


def _conclude_run(
    archive: Archive, run: RunState, end: RunEnd, watcher: Watcher, progress: ProgressCallback
) -> None:
    """End the run at `end` unless its services have ended it, score it, and report the summary."""
    with _report_archive_failure(f"cannot record the run's end in {archive.name}"):
        try:
            _store_end(archive, run, end)
            _score_remainder(archive, run.id, progress)
        finally:
            with _report_archive_failure(f"cannot summarize the run in {archive.name}"):
                watcher.on_summary(summarize_run(archive, run.id, end))


@contextlib.contextmanager
def _report_archive_failure(message: str) -> Iterator[None]:
    """Raise an archive failure as `LineError`, or only log it if an earlier error is the cause."""
    earlier_error = sys.exception()
    try:
        yield
    except (NotFoundError, *UNAVAILABLE_ERRORS) as error:
        if earlier_error is None:
            raise LineError(f"{message}: {describe_error(error)}") from error
        log.warning("%s: %s", message, describe_error(error))


def _store_end(archive: Archive, run: RunState, end: RunEnd) -> None:
    with archive.read() as connection:
        if run.finished and runs.has_ended(connection, run.id):
            return
    with archive.write() as connection:
        runs.start_run(connection, run.id, run.settings, run.started, run.clock_start_s)
        runs.reopen_if_continued(connection, run.id, end.line)
        if runs.end_run(connection, run.id, end):  # reels may start in its final gap
            timeline = runs.load_run(connection, run.id).timeline
            reels.extend_reels(connection, run.id, timeline.reels, end.line)


def _score_remainder(archive: Archive, run_id: str, progress: ProgressCallback) -> None:
    with archive.read() as connection:
        run = runs.load_run(connection, run_id)
    if run.scored_line < (end_line := run.end_line or 0):
        from linesim.evaluation.run_scoring import create_run_scorer  # loads Numba

        if (scorer := create_run_scorer(archive, run)) is None:
            return
        while scorer.score_next_range(end_line, ended=True):
            progress("Scoring", scorer.scored_line / end_line)
        progress("Scoring", 1)


def _abort_startup() -> None:
    raise KeyboardInterrupt
