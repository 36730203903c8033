"""Matches reported defects to planted defects, and counts the outcomes."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linesim.domain.intervals import LineSet
from linesim.domain.records import Alarm, Box, Floats, LineRange, PlantedDefect

_MATCH_MARGIN_PX = 4
_MAX_AREA_RATIO = 4
MAX_MISSED = 50


class ReportedDefect(NamedTuple):
    box: Box
    label: str


@dataclass(frozen=True, slots=True)
class Score:
    """Detection and classification counts. Scores of adjacent line ranges can be added."""

    planted: int = 0
    found: int = 0
    visible: int = 0
    visible_found: int = 0
    nameable: int = 0
    """The part of `visible_found` that was tagged by a model that has the planted classes."""
    named_right: int = 0
    false_alarms: int = 0
    inspected: int = 0
    """The visible defects that overlap no gap and no alarm that reduces sensitivity."""
    inspected_found: int = 0
    defective_images: int = 0
    """Annotated images with a defect. The simulator has no images, and leaves these six at 0."""
    found_images: int = 0
    clean_images: int = 0
    flagged_images: int = 0
    """The part of `clean_images` with a false alarm."""
    unverified_images: int = 0
    """The part of `clean_images` with a gap and no false alarm, so not shown to be clean."""
    clean_false_alarms: int = 0
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The `nameable` defects, counted by (true class, predicted class)."""
    missed: tuple[PlantedDefect, ...] = ()
    """The first `MAX_MISSED` of the `inspected` defects that were not detected."""

    def __add__(self, other: Score) -> Score:
        sums = {
            spec.name: getattr(self, spec.name) + getattr(other, spec.name) for spec in fields(self)
        }
        return Score(**sums | {"missed": sums["missed"][:MAX_MISSED]})

    def to_counts(self) -> dict[str, int]:
        values = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, int)}

    def to_json(self) -> dict[str, Any]:
        return self.to_counts() | {
            "confusion": [[*pair, count] for pair, count in self.confusion.items()],
            "missed": [asdict(defect) for defect in self.missed],
        }

    def list_confusion_records(self) -> list[dict[str, Any]]:
        return [
            {"true": true_class, "tag": tag, "count": count}
            for (true_class, tag), count in sorted(self.confusion.items())
        ]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Score:
        """Parse the output of `to_json` or `to_counts`."""
        pairs, missed = stored.get("confusion", ()), stored.get("missed", ())
        details: dict[str, Any] = {
            "confusion": Counter({(kind, label): count for kind, label, count in pairs}),
            "missed": tuple(
                PlantedDefect(**defect | {"box": Box(*defect["box"])}) for defect in missed
            ),
        }
        return cls(**stored | details)

    @property
    def recall(self) -> float | None:
        return self.visible_found / self.visible if self.visible else None

    @property
    def inspected_recall(self) -> float | None:
        return self.inspected_found / self.inspected if self.inspected else None

    @property
    def recall_all(self) -> float | None:
        return self.found / self.planted if self.planted else None

    @property
    def accuracy(self) -> float | None:
        return self.named_right / self.nameable if self.nameable else None

    @property
    def found_share(self) -> float | None:
        return self.found_images / self.defective_images if self.defective_images else None

    @property
    def flagged_share(self) -> float | None:
        return self.flagged_images / self.clean_images if self.clean_images else None

    def summarize_images(self) -> dict[str, float | None]:
        """Return the figures by image, keyed by their names in JSON records."""
        passed_count = self.clean_images - self.flagged_images - self.unverified_images
        return {
            "found": self.found_share,
            "clean_flagged": self.flagged_share,
            "clean_passed": passed_count / self.clean_images if self.clean_images else None,
            "false_alarms_per_clean_image": (
                self.clean_false_alarms / self.clean_images if self.clean_images else None
            ),
        }


def match_boxes(planted: Sequence[Box], reported: Sequence[Box]) -> dict[int, int]:
    """Return a one-to-one mapping from planted to reported indices, chosen greedily by IoU.

    Matched boxes must overlap, and the reported area must be at most 4 times the area of the
    planted box expanded by 4 px.

    >>> match_boxes([Box(0, 0, 8, 8), Box(50, 0, 8, 8)], [Box(0, 0, 99, 99), Box(52, 2, 8, 8)])
    {1: 1}
    """
    planted_edges, reported_edges = _stack_edges(planted), _stack_edges(reported)
    # Two boxes share a scan line only if one starts within the other.
    pairs = np.hstack(
        [
            _find_boxes_starting_within(planted_edges, reported_edges, "left"),
            _find_boxes_starting_within(reported_edges, planted_edges, "right")[::-1],
        ]
    )
    planted_edges, reported_edges = planted_edges[:, pairs[0]], reported_edges[:, pairs[1]]
    overlap_sides = np.minimum(planted_edges[2:], reported_edges[2:]) - np.maximum(
        planted_edges[:2], reported_edges[:2]
    )
    overlap_area = overlap_sides.clip(0).prod(axis=0)
    planted_sides = planted_edges[2:] - planted_edges[:2]
    reported_area = (reported_edges[2:] - reported_edges[:2]).prod(axis=0)
    is_valid = (overlap_area > 0) & (
        reported_area <= _MAX_AREA_RATIO * (planted_sides + 2 * _MATCH_MARGIN_PX).prod(axis=0)
    )
    union_area = planted_sides.prod(axis=0) + reported_area - overlap_area
    iou = overlap_area[is_valid] / union_area[is_valid]
    matches: dict[int, int] = {}
    matched_reports: set[int] = set()
    for _, planted_index, reported_index in sorted(
        zip(iou.tolist(), *pairs[:, is_valid].tolist(), strict=True), reverse=True
    ):
        if planted_index not in matches and reported_index not in matched_reports:
            matches[planted_index] = reported_index
            matched_reports.add(reported_index)
    return matches


def _stack_edges(boxes: Sequence[Box]) -> Floats:
    """Return an array of shape (4, n) whose rows are the left, top, right and bottom edges."""
    edges = np.fromiter(itertools.chain.from_iterable(boxes), float).reshape(-1, 4).T.copy()
    edges[2:] += edges[:2]
    return edges


def _find_boxes_starting_within(
    outer: Floats, inner: Floats, side: Literal["left", "right"]
) -> NDArray[np.intp]:
    """Return the (outer, inner) index pairs where the inner box starts within the outer's lines.

    The result has shape (2, n). `side="right"` excludes boxes that start on the same scan line.
    """
    order = inner[1].argsort()
    tops = inner[1, order]
    starts = tops.searchsorted(outer[1], side)
    counts = (tops.searchsorted(outer[3]) - starts).clip(0)
    indices = np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)
    return np.array([np.arange(len(counts)).repeat(counts), order[indices]])


def select_inspected(
    boxes: Sequence[Box], gaps: Sequence[LineRange], alarms: Sequence[Alarm]
) -> list[bool]:
    """Return for each box whether it overlaps no gap and no alarm that reduces sensitivity."""
    excluded = LineSet([*gaps, *(alarm for alarm in alarms if alarm.cause.reduces_sensitivity)])
    overlaps = excluded.count_lines([box.y for box in boxes], [box.bottom for box in boxes])
    return [not line_count for line_count in overlaps.tolist()]


def compute_score(
    planted: Sequence[PlantedDefect],
    reports: Sequence[ReportedDefect],
    lines: range,
    score_classes: bool = True,
    gaps: Sequence[LineRange] = (),
    alarms: Sequence[Alarm] = (),
) -> Score:
    """Score the defects whose last scan line is in `lines`.

    Pass the neighboring defects too, so that matches across the range's boundaries are found.
    `score_classes` is whether to compare the reported labels with the planted kinds.
    """
    matches = match_boxes([defect.box for defect in planted], [report.box for report in reports])
    in_range = [index for index, defect in enumerate(planted) if defect.box.bottom - 1 in lines]
    visible = [index for index in in_range if planted[index].visible]
    detected = [index for index in visible if index in matches]
    class_pairs = [
        (planted[index].kind, reports[matches[index]].label) for index in detected if score_classes
    ]
    is_inspected = select_inspected([planted[index].box for index in visible], gaps, alarms)
    inspected = list(itertools.compress(visible, is_inspected))
    unmatched = set(range(len(reports))) - set(matches.values())
    return Score(
        planted=len(in_range),
        found=sum(index in matches for index in in_range),
        visible=len(visible),
        visible_found=len(detected),
        nameable=len(class_pairs),
        named_right=sum(kind == label for kind, label in class_pairs),
        false_alarms=sum(reports[index].box.bottom - 1 in lines for index in unmatched),
        inspected=len(inspected),
        inspected_found=sum(index in matches for index in inspected),
        confusion=Counter(class_pairs),
        missed=tuple(planted[index] for index in inspected if index not in matches)[:MAX_MISSED],
    )
