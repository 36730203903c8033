"""Measures the CPU time and the private memory of processes."""

import contextlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator

import psutil
from msgspec.structs import replace

from linesim.transport.wire import ResourceUsage
from linesim.util.timing import read_clock

_SAMPLE_INTERVAL_S = 0.5


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return process `pid` and its descendants, or an empty list if it has exited."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def measure_usage(pid: int, *, include_descendants: bool) -> ResourceUsage | None:
    """Return None if process `pid` has exited, or if access to a process is denied.

    Shared pages are excluded, because they would lower the relative growth from a leak.
    """
    cpu_s = memory_bytes = 0.0
    with contextlib.suppress(psutil.Error):
        for process in list_process_tree(pid) if include_descendants else [psutil.Process(pid)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                times, memory = process.cpu_times(), process.memory_info()
                reaped_cpu_s = times.children_user + times.children_system
                cpu_s += times.user + times.system + (reaped_cpu_s if include_descendants else 0)
                memory_bytes += memory.rss - getattr(memory, "shared", 0)
        if memory_bytes:
            memory_mb = round(memory_bytes / 1e6, 2)
            return ResourceUsage(
                instance=str(pid), measured_s=read_clock(), cpu_s=cpu_s, memory_mb=memory_mb
            )
    return None


@contextlib.contextmanager
def sample_own_usage() -> Iterator[Callable[[], ResourceUsage | None]]:
    """Yield a function that returns the latest usage of this process and its descendants.

    Finding descendants reads the whole process table, so it runs on its own thread.
    """
    instance = secrets.token_hex(4)  # a restarted container has the same process id
    stopped = threading.Event()
    latest: ResourceUsage | None = None

    def sample_until_stopped() -> None:
        nonlocal latest
        while not stopped.wait(_SAMPLE_INTERVAL_S):
            usage = measure_usage(os.getpid(), include_descendants=True)
            latest = usage and replace(usage, instance=instance)

    threading.Thread(target=sample_until_stopped, daemon=True).start()
    try:
        yield lambda: latest
    finally:
        stopped.set()
