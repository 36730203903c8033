"""Atomic file writes, and text output that terminals and spreadsheets do not execute."""

import contextlib
import csv
import io
import itertools
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

Record = Mapping[str, object]

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_CSV_CHUNK_ROWS = 1000


def replace_unprintable(value: object) -> str:
    """Return `value` as text, with `?` for control characters that a terminal would interpret."""
    if (text := str(value)).isprintable():
        return text
    return "".join(char if char.isprintable() else "?" for char in text)


@contextlib.contextmanager
def replace_file(
    path: Path, mode: str = "wb", *, sync: bool = False, **open_options: Any
) -> Iterator[IO[Any]]:
    """Yield a temporary file that replaces `path` if the block succeeds.

    A reader sees either the old content or all of the new content. With `sync`, that also holds
    after a power failure.
    """
    # A process id would not be unique: in every container that shares the directory, it is 1.
    temporary_path = path.parent / f"{path.name}.{secrets.token_hex(4)}.partial"
    try:
        with temporary_path.open(mode, **open_options) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path) -> contextlib.AbstractContextManager[IO[str]]:
    """Open a user's output `path` as UTF-8 through `replace_file`, creating its directories.

    A symbolic link or a special file, such as /dev/stdout, must not be replaced, so it is written
    directly.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or (path.exists() and not path.is_file()):
        return path.open("w", encoding="utf-8", newline="")
    return replace_file(path, "w", encoding="utf-8", newline="")


def write_jsonl(file: IO[str], records: Iterable[Record]) -> None:
    file.writelines(json.dumps(record) + "\n" for record in records)


def iter_csv_chunks(fields: Sequence[str], records: Iterable[Record]) -> Iterator[str]:
    """Yield CSV text with the columns `fields`: first the header, then chunks of rows."""
    rows = ([_escape_formula(record.get(field)) for field in fields] for record in records)
    for chunk in itertools.chain(
        [[fields]], itertools.batched(rows, _CSV_CHUNK_ROWS, strict=False)
    ):
        csv.writer(buffer := io.StringIO()).writerows(chunk)
        yield buffer.getvalue()


def _escape_formula(value: object) -> object:
    """Prefix a quote to text that a spreadsheet would otherwise evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value
