"""Turns a PLC's writes to OPC UA tags or Modbus registers into commands.

A PLC writes its outputs on every cycle, so a command is a *change* of `speed_setpoint_m_s` or
`reel_trigger`. The texts for a reel change are only stored, and are read when the trigger changes,
so they may be written in any number of requests. All values survive a restart of the connector. In
a new run, the first write of each counts as a change.
"""

import asyncio
from collections.abc import Container, Mapping
from typing import Any

from linesim.config.points import INPUTS, RESULTS
from linesim.connectors.commands import INTERRUPTED, CommandExecutor, CommandResult, Outcome
from linesim.errors import InputError

_REEL_FIELDS = {"next_reel_id": "reel_id", "next_order_id": "order_id", "next_recipe": "recipe"}
_RESULT_NAMES = {"speed_setpoint_m_s": "speed_result", "reel_trigger": "reel_result"}
_INITIAL_RESULTS = {name: point.value_type() for name, point in RESULTS.items()}


class PlcInputs:
    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor
        self._observed_run_id: str | None = None
        inputs = {name: point.value_type() for name, point in INPUTS.items()}
        self.values: dict[str, Any] = {"run": None} | inputs | _INITIAL_RESULTS
        """The inputs, the results and their run. It is replaced whole, so any thread may read."""
        self.values |= executor.load_state()

    async def write_values(self, written: Mapping[str, Any]) -> dict[str, Outcome]:
        """Apply the inputs of one request, and return the outcome of its setpoint and trigger."""
        return await asyncio.wrap_future(
            self._executor.submit_task(lambda: self._apply_values(written))
        )

    def _apply_values(self, written: Mapping[str, Any]) -> dict[str, Outcome]:
        if (run_id := self._executor.run_id) != self._observed_run_id:
            self._observed_run_id = run_id
            if run_id != self.values["run"]:
                self._update_values({"run": run_id} | _INITIAL_RESULTS)
        self._update_values({name: written[name] for name in _REEL_FIELDS.keys() & written.keys()})
        return {
            name: self._apply_command(name, written[name])
            for name in _RESULT_NAMES
            if name in written
        }

    def _apply_command(self, name: str, value: float) -> Outcome:
        outcome = Outcome(self.values[_RESULT_NAMES[name]])
        if value == self.values[name] and outcome not in (Outcome.NONE, Outcome.FAILED):
            return outcome
        if name == "speed_setpoint_m_s":
            action, fields = "speed", {"speed_m_s": float(f"{value:.7g}")}  # float32's precision
        elif value:
            action, fields = "reel", self._get_reel_fields()
        else:  # a trigger that is a pulse has ended
            self._update_values({name: 0, "reel_trigger_ack": 0, "reel_result": Outcome.NONE})
            return Outcome.NONE
        self._executor.save_state(self.values | self._describe_result(name, value, INTERRUPTED))
        result = self._executor.execute_command(action, fields)
        self.values = self.values | self._describe_result(name, value, result)
        self._executor.save_state(self.values)
        return result.outcome

    def _get_reel_fields(self) -> dict[str, Any]:
        """PLCs end a text with NUL or pad it with spaces. An empty one is left out."""
        return {
            field: self.values[name].partition("\0")[0].rstrip(" ") or None
            for name, field in _REEL_FIELDS.items()
        }

    def _describe_result(self, name: str, value: float, result: CommandResult) -> dict[str, Any]:
        return {
            name: value,
            _RESULT_NAMES[name]: result.outcome,
            "reel_trigger_ack": value
            if name == "reel_trigger"
            else self.values["reel_trigger_ack"],
            "command_error": result.error or "",
            "run": result.run or self.values["run"],
        }

    def _update_values(self, changes: Mapping[str, Any]) -> None:
        if (values := {**self.values, **changes}) != self.values:
            self.values = values
            self._executor.save_state(values)


def check_input_points(available_names: Container[str], field: str) -> None:
    """Raise `InputError` if an input or a result has lost its `field` to another point."""
    for name in INPUTS | RESULTS:
        if name not in available_names:
            raise InputError(
                f"another point has the default {field} of {name}, which writing needs; "
                f"give {name} its own {field} in [[points]]"
            )
