"""What the built-in camera and a user's camera share: credit, the run's phases and timeouts."""

import math
from abc import abstractmethod

from linesim.config.settings import Settings
from linesim.errors import LineError
from linesim.runtime.loop import Service
from linesim.runtime.run_phase import RunEvent, RunPhase, advance_phase
from linesim.transport.frames import FrameSender
from linesim.transport.wire import EndOfRun
from linesim.util.timing import read_clock

_ACTIVE_PHASES = (RunPhase.RUNNING, RunPhase.STOPPING, RunPhase.DRAINING)


class CameraBase(Service):
    """A subclass decides when its run starts, and when each frame is due."""

    def __init__(self, settings: Settings, sender: FrameSender) -> None:
        self._settings, self._sender = settings, sender
        self._phase = RunPhase.WAITING
        self._phase_started_s = read_clock()
        self._end_sent_for: object = None  # the run and the detector's connection

    @abstractmethod
    def _start_run(self) -> bool:
        """Start the run if that is possible now, and return whether it has started."""

    @abstractmethod
    def _poll_run(self) -> float:
        """Send the next frame, or call `_drain_run` after the last. Return when more is due."""

    def poll(self) -> float:
        self._sender.read_credit()
        if self._phase is RunPhase.WAITING and self._start_run():
            self._apply_event(RunEvent.START)
        if self.stopping:
            self._apply_event(RunEvent.STOP)
        if self._phase in _ACTIVE_PHASES:
            return self._poll_run()
        timeout_s = self._settings.supervisor.start_s
        if self._sender.credit is None and self._has_timed_out(timeout_s):
            raise LineError(
                f"the camera received no credit from the detector in {timeout_s:g} s "
                "(supervisor.start_s); check that all other stages run, with the same settings"
            )
        return math.inf

    def is_ready(self) -> bool:
        """A run starts only after a batch has passed through all stages and into the archive."""
        return self._phase is RunPhase.RUNNING and super().is_ready()

    def close(self) -> None:
        self._sender.close()

    def _drain_run(self, end: EndOfRun) -> None:
        """Send `end` once on each detector connection, until a credit confirms it is archived."""
        self._apply_event(RunEvent.END_OF_WEB)
        credit = self._sender.credit
        if credit and credit.archived_run == end.run:
            self._apply_event(RunEvent.ARCHIVED)
        elif self._has_timed_out(timeout_s := self._settings.supervisor.stall_s):
            raise LineError(
                f"the end of run {end.run} was not archived in {timeout_s:g} s "
                "(supervisor.stall_s); see the logs of the later stages"
            )
        elif credit and self._end_sent_for != (end.run, self._sender.peer):
            self._sender.send_end_of_run(end)
            self._end_sent_for = end.run, self._sender.peer

    def _apply_event(self, event: RunEvent) -> None:
        if (phase := advance_phase(self._phase, event)) is not self._phase:
            self._phase, self._phase_started_s = phase, read_clock()
            self.finished = phase is RunPhase.FINISHED

    def _has_timed_out(self, timeout_s: float) -> bool:
        """A supervised camera has no timeouts, because its supervisor monitors the progress."""
        return not self.supervised and read_clock() > self._phase_started_s + timeout_s
