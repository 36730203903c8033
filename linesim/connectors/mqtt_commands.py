"""Executes the commands that arrive over MQTT, each at most once."""

import hashlib
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from linesim.connectors.commands import INTERRUPTED, CommandExecutor, CommandResult, Outcome
from linesim.errors import InputError

MAX_PAYLOAD_BYTES = 4096
_MAX_REMEMBERED_IDS = 1000
_EXAMPLE = '{"id": "1", "command": "speed", "speed_m_s": 20}'

_Id = Annotated[str, msgspec.Meta(min_length=1, max_length=100)] | int


class _Envelope(msgspec.Struct):
    """The fields that every command has."""

    id: _Id
    command: str
    expires: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class MqttCommands:
    """Call `handle_message` from a task of `executor`."""

    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor
        self._history = executor.load_state()
        """For each recent id, oldest first, the digest of its command and then its result."""

    def handle_message(self, payload: bytes, is_retained: bool) -> dict[str, Any]:
        """Return the result message."""
        fields: dict[str, Any] = {}
        try:
            fields = _decode_payload(payload)
            result = self._execute_once(fields, is_retained)
        except InputError as error:
            result = CommandResult(Outcome.REFUSED, str(error))
        return {"id": fields.get("id"), **result._asdict(), "outcome": result.outcome.name.lower()}

    def _execute_once(self, fields: dict[str, Any], is_retained: bool) -> CommandResult:
        try:
            envelope = msgspec.convert(fields, _Envelope)
        except msgspec.ValidationError as error:
            raise InputError(f"{error}; send JSON such as {_EXAMPLE}") from error
        values = {key: fields[key] for key in fields if key not in _Envelope.__struct_fields__}
        content = msgspec.json.encode([envelope.command, values], order="sorted")
        key, digest = str(envelope.id), hashlib.sha256(content).hexdigest()[:16]
        if key in self._history:
            previous_digest, outcome, *details = self._history[key]
            if previous_digest != digest:
                raise InputError(f"id {key!r} belongs to another command; use a new id")
            return CommandResult(Outcome(outcome), *details)
        if is_retained:
            raise InputError("a retained command may be old; publish it without the retain flag")
        if envelope.expires and envelope.expires < datetime.now(UTC):
            raise InputError(f"the command expired at {fields['expires']}; send it again")
        self._executor.save_state(self._history | {key: [digest, *INTERRUPTED]})
        result = self._executor.execute_command(envelope.command, values)
        if result.outcome is Outcome.DONE:  # any other changed nothing, so its id stays free
            entries = [*self._history.items(), (key, [digest, *result])]
            self._history = dict(entries[-_MAX_REMEMBERED_IDS:])
        self._executor.save_state(self._history)
        return result


def _decode_payload(payload: bytes) -> dict[str, Any]:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise InputError(f"the command exceeds the limit of {MAX_PAYLOAD_BYTES} bytes; shorten it")
    try:
        return msgspec.json.decode(payload, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the command is not a JSON object such as {_EXAMPLE}") from error
