"""Renders a winder plan as a printable HTML sheet, and as CSV."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from linesim.analytics.grading import REJECT_GRADE
from linesim.analytics.winder import MapDefect, WinderPlan
from linesim.reports.charts import Axis, Chart
from linesim.reports.pages import render_page
from linesim.timeline.reels import IDENTIFIER_FIELDS
from linesim.util.sampling import compute_sampling_keys
from linesim.util.writing import Record, iter_csv_chunks

MAX_LISTED_STOPS = 1000
"""The limit for output that a person reads. JSON and CSV have every stop."""

_MAX_MARKS = 1500
_MAX_INTERVALS = 100
_ROLL_FIELDS = ("set", "lane", "grade", "inspected_share", "degraded_share")
_DEFECT_FIELDS = (
    *("id", "class", "unwind_m", "end_unwind_m", "cd_mm", "length_mm", "width_mm", "rule"),
)
_REEL_FIELDS = ("run", "reel", *IDENTIFIER_FIELDS)


def render_winder_sheet(plan: WinderPlan, class_colors: Mapping[str, str]) -> str:
    pattern_mm = plan["trim_mm"] + sum(plan["slit_widths_mm"])
    x_axis = Axis.create_linear("unwound, m", plan["length_m"], end_on_tick=False)
    y_axis = Axis.create_linear(
        "from the left edge, mm", max(plan["width_mm"] or 0, pattern_mm), end_on_tick=False
    )
    marks = _select_marks(plan["defects"])
    longest_intervals = heapq.nlargest(
        _MAX_INTERVALS, plan["gaps"] + plan["alarms"], lambda item: item["to_m"] - item["from_m"]
    )
    map_classes = sorted({mark["class"] for mark in marks})
    return render_page(
        "winder.html",
        plan=plan,
        pattern_mm=pattern_mm,
        chart=Chart(x_axis, y_axis, width=800, height=260, is_y_inverted=True),
        grade_counts=Counter(roll["grade"] for roll in plan["rolls"]).most_common(),
        marks=marks,
        map_classes=map_classes,
        class_colors=class_colors,
        stops=plan["stops"][:MAX_LISTED_STOPS],
        intervals=sorted(longest_intervals, key=lambda interval: interval["from_m"]),
        reject_grade=REJECT_GRADE,
    )


def _select_marks(defects: Sequence[MapDefect]) -> list[MapDefect]:
    """Return the largest defects, with stops first. Ties are spread over the reel."""
    areas_mm2 = np.array([defect["length_mm"] * defect["width_mm"] for defect in defects])
    is_stop = np.array([bool(defect["rule"]) for defect in defects], bool)
    order = np.lexsort((compute_sampling_keys(np.arange(len(defects))), -areas_mm2, ~is_stop))
    return [defects[index] for index in order[:_MAX_MARKS]]


def iter_winder_csv(plan: WinderPlan) -> Iterator[str]:
    """Yield CSV text with a row for each defect of each roll, then for each defect in the trim.

    A roll without defects has one row, for its grade.
    """
    fields = (*_ROLL_FIELDS, *_DEFECT_FIELDS, *_REEL_FIELDS, "reel_from_m", "reel_to_m")
    return iter_csv_chunks(fields, _iter_csv_rows(plan))


def _iter_csv_rows(plan: WinderPlan) -> Iterator[Record]:
    defects = {defect["id"]: defect for defect in plan["defects"]}
    copied_fields = (*_ROLL_FIELDS, *_REEL_FIELDS)
    for roll in plan["rolls"]:
        roll_fields = {key: value for key, value in roll.items() if key in copied_fields}
        yield from [{**defects[key], **roll_fields} for key in roll["defects"]] or [roll_fields]
    reel_fields = {key: value for key, value in plan.items() if key in _REEL_FIELDS}
    yield from ({**defect, **reel_fields} for defect in plan["defects"] if not defect["lanes"])
