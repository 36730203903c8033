"""Executes the commands of a line with an encoder, in the archive service.

Such a line cannot control its web, so a reel change is its only command. The change is stored with
a time just ahead, and sent to the detector. The detector finds the scan line at that time and
reports it in a batch, after which the command is answered.
"""

import contextlib
import math
from typing import NamedTuple

from linesim.archive import runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive, Connection
from linesim.config.events import Reel
from linesim.config.settings import Settings
from linesim.domain.records import ScheduledReel
from linesim.errors import InputError, LineError
from linesim.runtime.metrics import Metrics
from linesim.runtime.run_state import RunStore
from linesim.services.command_handler import (
    COMMAND_DELAY_S,
    append_event,
    create_event,
    open_command_transaction,
)
from linesim.services.web_gauges import register_web_gauges
from linesim.timeline.measured import UNREACHED_LINE
from linesim.timeline.motion import select_events
from linesim.transport.commands import CommandSocket
from linesim.transport.sockets import PushSocket, SocketSet
from linesim.transport.wire import Command, CommandResponse, ReelSchedule
from linesim.util.timing import read_clock

_SEND_INTERVAL_S = 0.5
_LOCATION_TIMEOUT_S = 1.5  # after this, the response has the predicted position
_MAX_SCHEDULED_REELS = 32


class _PendingChange(NamedTuple):
    run_id: str
    reel: int
    at_s: float


class ReelScheduler:
    def __init__(
        self,
        settings: Settings,
        archive: Archive,
        sockets: SocketSet,
        detector_socket: PushSocket,
        metrics: Metrics,
    ) -> None:
        self._settings, self._archive = settings, archive
        self._store, self._detector_socket = RunStore(sockets.directory), detector_socket
        self._command_socket = CommandSocket(sockets)
        self._run: runs.Run | None = None
        self._pending: _PendingChange | None = None
        self._next_send_s = -math.inf
        register_web_gauges(metrics, settings.camera, self._get_position, self._get_line_rate_hz)

    def poll_commands(self, archived_run_id: str | None) -> float:
        """Execute a waiting command, and return when to call this again."""
        if read_clock() >= self._next_send_s:
            self.send_schedule(archived_run_id)
        if self._pending:
            self._answer_change(self._pending)
        else:
            self._command_socket.serve_command(self._store_change)
        return self._next_send_s

    def send_schedule(self, archived_run_id: str | None) -> None:
        """Reload the run, and send its current and upcoming reels to the detector."""
        self._next_send_s = read_clock() + _SEND_INTERVAL_S
        with contextlib.suppress(*UNAVAILABLE_ERRORS), self._archive.read() as connection:
            self._run = self._load_run(connection, archived_run_id)
        if (run := self._run) is None or run.end_line is not None:
            return
        # An external detector need not know this message until its line changes reels.
        if len(run.timeline.reels) > 1 or "detector" not in self._settings.transport.outside:
            self._detector_socket.send_message(_build_schedule(run))

    def _load_run(self, connection: Connection, archived_run_id: str | None) -> runs.Run | None:
        """A built-in camera's run has no batch until its web moves, but it is in the store."""
        run = self._run
        if run and archived_run_id in (run.id, None) and not runs.has_ended(connection, run.id):
            return runs.refresh_run(connection, run)
        state = self._store.load_run()
        run_id = archived_run_id if state is None or state.finished else state.id
        if run_id and runs.has_run(connection, run_id):
            return runs.load_run(connection, run_id)
        return None

    def _store_change(self, command: Command) -> None:
        if command.action in ("start", "stop", "speed"):
            raise InputError(
                f"{command.action} is not possible, because the camera follows the web's encoder; "
                "change the speed at the machine's drive"
            )
        if (run := self._run) is None:
            raise LineError("the line has not started: the camera has sent no frame")
        event = create_event(command, run.settings, at_s=0)
        with open_command_transaction(self._archive, run.id, command) as (connection, run):
            if run.end_line is not None:
                raise LineError("the run has ended")
            at_s = round(read_clock() - run.clock_start_s + COMMAND_DELAY_S, 3)
            settings = append_event(run.settings, event | {"at_s": at_s})
            runs.add_command(connection, run.id, settings)
        reel = 1 + sum(event.at_s <= at_s for event in select_events(settings, Reel))
        self._pending, self._next_send_s = _PendingChange(run.id, reel, at_s), -math.inf

    def _answer_change(self, change: _PendingChange) -> None:
        run = self._run
        line = 0
        if run and run.id == change.run_id:
            line = run.timeline.reel_start_lines[: change.reel][-1]
            if line == UNREACHED_LINE:
                if read_clock() < run.clock_start_s + change.at_s + _LOCATION_TIMEOUT_S:
                    return
                line = run.timeline.predict_lines_at(change.at_s)
        md_m = self._settings.camera.lines_to_m(line)
        self._command_socket.send_response(
            CommandResponse(run=change.run_id, at_s=change.at_s, md_m=md_m)
        )
        self._pending = None

    def _get_position(self) -> int:
        return run.timeline.count_lines_at(math.inf) if (run := self._run) else 0

    def _get_line_rate_hz(self) -> float:
        if (run := self._run) is None or run.end_line is not None:
            return 0
        return run.timeline.get_line_rate_hz(read_clock() - run.clock_start_s)


def _build_schedule(run: runs.Run) -> ReelSchedule:
    times_s = [0, *(event.at_s for event in select_events(run.settings, Reel))]
    first_index = run.timeline.find_reel(UNREACHED_LINE - 1).number - 1
    reels = [
        ScheduledReel(reel.number, run.clock_start_s + time_s, reel.identifiers["recipe"])
        for reel, time_s in zip(run.timeline.reels, times_s, strict=True)
    ]
    return ReelSchedule(run.id, tuple(reels[first_index:][:_MAX_SCHEDULED_REELS]))
