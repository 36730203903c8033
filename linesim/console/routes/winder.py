"""Routes for the winder's plan of a reel."""

from typing import Annotated, TypedDict

import msgspec
from fastapi import APIRouter, Depends, Query
from fastapi.responses import HTMLResponse, Response, StreamingResponse
from pydantic import BaseModel

from linesim.analytics.slitting import SlitPattern
from linesim.analytics.winder import WinderPlan, build_winder_plan, check_pattern
from linesim.archive import runs
from linesim.console.context import ContextDependency
from linesim.reports.class_colors import read_class_colors
from linesim.reports.winder import iter_winder_csv, render_winder_sheet

router = APIRouter(prefix="/runs/{run}/reels/{reel}", tags=["winder"])


class WinderQuery(BaseModel, extra="forbid", use_attribute_docstrings=True):
    slit_widths_mm: str
    """The widths of the customer rolls from the left, such as `1200,800`."""
    trim_mm: float = 0
    """The width that is cut off the left edge."""
    roll_length_m: float | None = None
    """The length of a set. By default, the whole reel."""


class Lanes(TypedDict):
    """`bounds_mm` has the position of each knife, from the web's left edge."""

    bounds_mm: list[float]


def _parse_pattern(query: Annotated[WinderQuery, Query()]) -> SlitPattern:
    return SlitPattern.parse(query.slit_widths_mm, query.trim_mm, query.roll_length_m)


PatternDependency = Annotated[SlitPattern, Depends(_parse_pattern)]


def _build_plan(
    context: ContextDependency, run: str, reel: int, pattern: PatternDependency
) -> WinderPlan:
    return build_winder_plan(context.archive, context.read_table(run), reel, pattern)


PlanDependency = Annotated[WinderPlan, Depends(_build_plan)]


@router.get("/lanes")
def get_lanes(context: ContextDependency, run: str, reel: int, pattern: PatternDependency) -> Lanes:
    """Check that a slit pattern fits the reel, which is much faster than planning it."""
    with context.archive.read() as connection:
        check_pattern(connection, runs.load_run(connection, run), reel, pattern)
    return {"bounds_mm": pattern.compute_lane_bounds_mm().tolist()}


# A `Response` skips the validation of each record, which would take longer than building it.
@router.get("/winder", response_model=WinderPlan)
def get_winder_plan(plan: PlanDependency) -> Response:
    """Get the rolls and stops of `linesim winder --json`, and the map in unwind direction."""
    return Response(msgspec.json.encode(plan), media_type="application/json")


@router.get("/winder.html", response_class=HTMLResponse)
def get_winder_sheet(context: ContextDependency, plan: PlanDependency) -> str:
    return render_winder_sheet(plan, read_class_colors(context.archive))


@router.get("/winder.csv", response_class=StreamingResponse)
def get_winder_csv(plan: PlanDependency) -> StreamingResponse:
    filename = f"winder-{plan['run']}-{plan['reel']}.csv"
    return StreamingResponse(
        iter_winder_csv(plan),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="{filename}"'},
    )
