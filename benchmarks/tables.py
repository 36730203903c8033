"""Helpers for the benchmarks that print a Markdown table: process timing and formatting."""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from measure import format_hardware

# Linux includes a parent's memory in its child's peak RSS, so a small wrapper spawns the command.
_WRAPPER_SCRIPT = """
import os, sys, time
start_s = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start_s, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


MISSED_STATUS = 3
"""The exit status of a benchmark that has printed its whole table, but missed a target."""
_missed_targets = []


class ProcessCost(NamedTuple):
    wall_s: float
    peak_mb: float


def measure_process(command, **options):
    """Run `command` and return its wall time and peak RSS. `options` go to `subprocess.run`."""
    wrapped_command = [sys.executable, "-S", "-c", _WRAPPER_SCRIPT, *map(str, command)]
    result = subprocess.run(wrapped_command, stderr=subprocess.PIPE, text=True, **options)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stderr}")
    wall_s, peak_kib = map(float, result.stderr.split()[-2:])
    return ProcessCost(wall_s, peak_kib * 1024 / 1e6)


def format_duration(seconds):
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{1000 * seconds:.{0 if seconds >= 0.01 else 2}f} ms"


def check_target(target, is_met):
    """Return the table cell for `target`. If it is missed, the benchmark fails at its end."""
    if not is_met:
        _missed_targets.append(target)
    return f"{target}: {'met' if is_met else '**missed**'}"


def is_selected(case_name, names):
    return not names or any(name in case_name for name in names)


def print_table(description, columns, generate_rows):
    """Parse the command line and print the rows of `generate_rows(*names)` as Markdown."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="run only the cases whose name contains one")
    rows = generate_rows(*parser.parse_args().names)
    print(f"`python benchmarks/{Path(sys.argv[0]).name}` on {format_hardware()}:\n")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    if _missed_targets:
        print(f"Missed: {'; '.join(_missed_targets)}", file=sys.stderr)
        sys.exit(MISSED_STATUS)
