"""Runs a line through the command line, and measures its processes externally."""

import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from linesim.kernels.target import X86_REGISTER_BYTES
from linesim.soak import resources

LINESIM = [sys.executable, "-m", "linesim"]
SEED = "2027"  # held out: no parameter is tuned on this seed
PROCESSOR_CLASS = {64: "AVX-512", 32: "AVX2", None: "neither AVX2 nor AVX-512"}[X86_REGISTER_BYTES]
MIN_RECALL, MAX_TAGGED_P99_MS = 0.99, 100


def format_hardware():
    hardware = "{cores} cores of {processor}".format(**resources.describe_hardware())
    return f"{hardware} with {PROCESSOR_CLASS}"


@functools.cache
def measure_stock_rates():
    """Return the stock line's throughput in Gpx/s for five runs, sorted."""
    command = [sys.executable, Path(__file__).with_name("peer_line.py")]
    return sorted(json.loads(subprocess.check_output(command))["gpx_per_s"] for _ in range(5))


def get_stock_rate():
    return statistics.median(measure_stock_rates())


def read_metric(url, name):
    with urllib.request.urlopen(url, timeout=5) as response:
        families = text_string_to_metric_families(response.read().decode())
        return next(
            sample.value for family in families for sample in family.samples if sample.name == name
        )


@contextlib.contextmanager
def start_line(*arguments, environment=None):
    """Start `linesim run`; yield it, its processes by name, and a reader of camera metrics."""
    with tempfile.TemporaryDirectory() as directory:
        command = [*LINESIM, "run", *arguments, "--archive", f"{directory}/bench.db", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as line:
            services = json.loads(line.stdout.readline())["services"]
            processes = {name: psutil.Process(service["pid"]) for name, service in services.items()}
            processes["run"] = psutil.Process(line.pid)
            yield line, processes, functools.partial(read_metric, services["camera"]["metrics"])
            line.terminate()
            line.stdout.read()


def wait_for_first_frame(read_camera_metric):
    while not read_camera_metric("linesim_lines_total"):
        time.sleep(0.02)


def measure_cpu_percent(processes, duration_s):
    for process in processes.values():
        process.cpu_percent()
    time.sleep(duration_s)
    return {name: process.cpu_percent() for name, process in processes.items()}


def run_line(*arguments, duration_s):
    """Run a line and return its summary, plus memory, CPU and the camera's maximum lateness."""
    options = "--seed", SEED, "--duration", str(duration_s)
    with start_line(*arguments, *options) as (line, processes, read_camera_metric):
        wait_for_first_frame(read_camera_metric)
        cpu = measure_cpu_percent(processes, duration_s - 1)
        lateness_s = read_camera_metric("linesim_worst_lateness_seconds")
        pss = sum(process.memory_full_info().pss for process in processes.values())
        summary = json.loads(line.stdout.readlines()[-1])
    return summary | {"cpu_percent": cpu, "pss_mb": pss / 1e6, "lateness_ms": 1000 * lateness_s}


def run_soak(output_directory, *arguments):
    """Run `linesim soak` and return its report, regardless of the verdict."""
    command = [*LINESIM, "soak", *arguments, "--seed", SEED, "--out", output_directory, "--json"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    return json.loads((output_directory / "report.json").read_text())


def find_capacity(parameter, *arguments):
    """Return the highest value of `parameter` that passes `linesim capacity`."""
    command = [*LINESIM, "capacity", f"--vary={parameter}", f"--seed={SEED}", "--json", *arguments]
    return json.loads(subprocess.check_output(command).splitlines()[-1])["value"]


def meets_line_terms(summary, recall, tagged_p99_ms):
    """Return whether a run meets the terms on which a line is said to hold a load."""
    return not summary["gaps_m"] and recall >= MIN_RECALL and tagged_p99_ms <= MAX_TAGGED_P99_MS


def compute_gap_fraction(summary):
    return sum(summary["gaps_m"].values()) / summary["length_m"]["produced"]


def format_gaps(summary):
    fraction = compute_gap_fraction(summary)
    return f"{fraction:.1%} ({', '.join(summary['gaps_m'])})" if fraction else "none"
