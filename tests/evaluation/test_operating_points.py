from collections import Counter

import pytest

from linesim.evaluation.operating_points import OperatingPoint, assess_points
from linesim.evaluation.scoring import Score


def create_points(rows, defective_count=100, clean_count=100):
    """Return points with the thresholds 0, 1 and so on. A row is (found, flagged, flooded)."""
    return [
        OperatingPoint(
            index,
            Score(
                defective_images=defective_count,
                found_images=found,
                clean_images=clean_count,
                flagged_images=flagged,
                unverified_images=flooded,
            ),
            Counter(),
            flooded_count=flooded,
        )
        for index, (found, flagged, flooded) in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("rows", "counts", "expected"),
    [
        ([(99, 90, 0), (90, 10, 0), (50, 0, 0)], (100, 100), (1, True)),
        ([(100, 0, 0)] * 3 + [(0, 0, 0)], (100, 100), (1, True)),
        ([(95, 0, 90), (80, 5, 0)], (100, 100), (1, True)),
        ([(95, 95, 0), (60, 52, 0), (8, 12, 0)], (100, 100), (None, False)),
        ([(2, 2, 0), (2, 0, 0)], (2, 2), (1, None)),
        ([(0, 9, 0), (0, 0, 3), (0, 0, 0), (0, 0, 0)], (0, 9), (2, None)),
        ([(0, 9, 0), (0, 1, 0)], (0, 9), (None, None)),
        ([(0, 0, 0)], (9, 0), (None, False)),
    ],
    ids=["knee", "plateau", "flood", "chance", "few", "clean", "always flagged", "nothing found"],
)
def test_the_recommended_threshold(rows, counts, expected):
    best, is_better_than_chance, _ = assess_points(create_points(rows, *counts))
    assert (best and best.threshold, is_better_than_chance) == expected


def test_without_clean_images_the_boxes_decide():
    points = [
        OperatingPoint(
            index,
            Score(
                visible=10,
                visible_found=found,
                false_alarms=false_alarms,
                defective_images=10,
                found_images=found,
            ),
            Counter(),
            hit_count=found,
        )
        for index, (found, false_alarms) in enumerate([(10, 90), (10, 50), (8, 2), (2, 0)])
    ]
    assert assess_points(points).best.threshold == 2
