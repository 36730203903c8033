"""The annotations of replayed image files, as the ground truth of a run.

An image is judged as by `evaluate-detector`. In a continuous web, a report that spans several
images is clipped to each, and is a false alarm only if none of its parts hits anything.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence

from linesim.domain.intervals import LineSet
from linesim.domain.records import Alarm, Box, LineRange
from linesim.evaluation.annotation_matching import (
    AnnotationMatcher,
    Outcome,
    OutcomeCounter,
    collect_classes,
)
from linesim.evaluation.scoring import ReportedDefect, Score, select_inspected
from linesim.images.annotated import AnnotatedImage, Annotation

MAX_REVISION_DELAY_LINES = 8192
"""A report that ended this many scan lines ago gets no further revision."""


class ReplayTruth:
    """Images are numbered in the order of replay, and the numbers continue through each loop."""

    def __init__(self, images: Sequence[AnnotatedImage], is_transposed: bool = False) -> None:
        self.classes = collect_classes(images)
        self._matchers = [AnnotationMatcher(image, is_transposed) for image in images]
        heights = (matcher.image.box.height for matcher in self._matchers)
        *self._first_lines, self._loop_lines = itertools.accumulate(heights, initial=0)
        self.annotations_per_line = sum(len(image.defects) for image in images) / self._loop_lines

    def expand_to_images(self, lines: range) -> range:
        """Return the scan lines of the images that overlap `lines`, which must not be empty."""
        numbers = self._list_numbers(lines.start, lines.stop)
        return range(self._locate_image(numbers.start), self._locate_image(numbers.stop))

    def compute_score(
        self,
        reports: Sequence[ReportedDefect],
        lines: range,
        score_classes: bool,
        gaps: Sequence[LineRange] = (),
        alarms: Sequence[Alarm] = (),
    ) -> Score:
        """Score the annotations, reports and images whose last scan line is in `lines`.

        `reports`, `gaps` and `alarms` must include all that overlap `expand_to_images(lines)`.
        """
        numbers = self._list_numbers(lines.start, lines.stop)
        indices_by_number: dict[int, list[int]] = defaultdict(list)
        outcomes: dict[int, Outcome] = {}  # of the reports that end in `lines`
        for index, (box, _) in enumerate(reports):
            if is_due := box.bottom - 1 in lines:
                outcomes[index] = Outcome.FALSE_ALARM
            spanned = self._list_numbers(box.y, box.bottom)
            first_number = spanned.start if is_due else max(spanned.start, numbers.start)
            for number in range(first_number, min(spanned.stop, numbers.stop)):
                indices_by_number[number].append(index)

        counter, gap_lines = OutcomeCounter(score_classes), LineSet(gaps)
        due: list[tuple[Annotation, Box, ReportedDefect | None]] = []
        for number in {*numbers, *indices_by_number}:
            matcher, top = self._matchers[number % len(self._matchers)], self._locate_image(number)
            image, indices = matcher.image, indices_by_number[number]
            match = matcher.match_boxes(
                [reports[index].box.translate(0, -top).intersect(image.box) for index in indices]
            )
            for index, outcome in zip(indices, match.outcomes, strict=True):
                if outcomes.get(index) is Outcome.FALSE_ALARM:
                    outcomes[index] = outcome
            for annotation, best in zip(image.defects, match.best_reports, strict=True):
                if top + annotation.box.bottom - 1 in lines:
                    report = None if best is None else reports[indices[best]]
                    due.append((annotation, annotation.box.translate(0, top), report))
            bottom = top + image.box.height
            if bottom - 1 in lines:
                has_gap = bool(gaps) and bool(gap_lines.count_lines(top, bottom))
                counter.count_image(match, has_gap)
        inspected = select_inspected([box for _, box, _ in due], gaps, alarms)
        for (annotation, _, report), is_inspected in zip(due, inspected, strict=True):
            counter.count_annotation(annotation, report, is_inspected)
        for outcome in outcomes.values():
            counter.count_report(outcome)
        return counter.build_score()

    def _list_numbers(self, first_line: int, end_line: int) -> range:
        """Return the numbers of the images that overlap the scan lines `first_line:end_line`."""
        return range(self._find_number(first_line), self._find_number(end_line - 1) + 1)

    def _find_number(self, line: int) -> int:
        loop_count, offset = divmod(line, self._loop_lines)
        return loop_count * len(self._matchers) + bisect.bisect(self._first_lines, offset) - 1

    def _locate_image(self, number: int) -> int:
        """Return the first scan line of the image `number`."""
        loop_count, index = divmod(number, len(self._matchers))
        return loop_count * self._loop_lines + self._first_lines[index]
