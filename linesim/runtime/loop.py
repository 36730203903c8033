"""The event loop of every service: wait for a message or a deadline, then poll the service."""

import gc
import math
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from linesim.runtime.heap import HeapTrimmer
from linesim.runtime.heartbeats import Heartbeat
from linesim.runtime.metrics import Metrics
from linesim.transport.notifications import get_publisher
from linesim.transport.sockets import SocketSet
from linesim.transport.wire import ResourceUsage, Status
from linesim.util.timing import read_clock

DRAIN_TIMEOUT_S = 20.0
"""How long a service may wait for the rest of the line after a stop request."""
LINGER_S = 3.0
"""How long a service continues after a stop request while another service needs it."""
_MAX_POLL_INTERVAL_S = 0.2
_HEARTBEAT_INTERVAL_S = 1.0
_HEALTH_TIMEOUT_S = 5.0
_TRIM_INTERVAL_S = 5.0


class Service(ABC):
    """The logic of one process. `ServiceLoop` polls it until it is `finished`."""

    supervised = stopping = finished = False
    sleep_until_s = 0.0
    """Messages accumulate until this time without waking the service."""
    scoring_s = 0.0
    """The time in `poll` that a line with a real camera would not spend."""
    error_message: str | None = None
    """The temporary error that blocks the service, if there is one."""
    is_active = False
    """Set while the service handles batches. Each heartbeat reports and resets it."""
    run_id: str | None = None
    """The run that the camera is producing, or that the archive is storing."""

    @abstractmethod
    def poll(self) -> float:
        """Do a bounded amount of pending work, and return the time at which more is due."""

    def is_ready(self) -> bool:
        """Whether nothing outside the process, such as a database outage, blocks the service."""
        return self.error_message is None

    def restore_files(self) -> None:  # noqa: B027 - most services have no files
        """Rewrite the service's files in the runtime directory, if they were deleted."""

    def close(self) -> None:  # noqa: B027 - most services hold no resources
        """Release the service's resources."""


class ServiceLoop:
    def __init__(
        self,
        metrics: Metrics,
        is_needed: Callable[[], bool],
        on_heartbeat: Callable[[Heartbeat], None],
    ) -> None:
        """While `is_needed` returns True, a stop request is deferred by up to `LINGER_S`."""
        self._metrics, self._is_needed, self._on_heartbeat = metrics, is_needed, on_heartbeat
        self._polled_s, self._stop_s = -math.inf, math.inf
        self._is_service_ready = False
        self._instance = secrets.token_hex(4)
        metrics.create_gauge(
            "loop_age_seconds", "Time since the main loop began an iteration, or 0 while starting"
        )().set_function(lambda: 0 if self._polled_s == -math.inf else self._get_age_s())

    def request_stop(self) -> None:
        """Safe to call from a signal handler or another thread."""
        self._stop_s = min(self._stop_s, read_clock())

    def is_healthy(self) -> bool:
        return self._get_age_s() < _HEALTH_TIMEOUT_S

    def is_ready(self) -> bool:
        return self._is_service_ready and self.is_healthy()

    def run_service(
        self,
        service: Service,
        sockets: SocketSet,
        restore_lock: Callable[[], None],
        get_usage: Callable[[], ResourceUsage | None],
    ) -> bool:
        """Return True when `service` finishes, or False `DRAIN_TIMEOUT_S` after a stop request."""
        heap = HeapTrimmer()
        reported_s = trimmed_s = read_clock()
        busy_s = 0.0
        gc.freeze()  # a full collection of all loaded objects would stall the line for 50 ms
        get_publisher(sockets)  # bind now, so that subscribers connect before the first status
        while read_clock() < self._stop_s + DRAIN_TIMEOUT_S:
            self._polled_s = read_clock()
            if self._polled_s >= self._stop_s:
                service.stopping |= read_clock() > self._stop_s + LINGER_S or not self._is_needed()
            due_s = service.poll()
            self._is_service_ready = service.is_ready()
            if service.finished:
                return True
            if self._polled_s - trimmed_s >= _TRIM_INTERVAL_S:
                heap.trim_if_grown()
                trimmed_s = self._polled_s
            now_s = read_clock()
            busy_s += now_s - self._polled_s
            if now_s - reported_s >= _HEARTBEAT_INTERVAL_S:
                self._report_status(service, sockets, now_s - reported_s, busy_s, get_usage())
                reported_s, busy_s = now_s, 0.0
                if now_s < self._stop_s:  # a stopping line deletes its directory on purpose
                    restore_lock()
                    sockets.restore_socket_files()
                    service.restore_files()
            if service.sleep_until_s > now_s and due_s > now_s:
                time.sleep(service.sleep_until_s - now_s)
                now_s = read_clock()
            if due_s > now_s:
                sockets.wait_for_message(min(due_s - now_s, _MAX_POLL_INTERVAL_S))
        return False

    def _get_age_s(self) -> float:
        return read_clock() - self._polled_s

    def _report_status(
        self,
        service: Service,
        sockets: SocketSet,
        span_s: float,
        busy_s: float,
        usage: ResourceUsage | None,
    ) -> None:
        error_message = service.error_message
        self._metrics.busy_time.inc(busy_s)
        self._metrics.busy_ratio.set(busy_s / span_s)
        self._on_heartbeat(
            Heartbeat(span_s, busy_s, service.scoring_s, error_message, is_active=service.is_active)
        )
        service.scoring_s, service.is_active = 0.0, False
        get_publisher(sockets).publish_notification(
            Status(
                service=sockets.service,
                busy_share=busy_s / span_s,
                trouble=error_message,
                run=service.run_id,
                instance=self._instance,
                usage=usage,
            )
        )
