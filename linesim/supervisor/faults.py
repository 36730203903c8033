"""Injects the timeline's faults from outside the services, where real faults come from.

Each fault is a function that runs on its own thread and returns when the fault ends.
"""

import contextlib
import itertools
import math
import signal
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from linesim.archive.database import UNAVAILABLE_ERRORS, Archive
from linesim.config.events import DropFrames, Fault, Kill, Pause, Slow, StallArchive
from linesim.supervisor.children import ChildProcess
from linesim.supervisor.processes import Incident, Supervisor
from linesim.timeline.fault_plan import get_target_service, iter_faults
from linesim.util.timing import read_clock

_SLOW_PERIOD_S = 0.05
_POLL_INTERVAL_S = 0.1


class _FaultContext(NamedTuple):
    target: ChildProcess
    archive: Archive
    cancelled: threading.Event

    def wait_for_duration(self, duration_s: float) -> bool:
        """Return True after `duration_s`, or False as soon as the target exits or is cancelled."""
        deadline_s = read_clock() + duration_s
        while self.target.process.returncode is None and not self.cancelled.is_set():
            if read_clock() >= deadline_s:
                return True
            self.cancelled.wait(min(deadline_s - read_clock(), _POLL_INTERVAL_S))
        return False

    def pause_target(self, duration_s: float) -> bool:
        with self.target.pause_process():
            return self.wait_for_duration(duration_s)


def _slow_service(fault: Slow, context: _FaultContext) -> None:
    deadline_s = read_clock() + fault.for_s
    running_s = _SLOW_PERIOD_S / fault.factor
    while read_clock() < deadline_s and context.pause_target(_SLOW_PERIOD_S - running_s):
        context.wait_for_duration(running_s)


def _stall_archive(fault: StallArchive, context: _FaultContext) -> None:
    deadline_s = read_clock() + fault.for_s
    while read_clock() < deadline_s and not context.cancelled.is_set():
        with contextlib.suppress(*UNAVAILABLE_ERRORS), context.archive.write():
            context.cancelled.wait(deadline_s - read_clock())
        context.cancelled.wait(min(_POLL_INTERVAL_S, deadline_s - read_clock()))


_FAULT_HANDLERS: dict[type, Callable[[Any, _FaultContext], object]] = {
    Kill: lambda _, context: context.target.send_signal(signal.SIGKILL),
    Pause: lambda fault, context: context.pause_target(fault.for_s),
    Slow: _slow_service,
    StallArchive: _stall_archive,
    # The camera drops the frames itself, following the same plan.
    DropFrames: lambda fault, context: context.cancelled.wait(fault.for_s),
}


class FaultInjector:
    def __init__(self, supervisor: Supervisor, archive: Archive) -> None:
        self._supervisor, self._archive = supervisor, archive
        self._faults = iter_faults(supervisor.settings)
        self._next_fault = next(self._faults, None)
        self._due_faults: list[Fault] = []
        self._threads: list[threading.Thread] = []
        self._cancelled = threading.Event()

    def start_due_faults(self, elapsed_s: float) -> float:
        """Return the time until the next fault. A due fault waits until its target is ready."""
        if self._cancelled.is_set():
            return math.inf
        while self._next_fault and self._next_fault.at_s <= elapsed_s:
            self._due_faults.append(self._next_fault)
            self._next_fault = next(self._faults, None)
        self._due_faults = list(itertools.filterfalse(self._start_fault, self._due_faults))
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        return self._next_fault.at_s - elapsed_s if self._next_fault else math.inf

    def close(self) -> None:
        """End all faults, so that the line can drain."""
        self._cancelled.set()
        for thread in self._threads:
            thread.join()

    def _start_fault(self, fault: Fault) -> bool:
        """Return False, starting nothing, if the fault's target is restarting."""
        target = self._supervisor.children[name := get_target_service(fault)]
        if target.killed or not (target.ready or isinstance(fault, DropFrames)):
            return False
        incident = Incident(fault.event, name, read_clock(), planned=True)
        self._supervisor.incidents.append(incident)
        self._supervisor.active_faults.add(incident)
        target.killed = isinstance(fault, Kill)

        def run_fault() -> None:
            _FAULT_HANDLERS[type(fault)](
                fault, _FaultContext(target, self._archive, self._cancelled)
            )
            incident.ended_s = read_clock()
            self._supervisor.active_faults.remove(incident)

        self._threads.append(threading.Thread(target=run_fault))
        self._threads[-1].start()
        return True
