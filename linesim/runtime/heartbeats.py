"""The heartbeats of a supervised service: one line of JSON each second, on a pipe."""

import contextlib
import json
import os
from typing import NamedTuple

INPUT_ERROR_STATUS = 2
"""The exit status of a service that raised `InputError`."""
FATAL_STATUS = 3
"""The exit status of a service that raised `FatalError`."""
_MAX_MESSAGE_LENGTH = 300  # characters, so that a write to the pipe is atomic


class Heartbeat(NamedTuple):
    """The first signals that the service is ready. Durations are since the previous heartbeat."""

    span_s: float = 0.0
    busy_s: float = 0.0
    scoring_s: float = 0.0
    error_message: str | None = None
    is_fatal: bool = False
    """The service is about to exit because of `error_message`."""
    is_active: bool = False
    """The service has handled batches, or holds unacknowledged ones."""
    rejection: str | None = None
    """Why the service dropped a message, if it dropped any."""


def send_heartbeat(pipe: int, heartbeat: Heartbeat) -> None:
    """Write without blocking, so that a paused or dead supervisor cannot stall the line."""
    fields = [
        value[:_MAX_MESSAGE_LENGTH] if isinstance(value, str) else value for value in heartbeat
    ]
    os.set_blocking(pipe, False)
    with contextlib.suppress(BlockingIOError, BrokenPipeError):
        os.write(pipe, json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n")


def read_heartbeats(pipe: int) -> list[Heartbeat]:
    """Return all heartbeats in a readable `pipe`, or none if its writer has closed it."""
    return [Heartbeat(*json.loads(line)) for line in os.read(pipe, 2**20).splitlines()]
