"""Keyset pagination, which reads many rows without a long transaction that would grow the WAL."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Row, Select, tuple_

from linesim.archive.database import Archive

AnyRow = Row[*tuple[Any, ...]]
Query = Select[*tuple[Any, ...]]

PAGE_ROWS = 500  # larger pages survive young-generation GC, which triggers full collections


def iter_pages(
    archive: Archive, query: Query, key_columns: int = 1, start: int | None = None
) -> Iterator[Sequence[AnyRow]]:
    """Yield the rows of `query` in pages, ordered by its first `key_columns` columns.

    Those columns must form a unique, indexed key. `start` is the minimum of the first column.
    Keep such a bound out of `query`: SQLite would seek each page from that bound instead of from
    the previous page, which takes quadratic time.
    """
    key = query.selected_columns[:key_columns]
    query = query.order_by(*key).limit(PAGE_ROWS)
    page_query = query if start is None else query.where(key[0] >= start)
    while True:
        with archive.read() as connection:
            rows = connection.execute(page_query).all()
        if rows:
            yield rows
        if len(rows) < PAGE_ROWS:
            return
        page_query = query.where(tuple_(*key) > tuple(rows[-1][:key_columns]))
