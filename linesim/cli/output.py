"""Prints results as text or JSON Lines, and progress on standard error."""

import contextlib
import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from linesim.errors import InputError
from linesim.util.progress import ProgressCallback
from linesim.util.writing import Record, replace_unprintable

_PROGRESS_INTERVAL_S = 3


def print_json(record: Record) -> None:
    print(json.dumps(record), flush=True)


def print_json_lines(records: Iterable[Record]) -> None:
    """Like `print_json` for each of `records`, but several times faster, for built-in types."""
    import msgspec

    for record in records:
        line = msgspec.json.format(msgspec.json.encode(record), indent=0).decode()
        # msgspec does not escape other characters, some of which are line separators.
        sys.stdout.write(f"{line if line.isascii() else json.dumps(record)}\n")


def print_record(record: Record, as_json: bool, text: str) -> None:
    """Print `record` if `as_json` is true, and otherwise `text`."""
    print(json.dumps(record) if as_json else replace_unprintable(text), flush=True)


def print_table(columns: Mapping[str, tuple[str, str]], records: Iterable[Record]) -> None:
    """Print a Markdown table. `columns` maps each record key to a title and a format spec."""
    header = [title for title, _ in columns.values()]
    rows = [
        [
            replace_unprintable(format_optional(record[key], spec))
            for key, (_, spec) in columns.items()
        ]
        for record in records
    ]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in header, ["-" * width for width in widths], *rows:
        print("|", " | ".join(map(str.ljust, row, widths, strict=True)), "|")


def format_optional(value: object, format_spec: str) -> str:
    return "–" if value is None else format(value, format_spec)


def print_defects(records: Iterable[Record], as_json: bool) -> None:
    for record in records:
        size = f"{record['length_mm']} × {record['width_mm']} mm"
        position = f"MD {record['md_m']:9.4f} m  CD {record['cd_mm']:7.1f} mm"
        score = "" if record.get("score") is None else f"score {record['score']:<7.3g} "
        text = f"{record['class']:<13} {position}  {size:<18} {score}{record.get('image', '')}"
        print_record(record, as_json, text)


def announce_console(url: str, as_json: bool) -> None:
    print_record({"event": "ready", "services": {}, "console": url}, as_json, f"Console: {url}")


def check_output_path(path: Path | None) -> None:
    """Raise `InputError` if writing to `path` would overwrite an SQLite database."""
    if path and path.is_file():
        with path.open("rb") as file:
            if file.read(15) == b"SQLite format 3":
                raise InputError(f"--out {path} is an archive or other database; use another path")


def check_report_path(path: Path | None) -> None:
    """Like `check_output_path`, but also require the suffix of HTML or CSV."""
    check_output_path(path)
    if path and path.suffix.lower() not in (".html", ".htm", ".csv"):
        raise InputError(f"--out {path} has an unsupported suffix; end it in .html or .csv")


def check_trained_output_path(path: Path, noun: Literal["model", "detector"]) -> None:
    """Like `check_output_path`, but also protect an image and the other kind of trained file."""
    from linesim.images.files import IMAGE_SUFFIXES
    from linesim.util.array_files import read_file_kind

    check_output_path(path)
    if path.is_dir():
        raise InputError(f"--out {path} is a directory; specify a file")
    if not path.is_file():
        return
    kind = read_file_kind(path)
    if kind and kind != f"linesim {noun}":
        raise InputError(f"--out {path} is a {kind}; use another path for the {noun}")
    if not kind and path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"--out {path} is an image; use another path for the {noun}")


def show_progress() -> contextlib.AbstractContextManager[ProgressCallback]:
    """Show a bar for each running task on a terminal, and otherwise print a line periodically."""
    return (
        _show_progress_bars()
        if sys.stderr.isatty()
        else contextlib.nullcontext(_create_progress_printer())
    )


def _create_progress_printer() -> ProgressCallback:
    last_printed_s = time.monotonic()

    def print_progress(task: str, fraction: float) -> None:
        nonlocal last_printed_s
        if fraction < 1 and time.monotonic() > last_printed_s + _PROGRESS_INTERVAL_S:
            print(f"{task}: {fraction:.0%}", file=sys.stderr)
            last_printed_s = time.monotonic()

    return print_progress


@contextlib.contextmanager
def _show_progress_bars() -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress, TaskID

    bars = Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    task_ids: dict[str, TaskID] = {}

    def update_bar(task: str, fraction: float) -> None:
        if fraction < 1:
            if task not in task_ids:
                task_ids[task] = bars.add_task(task, total=1)
                bars.start()
            bars.update(task_ids[task], completed=fraction)
        elif task in task_ids:
            bars.remove_task(task_ids.pop(task))
            bars.stop()

    try:
        yield update_bar
    finally:
        if task_ids:
            bars.stop()
