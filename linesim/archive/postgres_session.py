"""A PostgreSQL connection with linesim's session settings and a client-side timeout."""

import time
from collections.abc import Generator
from typing import Any, cast

import psycopg

STATEMENT_TIMEOUT_S = 60.0
_RESPONSE_MARGIN_S = 5.0  # so that a server that still runs reports its own timeout first

# SET overrides PGTZ, PGDATESTYLE and all other startup parameters; `options` does not.
# A writer that hangs, or whose host is cut off, must not block other writers indefinitely.
_CONFIGURE_SESSION = """
SELECT set_config(name, value, false) FROM (VALUES
    ('timezone', 'UTC'),
    ('datestyle', 'ISO, YMD'),
    ('lock_timeout', %(lock_timeout_ms)s),
    ('idle_in_transaction_session_timeout', '60s'),
    ('statement_timeout',
        coalesce(nullif(current_setting('statement_timeout'), '0'), %(statement_timeout_ms)s)),
    ('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'))
) AS settings (name, value)
"""
_GET_STATEMENT_TIMEOUT = "SELECT setting::int FROM pg_settings WHERE name = 'statement_timeout'"


class Session(psycopg.Connection[Any]):
    """Adds a response timeout.

    TCP timeouts do not detect a server that is suspended while its kernel still responds.
    """

    _response_timeout_s = _RESPONSE_MARGIN_S

    def apply_settings(self, lock_timeout_s: float) -> None:
        timeouts = {
            "lock_timeout_ms": f"{1000 * lock_timeout_s:.0f}",
            "statement_timeout_ms": f"{1000 * STATEMENT_TIMEOUT_S:.0f}",
        }
        self.execute(_CONFIGURE_SESSION, timeouts)
        ((timeout_ms,),) = self.execute(_GET_STATEMENT_TIMEOUT).fetchall()
        self.commit()
        self._response_timeout_s = timeout_ms / 1000 + _RESPONSE_MARGIN_S

    def wait[T](self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        try:
            return super().wait(_add_timeout(gen, self._response_timeout_s), *args, **kwargs)
        except _ResponseTimeoutError:
            self.pgconn.finish()  # its protocol state is unknown, so the pool must replace it
            raise


class _ResponseTimeoutError(psycopg.OperationalError):
    """The server sent nothing within the response timeout."""


def _add_timeout[T](operation: Generator[Any, Any, T], timeout_s: float) -> Generator[Any, Any, T]:
    """Wrap `operation` so that it raises after `timeout_s` without I/O.

    psycopg resumes an operation at a fixed interval, with a false value if no I/O is ready.
    """
    deadline_s, ready = time.monotonic() + timeout_s, None
    try:
        while True:
            if ready := (yield operation.send(ready)):
                deadline_s = time.monotonic() + timeout_s
            elif time.monotonic() > deadline_s:
                raise _ResponseTimeoutError(f"the server did not respond within {timeout_s:g} s")
    except StopIteration as stop:
        return cast(T, stop.value)
