"""The private directory that holds the sockets, locks and frame ring of one line."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from linesim.errors import InputError

_SHARED_MEMORY = Path("/dev/shm")
_RUN_PREFIX = "linesim-run-"
_MAX_PATH_BYTES = 80  # the full path of a Unix socket is limited to 103 bytes
_MIN_STALE_AGE_S = 5


def get_default_parent() -> Path:
    return _SHARED_MEMORY if _SHARED_MEMORY.is_dir() else Path(tempfile.gettempdir())


def get_default_directory() -> Path:
    return get_default_parent() / f"linesim-{os.getuid()}"


def ensure_shared_directory(directory: Path | None) -> Path:
    """Create and return `directory`, or the default, for services that are started separately."""
    directory = directory or get_default_directory()
    _check_path_length(directory)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if directory.stat().st_uid not in (os.getuid(), 0):
        raise InputError(
            f"{directory} belongs to another user; set transport.folder to a directory that you own"
        )
    return directory


@contextlib.contextmanager
def create_private_directory(parent: Path | None) -> Iterator[Path]:
    """Yield a temporary directory in `parent` for one `linesim run`.

    Also removes the stale directories of runs whose processes were all killed.
    """
    parent = parent or get_default_parent()
    _check_path_length(parent / f"{_RUN_PREFIX}12345678")  # `mkdtemp` appends eight characters
    parent.mkdir(parents=True, exist_ok=True)
    for sibling in parent.glob(f"{_RUN_PREFIX}*"):
        with contextlib.suppress(OSError, filelock.Timeout), contextlib.ExitStack() as locks:
            if time.time() - sibling.stat().st_mtime > _MIN_STALE_AGE_S:
                for path in sibling.glob("*.lock"):
                    locks.enter_context(filelock.FileLock(path, timeout=0))
                remove_directory(sibling)
    directory = Path(tempfile.mkdtemp(prefix=_RUN_PREFIX, dir=parent))
    try:
        with hold_lock(directory, "run"):
            yield directory
    finally:
        remove_directory(directory)


@contextlib.contextmanager
def hold_lock(directory: Path, name: str) -> Iterator[Callable[[], None]]:
    """Lock `name` in `directory`, because a second instance would silently rebind its socket.

    Yields a function that creates the directory and the lock again if they were deleted, as
    systemd's `RemoveIPC` does at logout.
    """
    path = directory / f"{name}.lock"
    lock = filelock.FileLock(path, timeout=0.5)  # `is_locked` may hold it briefly

    def acquire_lock() -> None:
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"a {name} is already running in {directory}; "
                "stop it, or set another transport.folder"
            ) from None

    def restore_lock() -> None:
        if not path.exists():
            ensure_shared_directory(directory)
            lock.release()
            acquire_lock()

    acquire_lock()
    try:
        yield restore_lock
    finally:
        lock.release()


def is_locked(directory: Path, name: str) -> bool:
    """Whether a process holds the lock `name` in `directory`."""
    try:
        if (path := directory / f"{name}.lock").exists():
            with filelock.FileLock(path, timeout=0):
                return False
    except OSError as error:
        return isinstance(error, filelock.Timeout)
    return False


def remove_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)


def _check_path_length(directory: Path) -> None:
    if len(os.fsencode(directory)) > _MAX_PATH_BYTES:
        raise InputError(
            f"{directory} is too long a path for sockets (over {_MAX_PATH_BYTES} bytes); "
            "set a shorter transport.folder"
        )
