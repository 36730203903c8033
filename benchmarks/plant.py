"""`paper` for 60 s with every connector, plus Mosquitto, a subscriber and the example PLC."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import LINESIM, SEED, format_gaps
from tables import print_table

COLUMNS = ("Figure", "Value")
BROKER_PORT = "18830"
PLC_SCRIPT = Path(__file__).parents[1] / "examples/plc.py"
CONNECTOR_SETTINGS = (
    f"mqtt.url=mqtt://127.0.0.1:{BROKER_PORT}",
    "opcua.enabled=true",
    "modbus.enabled=true",
)


@contextlib.contextmanager
def start_process(*command, stdout=subprocess.DEVNULL):
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        yield process
        process.terminate()


def run_with_connectors(archive):
    command = [*LINESIM, "run", "--duration=60s", f"--seed={SEED}", f"--archive={archive}"]
    command += [f"--set={setting}" for setting in CONNECTOR_SETTINGS]
    with (
        start_process(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-p", BROKER_PORT),
        start_process(*command, "--json", stdout=subprocess.PIPE) as line,
    ):
        line.stdout.readline()
        with (
            start_process("mosquitto_sub", "-p", BROKER_PORT, "-t", "#", "-q", "1"),
            start_process(sys.executable, PLC_SCRIPT),
        ):
            return json.loads(line.stdout.readlines()[-1])


def generate_rows():
    query = "SELECT count(*), sum(missed), count(plc_margin_m), min(plc_margin_m) FROM marks"
    with tempfile.TemporaryDirectory() as directory:
        summary = run_with_connectors(path := f"{directory}/linesim.db")
        with contextlib.closing(sqlite3.connect(path)) as archive:
            commands, missed, acknowledged, margin_m = archive.execute(query).fetchone()
    yield "Gaps", format_gaps(summary)
    yield "Archived p99", f"{summary['latency_ms']['archived']['p99']:.0f} ms"
    yield "Commands that the marker, 5 m downstream, missed", f"{missed} of {commands:,}"
    yield "Acknowledged by the PLC", f"{acknowledged:,}, minimum margin {margin_m:.1f} m"


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
