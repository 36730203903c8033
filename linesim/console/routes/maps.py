"""The route for the defect map."""

import functools
from typing import Annotated, cast

import numpy as np
from fastapi import APIRouter, Query
from pydantic import Field

from linesim.analytics.browsing import DefectFilter
from linesim.analytics.distributions import Distributions, compute_distributions
from linesim.analytics.maps import REPEAT_SEARCH_LIMIT, Map, build_web_map, count_by_class
from linesim.analytics.reels import get_reel_lines, read_reel_ranges
from linesim.archive.coverage import read_gaps_and_alarms
from linesim.console.context import ConsoleContext, ContextDependency
from linesim.timeline.reels import ReelFields

router = APIRouter(tags=["reels"])


class MapQuery(DefectFilter):
    run: str | None = None
    """By default, the current or latest run."""
    last_m: float | None = Field(default=None, gt=0)
    """Only this length at the end of the run or reel. A running line's may be 0.9 s old."""
    ignored: bool = False
    """Map the defects of `classifier.ignore_classes` instead of the others."""
    with_ignored: bool = False
    """Map both the ignored defects and the others."""
    highlight: list[str] = Field(default=[], max_length=100)
    """The id of a matching defect that has a mark however small it is. Repeatable."""
    repeats_below: int | None = None
    """Search for repeats only if fewer defects than this match."""


class MapReel(ReelFields):
    from_m: float
    to_m: float


class MapResponse(Map, Distributions):
    """A defect map. Positions along the web are in meters from the start of the run.

    `bounds_m` is the whole reel or run, and `reels` are those in the range, unclipped.
    `available_classes` has the counts without the `class` filter.
    Retention has deleted defects before `pruned_to_m`.
    """

    bounds_m: tuple[float, float]
    reels: list[MapReel]
    available_classes: dict[str, int]
    pruned_to_m: float


@router.get("/map", name="draw_map")
def get_map(context: ContextDependency, query: Annotated[MapQuery, Query()]) -> MapResponse:
    """Get the matching defects, with the gaps, alarms, edges and repeats in their range of web."""
    if query.last_m and context.line_client and context.read_shared_status().get("live"):
        compute_map = functools.partial(_build_map, context, query)
        return cast("MapResponse", context.live_maps.compute_once(compute_map, repr(query)))
    return _build_map(context, query)


def _build_map(context: ConsoleContext, query: MapQuery) -> MapResponse:
    table = context.read_table(query.run)
    run, lines_to_m = table.run, table.run.settings.camera.lines_to_m
    with context.archive.read() as connection:
        reels = read_reel_ranges(connection, run)
    bounds = (
        get_reel_lines(reels, run.id, query.reel) if query.reel else range(reels[len(reels)].stop)
    )
    first_line, end_line = query.compute_line_bounds(run)
    end_line = max(bounds.start, min(end_line, bounds.stop))
    if query.last_m:
        first_line = max(first_line, end_line - query.last_m / lines_to_m(1))
    lines = range(round(min(max(first_line, bounds.start), end_line)), round(end_line))
    with context.archive.read() as connection:
        gaps, alarms = read_gaps_and_alarms(connection, run.id, lines)

    all_classes = query.model_copy(
        update={"classes": [], "ignored": None if query.with_ignored else query.ignored}
    )
    is_match = all_classes.match_rows(table, context.settings.console.doubtful_below)
    rows = np.flatnonzero(is_match & table.match_lines(lines))
    available_classes = count_by_class(table, rows)
    if query.classes:
        rows = rows[table.match_classes(query.classes)[rows]]
    has_repeats = query.repeats_below is None or len(rows) < query.repeats_below
    repeat_search_limit = REPEAT_SEARCH_LIMIT if has_repeats else 0
    web_map = build_web_map(
        context.archive, table, rows, lines, gaps, alarms, repeat_search_limit, query.highlight
    )
    return {
        **web_map,
        **compute_distributions(
            context.archive, table, rows, lines, gaps, alarms, query.from_cd_mm, query.to_cd_mm
        ),
        "bounds_m": (lines_to_m(bounds.start), lines_to_m(bounds.stop)),
        "reels": [
            {
                **run.timeline.reels[number - 1].record_fields,
                "from_m": lines_to_m(reel_lines.start),
                "to_m": lines_to_m(reel_lines.stop),
            }
            for number, reel_lines in reels.items()
            if query.reel in (None, number)
            and reel_lines.start <= lines.stop
            and reel_lines.stop >= lines.start
        ],
        "available_classes": available_classes,
        "pruned_to_m": lines_to_m(run.pruned_line),
    }
