"""Starts lines as subprocesses through the CLI, and reads their metrics and archives."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import psycopg
from prometheus_client.parser import text_string_to_metric_families

from linesim.transport.runtime_directory import get_default_parent

LINESIM = [sys.executable, "-m", "linesim"]
EXAMPLES = Path(__file__).parents[2] / "examples"
SCAN_LINES_PER_M = 2000  # at the `paper` preset's 0.5 mm per pixel
LOW_LOAD_SETTINGS = {  # slow and narrow, with a long buffer so that CPU contention causes no gap
    "line.speed_m_s": 5,
    "camera.width_px": 2048,
    "camera.exposure_us": 0.01,  # no motion blur, so that pixels are the same at any speed
    "defects.per_m2": 5,
    "transport.buffer_ms": 60_000,
    "console.enabled": "false",
}


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_s} s"
        time.sleep(0.02)
    return value


def sum_samples(exposition, name, labels):
    families = list(text_string_to_metric_families(exposition))
    suffixes = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"]}
    declared = {
        family.name + suffix for family in families for suffix in suffixes.get(family.type, [""])
    }
    assert name in declared, f"metric {name} is not declared; the service has {sorted(declared)}"
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def read_metric_at(url, name, **labels):
    """Sum the matching samples. A declared family with no samples yet gives 0."""
    with urllib.request.urlopen(url, timeout=30) as response:
        return sum_samples(response.read().decode(), f"linesim_{name}", labels)


def has_exited(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Line:
    """A line under test, whose processes and temporary files are removed when `stack` closes.

    `command` is the CLI command to start, or None to start nothing. The names of `overrides`
    have the form section__key.
    """

    wait_until = staticmethod(wait_until)

    def __init__(self, stack, command, archive=None, **overrides):
        self.parent = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir=get_default_parent()))
        )
        self.archive = archive or Path(stack.enter_context(tempfile.TemporaryDirectory())) / "a.db"
        settings = LOW_LOAD_SETTINGS | {
            "transport.folder": self.parent,
            "archive.url": self.archive,
        }
        settings |= {key.replace("__", "."): value for key, value in overrides.items()}
        self.options = ["--json", *(f"--set={key}={value}" for key, value in settings.items())]
        self.services = {}
        self._stack = stack
        if command:
            self.process = self.start_command(*command)

    def start_command(self, *command, prefix=()):
        """Start `linesim command` and wait until it is ready. `prefix` is a wrapper command."""
        process = subprocess.Popen(
            [*prefix, *LINESIM, *command, *self.options], stdout=subprocess.PIPE
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        self.read_ready_event(process)
        return process

    def start_program(self, *command, **options):
        """Start an external program, which is killed when the line's exit stack closes."""
        process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(process.kill)
        return process

    def start_example(self, name):
        return self.start_stage(sys.executable, EXAMPLES / f"{name}.py")

    def start_stage(self, *command):
        """Start `command` with the line's settings as further arguments."""
        settings = [option.removeprefix("--set=") for option in self.options[1:]]
        runtime_directory = self._stack.enter_context(tempfile.TemporaryDirectory())
        settings.append(f"transport.folder={runtime_directory}")
        return self.start_program(*command, *settings)

    def read_ready_event(self, process):
        event = json.loads(process.stdout.readline())
        assert event["event"] == "ready"
        self.services |= event["services"] | event.get("connectors", {})
        self.console = event.get("console")

    def send_signal(self, stage, signal_number):
        os.kill(self.services[stage]["pid"], signal_number)

    def kill_and_wait_for_restart(self, stage):
        previous = self.services[stage]
        self.send_signal(stage, signal.SIGKILL)
        self.read_ready_event(self.process)
        assert self.services[stage]["pid"] != previous["pid"]
        assert self.services[stage]["metrics"] == previous["metrics"]

    def wait_for_summary(self, signal_number=None, status=0):
        """Send `signal_number` if given, wait for exit with `status`, and return the summary."""
        if signal_number:
            self.process.send_signal(signal_number)
        summary = json.loads(self.process.stdout.readlines()[-1])
        assert (self.process.wait(), summary["event"]) == (status, "summary"), (
            f"expected status {status}, got {self.process.returncode} after:\n"
            + json.dumps(summary, indent=1, ensure_ascii=False)
        )
        assert self.is_cleaned_up()
        return summary

    def is_cleaned_up(self):
        pids = [service["pid"] for service in self.services.values()]
        return all(map(has_exited, pids)) and not any(self.parent.iterdir())

    def read_metric(self, stage, name, **labels):
        return read_metric_at(self.services[stage]["metrics"], name, **labels)

    def query_archive(self, sql):
        connect = psycopg.connect if "://" in str(self.archive) else sqlite3.connect
        with contextlib.closing(connect(self.archive)) as connection:
            return connection.execute(sql).fetchall()

    def read_defects(self):
        return self.query_archive(
            "SELECT d.first_line, end_line, d.x_px, width_px, area_mm2, class, crop_png, vector "
            "FROM defects d JOIN samples ON defect = id ORDER BY 1, 3"
        )

    def wait_for_more_defects(self, count=5):
        def count_defects():
            return self.query_archive("SELECT count(*) FROM defects")[0][0]

        target_count = count_defects() + count
        wait_until(lambda: count_defects() >= target_count)

    def read_gap_causes(self):
        """Check that the coverage ranges partition the run, and return their causes in order.

        An inspected range has the cause None.
        """
        rows = self.query_archive(
            "SELECT first_line, end_line, gap_cause FROM stretches ORDER BY 1"
        )
        ((end_line,),) = self.query_archive("SELECT end_line FROM runs")
        assert [row[0] for row in rows] + [end_line] == [0] + [row[1] for row in rows]
        return [row[2] for row in rows]


def select_complete_defects(defects, summary):
    """Exclude defects in the last 0.5 m, which the end of the run may have truncated."""
    end_line = SCAN_LINES_PER_M * (summary["length_m"]["produced"] - 0.5)
    return [defect for defect in defects if defect[1] < end_line]
