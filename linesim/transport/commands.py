"""The command channel: a request and its response.

The camera serves it, or the archive if the camera follows an encoder.
"""

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import NoReturn

import zmq

from linesim.errors import InputError, LineError
from linesim.transport import wire
from linesim.transport.sockets import SocketSet
from linesim.transport.wire import Command, CommandResponse, MalformedError
from linesim.util.timing import read_clock

_CHANNEL = "commands"
_MAX_COMMAND_BYTES = 2**16
_POLL_INTERVAL_MS = 1000
_CONNECT_TIMEOUT_MS = 500
_RESPONSE_TIMEOUT_MS = 6000
_COMMAND_TTL_S = 4.0


def send_command(
    sockets: SocketSet, action: str, values: Mapping[str, float | str]
) -> CommandResponse:
    """Send a command and return its response. Thread-safe.

    A command to an unreachable service is not queued, so it is never executed later.
    """
    with sockets.clone_for_thread() as thread_sockets:
        socket = thread_sockets.open_socket(zmq.REQ, _CHANNEL, bind=False)
        if socket.poll(_CONNECT_TIMEOUT_MS, zmq.POLLOUT):
            socket.send(wire.encode(Command(action, dict(values), read_clock() + _COMMAND_TTL_S)))
            if socket.poll(_RESPONSE_TIMEOUT_MS):
                response = wire.decode(socket.recv(), CommandResponse)
                if response.refusal:
                    raise InputError(response.refusal)
                if response.trouble:
                    raise LineError(response.trouble)
                return response
    raise LineError("the line does not answer; retry when it is running")


class CommandSocket:
    """The server's end of the channel. It receives no command until it has answered the last."""

    def __init__(self, sockets: SocketSet) -> None:
        self._socket = sockets.open_socket(
            zmq.REP, _CHANNEL, bind=True, max_bytes=_MAX_COMMAND_BYTES
        )

    def serve_command(
        self, execute_command: Callable[[Command], CommandResponse | None], timeout_ms: int = 0
    ) -> bool:
        """Execute a command if one arrives within `timeout_ms`, and return whether one did.

        If `execute_command` returns None, the caller must call `send_response` later.
        """
        if not self._socket.poll(timeout_ms):
            return False
        try:
            response = execute_command(wire.decode(self._socket.recv_multipart()[0], Command))
        except (MalformedError, InputError) as error:
            response = CommandResponse(refusal=str(error))
        except LineError as error:
            response = CommandResponse(trouble=str(error))
        if response:
            self.send_response(response)
        return True

    def send_response(self, response: CommandResponse) -> None:
        self._socket.send(wire.encode(response))


def start_command_server(
    sockets: SocketSet, execute_command: Callable[[Command], CommandResponse]
) -> None:
    """Serve commands with `execute_command` on a daemon thread, until the process exits."""
    thread_sockets = sockets.clone_for_thread()
    socket = CommandSocket(thread_sockets)

    def serve_commands() -> NoReturn:
        while True:
            if not socket.serve_command(execute_command, _POLL_INTERVAL_MS):
                with contextlib.suppress(InputError):  # the directory is being deleted concurrently
                    thread_sockets.restore_socket_files()

    threading.Thread(target=serve_commands, daemon=True).start()
