"""The commands that query, label and export archived defects."""

import contextlib
import itertools
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from linesim.cli import options, output
from linesim.errors import InputError
from linesim.util.writing import iter_csv_chunks, write_atomically, write_jsonl

_REPEAT_COLUMNS = {
    "run": ("Run", ""),
    "period_m": ("Period (m)", ".4f"),
    "roll": ("Roll", ""),
    "cd_mm": ("CD (mm)", ".1f"),
    "first": ("From", ""),
    "last": ("To", ""),
    "count": ("Count", ""),
    "class": ("Class", ""),
}


def label_defect(
    defect_id: Annotated[str, Argument(help="Defect ID.", metavar="ID")],
    label: Annotated[str, Argument(help="True class, which may be a new one.", metavar="CLASS")],
    archive_url: options.ArchiveUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Store a manual label, which a running classifier learns."""
    from linesim.archive.labels import add_label

    with options.open_archive(archive_url) as archive, archive.write() as connection:
        record = add_label(connection, defect_id, label)
    text = f"{defect_id}: {record['label']} (tagged {record['class']})"
    output.print_record(record, as_json, f"{text}, ignored" if record["ignored"] else text)


def search_similar(
    query: Annotated[str, Argument(help="Image file or defect ID.", metavar="IMAGE_OR_ID")],
    archive_url: options.ArchiveUrl = None,
    directory: Annotated[
        Path | None,
        Option("--in", help="Search these images instead of the archive.", metavar="DIR"),
    ] = None,
    top: Annotated[int, Option(min=1, max=1000, help="Number of results.", metavar="N")] = 10,
    descriptors: options.Descriptors = None,
    sheet_path: Annotated[
        Path | None, Option("--sheet", help="Write a contact sheet.", metavar="FILE.png")
    ] = None,
    pixel_mm: options.PixelMm = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the defects or images most similar to a query, excluding the query."""
    from linesim.images.files import write_image
    from linesim.search import similar_defects

    if directory and not directory.is_dir():  # --in also accepts an archive
        archive_url, directory = str(directory), None
    query_path = Path(query)
    if sheet_path and sheet_path.exists():
        input_paths = [query_path, directory] if directory else [query_path]
        if any(sheet_path.resolve().is_relative_to(path.resolve()) for path in input_paths):
            raise InputError(f"--sheet {sheet_path} is one of the input images; use another path")
    if not query_path.is_file() and query_path.suffix:
        raise InputError(f"{query} does not exist; specify an image file or a defect ID")
    spec = "+".join(descriptors or ())
    with output.show_progress() as progress, contextlib.ExitStack() as stack:
        needs_archive = not (directory and query_path.is_file())
        archive = stack.enter_context(options.open_archive(archive_url)) if needs_archive else None
        sample = similar_defects.load_query_sample(query, archive, pixel_mm)
        if directory:
            hits = similar_defects.search_directory(
                directory, query, sample, top, spec, pixel_mm, progress
            )
        else:
            assert archive
            hits = similar_defects.search_archive(archive, query, sample, top, spec, progress)
        if sheet_path:
            write_image(sheet_path, similar_defects.render_hit_sheet(sample, hits))
    for rank, hit in enumerate(hits, 1):
        text = f"{rank:3}  {hit.distance:9.4f}  {hit.example.label:<14} {hit.example.name}"
        output.print_record({"rank": rank, "distance": hit.distance, **hit.record}, as_json, text)


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    IMAGES = "images"
    COCO = "coco"
    YOLO = "yolo"


_TABLE_SUFFIXES = {
    ExportFormat.CSV: ("", ".csv", ".txt"),
    ExportFormat.JSONL: (".jsonl", ".ndjson"),
}
_FOREIGN_SUFFIXES = (
    ".db",
    ".gz",
    ".html",
    ".ods",
    ".parquet",
    ".tsv",
    ".xls",
    ".xlsx",
    ".xml",
    ".zip",
)


def export_archive(
    archive_url: options.ArchiveUrl = None,
    export_format: Annotated[
        ExportFormat | None,
        Option("--format", help="Output format.  [default: by the suffix of --out, or csv]"),
    ] = None,
    output_path: Annotated[
        Path | None,
        Option("--out", help="Write here instead of to standard output.", metavar="PATH"),
    ] = None,
    run_id: options.RunId = None,
    reel: Annotated[
        int | None,
        Option(min=1, help="Use only this reel of --run, by default the latest run.", metavar="N"),
    ] = None,
    gaps: Annotated[bool, Option("--gaps", help="Export gaps instead of defects.")] = False,
    alarms: Annotated[bool, Option("--alarms", help="Export alarms instead of defects.")] = False,
    edges: Annotated[bool, Option("--edges", help="Export the web's width and position.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Export archived defects, gaps, alarms or edges."""
    from linesim.archive import export

    tables = list(itertools.compress(("gaps", "alarms", "edges"), (gaps, alarms, edges)))
    if len(tables) > 1:
        raise InputError(
            f"--{tables[0]} and --{tables[1]} are mutually exclusive; export one table at a time"
        )
    lines = None
    if reel:
        run_id, lines = _locate_reel(archive_url, run_id, reel)
    if export_format and export_format not in _TABLE_SUFFIXES:
        if tables or not output_path:
            raise InputError(
                f"--format {export_format} requires --out and cannot export gaps, alarms or edges"
            )
        if export_format is ExportFormat.IMAGES:
            _export_images(archive_url, output_path, run_id, reel, as_json)
        else:
            _export_annotations(archive_url, export_format, output_path, run_id, lines)
        return
    fields, read_records = {
        "defects": (export.DEFECT_FIELDS, export.iter_defect_records),
        "gaps": (export.INTERVAL_FIELDS, export.iter_gap_records),
        "alarms": (export.INTERVAL_FIELDS, export.iter_alarm_records),
        "edges": (export.EDGE_FIELDS, export.iter_edge_records),
    }[tables[0] if tables else "defects"]
    with options.open_archive(archive_url) as archive, contextlib.ExitStack() as stack:
        output.check_output_path(output_path)
        export_format = _select_table_format(
            ExportFormat.JSONL if as_json else export_format, output_path
        )
        records = read_records(archive, run_id, reel)
        file = stack.enter_context(write_atomically(output_path)) if output_path else sys.stdout
        if export_format is ExportFormat.JSONL:
            write_jsonl(file, records)
        else:
            file.writelines(iter_csv_chunks(fields, records))


def _locate_reel(archive_url: str | None, run_id: str | None, reel: int) -> tuple[str, range]:
    """Return `run_id` or the latest run, and the scan lines of its `reel`."""
    from linesim.analytics.reels import get_reel_lines, read_reel_ranges
    from linesim.archive.runs import load_run

    with options.open_archive(archive_url) as archive:
        run_id = options.resolve_run_id(archive, run_id)
        with archive.read() as connection:
            reels = read_reel_ranges(connection, load_run(connection, run_id))
    return run_id, get_reel_lines(reels, run_id, reel)


def _select_table_format(requested: ExportFormat | None, path: Path | None) -> ExportFormat:
    """Return `requested`, or the format of the suffix of `path`. They must not conflict."""
    suffix = path.suffix.lower() if path else ""
    implied = next((name for name, known in _TABLE_SUFFIXES.items() if suffix in known), None)
    if suffix in _FOREIGN_SUFFIXES or not (selected := requested or implied):
        raise InputError(f"--out {path} has an unsupported suffix; end it in .csv or .jsonl")
    conflicts = (".csv",) if selected is ExportFormat.JSONL else (".json", ".jsonl", ".ndjson")
    if suffix in conflicts:
        raise InputError(f"--out {path} would contain {selected}; end it in .{selected}")
    return selected


def _export_annotations(
    archive_url: str | None,
    format_name: str,
    output_path: Path,
    run_id: str | None,
    lines: range | None,
) -> None:
    from linesim.datasets.replayed import read_replayed_images
    from linesim.images.annotations.writing import AnnotationWriter

    with options.open_archive(archive_url) as archive:
        images, classes = read_replayed_images(archive, run_id, lines)
    writer = AnnotationWriter(format_name, output_path, [image.path for image in images])
    writer.write_images(images, classes)


def _export_images(
    archive_url: str | None,
    output_directory: Path,
    run_id: str | None,
    reel: int | None,
    as_json: bool,
) -> None:
    from linesim.archive.export import Record, clip_to_reel, read_defect_records
    from linesim.datasets.archived import export_images
    from linesim.timeline.reels import IDENTIFIER_FIELDS

    with options.open_archive(archive_url) as archive, output.show_progress() as progress:
        for example, path in export_images(archive, output_directory, run_id, progress, reel):
            if as_json:
                with archive.read() as connection:
                    records = read_defect_records(connection, [example.name])
                defect: Record = next(clip_to_reel(records, reel or records[0]["reel"]))
                record = {"id": example.name, "class": example.label, "image": str(path)}
                reel_fields = {key: defect[key] for key in ("run", "reel", *IDENTIFIER_FIELDS)}
                output.print_json(record | reel_fields)


def list_repeats(
    archive_url: options.ArchiveUrl = None,
    run_id: options.RunId = None,
    as_json: options.AsJson = False,
) -> None:
    """List groups of repeating defects, with the rolls that match their periods."""
    from linesim.analytics.repeat_records import iter_repeat_records

    with options.open_archive(archive_url) as archive:
        records = iter_repeat_records(archive, run_id)
        if as_json:
            for record in records:
                output.print_json(record)
        elif groups := [
            {
                **record,
                "first": "reel {reel}, {from_m:,.1f} m".format(**record["reel_ranges"][0]),
                "last": "reel {reel}, {to_m:,.1f} m".format(**record["reel_ranges"][-1]),
            }
            for record in records
        ]:
            output.print_table(_REPEAT_COLUMNS, groups)
        else:
            print("No repeating defects.")


def report_reel(
    output_path: Annotated[
        Path | None,
        Option(
            "--out", help="Write an HTML report, or the defects as CSV.", metavar="FILE.html|.csv"
        ),
    ] = None,
    archive_url: options.ArchiveUrl = None,
    run_id: options.LatestRunId = None,
    reel: Annotated[
        int | None, Option(min=1, help="Reel number.  [default: the last]", metavar="N")
    ] = None,
    config: Annotated[
        str | None, Option(help="Grade by these settings instead of the run's.", metavar="FILE")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Report a reel's defect map, counts, worst defects and grade."""
    from linesim.analytics.reels import build_reel_report
    from linesim.analytics.table_cache import DefectTableCache
    from linesim.reports.reel import format_reel_summary, iter_reel_csv, render_reel_page

    output.check_report_path(output_path)
    settings = options.resolve_settings(config) if config else None
    with options.open_archive(archive_url) as archive:
        run_id = options.resolve_run_id(archive, run_id)
        table = DefectTableCache(archive, run_id).read_table()
        report = build_reel_report(archive, table, reel, settings, repeat_search_limit=len(table))
        if output_path:
            with write_atomically(output_path) as file:
                file.writelines(
                    iter_reel_csv(archive, report)
                    if output_path.suffix.lower() == ".csv"
                    else [render_reel_page(archive, report)]
                )
    output.print_record(report, as_json, format_reel_summary(report))
