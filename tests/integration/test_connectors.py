"""One line with every connector on PostgreSQL, tested with third-party clients."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers.builders import TOOLS, find_free_port, find_program, skip_unless_ci
from tests.helpers.lines import EXAMPLES
from tests.helpers.servers import PASSWORD, Mosquitto

POINTS = """[{name='speed_m_s', node_id='PM3.Speed', \
address=400, type='int32', scale=60, word_order='little'}]"""


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("plant")


@pytest.fixture(scope="module")
def broker(work_directory):
    with Mosquitto(work_directory) as server:
        yield server


@pytest.fixture(scope="module")
def run(line, broker, postgres, work_directory):
    started = line(
        command=None,
        archive=postgres.create_database(),
        line__name="PM3",
        points=POINTS,
        classifier__ignore_classes="dirt",
        timeline="[{event = 'drop_frames', at_s = 1, for_s = 0.2}]",
        mqtt__url=f"mqtts://mill:{PASSWORD}@127.0.0.1:{broker.port}",
        mqtt__ca_file=broker.ca_certificate,
        opcua__enabled="true",
        opcua__writable="true",
        mqtt__writable="true",
        modbus__writable="true",
        opcua__port=(opcua_port := find_free_port()),
        modbus__enabled="true",
        modbus__port=(modbus_port := find_free_port()),
        modbus__clients="127.0.0.1",
        modbus__marker_m=50,
    )
    with (work_directory / "messages").open("w") as messages:
        started.start_program(*broker.build_subscriber_command("linesim/PM3/#"), stdout=messages)
    started.process = started.start_command("run")
    started.opcua_port, started.modbus_port = opcua_port, modbus_port
    started.wait_for_more_defects()
    return started


def read_messages(work_directory):
    complete_lines = (work_directory / "messages").read_text().split("\n")[:-1]
    return {message.get("id"): message for message in map(json.loads, complete_lines)}


def run_mbpoll(run, address, *options, write=()):
    """Return the values read at register `address`, or None if mbpoll fails."""
    command = [find_program("mbpoll"), "-1", "-0", "-p", str(run.modbus_port), "-r", str(address)]
    command += [*options, "127.0.0.1", *map(str, write)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        return None
    return [float(value) for value in re.findall(r"\]:\s+(\S+)", result.stdout)]


def test_mbpoll_reads_points_at_configured_addresses_and_cannot_write_read_only_ones(run):
    run.wait_until(lambda: run_mbpoll(run, 400, "-t4:int") == [300])
    run.wait_until(lambda: run_mbpoll(run, 12, "-t3:float", "-B") == pytest.approx([976], abs=10))
    run.wait_until(lambda: run_mbpoll(run, 14, "-t4:int", "-B")[0] >= 5)
    assert run_mbpoll(run, 1, write=[0]) is None
    assert run_mbpoll(run, 1, "-t0") is None


def test_a_modbus_client_outside_the_allowlist_is_disconnected(run):
    read_request = bytes.fromhex("0001 0000 0006 01 03 0000 0001")
    responses = {"127.0.0.1": b"", "127.0.0.2": b""}
    for source in responses:
        with socket.create_connection(("127.0.0.1", run.modbus_port), 30, (source, 0)) as client:
            client.sendall(read_request)
            with contextlib.suppress(ConnectionResetError):
                responses[source] = client.recv(99)[:2]  # the transaction ID
    assert responses == {"127.0.0.1": b"\x00\x01", "127.0.0.2": b""}


def test_node_opcua_reads_points_and_numbered_events_and_calls_methods(run, work_directory):
    if not (modules := TOOLS / "node/node_modules").exists():
        skip_unless_ci("node-opcua is not installed")
    url = f"opc.tcp://127.0.0.1:{run.opcua_port}"
    script = Path(__file__).with_name("client.cjs")
    command = [find_program("node"), script, url, "ns=2;s=PM3.Speed"]
    environment = os.environ | {"NODE_PATH": str(modules), "XDG_CONFIG_HOME": str(work_directory)}
    output = subprocess.check_output(command, env=environment, timeout=90)
    result = json.loads(output.splitlines()[-1])
    assert (result["unit"], result["statuses"]) == ("m/s", ["BadInvalidArgument", *["Good"] * 6])
    assert result["writeStatus"].startswith("Bad")
    numbers = [number[1] for number, *_ in result["events"]]  # a 64-bit value is [high, low]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    stored_classes = dict(run.query_archive("SELECT id, class FROM defects WHERE NOT ignored"))
    assert all(
        simulated and (cause or stored_classes[defect_id] == class_name)
        for _, defect_id, simulated, class_name, cause in result["events"]
    )
    assert run.query_archive("SELECT count(*) FROM events WHERE kind = 'command'") == [(5,)]


def test_the_example_changes_the_reel_or_prints_why_not(run):
    def change_reel(*texts):
        command = [sys.executable, EXAMPLES / "reel_change.py", *texts, str(run.modbus_port)]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert "unknown recipe 'kraft'" in change_reel("R-9", "PO-9", "kraft").stderr
    assert change_reel("R-9", "PO-9", "").returncode == 0
    run.wait_until(lambda: run_mbpoll(run, 1000, "-c2") == [0x522D, 0x3900])  # reel_id


def test_mosquitto_pub_changes_the_reel_and_reads_the_result(run, broker, work_directory):
    def read_results():
        return [
            message for message in read_messages(work_directory).values() if "outcome" in message
        ]

    run.wait_until(lambda: run.read_metric("mqtt", "peer_up", peer="broker") == 1)
    _, *options = broker.build_subscriber_command("linesim/PM3/commands")
    for command_id, recipe in ("1", "kraft"), ("2", None):
        command = {"id": command_id, "command": "reel", "reel_id": "R-10", "recipe": recipe}
        subprocess.run(
            [find_program("mosquitto_pub"), *options, "-m", json.dumps(command)], check=True
        )
    run.wait_until(lambda: len(read_results()) == 2)
    refused, done = read_results()
    assert ("unknown recipe 'kraft'" in refused["error"], done["outcome"]) == (True, "done")


def test_the_example_plc_is_scored(run):
    plc = run.start_program(
        sys.executable, EXAMPLES / "plc.py", str(run.modbus_port), stdout=subprocess.DEVNULL
    )
    timely_marks = "SELECT 1 FROM marks WHERE plc_margin_m > 0 AND NOT missed"
    run.wait_until(lambda: len(run.query_archive(timely_marks)) > 20)
    run.wait_until(lambda: run.read_metric("modbus", "peer_up", peer="plc") == 1)
    plc.kill()


def test_outages_lose_no_defect_and_the_password_is_not_stored(
    run, broker, postgres, work_directory
):
    run.wait_until(lambda: run.read_metric("mqtt", "peer_up", peer="broker") == 1)
    broker.kill()
    outage_end_s = time.monotonic() + 10
    run.wait_until(lambda: run.read_metric("mqtt", "peer_up", peer="broker") == 0)
    postgres.kill()
    run.wait_until(lambda: run.read_metric("archive", "archive_writable") == 0)
    run.send_signal("opcua", signal.SIGKILL)  # it restarts while the archive is unavailable
    postgres.start()
    run.read_ready_event(run.process)
    run.wait_until(lambda: run.read_metric("mqtt", "backlog_events") > 20)
    time.sleep(max(outage_end_s - time.monotonic(), 0))  # the broker outage lasts 10 s
    broker.start()
    run.wait_until(lambda: run.read_metric("mqtt", "backlog_events") < 20)

    status_command = [*broker.build_subscriber_command("linesim/PM3/status"), "-C", "1"]
    assert json.loads(subprocess.check_output(status_command))["online"]
    # Pause the supervisor, so that no restarted connector overwrites the MQTT last will.
    run.process.send_signal(signal.SIGSTOP)
    run.send_signal("mqtt", signal.SIGKILL)
    run.wait_until(lambda: not json.loads(subprocess.check_output(status_command))["online"])
    run.process.send_signal(signal.SIGCONT)
    run.read_ready_event(run.process)
    summary = run.wait_for_summary(signal.SIGTERM)

    archived_ids, ignored_ids, marked_ids = (
        {defect_id for (defect_id,) in run.query_archive(f"SELECT {selection}")}
        for selection in ("id FROM defects", "id FROM defects WHERE ignored", "defect FROM marks")
    )
    run.wait_until(lambda: archived_ids - ignored_ids <= read_messages(work_directory).keys())
    assert summary["ignored"] == len(ignored_ids) > 0
    assert ignored_ids.isdisjoint({*read_messages(work_directory), *marked_ids})
    messages = read_messages(work_directory).values()
    causes_and_reels = {message.get("cause") or message.get("reel") for message in messages}
    assert causes_and_reels >= {"dropped", 1, 2}
    assert run.read_gap_causes() == [None, "dropped", None]
    assert summary["truth"]["recall"] > 0.9
    assert PASSWORD not in str(run.query_archive("SELECT settings FROM runs"))
