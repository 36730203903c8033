"""The command that plans the slitting of a reel."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from linesim.cli import options, output
from linesim.errors import InputError
from linesim.util.writing import replace_unprintable, write_atomically

if TYPE_CHECKING:
    from linesim.analytics.winder import WinderPlan

_ROLL_COLUMNS = {
    "set": ("Set", ""),
    "lane": ("Lane", ""),
    "from_m": ("From (m)", ".2f"),
    "to_m": ("To (m)", ".2f"),
    "width_mm": ("Width (mm)", "g"),
    "grade": ("Grade", ""),
    "defect_count": ("Defects", ""),
    "grade_reason": ("Decided by", ""),
}
_STOP_COLUMNS = {
    "unwind_m": ("Stop at (m)", ".3f"),
    "set": ("Set", ""),
    "set_m": ("In set (m)", ".3f"),
    "lanes": ("Lanes", ""),
    "cd_mm": ("CD (mm)", ".1f"),
    "class": ("Class", ""),
    "length_mm": ("Length (mm)", ".1f"),
    "id": ("ID", ""),
}


def plan_winding(
    slit_widths_mm: Annotated[
        str, Option(help="Widths of the customer rolls, from the left.", metavar="1200,800")
    ],
    trim_mm: Annotated[float, Option(help="Width cut off the left edge.", metavar="MM")] = 0,
    roll_length_m: Annotated[
        float | None, Option(help="Length of a set.  [default: the whole reel]", metavar="L")
    ] = None,
    output_path: Annotated[
        Path | None,
        Option("--out", help="Write a printable sheet, or CSV.", metavar="FILE.html|.csv"),
    ] = None,
    archive_url: options.ArchiveUrl = None,
    run_id: options.LatestRunId = None,
    reel: Annotated[
        int | None, Option(min=1, help="Reel number.  [default: the last finished]", metavar="N")
    ] = None,
    config: Annotated[
        str | None,
        Option(help="Grade and stop by these settings instead of the run's.", metavar="FILE"),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Grade a reel's customer rolls, and list the winder's stops."""
    from linesim.analytics.slitting import SlitPattern
    from linesim.analytics.table_cache import DefectTableCache
    from linesim.analytics.winder import build_winder_plan, check_pattern, find_default_reel
    from linesim.archive import runs
    from linesim.reports.class_colors import read_class_colors

    output.check_report_path(output_path)
    settings = options.resolve_settings(config) if config else None
    with _name_options_in_errors():
        pattern = SlitPattern.parse(slit_widths_mm, trim_mm, roll_length_m)
        with options.open_archive(archive_url) as archive:
            run_id = options.resolve_run_id(archive, run_id)
            with archive.read() as connection:
                run = runs.load_run(connection, run_id)
                reel = reel or find_default_reel(connection, run)
                check_pattern(connection, run, reel, pattern)  # before the defects are read
            first_line = run.timeline.reel_start_lines[reel - 1]
            table = DefectTableCache(archive, run_id, first_line).read_table()
            plan = build_winder_plan(archive, table, reel, pattern, settings)
            colors = read_class_colors(archive)
    if output_path:
        _write_plan(output_path, plan, colors)
    for warning in plan["warnings"]:
        print("linesim:", replace_unprintable(warning), file=sys.stderr)
    if as_json:
        output.print_json_lines([*plan["rolls"], *plan["stops"]])
        return
    print(replace_unprintable(_format_summary(plan)))
    if not output_path:
        _print_tables(plan)


@contextlib.contextmanager
def _name_options_in_errors() -> Iterator[None]:
    """Replace the API's names of the slit pattern's parameters with those of the options."""
    try:
        yield
    except InputError as error:
        names = r"\b(slit_widths_mm|trim_mm|roll_length_m)\b"
        message = re.sub(names, lambda match: f"--{match[0].replace('_', '-')}", str(error))
        raise InputError(message) from error


def _write_plan(path: Path, plan: WinderPlan, colors: dict[str, str]) -> None:
    from linesim.reports.winder import iter_winder_csv, render_winder_sheet

    is_csv = path.suffix.lower() == ".csv"
    with write_atomically(path) as file:
        file.writelines(iter_winder_csv(plan) if is_csv else [render_winder_sheet(plan, colors)])


def _format_summary(plan: WinderPlan) -> str:
    fields = {"ID": plan["reel_id"], "order": plan["order_id"], "recipe": plan["recipe"]}
    identifiers = "".join(f", {name} {value}" for name, value in fields.items() if value)
    return (
        f"Reel {plan['reel']} of run {plan['run']}{identifiers}: {plan['length_m']:,.2f} m, "
        f"rolls: {len(plan['rolls']):,}, stops: {len(plan['stops']):,}"
    )


def _print_tables(plan: WinderPlan) -> None:
    from linesim.reports.winder import MAX_LISTED_STOPS

    print()
    output.print_table(
        _ROLL_COLUMNS,
        ({**roll, "defect_count": len(roll["defects"])} for roll in plan["rolls"]),
    )
    if stops := plan["stops"][:MAX_LISTED_STOPS]:
        print()
        output.print_table(
            _STOP_COLUMNS,
            ({**stop, "lanes": ",".join(map(str, stop["lanes"])) or "trim"} for stop in stops),
        )
    if omitted_count := len(plan["stops"]) - len(stops):
        print(f"\nStops not shown: {omitted_count:,}. --json and --out FILE.csv have all of them.")
