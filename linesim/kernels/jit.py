"""Decorators that compile functions with Numba, their disk cache, and aligned arrays."""

import contextlib
import functools
import inspect
import math
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from filelock import FileLock
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numpy.typing import DTypeLike, NDArray

from linesim.util.caching import find_cache_directory, hash_module_with_imports

CACHE_LINE_BYTES = 64
_LOCK_TIMEOUT_S = 30.0  # longer than any one kernel takes to compile


class _CheckedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Treats a corrupt file as a cache miss, so that the next save replaces it.

    Each data file holds a checksum, because LLVM aborts on corrupt object code, and its key,
    because a rebuilt index can refer to the data file of another signature.
    """

    def save(self, key: object, data: object) -> None:
        payload = self._dump((key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: object) -> object:
        with contextlib.suppress(Exception):  # unpickling corrupt data can raise any exception
            if entry := super().load(key):
                checksum, payload = entry
                if zlib.crc32(payload) == checksum:
                    stored_key, data = pickle.loads(payload)
                    return data if stored_key == key else None
        return None

    def _load_index(self) -> object:
        with contextlib.suppress(Exception):
            return super()._load_index()
        return {}


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache in `directory`. A failure to read or write it never fails the kernel."""

    def __init__(self, function: Callable[..., object], directory: Path) -> None:
        configured, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = configured
        if not Path(self.cache_path).is_relative_to(directory):
            self.disable()  # Numba fell back to a directory that is not keyed by the source digest
        self._cache_file = _CheckedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: object, compiled: object) -> None:
        with contextlib.suppress(OSError):  # such as a full disk
            super().save_overload(signature, compiled)

    def create_lock(self) -> FileLock:
        return FileLock(Path(self.cache_path, f"{self._impl.filename_base}.lock"), _LOCK_TIMEOUT_S)


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM IR that is linked into its callers, which optimize it and generate its machine code.

    Numba's own library does both for every function, and so repeats them at each level of calls.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # stores a copy, which the loop below does not change
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = llvm.Linkage.available_externally  # generates no machine code
        super()._finalize_specific()


class _CalleeCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., object]) -> object:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiles machine code for calls from Python, and only LLVM IR for calls from kernels."""

    def compile(self, signature: object) -> object:
        """Wait for any other process that is compiling this kernel, and so load its result."""
        with contextlib.ExitStack() as stack:
            if isinstance(self._cache, _KernelCache) and self._cache._enabled:
                with contextlib.suppress(OSError):  # including a timeout: the lock only saves time
                    stack.enter_context(self._cache.create_lock())
            return super().compile(signature)

    @functools.cached_property
    def _callee(self) -> object:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return CPUDispatcher(self.py_func, targetoptions=options, pipeline_class=_CalleeCompiler)

    @property
    def _numba_type_(self) -> object:
        return numba.typeof(self._callee)


def _create_dispatcher(function: Callable[..., object], **options: object) -> _Dispatcher:
    defaults = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return _Dispatcher(function, targetoptions=defaults | options)


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first call and cache on disk. Without division checks, loops can vectorize.

    Numba detects a change only in the kernel's own file, not in the functions and constants that it
    imports. So the name of the cache directory includes a digest of the imported modules too.
    """
    return _compile_cached(function)


def unmanaged_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a `kernel` that allocates no array, and so needs no reference counts.

    Numba counts references with atomic instructions, which it cannot remove from a loop with
    branches. There they cost more than the work, and keep cache misses from overlapping.
    """
    return _compile_cached(function, _nrt=False)


def _compile_cached[**P, R](function: Callable[P, R], **options: bool) -> Callable[P, R]:
    compiled = _create_dispatcher(function, nogil=True, **options)
    if root := find_cache_directory(numba.config.CACHE_DIR):
        digest = hash_module_with_imports(Path(inspect.getfile(function)))
        with contextlib.suppress(RuntimeError):  # Numba cannot create the subdirectory
            compiled._cache = _KernelCache(function, root / f"kernels-{digest}")
    return cast(Callable[P, R], compiled)


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a kernel's helper into its caller, so that passing slices to it has no overhead."""
    return cast(Callable[P, R], _create_dispatcher(function, forceinline=True))


def unmanaged_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile an `inline` helper of an `unmanaged_kernel`."""
    return cast(Callable[P, R], _create_dispatcher(function, forceinline=True, _nrt=False))


def allow_reassociation[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a kernel's helper with reassociation, which floating-point sums need to vectorize."""
    return cast(Callable[P, R], _create_dispatcher(function, fastmath={"reassoc"}))


to_unsigned = cast(Callable[[int], int], np.uint32)
"""Convert an index in a kernel, which then omits the wraparound of negative indices."""


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros that start on a cache line, so that a vector load does not span two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE_BYTES
    return memory[start : start + byte_count].view(dtype).reshape(shape)


def copy_aligned(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    copy = allocate_aligned_zeros(values.shape, dtype)
    copy[...] = values
    return copy
