"""Parsing archive URLs, and the PostgreSQL backend. `sqlite.py` has the SQLite backend."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, OperationalError, ProgrammingError

from linesim.config.secrets import ARCHIVE_PASSWORD, read_secret, strip_password
from linesim.errors import InputError, require_extra

LOCK_TIMEOUT_S = 3.0
_WRITER_LOCK_KEY = int.from_bytes(b"linesim")
_INSUFFICIENT_PRIVILEGE = "42501"
_UNDEFINED_TABLE = "42P01"
_TCP_TIMEOUTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 8000,
    "keepalives_idle": 4,  # without probes, a client that only awaits a response never times out
    "keepalives_interval": 2,
    "keepalives_count": 2,
}


class PostgresBackend:
    def __init__(self, url: str) -> None:
        self.name = strip_password(url)
        try:
            parsed_url = make_url(url).set(drivername="postgresql+psycopg")
        except ArgumentError, ValueError:
            raise InputError(
                f"cannot read {self.name}; expected postgresql://user@host/name"
            ) from None
        if "@" in (parsed_url.host or "") + (parsed_url.database or ""):
            raise InputError(f"the password for {self.name} has an @; put it in {ARCHIVE_PASSWORD}")
        with require_extra("postgres"):
            self.engine = create_engine(
                parsed_url.set(password=parsed_url.password or read_secret(ARCHIVE_PASSWORD)),
                connect_args=_TCP_TIMEOUTS,
                pool_pre_ping=True,
            )
        event.listen(self.engine, "do_connect", _open_session)

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        with self._translate_errors("read"), self.engine.connect() as connection:
            yield connection.execution_options(isolation_level="REPEATABLE READ")

    @contextlib.contextmanager
    def write(self, exclusive: bool) -> Iterator[Connection]:
        """With `exclusive`, serialize writers, so that events and labels are in commit order."""
        with self._translate_errors("write to"), self.engine.begin() as connection:
            if exclusive:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITER_LOCK_KEY})")
            yield connection

    def check_file(self) -> None:
        """Do nothing: the server manages its own files."""

    def close(self) -> None:
        self.engine.dispose()

    @contextlib.contextmanager
    def _translate_errors(self, operation: str) -> Iterator[None]:
        try:
            yield
        except ProgrammingError as error:
            sqlstate = getattr(error.orig, "sqlstate", None)
            if sqlstate == _UNDEFINED_TABLE:  # as while a backup is being restored
                raise OperationalError(None, None, error.orig or error) from error
            if sqlstate != _INSUFFICIENT_PRIVILEGE:
                raise
            cause = str(error.orig).splitlines()[0]
            raise InputError(
                f"cannot {operation} archive {self.name}: {cause}; "
                "grant the privilege, or connect as another role"
            ) from error


def _open_session(_dialect: object, _record: object, args: Any, parameters: Any) -> object:
    from linesim.archive.postgres_session import Session  # psycopg is optional

    session = Session.connect(*args, **parameters)
    try:
        session.apply_settings(lock_timeout_s=LOCK_TIMEOUT_S)
    except BaseException:
        session.close()
        raise
    return session


def parse_sqlite_path(url: str) -> Path | None:
    """Return the file that `url` names, or None if it is a PostgreSQL URL."""
    scheme, is_url, _ = url.partition("://")  # the rest may hold a password
    if is_url and scheme.partition("+")[0] in ("postgresql", "postgres"):
        return None
    path = url.removeprefix("sqlite:///")
    if "://" in path or path in ("", ":memory:"):
        raise InputError(f"cannot archive to {scheme}; use a SQLite file or a postgresql:// URL")
    return Path(path).expanduser()
