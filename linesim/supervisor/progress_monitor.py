"""Detects a line whose services are alive but whose archive receives nothing, and names the cause.

The measure of progress is the run's coverage in the archive, so that it includes every stage.
"""

import contextlib
import itertools
import math
from collections.abc import Collection

from linesim.acquisition.pacing import Pacer
from linesim.archive import coverage, runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive
from linesim.config.stages import STAGES
from linesim.domain.records import RunEnd
from linesim.errors import LineError, NotFoundError
from linesim.runtime.run_state import RunState
from linesim.supervisor.processes import Supervisor
from linesim.util.timing import read_clock

_CHECK_INTERVAL_S = 1.0
_MAX_STEP_S = 5.0  # a longer interval between two checks means that the machine was suspended
_MAX_UNREPORTED_LINES = 2**15  # a detector holds fewer scan lines than this before it reports them


class ProgressMonitor:
    def __init__(self, supervisor: Supervisor, archive: Archive, source_lines: int | None) -> None:
        """`source_lines` is the number of scan lines in the source, or None if it is endless."""
        self._supervisor, self._archive, self._source_lines = supervisor, archive, source_lines
        self._checked_s = self._progressed_s = read_clock()
        self._stalled_s = 0.0
        self._stored_run: runs.Run | None = None
        self._committed_line = self._measured_line = self._produced_line = 0

    def check_progress(self, run: RunState | None) -> None:
        """Raise `LineError` after `supervisor.stall_s` without progress, or without a start."""
        if (step_s := read_clock() - self._checked_s) < _CHECK_INTERVAL_S:
            return
        self._checked_s = read_clock()
        settings = self._supervisor.settings
        if run and (self._read_progress(run) or not self._is_progress_due(run)):
            self._stalled_s = 0.0
        elif not self._supervisor.is_disrupted:
            self._stalled_s += min(step_s, _MAX_STEP_S)
        if run is None and not self._supervisor.was_ready:
            self._stalled_s = 0.0  # the supervisor has a timeout for each service's start
        setting = "start_s" if run is None and settings.transport.outside else "stall_s"
        if self._stalled_s > (timeout_s := getattr(settings.supervisor, setting)):
            problem = "nothing was archived" if run else "the line did not start"
            raise LineError(
                f"{problem} in {timeout_s:g} s (supervisor.{setting}): {self.explain_stall()}"
            )

    def explain_stall(self) -> str:
        settings, children = self._supervisor.settings, self._supervisor.children
        since_s = read_clock() - max(self._stalled_s / 2, 2 * _CHECK_INTERVAL_S)
        services = {name: children[name] for name in settings.internal_services if name in children}
        for reported_s, message in (child.last_error for child in services.values()):
            if reported_s > since_s:
                return message
        active = [name for name, child in services.items() if child.active_s > since_s]
        stages = find_stalled_stages(active, settings.transport.outside)
        return f"the {' or '.join(stages)} makes no progress"

    def compute_end(self, run: RunState) -> RunEnd:
        """Return where `run` ends if it stops now. This works while the archive is unavailable."""
        self._read_progress(run)
        end = self._compute_position(run)
        if run.checkpoint and not run.finished:  # it includes web that never reached the archive
            return end._replace(line=max(end.line, run.checkpoint.line))
        return end

    def _compute_position(self, run: RunState) -> RunEnd:
        pacer = Pacer((self._stored_run or run).settings, self._source_lines, run.stop_s)
        end = pacer.compute_end(run.elapsed_s)
        if run.settings.has_encoder:
            return end._replace(line=max(self._committed_line, self._measured_line))
        return end

    def _read_progress(self, run: RunState) -> bool:
        """Return whether the committed position has changed since the last call.

        An encoder's readings pass through every stage too, and a slow web has them more often.
        """
        previous_lines, stored = (self._committed_line, self._measured_line), self._stored_run
        with (
            contextlib.suppress(NotFoundError, *UNAVAILABLE_ERRORS),
            self._archive.read() as connection,
        ):
            self._committed_line = coverage.read_end_line(connection, run.id)
            if stored is None or stored.id != run.id:
                self._stored_run = runs.load_run(connection, run.id)
            elif (
                new := runs.refresh_run(connection, stored)
            ).command_count >= stored.command_count:
                self._stored_run = new
            else:  # a restore from a backup has lost commands that the camera still follows
                with self._archive.write() as write_connection:
                    runs.restore_timeline(write_connection, stored)
        if self._stored_run and run.settings.has_encoder:
            self._measured_line = self._stored_run.timeline.count_lines_at(math.inf)
        if has_progressed := (self._committed_line, self._measured_line) != previous_lines:
            self._progressed_s = read_clock()
        return has_progressed

    def _is_progress_due(self, run: RunState) -> bool:
        """Nothing is due while the web is stopped, or is slow with few scan lines unreported."""
        position = self._compute_position(run)
        line = position.line
        if self._stored_run and run.settings.has_encoder:  # a stalled line reports no readings
            line = self._stored_run.timeline.predict_lines_at(position.duration_s)
        is_moving, self._produced_line = line > self._produced_line, line
        # A heartbeat describes the second before it, so the first after a commit is out of date.
        since_s = max(self._progressed_s + 2 * _CHECK_INTERVAL_S, read_clock() - _MAX_STEP_S)
        children = self._supervisor.children
        return (
            (is_moving and line - self._committed_line > _MAX_UNREPORTED_LINES)
            or position.line == self._source_lines
            or position.duration_s == run.stop_s
            or ("detector" in children and children["detector"].active_s > since_s)
            or any(child.last_error[0] > since_s for child in children.values())
        )


def find_stalled_stages(active: Collection[str], external: Collection[str]) -> list[str]:
    """Return the stages in which batches may stop, given the services that still handle them.

    >>> find_stalled_stages(["detector", "descriptor"], external=[])
    ['classifier']
    >>> find_stalled_stages(["detector"], external=["descriptor", "classifier"])
    ['descriptor', 'classifier']
    >>> find_stalled_stages([], external=["detector"])
    ['detector']
    """
    indices = [index for index, stage in enumerate(STAGES) if stage in active]
    if not indices:
        return [stage for stage in STAGES[:2] if stage in external] or list(STAGES[:2])
    later = STAGES[indices[-1] + 1 :]
    return list(itertools.takewhile(external.__contains__, later)) or [later[0]]
