"""The processes that a supervisor starts: built-in services, and users' programs."""

import contextlib
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import IO, cast

import psutil

from linesim.config.loading import SERVICE_VARIABLE, SETTINGS_VARIABLE
from linesim.config.secrets import REVEAL_PASSWORDS
from linesim.config.settings import Settings
from linesim.config.stages import get_stage
from linesim.errors import InputError
from linesim.runtime.heap import MALLOC_ENVIRONMENT
from linesim.runtime.loop import LINGER_S
from linesim.runtime.usage import list_process_tree, measure_usage
from linesim.supervisor import orphan_guard
from linesim.transport import runtime_directory
from linesim.transport.sockets import Network
from linesim.transport.wire import ResourceUsage
from linesim.util.writing import replace_file

_CONNECT_TIMEOUT_S = 0.05
_STDERR_FD = 2


class ChildProcess(ABC):
    """Each child has its own process group.

    Ctrl-C must reach only the supervisor, which then drains. In its own session, a child would stay
    paused forever if the supervisor died during a fault.
    """

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.ready = self.is_stop_requested = False
        self.heartbeat_age_s = 0.0
        self.fatal_error: str | None = None
        self.active_s = -math.inf
        """When it last reported that it handles batches."""
        self.last_error: tuple[float, str] = -math.inf, ""
        """The time and text of its last report of a failed write or a dropped message."""
        self.killed = False
        """By a fault on the timeline."""
        self.pause_count = 0
        self._pause_lock = threading.Lock()

    @abstractmethod
    def measure_usage(self) -> ResourceUsage | None:
        """Return None if the processes that do the service's work cannot be measured."""

    @abstractmethod
    def _release_resources(self) -> None: ...

    def send_signal(self, signal_number: int) -> None:
        """Signal the process group, unless the process has exited."""
        if self.process.poll() is None:
            orphan_guard.signal_group(self.process.pid, signal_number)

    def request_stop(self) -> None:
        if not self.is_stop_requested:
            self.process.terminate()
            self.is_stop_requested = True

    @contextlib.contextmanager
    def pause_process(self) -> Iterator[None]:
        """Pauses may overlap. The process resumes when the last of them ends."""
        with self._pause_lock:
            self.pause_count += 1
            self.send_signal(signal.SIGSTOP)
        yield
        with self._pause_lock:
            self.pause_count -= 1
            if not self.pause_count:
                self.send_signal(signal.SIGCONT)

    def reap_process(self, timeout_s: float) -> int:
        """Return the exit status, killing the process if it does not exit within `timeout_s`."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_s)
        self.process.kill()
        with contextlib.suppress(BrokenPipeError), self.process:  # closes its stdin
            self.process.wait()
        self._release_resources()
        return self.process.returncode


class ServiceProcess(ChildProcess):
    """One `linesim serve`. It reads its settings from stdin, which closes if its parent dies."""

    def __init__(self, name: str, settings: Settings, listener: socket.socket) -> None:
        self.heartbeat_pipe, write_end = os.pipe()
        inherited_fds = listener.fileno(), write_end
        command = [sys.executable, "-P", "-m", "linesim", "serve", name, "--supervised"]
        super().__init__(
            subprocess.Popen(
                [*command, *map(str, inherited_fds)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=MALLOC_ENVIRONMENT | os.environ,
                pass_fds=inherited_fds,
                process_group=0,
            )
        )
        os.close(write_end)
        parent_pipe = cast(IO[bytes], self.process.stdin)
        with contextlib.suppress(BrokenPipeError):
            parent_pipe.write(settings.model_dump_json(context=REVEAL_PASSWORDS).encode() + b"\n")
            parent_pipe.flush()

    def measure_usage(self) -> ResourceUsage | None:
        return measure_usage(self.process.pid, include_descendants=False)

    def _release_resources(self) -> None:
        os.close(self.heartbeat_pipe)


class ProgramProcess(ChildProcess):
    """A program in `transport.programs`. It is ready once its stage's port accepts connections."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._directory = runtime_directory.ensure_shared_directory(settings.transport.folder)
        self._address = Network(settings, self._directory).get_input_address(name)
        self._owns_port = False
        self.has_heartbeats = False
        """Whether it is built on `linesim.stages`, whose status notifications are heartbeats."""
        with replace_file(settings_path := self._directory / f"{name}.json") as file:
            file.write(settings.model_dump_json().encode())
        command = settings.transport.get_program(name)
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=_STDERR_FD,  # the line's standard output may be parsed as JSON
                env=os.environ | {SERVICE_VARIABLE: name, SETTINGS_VARIABLE: str(settings_path)},
                process_group=0,
            )
        except OSError as error:
            raise _create_start_error(get_stage(name), command[0], error.strerror) from error
        super().__init__(process)
        self._guard = orphan_guard.start_guard(process.pid, LINGER_S)

    def poll_readiness(self) -> None:
        if not self.ready and _is_listening(self._address):
            self.ready, self.heartbeat_age_s = True, 0.0
            self.has_heartbeats = runtime_directory.is_locked(self._directory, self._name)
        if self.ready and not self.has_heartbeats:
            self.heartbeat_age_s = 0.0

    def measure_usage(self) -> ResourceUsage | None:
        """A client such as `docker run` does not own the port, and its usage is not the stage's."""
        pid = self.process.pid
        self._owns_port = self._owns_port or self._address[1] in _list_listening_ports(pid)
        return measure_usage(pid, include_descendants=True) if self._owns_port else None

    def _release_resources(self) -> None:
        orphan_guard.signal_group(self.process.pid, signal.SIGKILL)  # its remaining children
        with self._guard:
            self._guard.kill()


def check_programs(settings: Settings) -> None:
    """Raise `InputError` if a program in `transport.programs` is not an executable file."""
    for stage, (program, *_) in settings.transport.programs.items():
        if not shutil.which(program):
            raise _create_start_error(stage, program, "no such executable file")


def _create_start_error(stage: str, program: str, reason: str | None) -> InputError:
    return InputError(
        f"cannot start {program!r} in transport.programs.{stage}: {reason}; "
        "name a program on PATH, or give its path from the working directory"
    )


def _list_listening_ports(pid: int) -> list[int]:
    """Return the TCP ports on which process `pid` and its descendants listen."""
    ports: list[int] = []
    for process in list_process_tree(pid):
        with contextlib.suppress(psutil.Error):
            connections = process.net_connections("tcp")
            ports += [item.laddr.port for item in connections if item.status == psutil.CONN_LISTEN]
    return ports


def _is_listening(address: tuple[str, int]) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(address, _CONNECT_TIMEOUT_S):
        return True
    return False
