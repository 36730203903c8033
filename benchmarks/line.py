"""The paced line at 40 m/s, compared with the stock line."""

import math
import subprocess
import tempfile

import numpy as np
from measure import (
    LINESIM,
    PROCESSOR_CLASS,
    format_gaps,
    get_stock_rate,
    measure_stock_rates,
    meets_line_terms,
    run_line,
)
from tables import check_target, is_selected, print_table

COLUMNS = (
    "Line",
    "Seconds",
    "Gpx/s",
    "Ratio",
    "Gaps",
    "Recall",
    "False alarms per hectare",
    "Tagged p50, p99, ms",
    "Maximum lateness, ms",
    "CPU, % of a core",
    "PSS, MB",
    "Target",
)
GPX_PER_COLUMN = 40 / 0.5e-3 / 1e9  # `paper` at 40 m/s
TARGET_RATIO = 6 if PROCESSOR_CLASS == "AVX-512" else 4
RATIO_STEP = 0.5
LOOPBACK = "hosts={default='127.0.0.1'}"


def run_case(arguments, encrypted, duration_s):
    """Run a line. If `encrypted`, its sockets use TCP with CURVE over the loopback interface."""
    with tempfile.TemporaryDirectory() as keys:
        options = arguments.split()
        if encrypted:
            subprocess.run([*LINESIM, "keys", keys], check=True, stdout=subprocess.DEVNULL)
            options += [f"--set=transport.{setting}" for setting in (f"keys={keys}", LOOPBACK)]
        return run_line(*options, duration_s=duration_s)


def measure_row(name, duration_s):
    """Return the cells before the target's, and whether the line held its load."""
    arguments, *suffix = name.partition(", encrypted")
    summary = run_case(arguments, any(suffix), duration_s)
    truth, tagged, cpu = summary["truth"], summary["latency_ms"]["tagged"], summary["cpu_percent"]
    hectares = summary["length_m"]["produced"] * summary["width_m"] / 1e4
    cells = (
        f"`{arguments}`{''.join(suffix)}",
        str(duration_s),
        f"{summary['gpx_per_s']:.2f}",
        f"{summary['gpx_per_s'] / get_stock_rate():.2f}×",
        format_gaps(summary),
        f"{truth['recall']:.1%}",
        f"{truth['false_alarms'] / hectares:.1f}",
        f"{tagged['p50']:.1f}, {tagged['p99']:.1f}",
        f"{summary['lateness_ms']:.0f}",
        f"{sum(cpu.values()):.0f} (camera {cpu['camera']:.0f}, detector {cpu['detector']:.0f})",
        f"{summary['pss_mb']:,.0f}",
    )
    return cells, meets_line_terms(summary, truth["recall"], tagged["p99"])


def generate_width_rows():
    """Widen `paper` to the target ratio, and narrow it again until the line holds."""
    for ratio in np.arange(TARGET_RATIO, 1, -RATIO_STEP):
        width_px = 256 * math.ceil(ratio * get_stock_rate() / GPX_PER_COLUMN / 256)
        cells, is_held = measure_row(f"paper --set camera.width_px={width_px}", 60)
        yield *cells, check_target(f"Holds {ratio:g}×", is_held)
        if is_held:
            return


def generate_rows(*names):
    title = f"Stock line (runs: {', '.join(f'{rate:.2f}' for rate in measure_stock_rates())})"
    yield title, "5", f"{get_stock_rate():.2f}", "1×", *[""] * 8
    if is_selected("widest", names):
        yield from generate_width_rows()
    for arguments, duration_s, target in (
        ("mill-hd", 15, None),
        ("paper", 60, "Holds with shared frames"),
        ("paper --set transport.frames=inline", 60, "Holds with inline frames"),
        ("paper --set transport.frames=inline, encrypted", 15, None),
        ("paper --set camera.width_px=256", 15, None),
        ("mill --set camera.bit_depth=12", 15, None),
        ("steel", 15, None),
    ):
        if is_selected(arguments, names):
            cells, is_held = measure_row(arguments, duration_s)
            yield *cells, check_target(target, is_held) if target else ""


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
