"""Each kernel on two threads of one process, against one thread in each of two processes."""

import itertools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
from measure import SEED
from tables import check_target, is_selected, print_table

from linesim.config.loading import load_settings
from linesim.detection.columns import ColumnMap
from linesim.detection.matched_filter.background import Background
from linesim.detection.matched_filter.tiles import CELL_PX
from linesim.detection.trained.network import TILE_PX, WEIGHT_SHAPES, NetworkStream, Weights
from linesim.simulator.sensor import Sensor

COLUMNS = ("Kernel", "One thread, Gpx/s", "Two threads", "Two processes", "Ratio", "Target")
LINES, FRAME_COUNT = 256, 6
ROUND_COUNT, ROUND_S = 25, 0.2
MIN_RATIO = 0.85


def load_line(preset, thread_count):
    threads = {"camera.threads": thread_count, "detector.threads": thread_count}
    return load_settings(preset, options={"line.seed": int(SEED)} | threads)


def prepare_sensor(settings):
    """Return frames, and a function that processes one."""
    sensor, counter = Sensor(settings), itertools.count(step=LINES)
    appearance = np.full(LINES, settings.web.level), np.full(LINES, settings.web.formation)
    frames = np.empty((FRAME_COUNT, LINES, settings.camera.frame_px), np.uint8)

    def render_frame(pixels):
        sensor.render_lines(next(counter), *appearance, pixels)

    for pixels in frames:
        render_frame(pixels)
    return frames, render_frame


def prepare_filters(settings):
    frames, width = prepare_sensor(settings)[0], settings.camera.frame_px
    background = Background(frames[0], (0, width // CELL_PX), 1, np.inf, settings.detector)
    filters, columns = background.create_filter_bank(np.uint8), ColumnMap.from_layout(width)
    return frames, lambda pixels: filters.apply_filters(pixels, columns)


def prepare_network(settings):
    rng = np.random.default_rng(0)
    weights = Weights(*(rng.normal(0, 0.1, shape).astype(np.float32) for shape in WEIGHT_SHAPES))
    network = NetworkStream(weights, settings.camera.frame_px, settings.detector.threads)
    return (
        prepare_sensor(settings)[0],
        lambda pixels: network.add_lines(pixels, 8, 0, LINES // TILE_PX, is_final=False),
    )


@cache
def prepare_case(prepare, preset, thread_count):
    return prepare(load_line(preset, thread_count))


def measure_rate(*case):
    frames, process_frame = prepare_case(*case)
    start_s, count = time.perf_counter(), 0
    while (elapsed_s := time.perf_counter() - start_s) < ROUND_S:
        process_frame(frames[count % FRAME_COUNT])
        count += 1
    return count * frames[0].size / elapsed_s / 1e9


def measure_case(prepare, preset):
    """Return the median rates and ratio. The three alternate, and the first round is a warm-up."""
    rounds = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for _ in range(1 + ROUND_COUNT):
            other_process = executor.submit(measure_rate, prepare, preset, 1)
            two_processes = measure_rate(prepare, preset, 1) + other_process.result()
            one_thread, two_threads = (measure_rate(prepare, preset, count) for count in (1, 2))
            rounds.append((one_thread, two_threads, two_processes, two_threads / two_processes))
    return map(statistics.median, zip(*rounds[1:], strict=True))


def generate_rows(*names):
    for name, prepare, preset in (
        ("The simulator's sensor", prepare_sensor, "mill-hd"),
        ("The built-in detector's filters", prepare_filters, "mill-hd"),
        ("A trained detector's network", prepare_network, "paper"),
    ):
        if is_selected(name, names):
            *rates, ratio = measure_case(prepare, preset)
            target = check_target(f"{MIN_RATIO:.0%}", ratio >= MIN_RATIO)
            yield f"{name}, `{preset}`", *(f"{rate:.2f}" for rate in rates), f"{ratio:.0%}", target


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
