"""Connections to a SQLite archive: one class that only reads, and one that also writes.

Only SQLite may open the database file: closing any other descriptor of it would release the
POSIX locks of every connection in this process.
"""

import contextlib
import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from sqlalchemy import Connection, QueuePool, create_engine, event
from sqlalchemy.exc import DisconnectionError, OperationalError

from linesim.errors import InputError, LineError

log = logging.getLogger(__name__)

WAL_LIMIT_BYTES = 8_000_000
"""SQLite truncates a larger WAL to this size when it restarts the WAL."""
_CHECKPOINT_TIMEOUT_S = 0.1  # for readers to finish; writers are blocked meanwhile

_IMMUTABLE = "mode=ro&immutable=1"
_PRIVATE_WAL_INDEX = "mode=ro&vfs=unix-none"


class _OpenMode(NamedTuple):
    uri_parameters: str
    file_versions: tuple[object, ...] = ()
    """For a mode that takes no locks: it is valid only while these stay the same."""


class _SqliteFile:
    def __init__(self, path: Path, timeout_s: float, name: str = "") -> None:
        self.name, self._timeout_s = name or str(path), timeout_s
        self._path = path.resolve()  # SQLite puts the WAL next to the target of a symbolic link
        self._wal_path, self._shm_path = Path(f"{self._path}-wal"), Path(f"{self._path}-shm")
        self._file_ids: dict[Path, tuple[int, int] | None] = {}
        self.engine = create_engine("sqlite://", poolclass=QueuePool)

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    def check_file(self) -> None:
        for path, file_id in self._file_ids.items():
            if _get_file_id(path) != file_id:
                suffix = str(path).removeprefix(str(self._path))
                raise LineError(
                    f"archive {self.name}{suffix} was deleted or moved during the run; "
                    "leave the archive and its -wal and -shm files in place while it is open"
                )

    def _open_connection(self, uri_parameters: str) -> sqlite3.Connection:
        """Open a connection. That reads nothing, so a replaced file is rejected before any I/O."""
        self.check_file()
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?{uri_parameters}",
            timeout=self._timeout_s,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            self.check_file()
        except LineError:
            connection.close()
            raise
        return connection

    def _is_writable(self) -> bool:
        """Check the files and their directory, where SQLite creates the WAL and its index."""
        paths = self._path, self._path.parent, self._wal_path, self._shm_path
        # Another process may create or remove a file between two checks, so `exists` runs twice.
        return not any(
            path.exists() and not os.access(path, os.W_OK) and path.exists() for path in paths
        )


class SqliteReader(_SqliteFile):
    """Never modifies the database or the WAL. No file that it creates remains after `close`."""

    def __init__(self, path: Path, timeout_s: float) -> None:
        super().__init__(path, timeout_s)
        if file_id := _get_file_id(self._path):  # if it is missing, another service may create it
            self._file_ids = {self._path: file_id}
        event.listen(self.engine, "do_connect", self._create_connection)
        event.listen(self.engine, "checkout", self._discard_stale_connection)
        event.listen(self.engine, "close", self._allow_wal_removal)

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        with super().read() as connection:
            mode: _OpenMode = connection.info["mode"]
            yield connection
            if mode.file_versions and mode.file_versions != self._get_versions(mode.uri_parameters):
                cause = "a writer modified the file during a read without locks, so read it again"
                raise OperationalError(None, None, sqlite3.OperationalError(cause))

    def copy_to(self, destination: Path) -> None:
        with self.read() as connection, contextlib.closing(sqlite3.connect(destination)) as copy:
            connection.exec_driver_sql("SELECT count(*) FROM sqlite_master")  # takes the snapshot
            source = connection.connection.driver_connection
            assert source
            source.backup(copy)

    def open_writer(self, create: bool) -> SqliteWriter:
        return SqliteWriter(self._path, self._timeout_s, create, self.name)

    def close(self) -> None:
        self.engine.dispose()

    def _choose_mode(self) -> _OpenMode:
        """Select a mode from the files present. A live writer has both a WAL and its -shm index."""
        has_index = self._shm_path.exists() and self._wal_path.exists()
        if not has_index and _get_size(self._wal_path):
            parameters = _PRIVATE_WAL_INDEX
        elif self._is_writable():
            return _OpenMode("mode=rw")  # mode=ro creates a WAL too, and cannot remove it
        elif has_index or _get_size(Path(f"{self._path}-journal")):
            return _OpenMode("mode=ro")
        else:
            parameters = _IMMUTABLE
        return _OpenMode(parameters, self._get_versions(parameters))

    def _get_versions(self, uri_parameters: str) -> tuple[object, ...]:
        paths = [self._path] if uri_parameters == _IMMUTABLE else [self._path, self._wal_path]
        return tuple((stat.st_size, stat.st_mtime_ns) for stat in map(_stat_file, paths) if stat)

    def _create_connection(self, _dialect: object, record: Any, *_: object) -> sqlite3.Connection:
        record.info["mode"] = mode = self._choose_mode()
        connection = self._open_connection(mode.uri_parameters)
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
        if mode.uri_parameters == _PRIVATE_WAL_INDEX:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the index on the heap
        connection.execute("PRAGMA query_only = ON")
        return connection

    def _discard_stale_connection(self, _connection: object, record: Any, _proxy: object) -> None:
        """Replace a connection without locks if the files changed: it sees no later commits."""
        if record.info["mode"].file_versions and record.info["mode"] != self._choose_mode():
            raise DisconnectionError

    def _allow_wal_removal(self, connection: sqlite3.Connection, record: Any) -> None:
        """Enable the checkpoint on close if the WAL is empty, so it removes the WAL unwritten."""
        if record.info.get("mode") == _OpenMode("mode=rw") and not _get_size(self._wal_path):
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)


class SqliteWriter(_SqliteFile):
    """Reads, writes and checkpoints.

    Before SQLite 3.51.3, two connections that write and checkpoint together can lose commits,
    so a file lock covers every commit and every checkpoint.

    One connection outside the pool stays open until `close`. It keeps the inodes of the database,
    the WAL and the index in use, and can checkpoint them after they have been moved.
    """

    def __init__(self, path: Path, timeout_s: float, create: bool = False, name: str = "") -> None:
        super().__init__(path, timeout_s, name)
        if not self._is_writable():
            raise InputError(
                f"cannot write to archive {self.name}: the file or its directory is read-only; "
                "grant write permission, or copy it to a writable directory"
            )
        if create:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(f"{self._path}.lock", timeout=timeout_s, poll_interval=0.002)
        self._checkpoint_lock = threading.Lock()
        self._is_closed = self._has_warned = False
        self._checkpointer = self._open_connection("mode=rwc" if create else "mode=rw")
        try:
            self._enable_wal()
        except BaseException:
            self._checkpointer.close()
            raise
        self._file_ids = {
            file: _get_file_id(file) for file in (self._path, self._wal_path, self._shm_path)
        }
        event.listen(self.engine, "do_connect", self._create_connection)

    @contextlib.contextmanager
    def write(self, exclusive: bool) -> Iterator[Connection]:
        """Open a write transaction. SQLite has one writer at a time, regardless of `exclusive`."""
        self.check_file()
        with self._lock, self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
        self.check_file()

    def check_file(self) -> None:
        try:
            super().check_file()
        except LineError:
            self._checkpoint_wal()  # SQLite itself never checkpoints a moved file on closing
            raise

    def limit_wal(self, max_bytes: float) -> None:
        if _get_size(self._wal_path) <= max_bytes or self._checkpoint_wal():
            self._has_warned = False
        elif not self._has_warned and (size := _get_size(self._wal_path)) > WAL_LIMIT_BYTES:
            self._has_warned = True
            log.warning(
                "archive %s exceeds archive.max_gb: an open read transaction keeps its WAL at "
                "%.0f MB; end that transaction, or close the program that holds it",
                self.name,
                size / 1e6,
            )

    def close(self) -> None:
        """Checkpoint all commits into the database file, even if another program has it open."""
        self.engine.dispose()
        self._checkpoint_wal()
        with self._checkpoint_lock:
            self._is_closed = True
            self._file_ids = {self._path: self._file_ids[self._path]}  # SQLite removes the others
            self._checkpointer.close()

    def _enable_wal(self) -> None:
        execute = self._checkpointer.execute
        if execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            with self._lock:
                execute("PRAGMA auto_vacuum = INCREMENTAL")  # only before WAL
                execute("PRAGMA journal_mode = WAL").fetchall()
        execute("SELECT count(*) FROM sqlite_master").fetchall()  # opens the WAL and its index
        execute("PRAGMA synchronous = FULL")
        execute(f"PRAGMA busy_timeout = {1000 * _CHECKPOINT_TIMEOUT_S:.0f}").fetchall()

    def _create_connection(self, *_: object) -> sqlite3.Connection:
        connection = self._open_connection("mode=rw")
        connection.execute("PRAGMA synchronous = FULL")  # NORMAL can lose commits on power loss
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT_BYTES}").fetchall()
        return connection

    def _checkpoint_wal(self) -> bool:
        """Copy the WAL into the database and truncate it. On failure the WAL keeps its commits."""
        # FileLock would create a deleted or moved directory again.
        file_lock = self._lock if self._path.parent.exists() else contextlib.nullcontext()
        with contextlib.suppress(sqlite3.Error, OSError):
            if not self._is_closed:
                with file_lock, self._checkpoint_lock:
                    return not self._checkpointer.execute(
                        "PRAGMA wal_checkpoint(TRUNCATE)"
                    ).fetchall()[0][0]
        return False


def _stat_file(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError, NotADirectoryError:
        return None


def _get_file_id(path: Path) -> tuple[int, int] | None:
    return (stat.st_dev, stat.st_ino) if (stat := _stat_file(path)) else None


def _get_size(path: Path) -> int:
    return stat.st_size if (stat := _stat_file(path)) else 0
