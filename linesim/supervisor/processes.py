"""Starts the services, restarts any that exits or hangs, and stops them all."""

import contextlib
import logging
import selectors
import signal
import socket
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.errors import InputError, LineError
from linesim.runtime.heartbeats import Heartbeat, read_heartbeats
from linesim.runtime.listeners import format_url
from linesim.supervisor.children import ChildProcess, ProgramProcess, ServiceProcess
from linesim.supervisor.external_stages import ExternalStageMonitor
from linesim.supervisor.restart_policy import (
    CRASH_LOOP_FAILURE_COUNT,
    RestartDecision,
    ServiceExit,
    decide_restart,
)
from linesim.transport.wire import ResourceUsage, Status
from linesim.util.timing import read_clock

log = logging.getLogger(__name__)

_EXIT_TIMEOUT_S = 3.0
_SHUTDOWN_TIMEOUT_S = 10.0  # after a finished run, so that the connectors can catch up
_MISSED_HEARTBEAT_S = 2.5
_MAX_POLL_INTERVAL_S = 1.0  # a longer one means that the supervisor itself was suspended


@dataclass(slots=True, eq=False)
class Incident:
    """A planned or unplanned fault of a service. Times are on the line's clock."""

    kind: str
    service: str
    began_s: float
    ended_s: float | None = None
    """When its cause was removed, and the line could start to recover."""
    planned: bool = False
    cause: str | None = None


@dataclass(slots=True)
class ServiceTimes:
    """A service's uptime, busy time and scoring time, summed over all its restarts."""

    span_s: float = 0.0
    busy_s: float = 0.0
    scoring_s: float = 0.0


class Supervisor(contextlib.AbstractContextManager["Supervisor"]):
    """The supervisor owns the listening sockets, so a restarted service keeps its address."""

    def __init__(self, settings: Settings, listeners: dict[str, socket.socket]) -> None:
        self.settings, self._listeners = settings, listeners
        self._urls = {name: format_url(listener) for name, listener in listeners.items()}
        self._metrics_base_port = listeners["archive"].getsockname()[1] - settings.services.index(
            "archive"
        )
        self._external_stages = (
            ExternalStageMonitor(settings) if settings.transport.outside else None
        )
        self._selector = selectors.DefaultSelector()
        self._failure_times_s = {
            name: deque[float](maxlen=CRASH_LOOP_FAILURE_COUNT) for name in listeners
        }
        self._write_failures: dict[str, Incident] = {}
        self.polled_s = read_clock()
        self.children: dict[str, ChildProcess] = {}
        self.service_times = {name: ServiceTimes() for name in settings.services}
        self._first_service = settings.supervised_services[0]
        self.was_ready = False
        """Whether all services have been ready at some time."""
        self.incidents = deque[Incident](maxlen=1000)
        """The most recent incidents. A consumer may remove them."""
        self.active_faults: set[Incident] = set()
        """The timeline's faults that are in progress."""
        self.finished = False
        """The first service has exited, with the run completely archived."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.push(self)  # stops the earlier services if one cannot be started
            for name in self._listeners:
                self._start_service(name)
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children.values():
            child.request_stop()
        deadline_s = read_clock() + (_SHUTDOWN_TIMEOUT_S if self.finished else 0)
        for child in self.children.values():
            child.reap_process(max(deadline_s - read_clock(), 0))
        self._selector.close()
        if self._external_stages:
            self._external_stages.close()

    @property
    def addresses(self) -> dict[str, Any]:
        """The process id and metrics URL of each service and connector, and the console's URL."""
        return {
            "services": self._describe_processes(self.settings.services),
            "console": self._urls["console"] if "console" in self.children else None,
            "connectors": self._describe_processes(self.settings.connectors),
        }

    @property
    def are_connectors_ready(self) -> bool:
        connectors = self.settings.connectors
        return all(child.ready for name, child in self.children.items() if name in connectors)

    @property
    def is_disrupted(self) -> bool:
        """Whether a planned fault is in progress, or a service has missed its heartbeats."""
        return bool(self.active_faults) or any(
            child and child.ready and child.heartbeat_age_s > _MISSED_HEARTBEAT_S
            for child in map(self.children.get, self.settings.supervised_services)
        )

    def is_running(self, name: str) -> bool:
        """Return whether `name` is ready. That is assumed of a stage that the user started."""
        if child := self.children.get(name):
            return child.ready and not child.killed
        return name not in self._listeners

    def measure_usage(self, name: str) -> ResourceUsage | None:
        """Return the usage of service `name` as measured here, or else as it reports it."""
        child, external_stages = self.children.get(name), self._external_stages
        usage = child.measure_usage() if child else None
        return usage or (external_stages.get_usage(name) if external_stages else None)

    def request_drain(self) -> None:
        """Ask the first supervised stage to end the run. Repeat the call, as it may be starting."""
        if (child := self.children[self._first_service]).ready:
            child.request_stop()

    def poll_services(self, timeout_s: float) -> bool:
        """Wait for heartbeats and exits, and return whether the line has just become ready."""
        was_ready_before = self._is_ready()
        for key, _ in self._selector.select(timeout_s):
            heartbeats = read_heartbeats(key.fd)
            for heartbeat in heartbeats:
                self._record_heartbeat(key.data, heartbeat)
            if not heartbeats:
                self._handle_exit(key.data, is_hung=False)
        if self._external_stages:
            for status, interrupted_s in self._external_stages.receive_statuses():
                self._record_status(status, interrupted_s)
        self._poll_programs()
        self._check_timeouts()
        self.was_ready |= self._is_ready()
        return self._is_ready() and not was_ready_before

    def _is_ready(self) -> bool:
        return not self.finished and all(child.ready for child in self.children.values())

    def _describe_processes(self, names: Sequence[str]) -> dict[str, dict[str, object]]:
        return {
            name: {
                "pid": self.children[name].process.pid,
                "metrics": f"{self._urls[name]}/metrics",
            }
            for name in names
            if name in self.children
        }

    def _start_service(self, name: str) -> None:
        if self.settings.transport.get_program(name):
            self._listeners[name].close()  # it only reserved the port, which the program binds
            settings = override_settings(self.settings, {"metrics.port": self._metrics_base_port})
            self.children[name] = ProgramProcess(name, settings)
        else:
            child = self.children[name] = ServiceProcess(name, self.settings, self._listeners[name])
            self._selector.register(child.heartbeat_pipe, selectors.EVENT_READ, name)

    def _poll_programs(self) -> None:
        for name, child in list(self.children.items()):
            if isinstance(child, ProgramProcess):
                if child.process.poll() is None:
                    child.poll_readiness()
                else:
                    self._handle_exit(name, is_hung=False)

    def _record_status(self, status: Status, interrupted_s: float | None) -> None:
        """`interrupted_s` is the time of the stage's previous status, if it has restarted since."""
        name, child = status.service, self.children.get(status.service)
        self.service_times[name].span_s += 1
        self.service_times[name].busy_s += status.busy_share
        if isinstance(child, ProgramProcess) and child.ready:
            child.has_heartbeats, child.heartbeat_age_s = True, 0.0
        elif child is None and interrupted_s is not None:
            cause = "restarted from outside the line"
            self.incidents.append(Incident("crash", name, interrupted_s, read_clock(), cause=cause))

    def _record_heartbeat(self, name: str, heartbeat: Heartbeat) -> None:
        child, error_message = self.children[name], heartbeat.error_message
        if heartbeat.is_fatal:
            child.fatal_error = error_message
            return
        child.ready, child.heartbeat_age_s = True, 0.0
        if name in self.settings.auxiliary_services:
            return
        if heartbeat.is_active:
            child.active_s = read_clock()
        if message := error_message or heartbeat.rejection:
            child.last_error = read_clock(), message
        self.service_times[name].span_s += heartbeat.span_s
        self.service_times[name].busy_s += heartbeat.busy_s
        self.service_times[name].scoring_s += heartbeat.scoring_s
        if name in self._write_failures and not error_message:
            self._write_failures.pop(name).ended_s = read_clock()
        elif error_message and name not in self._write_failures:
            self._write_failures[name] = Incident(
                "cannot_write", name, read_clock(), cause=error_message
            )
            if not any(fault.kind == "stall_archive" for fault in self.active_faults.copy()):
                self.incidents.append(self._write_failures[name])

    def _check_timeouts(self) -> None:
        elapsed_s = min(read_clock() - self.polled_s, _MAX_POLL_INTERVAL_S)
        self.polled_s = read_clock()
        timeouts = self.settings.supervisor
        for name, child in list(self.children.items()):
            child.heartbeat_age_s += elapsed_s
            if child.heartbeat_age_s > (timeouts.hung_s if child.ready else timeouts.start_s):
                if not child.ready and (name in self.settings.services or not self.was_ready):
                    raise LineError(
                        f"the {name} did not start in {timeouts.start_s:g} s (supervisor.start_s)"
                    )
                self._handle_exit(name, is_hung=True)

    def _handle_exit(self, name: str, is_hung: bool) -> None:
        child = self.children.pop(name)
        if isinstance(child, ServiceProcess):
            self._selector.unregister(child.heartbeat_pipe)
        status = child.reap_process(0 if is_hung else _EXIT_TIMEOUT_S)
        if child.is_stop_requested and status == -signal.SIGTERM:  # a program with no handler
            status = 0
        service_exit = ServiceExit(
            is_planned=child.killed or (is_hung and child.pause_count > 0),  # the kill ends a pause
            status=status,
            is_required=name in self.settings.services,
            can_finish_run=(name == "camera" and child.ready)
            or (name == self._first_service and child.is_stop_requested),
            was_ready=child.ready,
            was_line_ready=self.was_ready,
            is_hung=is_hung,
            is_program=isinstance(child, ProgramProcess),
        )
        if service_exit.is_failure:
            self._failure_times_s[name].append(read_clock())
        cause = _describe_exit(child, service_exit)
        decision = decide_restart(
            service_exit, self._failure_times_s[name], self.settings.supervisor.hung_s
        )
        if decision is RestartDecision.FINISH_RUN:
            self.finished = True
            return
        if decision is RestartDecision.REJECT_INPUT:
            raise InputError(cause)
        if decision is RestartDecision.ABORT_RUN:
            raise LineError(cause)
        if name != "console" and not service_exit.is_planned:
            began_s = read_clock() - (child.heartbeat_age_s if is_hung else 0)
            self.incidents.append(
                Incident("hang" if is_hung else "crash", name, began_s, read_clock(), cause=cause)
            )
        if decision is RestartDecision.RESTART:
            log.warning(
                "the %s %s (%s); restarting it", name, "hung" if is_hung else "exited", cause
            )
            self._start_service(name)
        elif service_exit.is_required:
            raise LineError(f"the {name} keeps failing: {cause}")
        else:
            log.warning("the %s keeps failing (%s); the line continues without it", name, cause)
            self._listeners[name].close()


def _describe_exit(child: ChildProcess, service_exit: ServiceExit) -> str:
    if service_exit.is_hung:
        return f"no heartbeat for {child.heartbeat_age_s:.0f} s"
    status = service_exit.status
    return child.fatal_error or (
        f"signal {signal.Signals(-status).name}" if status < 0 else f"status {status}"
    )
