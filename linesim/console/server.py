"""The console's web server, and the service that hosts it in a running line."""

import contextlib
import math
import os
import socket
import threading
import time
from typing import Self

import uvicorn

from linesim.archive.database import wait_for_archive
from linesim.config.settings import Settings
from linesim.console.alarm_monitor import AlarmMonitor
from linesim.console.app import create_app
from linesim.console.context import ConsoleContext
from linesim.errors import LineError
from linesim.runtime.line_client import LineClient
from linesim.runtime.listeners import load_console_token
from linesim.runtime.loop import Service
from linesim.runtime.metrics import Metrics
from linesim.transport.sockets import SocketSet
from linesim.util.timing import read_clock

_SHUTDOWN_TIMEOUT_S = 1.0
_START_TIMEOUT_S = 60.0
_ALARM_INTERVAL_S = 1.0
_NICENESS = 15  # on a loaded machine, the line's other services have priority


class ConsoleServer(contextlib.AbstractContextManager["ConsoleServer"]):
    """Serves requests on a background thread."""

    def __init__(self, context: ConsoleContext, listener: socket.socket) -> None:
        self._context = context
        # Connections inherit TCP_NODELAY. Without it, each later response is delayed by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = uvicorn.Server(
            uvicorn.Config(
                create_app(context, load_console_token()),
                lifespan="off",
                ws="none",
                log_level="error",
                access_log=False,
            )
        )
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="console-server", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not self._server.started:
            self.check_alive()
            if time.monotonic() > deadline_s:
                self.__exit__()
                raise LineError(
                    f"timed out after {_START_TIMEOUT_S:g} s waiting for "
                    "the console's web server to start"
                )
            time.sleep(0.005)
        return self

    def __exit__(self, *_: object) -> None:
        self._context.closing.set()
        self._server.should_exit = True
        self._thread.join(_SHUTDOWN_TIMEOUT_S)

    def check_alive(self) -> None:
        if not self._thread.is_alive():
            raise LineError("the console's web server has stopped")


class ConsoleService(Service):
    def __init__(
        self, listener: socket.socket, settings: Settings, sockets: SocketSet, metrics: Metrics
    ) -> None:
        super().__init__()
        os.nice(_NICENESS)
        self._line_client = LineClient(settings, sockets)
        self._resources = contextlib.ExitStack()
        archive = self._resources.enter_context(wait_for_archive(settings.archive.url))
        self._server = self._resources.enter_context(
            ConsoleServer(ConsoleContext(archive, settings, metrics, self._line_client), listener)
        )
        self._monitor = AlarmMonitor(archive, self._line_client, read_clock)
        self._monitor_thread = threading.Thread(target=self._run_monitor, daemon=True)
        self._closing = threading.Event()
        self._monitor_thread.start()

    def poll(self) -> float:
        self.finished = self.stopping
        self._line_client.poll_notifications()
        self._server.check_alive()
        if not self._monitor_thread.is_alive():
            raise LineError("the console's alarm monitor has stopped")
        return math.inf

    def close(self) -> None:
        self._closing.set()
        self._monitor_thread.join(_SHUTDOWN_TIMEOUT_S)
        self._resources.close()

    def _run_monitor(self) -> None:
        """This has its own thread, so that a locked archive does not delay the notifications."""
        while not self._closing.wait(_ALARM_INTERVAL_S):
            self._monitor.update_alarms()
        self._monitor.update_alarms(is_final=True)
