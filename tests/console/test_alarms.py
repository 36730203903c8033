"""Raising, listing and acknowledging operator alarms."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from linesim.archive.database import Archive
from linesim.console.alarm_monitor import AlarmMonitor
from linesim.domain.records import Alarm, AlarmCause, Box, GapCause, LineRange, RunEnd, View
from tests.helpers.builders import commit_coverage, create_defect, start_run

STEP_LINES = 20_000  # 10 m
sqlite_only = pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)


class ScriptedLine:
    """Archives 10 m of web for each second of its clock, and then updates the alarms."""

    def __init__(self, archive):
        self.archive, self.end_line, self.now_s = archive, 0, 0
        self.instances = {"detector": "1"}
        self._rng = np.random.default_rng(0)
        self.restart_monitor()

    def restart_monitor(self):
        client = SimpleNamespace(run_id="a", get_service_instances=self.instances.copy)
        self.monitor = AlarmMonitor(self.archive, client, lambda: self.now_s)

    def wait(self, duration_s):
        self.now_s += duration_s
        self.monitor.update_alarms()

    def advance(self, step_count=1, gap=None, alarm=None, defect_count=0, period_lines=None):
        for _ in range(step_count):
            start, self.end_line = self.end_line, self.end_line + STEP_LINES
            lines = start + self._rng.choice(STEP_LINES, defect_count, replace=False)
            positions = [(int(self._rng.integers(100, 2000)), int(line)) for line in lines]
            if period_lines:
                positions = zip(itertools.repeat(500), range(start, self.end_line, period_lines))
            commit_coverage(
                self.archive,
                "a",
                gaps=[LineRange(start, self.end_line, gap)] if gap else [],
                alarms=[Alarm(start, self.end_line, alarm)] if alarm else [],
                end_line=self.end_line,
                defects=tuple(create_defect(y, box=Box(x, y, 6, 4)) for x, y in positions),
                view=View(2100, 50, 2050),
            )
            self.wait(1)


@pytest.fixture
def archive(archive_url):
    """A run whose second reel starts at 20 m."""
    with Archive(archive_url, create=True) as archive:
        start_run(archive, "a", line__speed_m_s=10, timeline=[{"event": "reel", "at_s": 2}])
        yield archive


@pytest.fixture
def scripted(archive):
    return ScriptedLine(archive)


def list_alarms(api, *fields, **query):
    alarms = api.get("alarms", params=query).json()["alarms"]
    return [tuple(alarm[field] for field in fields) for alarm in reversed(alarms)]


def acknowledge_all(api):
    ids = [alarm_id for (alarm_id,) in list_alarms(api, "id")]
    api.post("alarms/acknowledge", json={"ids": ids}).raise_for_status()


def test_a_long_outage_is_one_alarm_even_across_a_restart_of_the_console(scripted, api):
    scripted.advance(3)
    scripted.advance(12, gap=GapCause.DARK)
    acknowledge_all(api)
    scripted.restart_monitor()
    scripted.advance(2, gap=GapCause.DARK)
    scripted.wait(60)  # the web is stopped
    scripted.advance(gap=GapCause.DARK)
    assert list_alarms(api, "active") == [(True,)]
    scripted.advance(10)
    fields = "kind", "cause", "active", "reel", "reel_from_m", "reel_to_m"
    assert list_alarms(api, *fields) == [("gap", "dark", False, 2, 10, 160)]
    assert api.get("status").json()["alarm_count"] == 0


@sqlite_only
def test_a_recurrence_is_a_new_alarm_only_after_an_acknowledgement(scripted, api):
    def flicker_once():
        scripted.advance(alarm=AlarmCause.FLICKER)
        scripted.advance()
        scripted.wait(10)

    flicker_once()
    flicker_once()
    acknowledge_all(api)
    flicker_once()
    fields = "kind", "description", "occurrence_count", "reel_to_m", "to_m"
    assert list_alarms(api, *fields, acknowledged=True) == [
        ("camera", "Light flickering", 2, 20, 30)
    ]
    assert list_alarms(api, "from_m", acknowledged=False) == [(40,)]


@sqlite_only
def test_a_storm_is_one_alarm_and_ordinary_defects_raise_none(scripted, api):
    scripted.advance(10, defect_count=10)
    scripted.advance(12, defect_count=100)
    scripted.advance(10, defect_count=10)
    assert list_alarms(api, "kind", "from_m", "to_m", "active") == [("storm", 100, 220, False)]


@sqlite_only
def test_a_repeating_defect_and_a_restart_are_alarms(scripted, api):
    scripted.advance(3, period_lines=4000)
    scripted.wait(3600)  # until the next search for repeats
    scripted.instances["detector"] = "2"
    scripted.advance(2)
    assert list_alarms(api, "kind", "from_m") == [("repeat", 0.001), ("restart", 40)]
    assert "every 2.00 m" in list_alarms(api, "description")[0][0]


@sqlite_only
def test_the_last_gap_of_a_run_is_an_inactive_alarm(scripted, api, archive):
    scripted.advance()
    commit_coverage(archive, "a", end=RunEnd(2 * STEP_LINES, 2))
    scripted.monitor.update_alarms(is_final=True)
    assert list_alarms(api, "cause", "from_m", "to_m", "active") == [("lost", 10, 20, False)]


@sqlite_only
def test_an_unknown_id_acknowledges_nothing(scripted, api):
    scripted.advance(gap=GapCause.DARK)
    response = api.post("alarms/acknowledge", json={"ids": [1, 7]})
    assert (response.status_code, response.json()["detail"]) == (404, "the archive has no alarm 7")
    assert list_alarms(api, "acknowledged") == [(None,)]


@sqlite_only
def test_all_pages_list_an_alarm_until_one_acknowledges_it(scripted, open_page):
    page, other_page = open_page(), open_page("#reels")
    scripted.advance(5)
    scripted.advance(gap=GapCause.FLOOD)
    scripted.advance(alarm=AlarmCause.DEFOCUS)
    expect(other_page.locator("#alarm-button")).to_have_text("2 alarms latest: Camera out of focus")
    page.locator("#alarm-button").click()
    rows = page.locator("#alarms li")
    expect(rows).to_contain_text(["Gap: web missing", "Camera out of focus"])
    rows.first.get_by_role("button", name="Acknowledge").dblclick()
    expect(rows).to_have_count(1)
    expect(other_page.locator("#alarm-button")).to_contain_text("1 alarm")
    rows.get_by_role("link", name="Reel 2, 40 to 50 m").click()
    assert page.url.endswith("#browse?run=a&reel=2&from_reel_m=30&to_reel_m=60")
    page.reload()
    page.locator("#alarm-button").click()
    page.get_by_label("History").check()
    expect(rows).to_contain_text(["Acknowledged"])
