from dataclasses import replace
from datetime import UTC, datetime

import pytest

from linesim.archive.runs import Run
from linesim.config.connectors import MarkingRule
from linesim.connectors.marker import MarkerQueue
from linesim.connectors.records import FeedEvent
from linesim.timeline.measured import MeasuredTimeline, Motion
from linesim.timeline.motion import Timeline
from tests.helpers.builders import load_paper_settings

SETTINGS = load_paper_settings(
    line__speed_m_s=10, recipes=[{"name": "kraft", "marking": [{"classes": ["dirt"]}]}]
)
RUN = Run("r", datetime.now(UTC), 0, SETTINGS, Timeline(SETTINGS), None, None, None, 0, {}, 0)


class MarkerHarness:
    """A marker 5 m downstream of the camera, with a fake clock that `position_m` drives."""

    def __init__(self, *rules):
        self.position_m = 0
        self.marker = MarkerQueue(5, rules or [MarkingRule()], lambda: self.position_m / 10)
        self.marker.current_run = RUN

    def add_defect(self, start_m, at_m, class_name="hole", size_mm=10, recipe=None):
        self.position_m = at_m
        geometry = {
            "md_m": start_m + size_mm / 2000,
            "cd_mm": 7,
            "length_mm": size_mm,
            "width_mm": 1,
            "recipe": recipe,
        }
        self.marker.handle_event(
            FeedEvent(RUN, start_m, "defect", geometry | {"id": "d", "class": class_name})
        )

    def get_next_mark_m(self, at_m):
        self.position_m = at_m
        return self.marker.get_point_values().get("mark_md_m")

    def drain_outcomes(self):
        for self.position_m in (500, 600):
            outcomes = [
                (mark.margin_m, mark.plc_margin_m, mark.missed)
                for mark in self.marker.pop_outcomes()
            ]
            yield from (pytest.approx(outcome) for outcome in outcomes)


def test_a_command_is_scored_in_meters_and_a_late_command_is_never_exposed():
    harness = MarkerHarness()
    harness.add_defect(10, at_m=12)
    harness.add_defect(11, at_m=18)
    assert harness.get_next_mark_m(at_m=18) is None
    assert list(harness.drain_outcomes()) == [(3, None, False), (-2, None, True)]


def test_a_command_leaves_the_queue_when_its_defect_reaches_the_marker():
    harness = MarkerHarness()
    harness.add_defect(10, at_m=12)
    harness.add_defect(11, at_m=12)
    assert [harness.get_next_mark_m(at_m) for at_m in (14.9, 15.1, 16.1)] == [10, 11, None]


def test_a_plc_is_scored_by_its_acknowledgements_and_a_late_one_affects_no_other_command():
    harness = MarkerHarness()
    for start_m in (10, 11, 12, 13):
        harness.add_defect(start_m, at_m=13)
    harness.marker.acknowledge_command(harness.marker.get_point_values()["mark_number"])
    second_number = harness.marker.get_point_values()["mark_number"]
    assert harness.get_next_mark_m(at_m=16.5) == 12
    harness.marker.acknowledge_command(second_number)
    assert harness.get_next_mark_m(at_m=16.5) == 12
    assert list(harness.drain_outcomes())[:3] == [(2, 2, False), (3, -0.5, True), (4, None, True)]


def test_an_unacknowledged_command_is_missed_only_after_the_first_acknowledgement():
    harness = MarkerHarness()
    for start_m in (5, 10, 11):
        harness.add_defect(start_m, at_m=9)
    assert harness.get_next_mark_m(at_m=12) == 10
    assert not list(harness.marker.pop_outcomes())
    harness.marker.acknowledge_command(12)  # the third command
    assert [outcome.expected[2] for outcome in harness.drain_outcomes()] == [False, True, False]


def test_the_deadline_follows_an_encoder_through_a_stop():
    def follow_motion(*fields):
        harness.marker.current_run = replace(
            RUN, timeline=MeasuredTimeline(SETTINGS, Motion(*fields))
        )

    harness = MarkerHarness()
    follow_motion((0, 3), (0, 24_000))  # stopped at 12 m
    harness.add_defect(10, at_m=500)
    assert harness.marker.get_point_values()["mark_to_go_m"] == pytest.approx(3)
    follow_motion((0, 3, 48, 49), (0, 24_000, 24_000, 26_000), 1e10)  # at 13 m a second ago
    assert harness.marker.get_point_values()["mark_to_go_m"] == pytest.approx(1)
    harness.position_m = 515  # predicted past the marker
    assert not list(harness.marker.pop_outcomes())
    follow_motion((0, 3, 48, 50), (0, 24_000, 24_000, 29_000))  # but it has stopped at 14.5 m
    assert not list(harness.drain_outcomes())


def test_rules_match_by_class_and_size():
    harness = MarkerHarness(MarkingRule(classes=["hole"]), MarkingRule(min_size_mm=20))
    harness.add_defect(10, 12, "dirt")
    harness.add_defect(11, 12, "dirt", size_mm=20)
    harness.add_defect(12, 12, "hole")
    values = harness.marker.get_point_values()
    assert (values["marks_waiting"], values["mark_rule"], values["mark_to_go_m"]) == (2, 2, 4)


def test_a_defect_is_marked_by_the_rules_of_its_own_reels_recipe():
    harness = MarkerHarness(MarkingRule(classes=["hole"]))
    for start_m, recipe in (10, "kraft"), (12, None):
        harness.add_defect(start_m, 13, "hole", recipe=recipe)
        harness.add_defect(start_m + 1, 13, "dirt", recipe=recipe)
    assert [event.number for event in harness.marker.get_pending_events()] == [11, 12]
