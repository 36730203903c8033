"""Validates the plant's commands, and sends them to the camera one at a time, in order."""

import json
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from linesim.archive import runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive
from linesim.config.events import Reel
from linesim.errors import InputError, LineError
from linesim.runtime.line_client import LineClient
from linesim.timeline.motion import select_events
from linesim.timeline.reels import IDENTIFIER_FIELDS
from linesim.transport.runtime_directory import ensure_shared_directory
from linesim.transport.wire import CommandResponse
from linesim.util.timing import read_clock
from linesim.util.writing import replace_file, replace_unprintable

log = logging.getLogger(__name__)

MAX_TEXT_LENGTH = 60
_FIELD_TYPES: dict[str, dict[str, type]] = {
    "start": {"over_s": float},
    "stop": {"over_s": float},
    "speed": {"speed_m_s": float, "over_s": float},
    "reel": dict.fromkeys(IDENTIFIER_FIELDS, str),
    "grade": {"name": str, "level": float, "formation": float, "over_s": float},
}
_QUEUE_TIMEOUT_S = 4.0
_RETRY_WINDOW_S = 30.0  # after a failure; an equal reel change that comes later is a new one
_SCHEDULING_MARGIN_S = 0.5  # the camera schedules a command slightly ahead


class Outcome(IntEnum):
    """PLC programs depend on the values."""

    NONE = 0
    DONE = 1
    REFUSED = 2
    """The command is invalid, and changed nothing."""
    FAILED = 3
    """The line could not execute the command. Sending it again is a retry."""
    UNKNOWN = 4
    """The connector crashed while it was sending the command, and does not send it again."""


class CommandResult(NamedTuple):
    outcome: Outcome
    error: str | None = None
    run: str | None = None
    md_m: float | None = None
    """The position at which the command takes effect."""


INTERRUPTED = CommandResult(
    Outcome.UNKNOWN, "the connector restarted; check whether the command took effect"
)
"""Stored before a command is sent, so that it is executed at most once."""


class _FailedChange(NamedTuple):
    values: Mapping[str, float | str]
    first_sent_s: float
    retry_deadline_s: float


class CommandExecutor:
    """Call every method except `submit_task` and `close` from a task."""

    def __init__(self, archive: Archive, line_client: LineClient, state_path: Path) -> None:
        self._archive, self._line_client, self._state_path = archive, line_client, state_path
        self._worker = ThreadPoolExecutor(1)
        self._deadline_s = 0.0
        self._failed_change: _FailedChange | None = None

    @property
    def run_id(self) -> str | None:
        return self._line_client.run_id

    def submit_task[T](self, task: Callable[[], T]) -> Future[T]:
        """Queue `task`. Its commands fail if they are not sent within `_QUEUE_TIMEOUT_S`."""
        deadline_s = read_clock() + _QUEUE_TIMEOUT_S

        def run_task() -> T:
            self._deadline_s = deadline_s
            return task()

        return self._worker.submit(run_task)

    def execute_command(self, action: str, fields: Mapping[str, object]) -> CommandResult:
        """A field whose value is None counts as absent."""
        try:
            values = _validate_fields(action, fields)
            if read_clock() > self._deadline_s:
                raise LineError("the command expired behind earlier ones; send it again")
            response = (
                self._change_reel(values)
                if action == "reel"
                else self._line_client.send_command(action, values)
            )
        except InputError as error:
            return CommandResult(Outcome.REFUSED, str(error))
        except LineError as error:
            return CommandResult(Outcome.FAILED, str(error))
        except UNAVAILABLE_ERRORS:
            return CommandResult(Outcome.FAILED, "the archive cannot be read; retry later")
        return CommandResult(Outcome.DONE, run=response.run, md_m=response.md_m)

    def load_state(self) -> dict[str, Any]:
        """Return what an earlier process of this connector saved, if anything."""
        try:
            return dict(json.loads(self._state_path.read_bytes()))
        except FileNotFoundError:
            return {}

    def save_state(self, state: Mapping[str, Any]) -> None:
        try:
            ensure_shared_directory(self._state_path.parent)
            with replace_file(self._state_path, "w") as file:
                json.dump(state, file)
        except OSError as error:
            log.warning(
                "cannot write %s: %s; a restart may execute a repeated command again",
                self._state_path,
                error.strerror,
            )

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _change_reel(self, values: Mapping[str, float | str]) -> CommandResponse:
        """The line may have stored a change that got no response, so a retry first looks for it."""
        first_sent_s, failed = read_clock(), self._failed_change
        if failed and failed.values == values and first_sent_s < failed.retry_deadline_s:
            first_sent_s = failed.first_sent_s
            if response := self._find_reel_change(values, first_sent_s):
                self._failed_change = None
                return response
        self._failed_change = None
        try:
            return self._line_client.send_command("reel", values)
        except LineError:
            deadline_s = read_clock() + _RETRY_WINDOW_S
            self._failed_change = _FailedChange(values, first_sent_s, deadline_s)
            raise

    def _find_reel_change(
        self, values: Mapping[str, float | str], sent_s: float
    ) -> CommandResponse | None:
        """Return the response for a reel change with `values` between `sent_s` and now, if any."""
        with self._archive.read() as connection:
            if not (self.run_id and runs.has_run(connection, self.run_id)):
                return None
            run = runs.load_run(connection, self.run_id)
        for event in select_events(run.settings, Reel):
            if (
                sent_s <= run.clock_start_s + event.at_s <= read_clock() + _SCHEDULING_MARGIN_S
                and event.model_dump(include={*IDENTIFIER_FIELDS}, exclude_none=True) == values
            ):
                md_m = run.settings.camera.lines_to_m(run.timeline.predict_lines_at(event.at_s))
                return CommandResponse(run=run.id, at_s=event.at_s, md_m=md_m)
        return None


def _validate_fields(action: str, fields: Mapping[str, object]) -> dict[str, float | str]:
    """Check the names and the types. The camera checks the values."""
    if (field_types := _FIELD_TYPES.get(action)) is None:
        raise InputError(f"unknown command {action!r}; use one of {', '.join(_FIELD_TYPES)}")
    values: dict[str, float | str] = {}
    for name, value in fields.items():
        if name not in field_types:
            raise InputError(f"unknown field {name!r}; {action} takes {', '.join(field_types)}")
        if isinstance(value, str) and not _is_valid_text(value):
            raise InputError(
                f"{name} = {replace_unprintable(value[:MAX_TEXT_LENGTH])!r} is invalid; "
                f"use at most {MAX_TEXT_LENGTH} characters in UTF-8"
            )
        try:
            if value is not None:
                values[name] = msgspec.convert(value, field_types[name])
        except msgspec.ValidationError as error:
            expected = "text" if field_types[name] is str else "a number"
            raise InputError(f"{name} = {value!r}: it should be {expected}") from error
    return values


def _is_valid_text(text: str) -> bool:
    """Undecodable bytes in registers arrive as surrogates, which do not survive encoding."""
    return len(text) <= MAX_TEXT_LENGTH and text.encode(errors="replace").decode() == text
