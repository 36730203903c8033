"""Receives the status of the external stages that are built on `linesim.stages`, on any host."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from linesim.config.settings import Settings
from linesim.transport.notifications import Subscriber
from linesim.transport.runtime_directory import ensure_shared_directory
from linesim.transport.sockets import Network, SocketSet
from linesim.transport.wire import ResourceUsage, Status
from linesim.util.timing import read_clock

STATUS_TIMEOUT_S = 5.0
"""A stage publishes its status each second."""


class UsageReport(NamedTuple):
    received_s: float
    usage: ResourceUsage


class ExternalStageMonitor:
    def __init__(self, settings: Settings) -> None:
        self._names = [name for name in settings.services if name not in settings.internal_services]
        network = Network(settings, ensure_shared_directory(settings.transport.folder))
        self._stack = contextlib.ExitStack()
        # The archive is never external, so its key pair is on this host.
        sockets = self._stack.enter_context(SocketSet(network, "archive", lambda _: None))
        self._subscriber = Subscriber(sockets, self._names)
        self._subscriber.set_subscription(Status)
        self._reports: dict[str, UsageReport] = {}

    def receive_statuses(self) -> Iterator[tuple[Status, float | None]]:
        """Yield each new status. If it follows a restart, add the time of the previous one."""
        for status in self._subscriber.receive_notifications():
            if isinstance(status, Status) and status.service in self._names:
                last, interrupted_s = self._reports.get(status.service), None
                if status.usage:
                    self._reports[status.service] = UsageReport(read_clock(), status.usage)
                    if last and last.usage.instance != status.usage.instance:
                        interrupted_s = last.received_s
                yield status, interrupted_s

    def get_usage(self, name: str) -> ResourceUsage | None:
        """Return what service `name` has reported within `STATUS_TIMEOUT_S`."""
        report = self._reports.get(name)
        is_current = report and read_clock() < report.received_s + STATUS_TIMEOUT_S
        return report.usage if report and is_current else None

    def close(self) -> None:
        self._stack.close()
