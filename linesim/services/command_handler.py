"""Executes the camera's commands: each is pinned to a time just ahead, stored, and then applied.

The handler runs on its own thread, so a slow archive delays the command and not the web. The time
is chosen only once the archive is locked, and the web waits at that time only for the commit. The
stored timeline is therefore always the one that was executed.
"""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

from linesim.acquisition.base import FrameSource
from linesim.archive import runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive, Connection, describe_error
from linesim.config.events import Speed
from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.errors import InputError, LineError
from linesim.runtime.run_state import RunState
from linesim.timeline.motion import Timeline, select_events
from linesim.transport.wire import Command, CommandResponse
from linesim.util.timing import read_clock

_ACTIONS = ("start", "stop", "speed", "reel", "grade", "plant")
_MAX_COMMAND_COUNT = 2000
_MAX_COUNT_FOR_REELS = 4000  # so that a PLC that keeps writing speeds cannot block a reel change
COMMAND_DELAY_S = 0.1


class RunSchedule(NamedTuple):
    """A run, and the objects that depend on its timeline. Each command replaces the schedule."""

    run: RunState
    settings: Settings
    timeline: Timeline
    source: FrameSource


class CommandHandler:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._lock = threading.Lock()
        self._pinned_s = math.inf
        self.schedule: RunSchedule | None = None

    def get_schedule(self) -> tuple[float, RunSchedule]:
        """Return the run's elapsed time, capped at a pending command's time, and its schedule.

        The schedule is read last, so it contains every command before that time.
        """
        if (schedule := self.schedule) is None:
            raise LineError("the line has not started")
        with self._lock:
            return min(schedule.run.elapsed_s, self._pinned_s), self.schedule or schedule

    def execute_command(self, command: Command) -> CommandResponse:
        now_s, (run, settings, _, source) = self.get_schedule()
        event = create_event(command, settings, now_s + COMMAND_DELAY_S)
        try:
            with open_command_transaction(self._archive, run.id, command) as (connection, _):
                with self._lock:
                    self._pinned_s = at_s = round(run.elapsed_s + COMMAND_DELAY_S, 3)
                if run.is_stopped_at(at_s):
                    raise LineError("the run is ending")
                settings = append_event(settings, event | {"at_s": at_s})
                timeline, source = Timeline(settings), source.apply_timeline(settings)
                line = timeline.count_lines_at(at_s)
                box = source.locate_planted_defect(line) if command.action == "plant" else None
                runs.add_command(connection, run.id, settings)
            self.schedule = RunSchedule(run, settings, timeline, source)
        finally:
            self._pinned_s = math.inf
        md_m = settings.camera.lines_to_m(line)
        return CommandResponse(run=run.id, at_s=at_s, md_m=md_m, box_px=box)


@contextlib.contextmanager
def open_command_transaction(
    archive: Archive, run_id: str, command: Command
) -> Iterator[tuple[Connection, runs.Run]]:
    """Lock the archive to store `command`, and check that the run can still accept it."""
    try:
        with archive.write() as connection:
            if read_clock() > command.expires_s:
                raise LineError("the command expired before it could be stored")
            limit = _MAX_COUNT_FOR_REELS if command.action == "reel" else _MAX_COMMAND_COUNT
            if (run := runs.load_run(connection, run_id)).command_count >= limit:
                raise InputError(
                    f"a run accepts no {command.action} after {limit:,} commands; start a new run"
                )
            yield connection, run
    except UNAVAILABLE_ERRORS as error:
        raise LineError(f"cannot store the command: {describe_error(error)}") from error


def create_event(command: Command, settings: Settings, at_s: float) -> dict[str, float | str]:
    """Return the timeline event for `command`. `start` restores the last speed that was not 0."""
    if not settings.line.commands:
        raise InputError("this line takes no commands: it is a soak, or line.commands is off")
    if command.action not in _ACTIONS:
        raise InputError(f"unknown command {command.action}; use one of {', '.join(_ACTIONS)}")
    if command.action == "plant":
        _check_planted_size(command.values.get("size_mm"), settings)
    if command.action not in ("start", "stop"):
        return command.values | {"event": command.action}
    past_speeds = [event.speed_m_s for event in select_events(settings, Speed) if event.at_s < at_s]
    *_, speed_m_s = filter(None, [Settings().line.speed_m_s, settings.line.speed_m_s, *past_speeds])
    return command.values | {
        "event": "speed",
        "speed_m_s": speed_m_s if command.action == "start" else 0,
    }


def _check_planted_size(size_mm: float | str | None, settings: Settings) -> None:
    """Refuse a size that the simulator would reduce."""
    max_size_mm = settings.max_defect_px * settings.camera.pixel_mm
    if isinstance(size_mm, int | float) and size_mm > max_size_mm * (1 + 1e-9):
        raise InputError(
            f"size_mm = {size_mm:g} is over this line's limit of {max_size_mm:g} mm; lower it"
        )


def append_event(settings: Settings, event: dict[str, float | str]) -> Settings:
    try:
        return override_settings(settings, {"timeline": [*settings.timeline, event]})
    except InputError as error:  # the event's index in the timeline means nothing to the sender
        raise InputError(str(error).removeprefix(f"timeline.{len(settings.timeline)}.")) from error
