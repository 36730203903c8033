"""Divides one call of a kernel among threads, which run while it has released the GIL."""

import contextlib
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

import cv2

_jobs = SimpleQueue[Callable[[], None]]()


def resolve_thread_count(setting: int | None, process_count: int = 1) -> int:
    """Return `setting`, or a share of the cores that the affinity and a container's quota allow."""
    return setting or max(cv2.getNumberOfCPUs() // process_count, 1)


def split_range(count: int, part_count: int) -> list[range]:
    """Return `range(count)` in nearly equal parts.

    >>> split_range(7, 2)
    [range(0, 3), range(3, 7)]
    """
    bounds = (count * index // part_count for index in range(part_count + 1))
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def run_in_parts(function: Callable[[int, int], object], count: int, max_parts: int) -> None:
    """Call `function(start, stop)` concurrently on up to `max_parts` parts of `range(count)`.

    The caller takes every part that no worker has begun, so it never waits for a core to become
    free. An exception is raised once all parts have ended. `function` should call one kernel only,
    because a thread that finds the GIL taken goes to sleep.
    """
    if (part_count := min(count, max_parts)) <= 1:
        function(0, count)
        return
    parts = deque(split_range(count, part_count))
    outcomes = SimpleQueue[BaseException | None]()

    def run_parts() -> None:
        with contextlib.suppress(IndexError):
            while True:
                outcomes.put(_catch_exception(function, parts.pop()))

    for index in range(part_count - 1):
        _start_worker(index)
        _jobs.put(run_parts)
    run_parts()
    if error := next(filter(None, [outcomes.get() for _ in range(part_count)]), None):
        raise error


def _catch_exception(function: Callable[[int, int], object], part: range) -> BaseException | None:
    try:
        function(part.start, part.stop)
    except BaseException as error:
        return error
    return None


@functools.cache
def _start_worker(index: int) -> None:
    """`ThreadPoolExecutor` has more overhead, and refuses work once the main thread has ended."""

    def run_jobs() -> None:
        while True:
            _jobs.get()()

    threading.Thread(target=run_jobs, name=f"kernel-{index}", daemon=True).start()


os.register_at_fork(after_in_child=_start_worker.cache_clear)  # a child has none of the threads
