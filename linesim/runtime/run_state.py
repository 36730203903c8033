"""The state from which a restarted camera resumes its run, and the files that store it."""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from linesim.config.settings import Settings
from linesim.transport.runtime_directory import ensure_shared_directory
from linesim.util.timing import read_clock
from linesim.util.writing import replace_file

_STATE_FILE = "run.json"
_START_SIGNAL_FILE = "go"
_START_DELAY_S = 0.05  # time to store the run before its first scan line is due
_MAX_CLOCK_SKEW_S = 60.0


class EncoderCheckpoint(NamedTuple):
    """The position and speed of a live source at `elapsed_s`."""

    elapsed_s: float
    line: int
    line_period_s: float


class RunState(BaseModel):
    id: str
    settings: Settings
    started: datetime
    clock_start_s: float
    stop_s: float | None
    """When the run ends, in seconds from its start. None until a stop request, if it is endless."""
    finished: bool = False
    checkpoint: EncoderCheckpoint | None = None

    @classmethod
    def from_settings(
        cls, settings: Settings, run_id: str | None = None, start_s: float | None = None
    ) -> RunState:
        """Return a new run, or the run `run_id` that an external camera started at `start_s`."""
        delay_s = _START_DELAY_S if start_s is None else start_s - read_clock()
        return cls(
            id=run_id or secrets.token_hex(4),
            settings=settings,
            started=datetime.now(UTC) + timedelta(seconds=delay_s),
            clock_start_s=read_clock() + delay_s,
            stop_s=settings.line.duration_s,
        )

    @property
    def elapsed_s(self) -> float:
        return read_clock() - self.clock_start_s

    def is_stopped_at(self, elapsed_s: float) -> bool:
        return self.stop_s is not None and elapsed_s >= self.stop_s

    def is_resumable(self, settings: Settings, is_supervised: bool = False) -> bool:
        """Return False if finished, with other `settings`, or after a reboot reset the clock.

        A supervisor does not outlive a reboot, so if `is_supervised`, a difference between the
        clocks means only that the wall clock was stepped or the machine suspended.
        """
        wall_elapsed_s = (datetime.now(UTC) - self.started).total_seconds()
        return (
            not self.finished
            and self.settings.model_dump_json() == settings.model_dump_json()
            and (is_supervised or abs(wall_elapsed_s - self.elapsed_s) < _MAX_CLOCK_SKEW_S)
        )


class RunStore(NamedTuple):
    """The files through which the processes of a line share its run and the start signal."""

    directory: Path

    def load_run(self) -> RunState | None:
        try:
            return RunState.model_validate_json((self.directory / _STATE_FILE).read_bytes())
        except FileNotFoundError:
            return None

    def save_run(self, run: RunState) -> None:
        """Replace the file atomically. Several processes may call this at the same time."""
        with replace_file(ensure_shared_directory(self.directory) / _STATE_FILE) as file:
            file.write(run.model_dump_json().encode())

    def restore_run(self, run: RunState | None) -> None:
        """Save `run`, if there is one and the file was deleted."""
        if run and not (self.directory / _STATE_FILE).exists():
            self.save_run(run)

    def signal_start(self) -> None:
        """Allow a supervised camera to start its run."""
        (ensure_shared_directory(self.directory) / _START_SIGNAL_FILE).touch()

    def has_start_signal(self) -> bool:
        return (self.directory / _START_SIGNAL_FILE).exists()
