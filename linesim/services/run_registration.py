"""Stores a new run in the archive, and ends the earlier runs that their processes left open."""

import math

from linesim.archive import coverage, runs
from linesim.archive.database import Archive, Connection
from linesim.domain.records import RunEnd
from linesim.errors import LineError
from linesim.runtime.run_state import RunState, RunStore
from linesim.transport.runtime_directory import get_default_directory, is_locked


def register_run(archive: Archive, run: RunState) -> runs.Run:
    """Store the built-in camera's `run` if it is new, and return it with any stored commands.

    Resuming a run needs no write, so it works while the archive is locked or full.
    """
    with archive.read() as connection:
        if runs.has_run(connection, run.id):
            return runs.load_run(connection, run.id)
    with archive.write() as connection:
        _close_abandoned_runs(connection, run)
        runs.start_run(connection, run.id, run.settings, run.started, run.clock_start_s)
        return runs.load_run(connection, run.id)


def register_external_run(archive: Archive, store: RunStore, run: RunState) -> None:
    """Store `run` for an external camera, which has no archive access, and end its previous run."""
    previous = store.load_run()
    with archive.write() as connection:
        if previous and previous.id == run.id and runs.has_run(connection, run.id):
            return
        if runs.has_ended(connection, run.id):
            raise LineError(
                f"the camera's run {run.id} has ended; restart the camera for a new one"
            )
        runs.start_run(connection, run.id, run.settings, run.started, run.clock_start_s)
        store.save_run(run)  # before the commit, or the previous run's end would stop the line
        if previous and previous.id != run.id and runs.has_run(connection, previous.id):
            end = RunEnd(coverage.read_end_line(connection, previous.id), previous.elapsed_s)
            runs.end_run(connection, previous.id, end)
        _close_abandoned_runs(connection, run)


def _close_abandoned_runs(connection: Connection, current: RunState) -> None:
    """End each open run of the same line that no process holds, at its last committed scan line."""
    for run_id in runs.list_open_ids(connection, current.settings.line.name):
        if run_id != current.id and not is_run_live(run := runs.load_run(connection, run_id)):
            end_line = coverage.read_end_line(connection, run_id)
            end_s = run.timeline.get_line_time_s(end_line - 1) if end_line else 0.0
            end = RunEnd(end_line, end_s if math.isfinite(end_s) else 0.0)
            runs.end_run(connection, run_id, end)


def is_run_live(run: runs.Run) -> bool:
    """Return whether a process on this host holds the open `run`."""
    directory = run.settings.transport.folder or get_default_directory()
    try:
        state = RunStore(directory).load_run()
    except PermissionError:  # another user's line
        return True
    has_process = any(is_locked(directory, name) for name in ("run", "camera", "archive"))
    return state is not None and state.id == run.id and has_process
