from pathlib import Path

import numpy as np
import pytest

from linesim.domain.records import Box
from linesim.evaluation.annotation_matching import AnnotationMatcher, Outcome
from linesim.images.annotated import AnnotatedImage, Annotation

SPOT = Annotation(Box(100, 100, 10, 10))


def create_matcher(*defects, ignored=(), is_transposed=False):
    image = AnnotatedImage(Path("a.png"), Box(0, 0, 2000, 1000), defects, ignored)
    return AnnotationMatcher(image, is_transposed)


@pytest.mark.parametrize(
    ("defects", "box", "expected"),
    [
        ([SPOT], Box(113, 100, 5, 5), True),
        ([SPOT], Box(114, 100, 5, 5), False),
        ([SPOT], Box(50, 50, 92, 92), True),  # 10,000 px when expanded
        ([SPOT], Box(50, 50, 93, 92), False),
        ([Annotation(Box(100, 100, 40, 50))], Box(50, 50, 192, 92), True),  # ten times the box
        ([Annotation(Box(100, 100, 40, 50))], Box(50, 50, 193, 92), False),
        ([SPOT, Annotation(Box(130, 140, 10, 10))], Box(50, 50, 192, 92), True),
    ],
)
def test_a_hit_is_within_4_px_and_not_too_large(defects, box, expected):
    assert create_matcher(*defects).match_boxes([box]).is_found is expected


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_report_must_overlap_the_mask_and_not_only_its_box(is_transposed):
    mask = np.zeros((40, 60), bool)
    mask[0] = mask[:, 0] = True
    boxes = [Box(150, 230, 4, 4), Box(150, 202, 4, 4)]
    matcher = create_matcher(
        Annotation(Box(100, 200, 60, 40), None, mask), is_transposed=is_transposed
    )
    match = matcher.match_boxes([box.transpose() if is_transposed else box for box in boxes])
    assert match.outcomes == [Outcome.FALSE_ALARM, Outcome.HIT]


def test_all_reports_on_an_annotation_are_hits_and_the_closest_is_the_best():
    match = create_matcher(SPOT, Annotation(Box(500, 0, 5, 5))).match_boxes(
        [Box(100, 100, 2, 2), Box(101, 101, 9, 9), Box(90, 90, 40, 40)]
    )
    assert match == ([Outcome.HIT] * 3, [1, None])


def test_an_ignored_region_excuses_only_reports_that_hit_it():
    match = create_matcher(ignored=(SPOT,)).match_boxes(
        [SPOT.box, Box(0, 0, 900, 900), Box(300, 300, 5, 5)]
    )
    assert match.outcomes == [Outcome.IGNORED, Outcome.FALSE_ALARM, Outcome.FALSE_ALARM]
