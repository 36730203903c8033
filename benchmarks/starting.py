"""Startup time of linesim, and its CPU use while the web is stopped."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import LINESIM, measure_cpu_percent, start_line, wait_for_first_frame
from tables import format_duration, is_selected, measure_process, print_table

COLUMNS = ("Work", "Figure", "Peer", "Ratio")


def measure_median_s(*command):
    costs = [
        measure_process(command, stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
        for _ in range(9)
    ]
    return statistics.median(cost.wall_s for cost in costs)


def measure_help():
    linesim_s, peer_s = (
        measure_median_s(*LINESIM, "--help"),
        measure_median_s(sys.executable, "-c", "import peer_line"),
    )
    return (
        format_duration(linesim_s),
        f"Importing the stock line: {format_duration(peer_s)}",
        f"{peer_s / linesim_s:.1f}×",
    )


def measure_first_frame():
    times = []
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {
            "NUMBA_CACHE_DIR": cache_directory,
            "XDG_CACHE_HOME": cache_directory,
        }
        for _ in range(2):
            start_s = time.monotonic()
            with start_line(environment=environment) as (_, _, read_camera_metric):
                wait_for_first_frame(read_camera_metric)
                times.append(format_duration(time.monotonic() - start_s))
    return "; ".join(times), "", ""


def measure_idle_cpu():
    with start_line("--speed", "0") as (_, processes, _):
        time.sleep(2)
        return f"{sum(measure_cpu_percent(processes, 15).values()):.1f}% of a core", "", ""


def generate_rows(*names):
    for title, measure in (
        ("`linesim --help`, the median of nine", measure_help),
        (
            "`linesim run` to its first frame: compiling and training; afterwards",
            measure_first_frame,
        ),
        ("`linesim run --speed 0`, idle, over all processes", measure_idle_cpu),
    ):
        if is_selected(title, names):
            yield title, *measure()


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
