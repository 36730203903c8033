"""Statements for many rows that bypass SQLAlchemy's per-value processing, which would dominate.

A row is a tuple of values that both drivers accept unconverted: a timestamp is the result of
`format_time`, and JSON is a string.
"""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, Table

Row = tuple[object, ...]


class Statement:
    """SQL with `?` placeholders. Calling it executes it once per row."""

    def __init__(self, sql: str) -> None:
        self._sql_by_dialect = {"sqlite": sql, "postgresql": sql.replace("?", "%s")}

    def __call__(self, connection: Connection, rows: list[Row]) -> None:
        if rows:
            connection.exec_driver_sql(self._sql_by_dialect[connection.dialect.name], rows)


def prepare_insert(table: Table, columns: Sequence[str]) -> Statement:
    names = ", ".join(table.c[name].name for name in columns)
    return Statement(f"INSERT INTO {table.name} ({names}) VALUES ({', '.join('?' * len(columns))})")


def prepare_update(table: Table, columns: Sequence[str]) -> Statement:
    """Return a statement whose rows are the values of `columns` followed by the primary key."""
    assignments = ", ".join(f"{table.c[name].name} = ?" for name in columns)
    condition = " AND ".join(f"{column.name} = ?" for column in table.primary_key)
    return Statement(f"UPDATE {table.name} SET {assignments} WHERE {condition}")


def format_time(utc_time: datetime) -> str:
    """Format `utc_time` as SQLAlchemy stores it in SQLite, which compares timestamps as text.

    >>> format_time(datetime.fromisoformat("2027-01-02T03:04:05Z"))
    '2027-01-02 03:04:05.000000'
    """
    return utc_time.isoformat(" ", "microseconds").removesuffix("+00:00")
