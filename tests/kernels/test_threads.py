"""Threads change no result of the simulator or of either detector."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from linesim.detection.columns import ColumnMap
from linesim.detection.matched_filter.filter_bank import FilterBank
from linesim.detection.matched_filter.filters import FILTER_COUNT
from linesim.detection.trained.network import WEIGHT_SHAPES, NetworkStream, Weights
from linesim.kernels import threads
from linesim.kernels.threads import resolve_thread_count, run_in_parts
from linesim.simulator.web import SimulatedWeb
from tests.helpers.builders import create_noisy_web, load_paper_settings


@pytest.fixture
def part_counts(monkeypatch):
    """The number of parts of each call that was divided."""
    counts, split_range = [], threads.split_range
    monkeypatch.setattr(
        threads,
        "split_range",
        lambda count, parts: counts.append(parts) or split_range(count, parts),
    )
    return counts


def test_parts_run_concurrently_and_cover_the_range_once():
    barrier, indices = threading.Barrier(3, timeout=60), []

    def record_part(start, stop):
        barrier.wait()
        indices.extend(range(start, stop))

    run_in_parts(record_part, 25, 3)
    assert sorted(indices) == list(range(25))


def test_an_exception_is_raised_after_the_other_parts_have_ended():
    ended = []

    def run_part(start, _stop):
        if start == 2:
            raise IndexError("part 2")
        ended.append(start)

    with pytest.raises(IndexError, match="part 2"):
        run_in_parts(run_part, 4, 4)
    assert sorted(ended) == [0, 1, 3]


def test_the_default_follows_the_cpu_affinity():
    script = "from linesim.kernels.threads import *; print(resolve_thread_count(None))"
    cores = sorted(os.sched_getaffinity(0))
    command = ["taskset", "--cpu-list", str(cores[0]), sys.executable, "-c", script]
    assert int(subprocess.check_output(command)) == 1
    assert resolve_thread_count(None, process_count=len(cores) + 1) == 1
    assert resolve_thread_count(5, process_count=2) == 5


def test_simulated_pixels_do_not_depend_on_the_threads(part_counts):
    single, divided = (
        SimulatedWeb(load_paper_settings(camera__count=3, camera__threads=count)).read_frame(
            77, 301
        )
        for count in (1, 3)
    )
    assert part_counts == [3]
    np.testing.assert_array_equal(divided.pixels, single.pixels)


def test_filter_results_do_not_depend_on_the_threads(part_counts):
    """Hits and dead columns are so dense that every boundary between two bands has some."""
    pixels = create_noisy_web(256, 36_000, sigma=20)
    frame_columns = np.arange(36_000) - (np.arange(36_000) % 100 == 99)
    level, results = np.full(9000, 149, np.float32), []
    for thread_count in (1, 4):
        filters = FilterBank(level, pixels.dtype, thread_count)
        filters.set_thresholds(level, np.full((FILTER_COUNT, 9000), 3, np.float32), 1, (9, 8990))
        hits = filters.apply_filters(pixels, ColumnMap(frame_columns))
        results.append((*hits, *filters.take_statistics(), filters.get_row_offsets(63)))
    assert part_counts == [4]
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("width", [2100, 1405, 300])
def test_logits_do_not_depend_on_the_threads(part_counts, width):
    rng = np.random.default_rng(0)
    weights = Weights(*(rng.normal(0, 0.2, shape).astype(np.float32) for shape in WEIGHT_SHAPES))
    pixels, network = create_noisy_web(320, width, sigma=20), NetworkStream(weights, 2100, 3)
    logits = [network.add_lines(pixels, 8, 160 * part, 10, is_final=part == 1) for part in (0, 1)]
    expected = NetworkStream(weights, width).add_lines(pixels, 8, 0, 20, is_final=True)
    assert part_counts == {2100: [3, 3], 1405: [2, 2], 300: []}[width]
    np.testing.assert_array_equal(np.vstack(logits), expected)
