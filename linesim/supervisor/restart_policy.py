"""Decides what the supervisor does after a service has exited or hung. It performs no I/O."""

import signal
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from linesim.runtime.heartbeats import FATAL_STATUS, INPUT_ERROR_STATUS

CRASH_LOOP_FAILURE_COUNT = 5
_CRASH_LOOP_WINDOW_S = 60.0


class RestartDecision(Enum):
    RESTART = auto()
    FINISH_RUN = auto()
    REJECT_INPUT = auto()
    ABORT_RUN = auto()
    STOP_RESTARTING = auto()
    """The service is in a crash loop. That ends the run only if the line requires the service."""


class ServiceExit(NamedTuple):
    status: int
    """The exit status, or the negated signal number."""
    is_required: bool = True
    """The service is a stage, not the console or a connector."""
    can_finish_run: bool = False
    """Status 0 means that the run is completely archived."""
    was_ready: bool = True
    was_line_ready: bool = True
    is_hung: bool = False
    is_planned: bool = False
    """A fault on the timeline caused the exit."""
    is_program: bool = False
    """It is a user's program, whose statuses other than 0 have no agreed meaning."""

    @property
    def is_failure(self) -> bool:
        """A ready service that a user has terminated or killed has not failed.

        A program may exit with status 0 by mistake, and would then be restarted without end.
        """
        stop_statuses = (-signal.SIGKILL,) if self.is_program else (0, -signal.SIGKILL)
        was_stopped = self.was_ready and not self.is_hung and self.status in stop_statuses
        return not (self.is_planned or was_stopped)


def decide_restart(
    service_exit: ServiceExit, failure_times_s: Sequence[float], hung_timeout_s: float
) -> RestartDecision:
    """`failure_times_s` are the service's failures in order, with this exit if it is a failure."""
    if service_exit.status == 0 and service_exit.can_finish_run:
        return RestartDecision.FINISH_RUN
    status = None if service_exit.is_program else service_exit.status
    if status == INPUT_ERROR_STATUS and not service_exit.was_line_ready:
        return RestartDecision.REJECT_INPUT
    if status == FATAL_STATUS and service_exit.is_required:
        return RestartDecision.ABORT_RUN
    # The window allows for the time that it takes to detect each hang.
    window_s = _CRASH_LOOP_WINDOW_S + CRASH_LOOP_FAILURE_COUNT * hung_timeout_s
    is_crash_loop = (
        service_exit.is_failure
        and len(failure_times_s) >= CRASH_LOOP_FAILURE_COUNT
        and failure_times_s[-1] - failure_times_s[-CRASH_LOOP_FAILURE_COUNT] < window_s
    )
    return RestartDecision.STOP_RESTARTING if is_crash_loop else RestartDecision.RESTART
