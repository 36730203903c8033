"""Opening an archive, and its `read` and `write` transactions."""

import contextlib
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
from sqlalchemy import Connection, column, false, inspect, select, table
from sqlalchemy.exc import DatabaseError, DataError, IntegrityError, InternalError, OperationalError

from linesim.archive import backends
from linesim.archive.backends import PostgresBackend, parse_sqlite_path
from linesim.archive.schema import REVISION, VERSION_TABLE, defects
from linesim.archive.sqlite import SqliteReader, SqliteWriter
from linesim.errors import InputError

__all__ = [  # includes the SQLAlchemy types that other packages need
    "UNAVAILABLE_ERRORS",
    "Archive",
    "Connection",
    "DataError",
    "IntegrityError",
    "describe_error",
    "wait_for_archive",
]

_CONNECT_TIMEOUT_S = 40  # long enough that the restarts which follow do not count as a crash loop
_CONNECT_RETRY_S = 0.5

UNAVAILABLE_ERRORS = (OperationalError, InternalError, filelock.Timeout)
"""The exceptions that a locked, full or unreachable database raises."""


class Archive(contextlib.AbstractContextManager["Archive"]):
    def __init__(self, url: str | Path, create: bool = False) -> None:
        """Open an archive. Unless `create` is set, nothing modifies it before the first `write`.

        With `create`, it is opened for writing at once, and created or migrated if necessary.
        """
        self.path = path = parse_sqlite_path(str(url))
        """The SQLite file, or None for PostgreSQL."""
        if path and not create and not path.exists():
            raise InputError(f"there is no archive {path}; pass --archive, or run a line first")
        self._source = (
            SqliteReader(path, backends.LOCK_TIMEOUT_S) if path else PostgresBackend(str(url))
        )
        self._migrated_copy: SqliteWriter | None = None
        self._writer: SqliteWriter | PostgresBackend | None = None
        self._writer_lock = threading.Lock()
        self._resources = contextlib.ExitStack()
        self.name: str = self._source.name
        """The path or URL for messages, without any password."""
        try:
            with self._report_open_error():
                self._open_database(create)
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()
        self._source.close()

    def read(self) -> contextlib.AbstractContextManager[Connection]:
        """Open a consistent snapshot. Keep it short: the WAL grows while it is open."""
        if self._writer:
            return self._writer.read()
        if self._migrated_copy and self._read_revision() != REVISION:  # a writer may migrate it
            return self._migrated_copy.read()
        return self._source.read()

    def write(self, exclusive: bool = True) -> contextlib.AbstractContextManager[Connection]:
        """Open a write transaction, which is durable once the block ends.

        With `exclusive`, no other writer runs concurrently. Pass False only for rows that no other
        writer uses; SQLite ignores it. Raises as `check_file` does, before and after the block.
        """
        return (self._writer or self._open_writer()).write(exclusive)

    def check_file(self) -> None:
        """Raise `LineError` if a SQLite archive's files were deleted, moved or replaced."""
        (self._writer or self._source).check_file()

    def limit_wal(self, max_bytes: float) -> None:
        """Truncate a SQLite WAL that exceeds `max_bytes`, or warn that a reader prevents that."""
        if isinstance(self._writer, SqliteWriter):
            self._writer.limit_wal(max_bytes)

    def check_writable(self) -> None:
        try:
            with self.write() as connection:
                connection.execute(defects.update().where(false()).values(label=None))
        except (DatabaseError, OSError) as error:
            raise InputError(
                f"cannot write to archive {self.name}: {describe_error(error)}"
            ) from error

    @contextlib.contextmanager
    def _report_open_error(self) -> Iterator[None]:
        try:
            yield
        except (DatabaseError, sqlite3.Error, OSError) as error:
            raise InputError(f"cannot open archive {self.name}: {describe_error(error)}") from error

    def _open_database(self, create: bool) -> None:
        """Check the schema revision, rejecting a foreign database before a writer modifies it."""
        revision = None if self.path and not self.path.exists() else self._read_revision()
        if create:
            if self.path:
                self._source.close()
            self._open_writer(create=True)
        elif revision is None:
            raise InputError(f"{self.name} is empty; pass --archive, or run a line first")
        elif revision != REVISION:
            self._migrated_copy = self._create_migrated_copy()

    def _open_writer(self, create: bool = False) -> SqliteWriter | PostgresBackend:
        with self._writer_lock, self._report_open_error(), contextlib.ExitStack() as stack:
            if self._writer is None:
                writer: SqliteWriter | PostgresBackend
                if isinstance(self._source, PostgresBackend):
                    writer = self._source
                else:
                    if not create:
                        self._source.check_file()
                    writer = self._source.open_writer(create)
                    stack.callback(writer.close)
                self._upgrade_schema(writer)
                self._resources.push(stack.pop_all())
                self._writer = writer
            return self._writer

    def _create_migrated_copy(self) -> SqliteWriter:
        if isinstance(self._source, PostgresBackend):
            raise InputError(f"{self.name} is from an older linesim; run a line to migrate it")
        directory = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="linesim-"))
        path = Path(directory, "archive.db")
        try:
            self._source.copy_to(path)
            copy = SqliteWriter(path, backends.LOCK_TIMEOUT_S)
            self._resources.callback(copy.close)
            self._upgrade_schema(copy)
        except (DatabaseError, sqlite3.Error) as error:
            raise InputError(
                f"cannot migrate a temporary copy of {self.name} in {path.parent.parent}: "
                f"{getattr(error, 'orig', error)}; check the archive, or set TMPDIR"
            ) from error
        return copy

    def _upgrade_schema(self, writer: SqliteWriter | PostgresBackend) -> None:
        with writer.read() as connection:
            if self._query_revision(connection) == REVISION:
                return
        with writer.write(exclusive=True) as connection:
            if self._query_revision(connection) != REVISION:
                _run_migrations(connection)

    def _read_revision(self) -> str | None:
        with self._source.read() as connection:
            return self._query_revision(connection)

    def _query_revision(self, connection: Connection) -> str | None:
        tables = inspect(connection).get_table_names()
        if not tables:
            return None
        if VERSION_TABLE not in tables:
            raise InputError(f"{self.name} is another program's database; pass another --archive")
        revision = str(connection.scalar(select(table(VERSION_TABLE, column("version_num")))))
        if not revision.isdecimal() or int(revision) > int(REVISION):
            raise InputError(f"{self.name} is from a newer linesim; upgrade to open it")
        return revision


def wait_for_archive(url: str) -> Archive:
    """Open or create the archive at `url`, retrying while its database server is unreachable."""
    deadline_s = time.monotonic() + _CONNECT_TIMEOUT_S
    while True:
        try:
            return Archive(url, create=True)
        except InputError as error:
            is_unreachable = (
                isinstance(error.__cause__, UNAVAILABLE_ERRORS) and parse_sqlite_path(url) is None
            )
            if not is_unreachable or time.monotonic() > deadline_s:
                raise
        time.sleep(_CONNECT_RETRY_S)


def describe_error(error: BaseException) -> str:
    """Return the cause of the database failure `error` and its remedy, in one line."""
    cause = str(getattr(error, "orig", None) or getattr(error, "strerror", None) or error)
    if isinstance(error, filelock.Timeout) or "locked" in cause or "lock timeout" in cause:
        return "another program has it locked; close that program, or pass another --archive"
    return f"{' '.join(cause.split())}; check the database and its disk, or pass another --archive"


def _run_migrations(connection: Connection) -> None:
    from alembic import command, config  # slow to import, and rarely needed

    alembic_config = config.Config(attributes={"connection": connection})
    directory = str(Path(__file__).with_name("migrations"))
    alembic_config.set_main_option("script_location", directory.replace("%", "%%"))
    command.upgrade(alembic_config, REVISION)
