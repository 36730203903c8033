"""Routes for runs and reel reports."""

from typing import Any, TypedDict

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, StreamingResponse

from linesim.analytics.maps import REPEAT_SEARCH_LIMIT
from linesim.analytics.reels import build_reel_report, read_reel_ranges
from linesim.archive import runs
from linesim.archive.database import Connection
from linesim.console.context import ContextDependency
from linesim.reports.reel import iter_reel_csv, render_reel_page
from linesim.timeline.reels import ReelFields

router = APIRouter(tags=["reels"])


class Reel(ReelFields):
    from_m: float
    to_m: float


class Run(TypedDict):
    run: str
    started: str
    ended: bool
    simulated: bool
    reels: list[Reel]


@router.get("/runs")
def list_runs(context: ContextDependency) -> list[Run]:
    """List the runs, newest first."""
    with context.archive.read() as connection:
        return [
            _read_run_record(connection, run_id)
            for run_id in reversed(runs.list_run_ids(connection))
        ]


def _read_run_record(connection: Connection, run_id: str) -> Run:
    run = runs.load_run(connection, run_id)
    pixel_m = run.settings.camera.lines_to_m(1)
    return {
        "run": run.id,
        "started": run.started.isoformat(timespec="seconds"),
        "ended": run.end_line is not None,
        "simulated": run.settings.simulated,
        "reels": [
            {
                **run.timeline.reels[reel - 1].record_fields,
                "from_m": lines.start * pixel_m,
                "to_m": lines.stop * pixel_m,
            }
            for reel, lines in read_reel_ranges(connection, run).items()
        ],
    }


# Validating the response as a `ReelReport` would reorder the keys of its nested records.
@router.get("/runs/{run}/reels/{reel}", name="report", response_model=dict[str, Any])
def get_report(context: ContextDependency, run: str, reel: int, with_map: bool = True) -> Any:
    """Get the reel's grade, counts, worst defects and map, as in `linesim report --json`.

    `with_map=false` omits the map, whose search for repeats is the slowest part.
    """
    limit = REPEAT_SEARCH_LIMIT if with_map else 0
    report = build_reel_report(
        context.archive, context.read_table(run), reel, repeat_search_limit=limit
    )
    return report if with_map else {**report, "map": None}


@router.get("/runs/{run}/reels/{reel}/report.html", name="report_page", response_class=HTMLResponse)
def get_report_page(context: ContextDependency, run: str, reel: int) -> str:
    return render_reel_page(context.archive, get_report(context, run, reel))


@router.get(
    "/runs/{run}/reels/{reel}/defects.csv", name="report_csv", response_class=StreamingResponse
)
def get_report_csv(context: ContextDependency, run: str, reel: int) -> StreamingResponse:
    report = build_reel_report(
        context.archive, context.read_table(run), reel, repeat_search_limit=0
    )
    return StreamingResponse(
        iter_reel_csv(context.archive, report),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="reel-{report["run"]}-{reel}.csv"'},
    )
