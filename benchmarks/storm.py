"""Defects per second during 30 s of storm on `paper`, against the unpaced stock line in a storm."""

import contextlib
import json
import multiprocessing
import sqlite3
import tempfile
import time
from pathlib import Path

import cv2
import imagezmq
import numpy as np
import peer_line
from measure import SEED, find_capacity, format_gaps, meets_line_terms, run_soak
from tables import check_target, is_selected, print_table

from linesim.config.loading import load_settings

COLUMNS = (
    "Storm",
    "Defects per second",
    "Ratio",
    "Gaps",
    "Recall",
    "Class accuracy",
    "Tagged p99, ms",
    "Archived p50 in its first and last 5 s, ms",
    "CPU, % of a core",
    "Target",
)
DEFECTS_PER_FRAME = 16  # 5,000 per second at 40 m/s
TARGET_RATIO, MIN_ACCURACY = 15, 0.92
RATE_MARGIN = 1.03  # a few defects are invisible or merge, and the rate counts archived ones
(STORM,) = load_settings("storm").timeline


def send_storm(endpoint):
    rng, shape = np.random.default_rng(int(SEED)), (peer_line.LINES, peer_line.WIDTH_PX)
    frame = rng.normal(peer_line.LEVEL, peer_line.NOISE, shape).astype(np.uint8)
    for x in np.linspace(100, shape[1] - 100, DEFECTS_PER_FRAME):
        radius = round(4 * 4 ** rng.random())
        cv2.ellipse(frame, (int(x), 128), (radius, 2 * radius // 3), 25, 0, 360, (90,), -1)
    sender, deadline_s = imagezmq.ImageSender(endpoint), time.monotonic() + 5
    while time.monotonic() < deadline_s:
        sender.send_image("frame", frame)
    sender.send_image("end", frame)


def measure_stock_defects_per_s():
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        endpoint = f"ipc://{directory}/frames"
        camera = multiprocessing.get_context("spawn").Process(target=send_storm, args=(endpoint,))
        camera.start()
        result = peer_line.inspect(endpoint, f"{directory}/defects.db")
        camera.join()
    return DEFECTS_PER_FRAME * result["gpx_per_s"] * 1e9 / (peer_line.LINES * peer_line.WIDTH_PX)


def read_archived_ms(path, from_s, to_s):
    """Return the archive latencies of the defects exposed between `from_s` and `to_s`."""
    query = "SELECT archived_ms FROM defects WHERE end_line BETWEEN ? AND ?"
    with contextlib.closing(sqlite3.connect(path)) as archive:
        return np.ravel(archive.execute(query, (80_000 * from_s, 80_000 * to_s)).fetchall())


def measure_storm(name, settings, stock_rate, min_ratio):
    start_s, end_s = STORM.at_s, STORM.at_s + STORM.for_s
    with tempfile.TemporaryDirectory() as directory:
        config, archive = Path(directory, "storm.toml"), Path(directory, "linesim.db")
        config.write_text(f'extends = "storm"\n{settings}')
        report = run_soak(Path(directory), config)
        rate = len(read_archived_ms(archive, start_s, end_s)) / STORM.for_s
        first_ms, last_ms = (
            np.median(read_archived_ms(archive, from_s, from_s + 5))
            for from_s in (start_s, end_s - 5)
        )
    figures = report["figures"]
    is_met = (
        meets_line_terms(report, figures["recall"], figures["tagged_p99_ms"])
        and figures["accuracy"] >= MIN_ACCURACY
    )
    cpu_percent = sum(process["cpu_percent"] for process in report["processes"].values())
    return (
        name,
        f"{rate:,.0f}",
        f"{rate / stock_rate:.1f}×",
        format_gaps(report),
        f"{figures['recall']:.1%}",
        f"{figures['accuracy']:.1%}",
        f"{figures['tagged_p99_ms']:.0f}",
        f"{first_ms:.0f}, {last_ms:.0f}",
        f"{cpu_percent:.0f}",
        check_target(
            f"Holds it at {MIN_ACCURACY:.0%} accuracy", is_met and rate >= min_ratio * stock_rate
        )
        if min_ratio
        else "",
    )


def format_timeline(per_m2, small_only):
    size_fields = (
        f", size_mm = {list(STORM.size_mm)}, kinds = {json.dumps(STORM.kinds)}" * small_only
    )
    times = f"at_s = {STORM.at_s}, for_s = {STORM.for_s}"
    return f"timeline = [{{ event = 'storm', {times}, per_m2 = {per_m2}{size_fields} }}]"


def compute_density(defects_per_s):
    """Return the `per_m2` at which the line archives at least `defects_per_s`."""
    settings = load_settings("storm")
    m2_per_s = settings.m2_per_line * settings.line.speed_m_s / settings.camera.lines_to_m(1)
    return round(RATE_MARGIN * defects_per_s / m2_per_s, 2)


def find_capacity_timeline():
    options = "--set=defects.per_m2=8", "--set=soak.thresholds.tagged_p99_ms=500"
    return format_timeline(find_capacity("defects", *options), small_only=False)


def generate_rows(*names):
    stock_rate = measure_stock_defects_per_s()
    yield "Stock line, 8 to 32 px", f"{stock_rate:,.0f}", "1×", *[""] * 7
    for name, get_settings, min_ratio in (
        ("8 to 32 px, the scenario `storm`", lambda: "", 1),
        (
            f"8 to 32 px, {TARGET_RATIO} times the stock line",
            lambda: format_timeline(compute_density(TARGET_RATIO * stock_rate), small_only=True),
            TARGET_RATIO,
        ),
        ("All kinds and sizes, at capacity", find_capacity_timeline, None),
    ):
        if is_selected(name, names):
            yield measure_storm(name, get_settings(), stock_rate, min_ratio)


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
