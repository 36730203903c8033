"""The line clock, which all processes use for timestamps and latencies."""

import time

_offset_s = 0.0


def read_clock() -> float:
    """Return the time in seconds on the monotonic clock that a host's processes share."""
    return time.monotonic() + _offset_s


def use_unix_epoch() -> None:
    """Offset the clock to Unix time, so that timestamps from different hosts are comparable.

    The clock follows the slewing of the host's time service, but never steps.
    """
    global _offset_s
    _offset_s = _offset_s or time.time() - time.monotonic()
