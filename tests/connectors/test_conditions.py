"""Gaps and alarms in the tags, the event feed and the metrics of a live run."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from linesim.archive.database import Archive
from linesim.config.points import PointOverride, resolve_points
from linesim.connectors.feed import EventFeed
from linesim.connectors.tags import TagReader
from linesim.domain.records import Alarm, AlarmCause, GapCause, LineRange, RunEnd
from linesim.runtime.metrics import Metrics
from linesim.services.line_metrics import LineMetrics
from tests.helpers.builders import commit_coverage, start_run

HOLD_LINES = 4000  # 2 s at 1 m/s
END_LINE = 10**7  # ahead of the web, so that the archive never lags


@pytest.fixture
def archive(tmp_path):
    with Archive(tmp_path / "linesim.db", create=True) as archive:
        start_run(archive, "a", line__speed_m_s=1)
        yield archive


def read_tags(archive):
    line_client = SimpleNamespace(run_id="a", get_service_health=list)
    with ThreadPoolExecutor(1) as executor:
        values = TagReader(archive, line_client, executor).read_values()
    names = "alarm", "gap_flags", "alarm_flags", "active_causes", "alarm_text"
    return tuple(values[name] for name in names)


def test_a_gap_of_one_scan_line_sets_the_tags_for_the_hold_time(archive):
    gaps = [LineRange(END_LINE - 1, END_LINE, GapCause.NO_SIGNAL)]
    commit_coverage(archive, "a", gaps, end_line=END_LINE + HOLD_LINES)
    text = "web is going uninspected: no_signal (no signal from the camera)"
    assert read_tags(archive) == (True, 64, 0, "no_signal", text)
    commit_coverage(archive, "a", end_line=END_LINE + HOLD_LINES + 1)
    assert read_tags(archive) == (False, 0, 0, "", "")


def test_only_an_alarm_that_reduces_sensitivity_sets_the_alarm_tag(archive):
    commit_coverage(
        archive, "a", alarms=[Alarm(0, END_LINE, AlarmCause.FLICKER)], end_line=END_LINE
    )
    assert read_tags(archive) == (False, 0, 4, "flicker", "")
    commit_coverage(archive, "a", alarms=[Alarm(0, END_LINE + 9, AlarmCause.DEFOCUS)])
    text = "defects may be missed: defocus (camera out of focus)"
    assert read_tags(archive) == (True, 0, 5, "defocus,flicker", text)
    commit_coverage(archive, "a", end=RunEnd(END_LINE, 1))
    assert read_tags(archive) == (False, 0, 0, "", "")


def test_the_feed_has_a_revision_for_the_start_and_the_end_of_an_alarm(archive):
    commit_coverage(archive, "a", alarms=[Alarm(0, 1000, AlarmCause.DEFOCUS)], end_line=1000)
    commit_coverage(archive, "a", alarms=[Alarm(1000, 2000, AlarmCause.DEFOCUS)], end_line=9000)
    _, start, end = EventFeed(archive, "mqtt", "line-1").read_events("a", 9)
    assert (start.kind, end.kind) == ("alarm", "alarm")
    assert end.record == {
        "id": "a-alarm-defocus-0",
        "revision": 1,
        "line": "line-1",
        "run": "a",
        "simulated": True,
        "cause": "defocus",
        "description": "camera out of focus",
        "from_m": 0,
        "to_m": 1,
        "length_m": 1,
        "active": False,
        "reduces_sensitivity": True,
        "reel": 1,
        **dict.fromkeys(("reel_id", "order_id", "recipe")),
    }
    assert start.record == end.record | {
        "revision": 0,
        "active": True,
        "to_m": 0.5,
        "length_m": 0.5,
    }


def test_the_metrics_show_the_active_causes_until_the_run_ends(archive):
    def read_nonzero_samples():
        return {
            (sample.name.removeprefix("linesim_"), sample.labels["cause"]): sample.value
            for family in metrics.registry.collect()
            for sample in family.samples
            if sample.value and "cause" in sample.labels
        }

    line_metrics = LineMetrics(metrics := Metrics("archive"))
    gaps, alarms = [LineRange(0, 2000, GapCause.DARK)], [Alarm(0, 4000, AlarmCause.DEFOCUS)]
    line_metrics.record_commit(commit_coverage(archive, "a", gaps, alarms, 4000))
    line_metrics.record_commit(commit_coverage(archive, "a", gaps, alarms, 4000))
    counters = {("gap_meters_total", "dark"): 1, ("alarm_meters_total", "defocus"): 2}
    gauges = {("gap_active", "dark"): 1, ("alarm_active", "defocus"): 1}
    assert read_nonzero_samples() == counters | gauges
    line_metrics.record_commit(commit_coverage(archive, "a", end=RunEnd(4000, 2)))
    assert read_nonzero_samples() == counters


def test_an_optional_point_gives_up_all_its_registers_if_one_of_them_is_taken():
    points = resolve_points([PointOverride(name="speed_m_s", address=1029)])
    assert [points[name].address for name in ("reel_id", "order_id", "recipe")] == [
        None,
        None,
        1060,
    ]


def test_a_flag_register_is_omitted_if_another_point_is_moved_there():
    override = PointOverride(name="speed_m_s", address=28)
    points = resolve_points([override])
    assert (points["gap_flags"].address, points["alarm_flags"].address) == (27, None)
    with pytest.raises(ValueError, match="both at 28"):
        resolve_points([override, PointOverride(name="alarm_flags", address=28)])
