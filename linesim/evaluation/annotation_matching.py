"""Matches reported boxes to the annotations of an image, and counts the outcomes.

This is the only statement of the rule, for `evaluate-detector`, annotated runs and training.

A report *hits* an annotation if its box, expanded by 4 px, overlaps the annotation's mask, and is
no larger than 10,000 px or ten times the bounding box of all annotations of the image, whichever is
more. People draw annotations loosely, so the matching is not one-to-one: several reports may hit
one annotation, and one report several. A report that hits only an ignored region is not counted.
"""

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from linesim.config.inspection import ClassifierSettings
from linesim.domain.records import Box
from linesim.evaluation.scoring import ReportedDefect, Score
from linesim.images.annotated import AnnotatedImage, Annotation

_MARGIN_PX = 4
_ALLOWED_AREA_PX = 10_000
_MAX_AREA_RATIO = 10


class Outcome(Enum):
    HIT = auto()
    IGNORED = auto()
    FALSE_ALARM = auto()


class ImageMatch(NamedTuple):
    outcomes: list[Outcome]
    """One for each report."""
    best_reports: list[int | None]
    """For each annotation, the index of the hit with the highest box IoU, or None if missed."""

    @property
    def is_found(self) -> bool:
        return Outcome.HIT in self.outcomes


class AnnotationMatcher:
    """The annotations of one image, in the web's axes: rows are scan lines.

    >>> from pathlib import Path
    >>> image = AnnotatedImage(Path("a.png"), Box(0, 0, 400, 400), (Annotation(Box(8, 8, 8, 8)),))
    >>> match = AnnotationMatcher(image).match_boxes([Box(0, 0, 400, 400), Box(18, 8, 2, 2)])
    >>> [outcome.name for outcome in match.outcomes], match.best_reports
    (['FALSE_ALARM', 'HIT'], [1])
    """

    def __init__(self, image: AnnotatedImage, is_transposed: bool = False) -> None:
        """`is_transposed` is whether the image's columns are its scan lines."""
        self.image = image.transpose() if is_transposed else image
        self._max_hit_area_px = _compute_max_area(image.defects)
        self._max_ignored_area_px = _compute_max_area(image.ignored)

    def match_boxes(self, boxes: Sequence[Box]) -> ImageMatch:
        annotations, outcomes = self.image.defects, []
        best_reports: list[int | None] = [None] * len(annotations)
        best_ious = [-1.0] * len(annotations)
        for report_index, box in enumerate(boxes):
            hit_indices = _list_hits(box, annotations, self._max_hit_area_px)
            for index in hit_indices:
                if (iou := _compute_iou(box, annotations[index].box)) > best_ious[index]:
                    best_reports[index], best_ious[index] = report_index, iou
            if hit_indices:
                outcomes.append(Outcome.HIT)
            elif _list_hits(box, self.image.ignored, self._max_ignored_area_px):
                outcomes.append(Outcome.IGNORED)
            else:
                outcomes.append(Outcome.FALSE_ALARM)
        return ImageMatch(outcomes, best_reports)

    def find_annotation(self, box: Box) -> int | None:
        """Return the index of the annotation with the highest box IoU of those that `box` hits."""
        annotations = self.image.defects
        return max(
            _list_hits(box, annotations, self._max_hit_area_px),
            key=lambda index: _compute_iou(box, annotations[index].box),
            default=None,
        )


class OutcomeCounter:
    """Accumulates a `Score` from matches. Every annotated defect counts as visible."""

    def __init__(self, score_classes: bool) -> None:
        """`score_classes` is whether to compare the reports' labels with the annotations'."""
        self._score_classes = score_classes
        self._counts = Counter[str]()
        self._confusion = Counter[tuple[str, str]]()

    def count_annotation(
        self, annotation: Annotation, report: ReportedDefect | None, is_inspected: bool
    ) -> None:
        """`report` is the best hit of `annotation`, or None if it was missed."""
        counts = self._counts
        counts["planted"] += 1
        counts["inspected"] += is_inspected
        if report:
            counts["found"] += 1
            counts["inspected_found"] += is_inspected
            if self._score_classes and annotation.label:
                self._confusion[annotation.label, report.label] += 1

    def count_report(self, outcome: Outcome) -> None:
        self._counts["false_alarms"] += outcome is Outcome.FALSE_ALARM

    def count_image(self, match: ImageMatch, has_gap: bool) -> None:
        counts = self._counts
        if match.best_reports:
            counts["defective_images"] += 1
            counts["found_images"] += match.is_found
        else:
            false_alarm_count = match.outcomes.count(Outcome.FALSE_ALARM)
            counts["clean_images"] += 1
            counts["flagged_images"] += false_alarm_count > 0
            counts["unverified_images"] += has_gap and not false_alarm_count
            counts["clean_false_alarms"] += false_alarm_count

    def build_score(self) -> Score:
        confusion = self._confusion
        return Score.from_json(
            {
                **self._counts,
                "visible": self._counts["planted"],
                "visible_found": self._counts["found"],
                "nameable": confusion.total(),
                "named_right": sum(
                    count for (expected, label), count in confusion.items() if expected == label
                ),
                "confusion": [[*pair, count] for pair, count in confusion.items()],
            }
        )


def remove_ignored_classes(
    images: Sequence[AnnotatedImage], classifier: ClassifierSettings
) -> list[AnnotatedImage]:
    """Return `images` without the annotations of `ignore_classes`, whose regions become clean."""

    def is_defect(annotation: Annotation) -> bool:
        return not (annotation.label and classifier.is_ignored(annotation.label))

    return [replace(image, defects=tuple(filter(is_defect, image.defects))) for image in images]


def collect_classes(images: Collection[AnnotatedImage]) -> set[str]:
    """Return the classes of the annotated defects. Binary masks have none."""
    return {defect.label for image in images for defect in image.defects if defect.label}


def _compute_max_area(annotations: Sequence[Annotation]) -> int:
    """Return the largest area of an expanded box that can hit one of `annotations`."""
    if not annotations:
        return 0
    bounds = functools.reduce(Box.union, (annotation.box for annotation in annotations))
    return max(_ALLOWED_AREA_PX, _MAX_AREA_RATIO * bounds.area)


def _list_hits(box: Box, annotations: Sequence[Annotation], max_area_px: int) -> list[int]:
    if not annotations or (expanded := box.expand(_MARGIN_PX)).area > max_area_px:
        return []
    return [
        index
        for index, annotation in enumerate(annotations)
        if (overlap := expanded.intersect(annotation.box)).area
        and (annotation.mask is None or annotation.mask[overlap.to_slices(annotation.box)].any())
    ]


def _compute_iou(first: Box, second: Box) -> float:
    overlap_area = first.intersect(second).area
    return overlap_area / (first.area + second.area - overlap_area)
