"""Shares a recent result between clients, so that its cost does not grow with their number."""

import threading
from collections.abc import Callable, Hashable

from linesim.util.timing import read_clock


class SharedResults[T]:
    """Thread-safe. Callers must not modify a result.

    >>> results = SharedResults(max_age_s=3600)
    >>> [results.compute_once(lambda: value, key) for key, value in zip("aab", (1, 2, 3))]
    [1, 1, 3]
    """

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[float, T]] = {}  # with the time of expiry

    def compute_once(self, compute: Callable[[], T], key: Hashable = None) -> T:
        """Return the result of `key` if it is recent, and otherwise call `compute` for it."""
        with self._lock:
            now_s = read_clock()
            self._entries = {name: item for name, item in self._entries.items() if item[0] > now_s}
            if key not in self._entries:
                self._entries[key] = now_s + self._max_age_s, compute()
            return self._entries[key][1]
