"""Shared test data builders, and lookups of external programs and free ports."""

import contextlib
import itertools
import os
import secrets
import shutil
import socket
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from linesim.archive import runs
from linesim.archive.writer import BatchWriter
from linesim.config.loading import load_settings
from linesim.detection.base import CoverageTracker
from linesim.domain.records import Batch, Box, Defect, Sample
from linesim.util.timing import read_clock

TOOLS = Path(__file__).parents[2] / ".tools"  # .ci/run installs non-Debian tools here
_POSTGRES_BIN = max(Path("/usr/lib/postgresql").glob("*/bin"), default="")
_CANDIDATE_PORTS = itertools.count(20_000 + os.getpid() % 12 * 1000, 20)


def load_paper_settings(**overrides):
    """Return the `paper` preset with `overrides`, whose names have the form section__key."""
    options = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_settings(options=options)


def create_noisy_web(lines, width, seed=0, level=150, sigma=4):
    return np.random.default_rng(seed).normal(level, sigma, (lines, width)).astype(np.uint8)


def create_sample(mask, crop=None):
    mask = np.asarray(mask, bool)
    crop = np.where(mask, 40, 160).astype(np.uint8) if crop is None else crop
    return Sample(crop=crop, mask=mask, bit_depth=8 * crop.itemsize, pixel_mm=0.5)


def create_defect(line, **fields):
    box = Box(100, line, 6, 4)
    sample = create_sample(np.eye(4, 6), create_noisy_web(4, 6, seed=line))
    defaults = {"id": f"d{line}", "box": box, "area_px": 4, "web_left_px": 50, "crop_box": box}
    return Defect(**defaults | {"sample": sample} | fields)


def commit_coverage(archive, run_id, gaps=(), alarms=(), end_line=0, **fields):
    """Commit one batch that covers the scan lines up to `end_line`, inspected except for `gaps`."""
    coverage = CoverageTracker()
    for gap in gaps:
        coverage.mark_range(gap.first_line)
        coverage.mark_range(gap.end_line, gap.gap_cause)
    coverage.mark_range(end_line)
    line_ranges = tuple(coverage.take_result().line_ranges)
    batch = Batch(
        detector=secrets.token_hex(4),
        number=0,
        run=run_id,
        stretches=line_ranges,
        alarms=tuple(alarms),
        **fields,
    )
    return BatchWriter(archive, read_clock).commit_batches([batch])


def start_run(archive, run_id, **overrides):
    """Store a run that starts now. `overrides` are those of `load_paper_settings`."""
    with archive.write() as connection:
        runs.start_run(
            connection, run_id, load_paper_settings(**overrides), datetime.now(UTC), read_clock()
        )


def find_program(name):
    """Return the path of the executable `name`. If it is missing, skip the test, or fail in CI."""
    directories = "/usr/sbin", TOOLS / "bin", TOOLS / "kubernetes/bin", _POSTGRES_BIN
    search_path = ":".join(map(str, (os.environ["PATH"], *directories)))
    if not (path := shutil.which(name, path=search_path)):
        skip_unless_ci(f"{name} is not installed")
    return path


def skip_unless_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_free_port():
    """Return a free port below the ephemeral range. Later calls skip the 19 ports after it."""
    while True:
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", port := next(_CANDIDATE_PORTS))),
        ):
            return port
