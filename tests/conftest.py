import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from linesim.cli.app import run_app
from linesim.util.caching import hash_package
from tests.helpers.lines import Line, select_complete_defects
from tests.helpers.servers import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

WARM_UP_TIMEOUT_S = 1800
NEEDS_NO_WARM_UP = (  # paths under tests/
    *("archive", "config", "connectors", "helpers", "kernels", "reports", "runtime", "transport"),
    *("acquisition", "supervisor", "timeline", "util"),
)


def pytest_configure(config):
    """Isolate the tests from the user's settings and cache.

    Kernels and models are keyed by source digest, so all workers and later runs share the cache.
    """
    os.environ["XDG_CACHE_HOME"] = str(config.cache.mkdir("home"))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else 500 subprocesses recompile the source
    for name in [name for name in os.environ if name.startswith("LINESIM_")]:
        del os.environ[name]


def pytest_collection_finish(session):
    """Compile kernels and train models once per source digest, outside the per-test timeout."""
    root = Path(__file__).parents[1]
    if session.config.option.collectonly or all(
        any(item.path.is_relative_to(root / "tests" / path) for path in NEEDS_NO_WARM_UP)
        for item in session.items
    ):
        return
    marker = Path(os.environ["XDG_CACHE_HOME"], "linesim", f"warm-{hash_package(root / 'linesim')}")
    with FileLock(marker.parent.with_suffix(".lock"), timeout=WARM_UP_TIMEOUT_S):  # xdist workers
        if not marker.exists():
            command = [sys.executable, "-m", "tests.helpers.warm_up"]
            # After a failure the tests still run, and report the cause individually.
            if subprocess.run(command, cwd=root, timeout=WARM_UP_TIMEOUT_S).returncode == 0:
                marker.parent.mkdir(mode=0o700, exist_ok=True)
                marker.touch()


class Cli:
    """Runs the CLI in this process and checks its exit status."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            run_app([str(argument) for argument in arguments])
        output = self._capture.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    def read_records(self, *arguments):
        return [json.loads(line) for line in self(*arguments, "--json").out.splitlines()]

    def read_input_error(self, *arguments):
        """Expect exit status 2 and empty stdout, and return the single line on stderr."""
        output = self(*arguments, status=2)
        assert not output.out
        (line,) = output.err.splitlines()
        return line


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli(capfd)


@pytest.fixture(scope="module")
def line():
    with contextlib.ExitStack() as stack:
        yield lambda command=("run",), **overrides: Line(stack, command, **overrides)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def archive_url(request, tmp_path, monkeypatch):
    """The URL of a new archive, which is also set as the default for CLI commands."""
    url = str(tmp_path / "linesim.db")
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").create_database()
    monkeypatch.setenv("LINESIM_ARCHIVE_URL", url)
    return url


@pytest.fixture(scope="session")
def get_expected_defects():
    """A function from a run's summary to the defects of a fault-free run of the same length."""
    with contextlib.ExitStack() as stack:
        run = Line(stack, ["run"], line__speed_m_s=100, line__duration_s=3)
        assert run.wait_for_summary()["length_m"]["inspected"] == 300
        defects = run.read_defects()
    return lambda summary: select_complete_defects(defects, summary)
