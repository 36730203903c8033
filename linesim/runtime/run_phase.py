"""The lifecycle of a run, as a state machine without I/O. Cameras and the supervisor follow it.

Events are level-triggered: a caller may report one on every poll while its condition holds, and
an event without a transition from the current phase has no effect.
"""

from enum import Enum, auto


class RunPhase(Enum):
    WAITING = auto()
    """The run has not started: the detector's first credit or the start signal is missing."""
    RUNNING = auto()
    STOPPING = auto()
    """The run's end is fixed, and the scan lines before it are still being sent."""
    DRAINING = auto()
    """All scan lines are sent or shed, and the run's end is not yet archived."""
    FINISHED = auto()


class RunEvent(Enum):
    START = auto()
    STOP = auto()
    END_OF_WEB = auto()
    ARCHIVED = auto()
    RESET = auto()


_TRANSITIONS = {
    (RunPhase.WAITING, RunEvent.START): RunPhase.RUNNING,
    (RunPhase.WAITING, RunEvent.STOP): RunPhase.FINISHED,
    (RunPhase.WAITING, RunEvent.ARCHIVED): RunPhase.FINISHED,  # before a camera's restart
    (RunPhase.RUNNING, RunEvent.STOP): RunPhase.STOPPING,
    (RunPhase.RUNNING, RunEvent.END_OF_WEB): RunPhase.DRAINING,
    (RunPhase.STOPPING, RunEvent.END_OF_WEB): RunPhase.DRAINING,
    (RunPhase.DRAINING, RunEvent.ARCHIVED): RunPhase.FINISHED,
    (RunPhase.FINISHED, RunEvent.RESET): RunPhase.WAITING,  # to start another run
}


def advance_phase(phase: RunPhase, event: RunEvent) -> RunPhase:
    """Return the phase that follows `phase` after `event`.

    >>> advance_phase(RunPhase.RUNNING, RunEvent.STOP).name
    'STOPPING'
    """
    return _TRANSITIONS.get((phase, event), phase)
