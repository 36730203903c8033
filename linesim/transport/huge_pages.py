"""Maps a file in huge pages where Linux allows it.

With small pages, one wide frame evicts the whole TLB, which slows a stage by a tenth.
"""

import contextlib
import ctypes
import mmap
import os

_HUGE_PAGE_BYTES = 2**21
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25  # which the `mmap` module does not name
_MAP_FLAGS = mmap.MAP_SHARED | _MAP_FIXED | getattr(mmap, "MAP_POPULATE", 0)
_libc_mmap = ctypes.CFUNCTYPE(
    *(ctypes.c_ssize_t, ctypes.c_ssize_t, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64),
    use_errno=True,
)(("mmap", ctypes.CDLL(None)))


def map_file(descriptor: int, is_writable: bool) -> memoryview:
    """Map and prefault the whole file, until the last view of it is dropped.

    Huge pages need an aligned address, which `mmap.mmap` cannot request. So the file replaces
    part of a slightly larger anonymous mapping, which then owns it.
    """
    size_bytes = os.fstat(descriptor).st_size
    owner = mmap.mmap(-1, size_bytes + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(owner))
    start = -address % _HUGE_PAGE_BYTES
    protection = mmap.PROT_READ | mmap.PROT_WRITE * is_writable
    if _libc_mmap(address + start, size_bytes, protection, _MAP_FLAGS, descriptor, 0) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with contextlib.suppress(OSError):  # before Linux 6.1, or without contiguous memory
        owner.madvise(_MADV_COLLAPSE, start, size_bytes)
    view = memoryview(owner)[start : start + size_bytes]
    return view if is_writable else view.toreadonly()
