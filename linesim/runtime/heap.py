"""Keeps freed memory available for the next defects, without keeping it for the rest of the run.

Each new page costs a page fault, and in a virtual machine the faults for one large defect take
longer than detecting it. The tuning needs glibc; on macOS and musl it has no effect.
"""

import ctypes

import psutil

MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    "MALLOC_ARENA_MAX": "1",  # so that ZeroMQ's thread uses the reserve too
}
"""Without these, glibc unmaps each large array, and the next one faults its pages in again."""

_RESERVE_BYTES = 12 * 2**20
_MAX_GROWTH_BYTES = 4 * 2**20
_CHUNK_BYTES = 2**16  # small enough to fill the heap's free blocks, which malloc reuses first
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim_heap(pad_bytes: int = 0) -> None:
    """Return freed memory to the system, except for `pad_bytes` at the top of the heap.

    Without this call, glibc keeps the free blocks that lie between allocated ones.
    """
    if _malloc_trim:
        _malloc_trim(pad_bytes)


class HeapTrimmer:
    def __init__(self) -> None:
        """Fault in the pages of the reserve."""
        trim_heap()
        _ = [b"\1" * _CHUNK_BYTES for _ in range(_RESERVE_BYTES // _CHUNK_BYTES) if _malloc_trim]
        self._limit_bytes = _read_private_bytes() + _MAX_GROWTH_BYTES

    def trim_if_grown(self) -> None:
        """Shrink the heap to the reserve, so that the largest defect does not set its size."""
        if _read_private_bytes() > self._limit_bytes:
            trim_heap(_RESERVE_BYTES)
            self._limit_bytes = _read_private_bytes() + _MAX_GROWTH_BYTES


def _read_private_bytes() -> int:
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))  # only Linux reports `shared`
