"""Progress reporting for long operations."""

from collections.abc import Callable, Iterable, Iterator
from operator import length_hint

ProgressCallback = Callable[[str, float], None]
"""Receives the name of the current task and its completed fraction, from 0 to 1."""

_MAX_UPDATES = 1000


def ignore_progress(_task: str, _fraction: float) -> None:
    """The `ProgressCallback` for callers that display no progress."""


def track_progress[T](
    items: Iterable[T], task: str, progress: ProgressCallback, expected_count: int | None = None
) -> Iterator[T]:
    """Yield `items`, and report the completed fraction of `task` to `progress`.

    `expected_count` is required if `items` has no length. The actual count may exceed it.
    """
    expected_count = length_hint(items) if expected_count is None else expected_count
    update_interval = expected_count // _MAX_UPDATES + 1
    for index, item in enumerate(items):
        if not index % update_interval:
            progress(task, index / max(expected_count, index + 1))
        yield item
    progress(task, 1)
