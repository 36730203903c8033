import subprocess
import sys

import psutil
import pytest

from linesim.errors import StoppedError
from linesim.supervisor import first_start
from tests.helpers.builders import load_paper_settings


def test_the_worker_runs_without_an_error():
    """A line discards the worker's errors, and only starts more slowly."""
    settings_json = load_paper_settings().model_dump_json().encode()
    subprocess.run([sys.executable, "-m", first_start.__name__], input=settings_json, check=True)


@pytest.mark.parametrize(("core_count", "expected_count"), [(1, 0), (2, 1)])
def test_a_worker_uses_a_second_core_until_the_start_is_aborted(
    monkeypatch, core_count, expected_count
):
    monkeypatch.setattr(first_start, "resolve_thread_count", lambda _: core_count)
    monkeypatch.setattr(first_start, "is_model_missing", lambda settings: True)
    earlier_children, workers = set(psutil.Process().children()), set()

    def abort_start(task, fraction):
        workers.update(set(psutil.Process().children()) - earlier_children)
        raise StoppedError("stopped")

    with pytest.raises(StoppedError):
        first_start.prepare_model(load_paper_settings(), abort_start)
    assert len(workers) == expected_count
    assert not any(worker.is_running() for worker in workers)
