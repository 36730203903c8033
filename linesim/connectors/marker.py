"""The command queue of a marker downstream of the camera, and the outcome of every command.

A command is in time if it is queued before its defect's first scan line reaches the marker. At that
position it expires, acknowledged or not, so that a backlog never causes a mark on the wrong web.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from linesim.archive import connectors, runs
from linesim.config.connectors import MarkingRule, match_marking_rule
from linesim.connectors.records import FeedEvent

_MAX_COMMAND_NUMBER = 65_535
_LATE_ACK_TIMEOUT_S = 1.0  # an expired command is retained this long, to measure a PLC's delay


@dataclass(slots=True)
class _Command:
    event: FeedEvent
    number: int
    rule_number: int
    start_m: float
    """The position of the defect's first scan line along the web."""
    deadline_m: float
    """The position of the web when the defect reaches the marker."""
    margin_m: float = 0.0
    """The distance to `deadline_m` when the command was queued."""
    plc_margin_m: float | None = None
    """The distance to `deadline_m` when a PLC acknowledged the command."""
    expired_s: float | None = None


class MarkerQueue:
    """Thread-safe."""

    def __init__(
        self, distance_m: float, rules: Sequence[MarkingRule], clock: Callable[[], float]
    ) -> None:
        """`distance_m` is the length of web between the camera and the marker.

        `rules` apply to the reels that have no recipe.
        """
        self._distance_m, self._rules, self._clock = distance_m, rules, clock
        self._lock = threading.Lock()
        self._commands: deque[_Command] = deque()
        self.current_run: runs.Run | None = None
        """The run whose web is passing the marker. Commands of any other run have expired."""
        self.first_ack_s = math.inf
        """A command that expires unacknowledged after this time counts as missed."""
        self._in_time_count = self._missed_count = 0

    def get_position_m(self) -> float:
        """Return the length of web that the current run has produced."""
        if (run := self.current_run) is None:
            return 0.0
        return run.settings.camera.lines_to_m(
            run.timeline.predict_lines_at(self._clock() - run.clock_start_s)
        )

    def handle_event(self, event: FeedEvent) -> None:
        """Queue a command if `event` is a new defect that matches a marking rule."""
        if event.kind != "defect" or not event.is_new:
            return
        size_mm = max(event.record["length_mm"], event.record["width_mm"])
        recipe = event.record["recipe"]
        rules = event.run.settings.apply_recipe(recipe).marking if recipe else self._rules
        if rule_number := match_marking_rule(rules, event.record["class"], size_mm):
            start_m = event.record["md_m"] - event.record["length_mm"] / 2000
            deadline_m = start_m + self._distance_m
            with self._lock:
                command = _Command(
                    event, event.number % _MAX_COMMAND_NUMBER + 1, rule_number, start_m, deadline_m
                )
                command.margin_m = self._compute_remaining_m(command)
                self._commands.append(command)

    def get_point_values(self) -> dict[str, float]:
        """Return the counters and the next unacknowledged command, by Modbus point name."""
        with self._lock:
            pending = [
                command
                for command in self._commands
                if command.plc_margin_m is None and self._compute_remaining_m(command) > 0
            ]
            values: dict[str, float] = {
                "marks_waiting": len(pending),
                "marks_in_time": self._in_time_count,
                "marks_missed": self._missed_count,
            }
            if next_command := min(pending, key=lambda command: command.start_m, default=None):
                values |= {
                    "mark_number": next_command.number,
                    "mark_rule": next_command.rule_number,
                    "mark_md_m": next_command.start_m,
                    "mark_cd_mm": next_command.event.record["cd_mm"],
                    "mark_length_mm": next_command.event.record["length_mm"],
                    "mark_to_go_m": self._compute_remaining_m(next_command),
                }
        return values

    def acknowledge_command(self, number: int) -> None:
        with self._lock:
            for command in self._commands:
                if command.number == number and command.plc_margin_m is None:
                    command.plc_margin_m = self._compute_remaining_m(command)
                    self.first_ack_s = min(self.first_ack_s, self._clock())

    def get_pending_events(self) -> list[FeedEvent]:
        with self._lock:
            return [command.event for command in self._commands]

    def pop_outcomes(self, run_ended: bool = False) -> Iterator[connectors.Mark]:
        """Dequeue the acknowledged and timed-out commands in order, or all if `run_ended`."""
        now_s = self._clock()
        with self._lock:
            for command in self._commands:
                if self._compute_remaining_m(command) > 0:
                    command.expired_s = None  # an encoder may report a stop short of the prediction
                elif command.expired_s is None:
                    command.expired_s = now_s
            while self._commands:
                oldest = self._commands[0]
                timed_out = (
                    oldest.expired_s is not None and now_s > oldest.expired_s + _LATE_ACK_TIMEOUT_S
                )
                if not (run_ended or timed_out or oldest.plc_margin_m is not None):
                    return
                yield self._score_command(self._commands.popleft())

    def _score_command(self, command: _Command) -> connectors.Mark:
        event, plc_margin_m = command.event, command.plc_margin_m
        is_skipped = plc_margin_m is None and (command.expired_s or -math.inf) > self.first_ack_s
        is_missed = is_skipped or (command.margin_m if plc_margin_m is None else plc_margin_m) <= 0
        self._missed_count += is_missed
        self._in_time_count += not is_missed
        first_line = round(command.start_m * 1000 / event.run.settings.camera.pixel_mm)
        return connectors.Mark(
            event.run.id,
            event.number,
            event.record["id"],
            first_line,
            command.margin_m,
            plc_margin_m,
            is_missed,
        )

    def _compute_remaining_m(self, command: _Command) -> float:
        if self.current_run is None or self.current_run.id != command.event.run.id:
            return 0.0
        return command.deadline_m - self.get_position_m()
