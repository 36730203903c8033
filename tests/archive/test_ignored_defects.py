"""`classifier.ignore_classes` and `score` in the archive, and in everything that reads it."""

import csv
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from linesim.analytics.summary import summarize_run
from linesim.archive import events, labels, queries
from linesim.archive.database import Archive
from linesim.config.connectors import MarkingRule
from linesim.connectors.feed import EventFeed
from linesim.connectors.marker import MarkerQueue
from linesim.connectors.tags import TagReader
from linesim.domain.records import Box, Tag, View
from linesim.errors import InputError
from linesim.runtime.metrics import Metrics
from linesim.services.line_metrics import LineMetrics
from linesim.training.line_model import validate_class_settings
from linesim.util.timing import read_clock
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings, start_run

GRADES = [{"name": "prime", "limits": [{"max_per_1000_m2": 30}]}]  # one defect on 50 m²


def commit_defects(archive, *defects, run_id="a"):
    """Commit `defects` on 50 m of web that is 1 m wide."""
    return commit_coverage(
        archive, run_id, end_line=100_000, defects=defects, view=View(2100, 50, 2050)
    )


def create_tagged_defect(line, class_name, **fields):
    return create_defect(line, tag=Tag(class_name, 0.9, "m"), **fields)


def add_label(archive, defect_id, label):
    with archive.write() as connection:
        return labels.add_label(connection, defect_id, label)


@pytest.fixture
def archive(archive_url):
    """Run `a` ignores `ok`. It has the hole `d10`, then `d20` and `d30` of class `ok`."""
    with Archive(archive_url, create=True) as archive:
        start_run(archive, "a", classifier__ignore_classes=["ok"], reel_grades=GRADES)
        commit_defects(
            archive,
            create_tagged_defect(10, "hole", score=9.5, exposed_s=1, tagged_s=1.25),
            create_tagged_defect(20, "ok", score=0.5, exposed_s=1, tagged_s=9),
            create_tagged_defect(30, "ok"),
        )
        yield archive


def export_ignored_ids(cli):
    return [record["id"] for record in cli.read_records("export") if record["ignored"]]


def test_export_has_every_defect_with_its_score_and_state(archive, cli):
    records = cli.read_records("export")
    assert [(record["score"], record["ignored"]) for record in records] == [
        (9.5, False),
        (0.5, True),
        (None, True),
    ]
    rows = csv.DictReader(cli("export").out.splitlines())
    assert [(row["score"], row["ignored"]) for row in rows][:2] == [
        ("9.5", "False"),
        ("0.5", "True"),
    ]
    images = cli.read_records("export", "--format", "images", "--out", "crops")
    assert [image["class"] for image in images] == ["hole", "ok", "ok"]


def test_the_summary_counts_ignored_defects_separately(archive):
    summary = summarize_run(archive, "a")
    assert (summary["defects"], summary["classes"], summary["ignored"]) == (1, {"hole": 1}, 2)
    assert summary["latency_ms"]["tagged"]["max"] == pytest.approx(250, rel=0.02)
    add_label(archive, "d20", "dirt")
    summary = summarize_run(archive, "a")
    assert (summary["classes"], summary["ignored"]) == ({"dirt": 1, "hole": 1}, 1)


def test_the_queries_of_the_soak_and_the_live_views_omit_ignored_defects(archive):
    with archive.read() as connection:
        assert [row.tagged_ms for row in queries.read_timings(connection, "a", 0, 99)] == [250]
        assert queries.read_latest_tagged_ms(connection, "a", 500) == [250]
        assert [new.label for new in queries.read_new_defects(connection, "a", 0)] == ["hole"]


def test_the_views_omit_ignored_defects(archive):
    query = """
        SELECT d.id, d.score, (SELECT sum(defects) FROM report_reels), r.defects
        FROM report_defects d, report_runs r"""
    with archive.read() as connection:
        assert connection.exec_driver_sql(query).all() == [("d10", 9.5, 1, 1)]


def test_a_reel_report_follows_the_labels(archive, cli):
    (report,) = cli.read_records("report", "--out", "reel.csv")
    assert (report["grade"], report["defects"], list(report["by_size"])) == ("prime", 1, ["hole"])
    assert [item["id"] for item in (*report["worst"], *report["map"]["marks"])] == ["d10", "d10"]
    rows = csv.DictReader(Path("reel.csv").read_text().splitlines())
    assert [row["id"] for row in rows] == ["d10"]
    assert cli.read_records("report", "--config", "paper")[0]["defects"] == 1
    assert cli("label", "d20", "hole").out == "d20: hole (tagged ok)\n"
    assert cli.read_records("report")[0]["grade"] == "reject"
    assert cli("label", "d10", "ok").out == "d10: ok (tagged hole), ignored\n"
    assert cli.read_records("report")[0]["grade"] == "prime"


def test_ignored_defects_form_no_repeat(archive, cli):
    start_run(archive, "b")
    for run_id in "ab":
        marks = [
            create_tagged_defect(line, "ok", id=f"{run_id}{line}")
            for line in range(1000, 100_000, 5000)
        ]
        commit_defects(archive, *marks, run_id=run_id)
    assert [record["run"] for record in cli.read_records("repeats")] == ["b"]
    assert [len(summarize_run(archive, run_id)["repeats"]) for run_id in "ab"] == [0, 1]


def test_each_run_applies_its_own_setting_to_a_label(archive, cli):
    start_run(archive, "b")
    commit_defects(archive, create_tagged_defect(40, "hole"), run_id="b")
    with archive.write() as connection:
        labels.set_labels(connection, ["d10", "d40"], "ok")
    assert export_ignored_ids(cli) == ["d10", "d20", "d30"]


def test_a_new_prediction_changes_the_state_of_unlabeled_defects_only(archive, cli):
    add_label(archive, "d30", "ok")
    retags = [
        labels.Retag(key, Tag(class_name, 1, "new"), np.zeros(2, np.float32))
        for key, class_name in {"d10": "ok", "d20": "hole", "d30": "hole"}.items()
    ]
    with archive.write() as connection:
        labels.retag_defects(connection, retags, "descriptor")
    assert export_ignored_ids(cli) == ["d10", "d30"]


def create_later_part(line, class_name, revision=1, **fields):
    box = Box(100, line, 6, 5000 * revision)
    return create_tagged_defect(line, class_name, revision=revision, box=box, **fields)


def read_published(feed):
    feed_events = feed.read_events("a", 99)
    return [event for event in feed_events if event.kind == "defect"]


def test_the_parts_of_a_long_defect_share_its_state_and_update_its_score(archive, cli):
    read_published(feed := EventFeed(archive, "mqtt", "line-1"))
    commit_defects(
        archive,
        create_later_part(10, "ok", score=11),
        create_later_part(20, "hole", score=3),
        create_tagged_defect(40, "ok", score=1),
        create_later_part(40, "hole", score=2),
    )
    assert [(event.record["id"], event.record["score"]) for event in read_published(feed)] == [
        ("d10", 11)
    ]
    scores = {record["id"]: record["score"] for record in cli.read_records("export")}
    assert scores == {"d10": 11, "d20": 3, "d30": None, "d40": 2}
    add_label(archive, "d10", "ok")
    add_label(archive, "d20", "streak")
    read_published(feed)
    commit_defects(archive, create_later_part(10, "hole", 2), create_later_part(20, "ok", 2))
    assert [event.record["id"] for event in read_published(feed)] == ["d20"]


def test_a_defect_is_published_once_it_is_no_longer_ignored_but_is_not_marked(archive):
    feed, marker = EventFeed(archive, "mqtt", "line-1"), MarkerQueue(5, [MarkingRule()], read_clock)
    published = read_published(feed)
    add_label(archive, "d20", "hole")
    add_label(archive, "d20", "dirt")
    add_label(archive, "d10", "ok")
    published += read_published(feed)
    for event in published:
        marker.handle_event(event)
    assert [event.record["id"] for event in published] == ["d10", "d20"]
    assert [event.record["id"] for event in marker.get_pending_events()] == ["d10"]
    with archive.read() as connection:  # OPC UA resumes its event numbers from this count
        assert (
            events.count_events(connection, "a", events.DEFECT_EVENT_KINDS, feed.cursors["a"]) == 2
        )


def test_a_backlog_omits_a_defect_that_has_since_been_labeled_as_ignored(archive):
    add_label(archive, "d10", "ok")
    assert read_published(EventFeed(archive, "mqtt", "line-1")) == []


def test_the_tags_follow_the_labels_and_equal_those_of_a_restarted_connector(archive):
    line_client = SimpleNamespace(run_id="a", get_service_health=list)
    create_reader = partial(TagReader, archive, line_client, Executor())  # no reel ends
    reader = create_reader()

    def assert_tags(*expected):
        for values in reader.read_values(), create_reader().read_values():
            assert (values["defects"], values["reel_defects"], values["last_defect_id"]) == expected

    assert_tags(1, 1, "d10")
    commit_defects(archive, create_tagged_defect(40, "hole"), create_tagged_defect(50, "ok"))
    assert_tags(2, 2, "d40")
    add_label(archive, "d40", "ok")
    assert_tags(1, 1, "d10")
    add_label(archive, "d10", "ok")
    assert_tags(0, 0, "")
    add_label(archive, "d20", "hole")
    assert_tags(1, 1, "d20")
    with archive.write() as connection:
        labels.set_labels(connection, ["d20"], None)
    assert_tags(0, 0, "")


def test_the_metrics_count_ignored_defects_separately(archive):
    defects = [create_tagged_defect(line, "ok") for line in (40, 50)]
    commit = commit_defects(archive, create_tagged_defect(60, "hole"), *defects)
    LineMetrics(metrics := Metrics("archive")).record_commit(commit)
    values = {
        (sample.name, sample.labels.get("class") or sample.labels.get("until")): sample.value
        for family in metrics.registry.collect()
        for sample in family.samples
    }
    assert ("linesim_defects_total", "ok") not in values
    assert values["linesim_defects_total", "hole"] == 1
    assert values["linesim_ignored_detections_total", None] == 2
    assert values["linesim_latency_seconds_count", "archived"] == 1


def test_a_line_accepts_only_a_class_of_its_model_or_a_label(archive):
    settings = load_paper_settings(classifier__ignore_classes=["holes"])
    model = SimpleNamespace(classes=["hole"])
    with pytest.raises(InputError, match=r"classifier.ignore_classes has 'holes'.* mean 'hole'"):
        validate_class_settings(settings, model, archive)
    add_label(archive, "d10", "holes")
    validate_class_settings(settings, model, archive)
