"""Stops a user's program if its supervisor is killed. Otherwise it would keep its stage's port.

The guard runs this file as a script, which imports only the standard library to stay small.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time


def start_guard(group_id: int, timeout_s: float) -> subprocess.Popen[bytes]:
    """Start a process that stops process group `group_id` once its standard input closes."""
    command = [sys.executable, "-I", "-S", __file__, str(group_id), str(timeout_s)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
    )


def signal_group(group_id: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # no live process is left
        os.killpg(group_id, signal_number)


def _stop_group_after_parent(group_id: int, timeout_s: float) -> None:
    sys.stdin.buffer.read()
    signal_group(group_id, signal.SIGTERM)
    time.sleep(timeout_s)
    signal_group(group_id, signal.SIGKILL)


if __name__ == "__main__":
    _stop_group_after_parent(int(sys.argv[1]), float(sys.argv[2]))
