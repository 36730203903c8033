import json

from hypothesis import given
from hypothesis import strategies as st

from linesim.domain.records import Alarm, AlarmCause, Box, LineRange, PlantedDefect
from linesim.evaluation.scoring import ReportedDefect, Score, compute_score, match_boxes

BOX = Box(10, 10, 12, 12)  # 400 px when expanded by 4 px
BOX_LISTS = st.lists(
    st.builds(Box, *[st.integers(0, 9)] * 2, *[st.integers(0, 40)] * 2), max_size=8
)


def test_reported_area_may_be_up_to_four_times_the_expanded_box():
    assert match_boxes([BOX], [Box(0, 0, 40, 40)]) == {0: 0}
    assert match_boxes([BOX], [Box(0, 0, 41, 40)]) == {}


def test_adjacent_boxes_do_not_match():
    assert match_boxes([BOX], [BOX.translate(12, 0), BOX.translate(0, -12)]) == {}


def test_matches_are_one_to_one_and_prefer_the_highest_iou():
    assert match_boxes([BOX], [BOX.translate(5, 5), BOX.translate(1, 1)]) == {0: 1}
    assert match_boxes([BOX, BOX.translate(4, 0)], [BOX.translate(3, 0)]) == {1: 0}


@given(BOX_LISTS, BOX_LISTS)
def test_matching_equals_a_brute_force_reference(planted, reported):
    pairs = [
        (overlap_area / (planted_box.area + box.area - overlap_area), planted_index, index)
        for planted_index, planted_box in enumerate(planted)
        for index, box in enumerate(reported)
        if (overlap_area := planted_box.intersect(box).area)
        and box.area <= 4 * planted_box.expand(4).area
    ]
    expected = {}
    for _, planted_index, index in sorted(pairs, reverse=True):
        if index not in expected.values():
            expected.setdefault(planted_index, index)
    assert match_boxes(planted, reported) == expected


def test_scores_of_adjacent_ranges_sum_to_the_score_of_their_union():
    planted = [
        # This defect ends before scan line 100, and its report ends after it.
        PlantedDefect("hole", BOX.translate(0, 77), 9, 20),
        PlantedDefect("hole", BOX.translate(50, 120), 9, 20),
        PlantedDefect("dirt", BOX.translate(0, 150), 9, 20),
        PlantedDefect("dirt", BOX, 9, 5),
    ]
    reports = [
        ReportedDefect(BOX.translate(0, 81), "hole"),
        ReportedDefect(BOX.translate(50, 120), "dirt"),
        ReportedDefect(BOX.translate(300, 0), "hole"),
    ]
    total = compute_score(planted, reports, range(100)) + compute_score(
        planted, reports, range(100, 200)
    )
    assert total == compute_score(planted, reports, range(200))
    assert (total.recall, total.recall_all, total.accuracy) == (2 / 3, 2 / 4, 1 / 2)
    assert total.false_alarms == 1
    assert compute_score(planted, reports, range(200), score_classes=False).accuracy is None


def test_ratios_of_an_empty_score_are_none():
    assert (Score().recall, Score().recall_all, Score().accuracy) == (None, None, None)


def test_defect_overlapping_a_gap_lowers_recall_but_is_not_listed_as_missed():
    planted = [PlantedDefect("hole", BOX.translate(0, y), 9, 20) for y in (0, 100, 200)]
    result = compute_score(
        planted, [ReportedDefect(BOX, "dirt")], range(300), gaps=[LineRange(121, 210, "lost")]
    )
    assert (result.recall, result.inspected_recall) == (1 / 3, 1 / 2)
    assert (result.missed, result.confusion) == ((planted[2],), {("hole", "dirt"): 1})
    assert Score.from_json(json.loads(json.dumps(result.to_json()))) == result


def test_a_defect_that_is_found_in_a_gap_counts_and_a_degraded_one_is_not_missed():
    planted = [PlantedDefect("hole", BOX.translate(0, y), 9, 20) for y in (0, 100, 200)]
    alarms = [Alarm(100, 150, AlarmCause.DEFOCUS), Alarm(0, 300, AlarmCause.FLICKER)]
    result = compute_score(
        planted, [ReportedDefect(BOX, "hole")], range(300), True, [LineRange(0, 50, "dark")], alarms
    )
    assert (result.recall, result.false_alarms, result.missed) == (1 / 3, 0, (planted[2],))
