"""Runs the detector over annotated images at a range of thresholds, and scores each threshold.

Regions merge and split as the threshold changes, so the detector runs again for each. An image is
decoded once, and only counts and a bounded number of errors outlive it. The lowest thresholds take
the longest, so those that flag every clean image are abandoned early.
"""

import itertools
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from linesim.acquisition.replay import ImageReplay
from linesim.classification.model import Model
from linesim.config.inspection import DetectorSettings
from linesim.config.settings import Settings
from linesim.domain.intervals import count_degraded_lines, count_lines_by_cause
from linesim.domain.records import Box, GapCause
from linesim.evaluation.annotation_matching import (
    AnnotationMatcher,
    ImageMatch,
    Outcome,
    OutcomeCounter,
    collect_classes,
)
from linesim.evaluation.operating_points import OperatingPoint
from linesim.evaluation.scoring import ReportedDefect, select_inspected
from linesim.images.annotated import AnnotatedImage
from linesim.inference.offline import Detection
from linesim.util.progress import ProgressCallback, track_progress

_MAX_EXAMPLES = 24
_SATURATION_IMAGES = 10
_SMALL_IMAGE_PX = 512**2
_SMALL_IMAGE_SIGMAS = (3, 3.5)
"""On a larger image these report hundreds of noise peaks, and take longer than all the others."""
_SIGMA_GRID = (4, 4.5, 5, 5.75, 6.5, 7.25, 8, 9, 10, 12, 14, 17, 20, 25, 32, 45, 65, 100)
_SCORE_GRID = tuple(round(1 / (1 + math.exp(-index / 2)), 5) for index in range(-12, 17))
"""Logits from -6 to 8."""


class ErrorExample(NamedTuple):
    """An image with a miss or a false alarm. All boxes are in the web's axes."""

    rank: tuple[bool, float]
    """Higher is worse."""
    image: AnnotatedImage
    box: Box
    """The missed annotation, or the false alarm."""
    label: str | None
    score: float | None
    reports: list[tuple[Box, Outcome]]
    gap_causes: list[str]
    """Of the gaps that overlap `box`."""


@dataclass(slots=True)
class SweepResult:
    setting: str
    """The name of the threshold in the `detector` section."""
    configured: OperatingPoint
    points: list[OperatingPoint]
    """In ascending order of threshold. It includes `configured`."""
    misses: list[ErrorExample]
    """The worst `_MAX_EXAMPLES` at the configured threshold, at most one for each image."""
    false_alarms: list[ErrorExample]

    @property
    def is_trained(self) -> bool:
        return self.setting == "threshold_score"


@dataclass(slots=True)
class _PointCounter:
    outcomes: OutcomeCounter
    counts: Counter[str] = field(default_factory=Counter)
    """The integer fields of `OperatingPoint`."""
    gap_lines: Counter[str] = field(default_factory=Counter)

    def count_detection(
        self, image: AnnotatedImage, detection: Detection, match: ImageMatch
    ) -> None:
        gaps, alarms, lines = detection.gaps, detection.alarms, range(image.box.height)
        reports = [ReportedDefect(defect.box, defect.tag.label) for defect in detection.defects]
        inspected = select_inspected([item.box for item in image.defects], gaps, alarms)
        for annotation, index, is_inspected in zip(
            image.defects, match.best_reports, inspected, strict=True
        ):
            report = None if index is None else reports[index]
            self.outcomes.count_annotation(annotation, report, is_inspected)
        for outcome in match.outcomes:
            self.outcomes.count_report(outcome)
        self.outcomes.count_image(match, bool(gaps))
        is_silent = not image.defects and Outcome.FALSE_ALARM not in match.outcomes
        self.gap_lines += count_lines_by_cause(gaps, lines)
        self.counts.update(
            hit_count=match.outcomes.count(Outcome.HIT),
            line_count=len(lines),
            degraded_line_count=count_degraded_lines(gaps, alarms, lines),
            gap_image_count=int(bool(gaps)),
            flooded_count=int(is_silent and _has_flood(detection)),
        )

    def build_point(self, threshold: float) -> OperatingPoint:
        return OperatingPoint(threshold, self.outcomes.build_score(), self.gap_lines, **self.counts)


def sweep_thresholds(
    images: Sequence[AnnotatedImage],
    settings: Settings,
    model: Model | None,
    progress: ProgressCallback,
) -> SweepResult:
    """Score the detector on `images`, at its configured threshold and on a grid."""
    detector = settings.detector
    setting = "threshold_score" if detector.model else "threshold_sigma"
    configured_threshold: float = getattr(detector, setting)
    thresholds = sorted({configured_threshold, *_select_grid(images, detector)})
    has_classes = model is not None and not collect_classes(images).isdisjoint(model.classes)
    counters = {
        value: _PointCounter(OutcomeCounter(has_classes and value == configured_threshold))
        for value in thresholds
    }
    misses: list[ErrorExample] = []
    false_alarms: list[ErrorExample] = []
    shuffled = random.Random(0).sample(images, len(images))  # so that the first are representative
    for image in track_progress(shuffled, "Evaluating", progress):
        _drop_saturated_thresholds(counters, configured_threshold)
        matcher = AnnotationMatcher(image, settings.source.is_transposed)
        source, detection = ImageReplay([image.path], settings), None
        for threshold, counter in counters.items():
            is_configured = threshold == configured_threshold
            # An image without a response has none at a higher threshold either.
            if is_configured or detection is None or _has_response(detection):
                changed = _replace_threshold(settings, setting, threshold)
                needs_classes = is_configured or settings.classifier.ignore_classes
                detection = Detection(
                    image.path, changed, model if needs_classes else None, source=source
                )
            match = matcher.match_boxes([defect.box for defect in detection.defects])
            counter.count_detection(matcher.image, detection, match)
            if is_configured:
                _keep_worst(misses, _find_worst_miss(matcher.image, detection, match))
                _keep_worst(false_alarms, _find_worst_false_alarm(matcher.image, detection, match))
    points = {value: counter.build_point(value) for value, counter in counters.items()}
    return SweepResult(
        setting, points[configured_threshold], list(points.values()), misses, false_alarms
    )


def _select_grid(images: Sequence[AnnotatedImage], detector: DetectorSettings) -> Sequence[float]:
    if detector.model:
        return _SCORE_GRID
    are_small = all(image.box.area <= _SMALL_IMAGE_PX for image in images)
    return (*_SMALL_IMAGE_SIGMAS, *_SIGMA_GRID) if are_small else _SIGMA_GRID


def _drop_saturated_thresholds(counters: dict[float, _PointCounter], configured: float) -> None:
    """Remove the lowest thresholds while the next higher one also rejects every clean image."""
    for lower, higher in itertools.pairwise(list(counters)):
        point = counters[higher].build_point(higher)
        is_saturated = _SATURATION_IMAGES <= point.score.clean_images == point.rejected_count
        if lower == configured or not is_saturated:
            return
        del counters[lower]


def _replace_threshold(settings: Settings, setting: str, threshold: float) -> Settings:
    detector = settings.detector.model_copy(update={setting: float(threshold)})
    return settings.model_copy(update={"detector": detector})


def _has_flood(detection: Detection) -> bool:
    return any(gap.gap_cause is GapCause.FLOOD for gap in detection.gaps)


def _has_response(detection: Detection) -> bool:
    return bool(detection.defects or detection.ignored_count) or _has_flood(detection)


def _keep_worst(examples: list[ErrorExample], example: ErrorExample | None) -> None:
    if example:
        examples.append(example)
        examples.sort(key=lambda item: item.rank, reverse=True)
        del examples[_MAX_EXAMPLES:]


def _find_worst_miss(
    image: AnnotatedImage, detection: Detection, match: ImageMatch
) -> ErrorExample | None:
    """Return the largest missed annotation. An image without any hit ranks above the others."""
    pairs = zip(image.defects, match.best_reports, strict=True)
    if not (missed := [annotation for annotation, index in pairs if index is None]):
        return None
    worst = max(missed, key=lambda annotation: annotation.box.area)
    rank = not match.is_found, worst.box.area
    context = _describe_context(detection, match, worst.box)
    return ErrorExample(rank, image, worst.box, worst.label, None, *context)


def _find_worst_false_alarm(
    image: AnnotatedImage, detection: Detection, match: ImageMatch
) -> ErrorExample | None:
    """Return the false alarm with the highest score. A clean image ranks above the others."""
    pairs = zip(detection.defects, match.outcomes, strict=True)
    if not (defects := [defect for defect, outcome in pairs if outcome is Outcome.FALSE_ALARM]):
        return None
    worst = max(defects, key=lambda defect: defect.score or 0)
    label = worst.tag.label if worst.tag.model else None
    context = _describe_context(detection, match, worst.box)
    return ErrorExample(
        (not image.defects, worst.score or 0), image, worst.box, label, worst.score, *context
    )


def _describe_context(
    detection: Detection, match: ImageMatch, box: Box
) -> tuple[list[tuple[Box, Outcome]], list[str]]:
    """Return all reports with their outcomes, and the causes of the gaps that overlap `box`."""
    boxes = [defect.box for defect in detection.defects]
    gap_lines = count_lines_by_cause(detection.gaps, range(box.y, box.bottom))
    return list(zip(boxes, match.outcomes, strict=True)), list(+gap_lines)
