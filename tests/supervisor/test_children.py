"""A user's program as a child process, with small scripts in place of stages."""

import contextlib
import json
import os
import signal
import socket
import sys

import psutil
import pytest

from linesim.errors import InputError
from linesim.runtime.usage import measure_usage, sample_own_usage
from linesim.supervisor.children import ProgramProcess
from linesim.transport.runtime_directory import create_private_directory
from tests.helpers.builders import find_free_port, load_paper_settings
from tests.helpers.lines import has_exited, wait_until

LISTENING_SCRIPT = """
import json, os, socket, sys, time
with open(os.environ["LINESIM_STAGE_SETTINGS"]) as file:
    port = json.load(file)["transport"]["port"] + 1
print(json.dumps([os.environ["LINESIM_STAGE_SERVICE"], *sys.argv[1:]]), flush=True)
block = b"x" * 100_000_000
listener = socket.create_server(("127.0.0.1", port))
time.sleep(600)
"""
WRAPPER = [sys.executable, "-S", "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]


@pytest.fixture
def start_detector():
    def start_program(command, port):
        settings = load_paper_settings(
            transport__programs={"detector": command},
            transport__port=port,
            transport__folder=stack.enter_context(create_private_directory(None)),
        )
        child = ProgramProcess("detector", settings)
        stack.callback(lambda: child.process.returncode is None and child.reap_process(0))
        wait_until(lambda: child.poll_readiness() or child.ready)
        return child

    with contextlib.ExitStack() as stack:
        yield start_program


def test_usage_pauses_and_the_exit_include_the_children_of_a_program(start_detector, capfd):
    command = [*WRAPPER, sys.executable, "-S", "-c", LISTENING_SCRIPT, "$HOME; *"]
    child = start_detector(command, find_free_port())
    assert json.loads(capfd.readouterr().err) == ["detector", "$HOME; *"]
    assert child.measure_usage().memory_mb > 100
    (grandchild,) = psutil.Process(child.process.pid).children()
    with child.pause_process():
        wait_until(lambda: grandchild.status() == psutil.STATUS_STOPPED)
    wait_until(lambda: grandchild.status() != psutil.STATUS_STOPPED)
    with sample_own_usage() as get_usage:
        own_mb = measure_usage(os.getpid(), include_descendants=False).memory_mb
        assert wait_until(get_usage).memory_mb > own_mb + 90
    child.request_stop()
    assert child.reap_process(60) == -signal.SIGTERM
    wait_until(lambda: has_exited(grandchild.pid))


def test_a_client_of_a_stage_that_runs_elsewhere_is_not_measured(start_detector):
    with socket.create_server(("127.0.0.1", (port := find_free_port()) + 1)):
        child = start_detector([sys.executable, "-S", "-c", "import time; time.sleep(600)"], port)
        assert child.measure_usage() is None


def test_a_file_that_cannot_be_executed_is_named(start_detector, tmp_path):
    (path := tmp_path / "stage").write_text("no interpreter line")
    path.chmod(0o700)
    with pytest.raises(InputError, match=r"transport\.programs\.detector: Exec format error"):
        start_detector([str(path)], find_free_port())
