"""The ring buffer that frames are rendered into: a memory-mapped file if the detector shares it."""

import fcntl
import mmap
import os
import shutil
import time
import weakref
from pathlib import Path

from linesim.errors import InputError
from linesim.transport.huge_pages import map_file

_TARGET_RING_BYTES = 32 * 2**20
_MAX_RETAINED_FRAMES = 9
_MAX_RETAINED_BYTES = 128 * 2**20
# Spare slots let the camera continue while the detector is descheduled.
_MAX_SPARE_SLOTS = 8
_MAX_SPARE_BYTES = 96 * 2**20
_MAX_FRAMES_PER_CREDIT = 4


def compute_slot_layout(frame_bytes: int) -> tuple[int, int]:
    """Return the number of slots, at most 64, and the page-aligned size of a slot in bytes.

    The slots need not cover a stall: a blocked camera renders its frames later, with their
    scheduled timestamps.
    """
    slot_bytes = -(-frame_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    spare_count = min(max(_MAX_SPARE_BYTES // slot_bytes, 3), _MAX_SPARE_SLOTS)
    min_count = count_retained_frames(slot_bytes) + spare_count
    return min(max(_TARGET_RING_BYTES // slot_bytes, min_count), 64), slot_bytes


def count_retained_frames(frame_bytes: int) -> int:
    """Return how many frames the detector may keep in the ring.

    Without them it would have to copy every frame while a long defect is open.
    """
    return min(max(_MAX_RETAINED_BYTES // frame_bytes, 1), _MAX_RETAINED_FRAMES)


def count_frames_per_credit(frame_bytes: int) -> int:
    """Return how many frames one credit covers: several if possible, as it wakes three threads."""
    slot_count, slot_bytes = compute_slot_layout(frame_bytes)
    return min(
        max((slot_count - count_retained_frames(slot_bytes)) // 5, 1), _MAX_FRAMES_PER_CREDIT
    )


def check_free_space(directory: Path, frame_bytes: int, timeout_s: float = 0) -> None:
    """Raise `InputError` unless `directory` has space for the ring within `timeout_s`.

    Space can become free, because a detector may still map the ring of a previous camera.
    """
    slot_count, slot_bytes = compute_slot_layout(frame_bytes)
    required_bytes = slot_count * slot_bytes + 2**16
    deadline_s = time.monotonic() + timeout_s
    while (usage := shutil.disk_usage(directory)).free < required_bytes:
        if usage.total < required_bytes or time.monotonic() >= deadline_s:
            raise InputError(
                f"the frame ring needs {required_bytes / 1e6:.0f} MB of shared memory and "
                f"{directory} has {usage.free / 1e6:.0f} MB; enlarge it, "
                "or use --set transport.frames=inline"
            )
        time.sleep(0.05)


def create_ring(path: Path | None, size_bytes: int) -> memoryview:
    """Map a new file at `path`, or anonymous memory. The mapping keeps the file open and locked."""
    if path is None:
        return memoryview(mmap.mmap(-1, size_bytes))
    with path.open("w+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for offset in range(0, size_bytes, 2**20):  # a sparse file could raise SIGBUS later
            file.write(bytes(min(2**20, size_bytes - offset)))
        file.flush()
        return map_file(file.fileno(), is_writable=True)


class AttachedRing:
    """A camera's ring, mapped read-only until the last reference to it or its frames is dropped."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.memory = map_file(self._descriptor, is_writable=False)

    def is_abandoned(self) -> bool:
        """Whether the camera that created the ring has exited."""
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
