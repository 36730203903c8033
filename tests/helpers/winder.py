"""Checks the records of `linesim winder --json` against the simulator's planted defects.

No expected value comes from the winder's code. Positions are those of the planted defects. The
archive supplies each defect's id, and the class and size that the rules and limits select by.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

from linesim.archive import export
from linesim.archive.database import Archive
from linesim.simulator.truth import GroundTruth

TOLERANCE_MM = 10
MIN_MATCHED_SHARE = 0.9  # adjacent planted defects can merge, and a faint one can be split


class Rectangle(NamedTuple):
    """In millimeters: `start` and `end` in unwind direction, `left` and `right` from the edge."""

    start: float
    end: float
    left: float
    right: float

    def overlaps(self, other, margin_mm):
        """Return whether the two overlap after `other` has grown by `margin_mm` on each side."""
        return (
            self.start < other.end + margin_mm
            and self.end > other.start - margin_mm
            and self.left < other.right + margin_mm
            and self.right > other.left - margin_mm
        )


def check_winder_records(records, archive_url, reel, slit_widths_mm, trim_mm=0, roll_length_m=None):
    """Assert that `records` match the truth within 10 mm. Return the number of defects compared.

    `records` are the roll and stop records of reel number `reel` of the archive's latest run, which
    must be simulated and have ended. Plant kinds with a sharp outline, such as holes: the detector
    does not find the ends of a faint defect within the tolerance.
    """
    with Archive(str(archive_url)) as archive:
        run = export.load_runs(archive, None)[-1]
        defects = {defect["id"]: defect for defect in export.iter_defect_records(archive, run.id)}
        gaps = list(export.iter_gap_records(archive, run.id))
        alarms = list(export.iter_alarm_records(archive, run.id))
    lines = range(
        *[*(start.first_line for start in run.timeline.reels), run.end_line][reel - 1 :][:2]
    )
    identifiers = run.timeline.reels[reel - 1].identifiers
    settings = run.settings.apply_recipe(identifiers["recipe"])
    on_reel = {
        key: defect
        for key, defect in defects.items()
        if not defect["ignored"] and _overlaps_lines(*defect["box_px"][1::2], lines)
    }
    planted = _match_planted_defects(run.settings, lines, defects.values(), gaps)
    planted = {key: rectangle for key, rectangle in planted.items() if key in on_reel}
    assert planted, f"reel {reel} has no planted defect to compare"
    assert all(identifiers.items() <= record.items() for record in records)

    stops = [record for record in records if record["event"] == "stop"]
    assert sorted(stop["id"] for stop in stops) == sorted(
        key
        for key, defect in on_reel.items()
        if any(_is_selected(defect, rule) for rule in settings.marking)
    )
    assert stops == sorted(stops, key=lambda stop: stop["unwind_m"])
    for stop in stops:
        if rectangle := planted.get(stop["id"]):
            assert abs(1000 * stop["unwind_m"] - rectangle.start) <= TOLERANCE_MM, (stop, rectangle)

    rolls = {(roll["set"], roll["lane"]): roll for roll in records if roll["event"] == "roll"}
    length_mm = len(lines) * settings.camera.pixel_mm
    expected_rolls = _cut_rolls(length_mm, slit_widths_mm, trim_mm, roll_length_m)
    assert list(rolls) == list(expected_rolls)
    is_fully_inspected = not any(
        _overlaps_lines(item["first_line"], item["end_line"] - item["first_line"], lines)
        for item in (*gaps, *alarms)
    )
    for position, area in expected_rolls.items():
        roll, defect_ids = rolls[position], set(rolls[position]["defects"])
        assert (1000 * roll["from_m"], 1000 * roll["to_m"]) == pytest.approx(area[:2], abs=1)
        required, allowed = (
            {key for key, rectangle in planted.items() if rectangle.overlaps(area, margin_mm)}
            for margin_mm in (-TOLERANCE_MM, TOLERANCE_MM)
        )
        assert required <= defect_ids & planted.keys() <= allowed, position
        if is_fully_inspected:
            expected_grade = _compute_grade(settings, area, [on_reel[key] for key in defect_ids])
            assert roll["grade"] == expected_grade, position
    return len(planted)


def _overlaps_lines(first_line, line_count, lines):
    return first_line < lines.stop and first_line + line_count > lines.start


def _is_selected(defect, rule):
    """`rule` is a marking rule or a limit of a grade."""
    is_large = rule.min_size_mm <= defect["length_mm"] or rule.min_size_mm <= defect["width_mm"]
    return is_large and (not rule.classes or (defect["label"] or defect["class"]) in rule.classes)


def _match_planted_defects(settings, lines, defects, gaps):
    """Return the true rectangles by defect id, for the defects that match one to one."""
    truth, pixel_mm = GroundTruth(settings), settings.camera.pixel_mm
    planted = [
        defect
        for defect in truth.list_defects(lines.start, lines.stop)
        if not any(
            _overlaps_lines(*defect.box[1::2], range(gap["first_line"], gap["end_line"]))
            for gap in gaps
        )
    ]
    ids = [defect["id"] for defect in defects]
    x, y, width, height = np.array([defect["box_px"] for defect in defects]).reshape(-1, 4).T
    candidates = [
        np.flatnonzero(
            (x < box.right) & (x + width > box.x) & (y < box.bottom) & (y + height > box.y)
        )
        for box in (defect.box for defect in planted)
    ]
    match_counts = np.bincount([*itertools.chain(*candidates)], minlength=len(ids))
    rectangles = {}
    for defect, indices in zip(planted, candidates, strict=True):
        if defect.visible and match_counts[indices].tolist() == [1]:
            box = defect.box
            left_edge_px = truth.layout.conditions.compute_edges(box.y)[0]
            rectangles[ids[indices[0]]] = Rectangle(
                max(lines.stop - box.bottom, 0) * pixel_mm,
                min(lines.stop - box.y, len(lines)) * pixel_mm,
                (box.x - left_edge_px) * pixel_mm,
                (box.right - left_edge_px) * pixel_mm,
            )
    assert len(rectangles) >= MIN_MATCHED_SHARE * sum(defect.visible for defect in planted)
    return rectangles


def _cut_rolls(length_mm, slit_widths_mm, trim_mm, roll_length_m):
    """Return each roll's rectangle by (set, lane)."""
    roll_mm = 1000 * roll_length_m if roll_length_m else length_mm
    knives_mm = list(itertools.accumulate(slit_widths_mm, initial=trim_mm))
    return {
        (index + 1, lane): Rectangle(index * roll_mm, min((index + 1) * roll_mm, length_mm), *sides)
        for index in range(math.ceil(round(length_mm / roll_mm, 9)))
        for lane, sides in enumerate(itertools.pairwise(knives_mm), 1)
    }


def _compute_grade(settings, area, defects):
    area_m2 = (area.end - area.start) * (area.right - area.left) / 1e6
    for grade in settings.reel_grades:
        if all(
            sum(_is_selected(defect, limit) for defect in defects)
            <= round(limit.max_per_1000_m2 * area_m2 / 1000, 9)
            for limit in grade.limits
        ):
            return grade.name
    return "reject"
