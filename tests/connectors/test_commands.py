"""The rules that make a command take effect exactly once, or not at all."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.connectors import commands
from linesim.connectors.commands import CommandExecutor, Outcome
from linesim.connectors.mqtt_commands import MqttCommands
from linesim.connectors.plc_inputs import PlcInputs
from linesim.errors import LineError
from linesim.services.command_handler import append_event
from linesim.transport.wire import CommandResponse
from linesim.util.timing import read_clock
from tests.helpers.builders import start_run


@pytest.fixture
def line(tmp_path):
    """A line client that records its commands, and then raises its `error` if it has one."""

    def send_command(action, values):
        client.commands.append((action, values))
        if client.error:
            raise client.error
        return CommandResponse(run=client.run_id)

    with Archive(tmp_path / "linesim.db", create=True) as archive:
        start_run(archive, "a", line__reel_id="R-1")
        client = SimpleNamespace(run_id="a", commands=[], error=None, send_command=send_command)
        client.archive = archive
        client.executor = CommandExecutor(archive, client, tmp_path / "state.json")
        yield client
        client.executor.close()


def send_message(line, payload):
    """Each message goes to a new handler, as after a restart."""
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    handler = MqttCommands(line.executor)
    return line.executor.submit_task(lambda: handler.handle_message(data, False)).result()


def write_inputs(line, **values):
    """Each write goes to a new `PlcInputs`, as after a restart."""
    return list(asyncio.run(PlcInputs(line.executor).write_values(values)).values())


@pytest.mark.parametrize(
    ("payload", "expected_text"),
    [
        ({"id": 1, "command": "reel", "reelid": "R-2"}, "unknown field 'reelid'"),
        ({"id": 1, "command": "reel", "at_s": 0}, "unknown field 'at_s'"),
        ({"id": 1, "command": "stop", "speed_m_s": 3}, "unknown field 'speed_m_s'"),
        ({"id": 1, "command": "kill"}, "unknown command 'kill'"),
        ({"id": 1, "command": "reel", "reel_id": 7}, "reel_id = 7: it should be text"),
        ({"id": 1, "command": "reel", "reel_id": "x" * 61}, "at most 60 characters"),
        ({"id": 1, "command": "speed", "speed_m_s": True}, "it should be a number"),
        ({"id": 1, "command": "speed", "speed_m_s": 10**400}, "it should be a number"),
        ({"id": 1, "command": "stop", "expires": "2020-01-01T00:00:00Z"}, "expired at 2020"),
        ({"id": 1, "command": "stop", "expires": "2999-01-01T00:00:00"}, "timezone"),
        ({"command": "stop"}, "missing required field `id`"),
        ([], "not a JSON object"),
        (b'{"id": "\xff"}', "not a JSON object"),
        (b" " * 5000, "limit of 4096 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_message_is_refused_by_name_and_sends_nothing(line, payload, expected_text):
    result = send_message(line, payload)
    assert expected_text in result["error"]
    assert (result["outcome"], line.commands) == ("refused", [])


def test_a_message_id_can_be_retried_until_it_is_done_and_then_belongs_to_its_command(line):
    message = {"id": 1, "command": "speed", "speed_m_s": 3, "expires": "2999-01-01T00:00:00Z"}
    line.error = LineError("the run is ending")
    assert send_message(line, message)["outcome"] == "failed"
    line.error = None
    outcomes = [
        send_message(line, message | {"speed_m_s": speed})["outcome"] for speed in (3, 3, 4)
    ]
    assert (outcomes, len(line.commands)) == (["done", "done", "refused"], 2)


def test_a_command_that_has_waited_too_long_is_not_sent(line, monkeypatch):
    monkeypatch.setattr(commands, "_QUEUE_TIMEOUT_S", -1)
    result = send_message(line, {"id": 1, "command": "stop"})
    assert (result["outcome"], line.commands) == ("failed", [])


@pytest.mark.parametrize(
    "send_reel_change",
    [
        lambda line: Outcome[send_message(line, {"id": 1, "command": "reel"})["outcome"].upper()],
        lambda line: write_inputs(line, reel_trigger=1)[0],
    ],
    ids=["mqtt", "plc"],
)
def test_a_command_that_a_crash_interrupted_is_not_sent_again(line, send_reel_change):
    line.error = MemoryError()
    with pytest.raises(MemoryError):
        send_reel_change(line)
    assert (send_reel_change(line), len(line.commands)) == (Outcome.UNKNOWN, 1)


def test_cyclic_writes_send_one_command_for_each_change_and_again_in_a_new_run(line):
    for line.run_id in ("a", None, "a", "b", "b"):  # None is just after a restart
        write_inputs(line, speed_setpoint_m_s=0.0, next_reel_id="R-2", reel_trigger=1)
    assert line.commands == [("speed", {"speed_m_s": 0}), ("reel", {"reel_id": "R-2"})] * 2


def test_a_trigger_can_be_a_counter_or_a_pulse(line):
    for value in (0, 1, 1, 2, 0, 0, 2):
        write_inputs(line, reel_trigger=value)
    assert line.commands == [("reel", {})] * 3


def test_a_repeated_write_retries_a_failed_command_but_not_a_refused_one(line):
    line.error = LineError("the camera does not answer")
    assert write_inputs(line, reel_trigger=1) == [Outcome.FAILED]
    line.error = None
    assert write_inputs(line, reel_trigger=1) == [Outcome.DONE]
    assert write_inputs(line, next_reel_id="R" * 61, reel_trigger=2) == [Outcome.REFUSED]
    assert write_inputs(line, next_reel_id="R-2", reel_trigger=2) == [Outcome.REFUSED]
    assert len(line.commands) == 2


def test_a_trigger_changes_the_reel_while_its_id_is_still_that_of_the_current_reel(line):
    assert write_inputs(line, next_reel_id="R-1", reel_trigger=1) == [Outcome.DONE]
    assert write_inputs(line, next_order_id="PO-2", reel_trigger=2) == [Outcome.DONE]
    assert [values for _, values in line.commands] == [
        {"reel_id": "R-1"},
        {"reel_id": "R-1", "order_id": "PO-2"},
    ]


@pytest.mark.parametrize("values", [{}, {"reel_id": "R-2"}])
def test_a_retry_does_not_repeat_a_reel_change_whose_response_was_lost(line, values):
    inputs = {f"next_{name}": text for name, text in values.items()}
    line.error = LineError("the line does not answer")
    assert write_inputs(line, **inputs, reel_trigger=1) == [Outcome.FAILED]
    with line.archive.write() as connection:
        run = runs.load_run(connection, "a")
        event = {"event": "reel", "at_s": read_clock() - run.clock_start_s, **values}
        runs.add_command(connection, "a", append_event(run.settings, event))
    line.error = None
    assert (write_inputs(line, reel_trigger=1), len(line.commands)) == ([Outcome.DONE], 1)
    assert (write_inputs(line, reel_trigger=2), len(line.commands)) == ([Outcome.DONE], 2)
