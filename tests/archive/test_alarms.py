import itertools
from datetime import UTC, datetime

import pytest

from linesim.analytics.summary import summarize_run
from linesim.archive import database, events, paging, runs, schema, totals
from linesim.archive.database import Archive
from linesim.archive.writer import BatchWriter
from linesim.domain.records import Alarm, AlarmCause, Batch, LineRange, RunEnd
from tests.helpers.builders import commit_coverage

DEFOCUS, FLICKER = AlarmCause.DEFOCUS, AlarmCause.FLICKER
RUN_OF_REVISION_3 = {
    "id": "r1",
    "started": datetime(2027, 1, 1, tzinfo=UTC),
    "clock_start_s": 100.0,
    "simulated": True,
    "pixel_mm": 0.5,
    "settings": {},
    "timeline": [],
    "classes": [],
    "view": [0, 0, 0],
    "scored_line": 0,
    "score": {},
}


def export_alarms(cli):
    records = cli.read_records("export", "--alarms")
    return [(record["first_line"], record["end_line"], record["cause"]) for record in records]


def read_alarm_events(archive):
    with archive.read() as connection:
        log = events.read_events_after(connection, "r1", 0, 100)
    return [tuple(event.detail.values()) for _, event in log if event.kind == "alarm"]


def test_parts_are_merged_and_stored_once_under_retransmission(archive, cli, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 1)
    parts = [
        (Alarm(0, 1024, DEFOCUS), Alarm(0, 500, FLICKER)),
        (Alarm(1024, 2048, DEFOCUS), Alarm(1500, 1600, FLICKER)),
        (Alarm(2048, 3072, DEFOCUS),),
    ]
    batches = [
        Batch(
            detector="a",
            number=n,
            run="r1",
            stretches=(LineRange(1000 * n, 1000 * n + 1000),),
            alarms=alarms,
        )
        for n, alarms in enumerate(parts)
    ]
    for numbers in [0], [0, 2], [0, 1, 1], [1, 2], [2]:
        BatchWriter(archive, lambda: 0).commit_batches([batches[number] for number in numbers])
    commit = commit_coverage(archive, "r1", alarms=[Alarm(2000, 3100, DEFOCUS)])  # a new detector
    assert [alarm for _, alarm in commit.alarms] == [Alarm(3072, 3100, DEFOCUS)]
    assert export_alarms(cli) == [(0, 3100, DEFOCUS), (0, 500, FLICKER), (1500, 1600, FLICKER)]
    assert summarize_run(archive, "r1")["alarms_m"] == {"defocus": 1.55, "flicker": 0.3}
    with archive.read() as connection:
        query = "SELECT cause, length_m FROM report_alarms WHERE from_m > 0"
        assert connection.exec_driver_sql(query).all() == [("flicker", 0.05)]


def test_an_alarm_logs_one_event_at_its_start_and_one_at_its_end(archive):
    for line in 0, 1000, 2000:
        commit_coverage(
            archive, "r1", alarms=[Alarm(line, line + 1000, DEFOCUS)], end_line=line + 990
        )
    commit_coverage(archive, "r1", end_line=3000 + totals.ALARM_TIMEOUT_LINES)
    assert read_alarm_events(archive) == [(0, 1000, DEFOCUS, True)]
    commit_coverage(archive, "r1", alarms=[Alarm(8000, 9000, FLICKER)], end_line=9000)
    for _ in range(2):
        with archive.write() as connection:
            runs.end_run(connection, "r1", RunEnd(20_000, 1))
    assert read_alarm_events(archive)[1:] == [
        (8000, 9000, FLICKER, True),
        (0, 3000, DEFOCUS, False),
        (8000, 9000, FLICKER, False),
    ]


def test_an_archive_without_alarms_is_migrated_with_its_totals(archive_url, cli, monkeypatch):
    causes = None, "flood", None, "flood", None
    bounds = itertools.pairwise([0, 10, 20, 50, 51, 100])
    with monkeypatch.context() as patch:
        patch.setattr(database, "REVISION", "3")
        with Archive(archive_url, create=True) as archive, archive.write() as connection:
            connection.execute(schema.runs.insert().values(RUN_OF_REVISION_3))
            for (first_line, end_line), cause in zip(bounds, causes, strict=True):
                row = "r1", first_line, end_line, cause
                connection.execute(schema.stretches.insert().values(row))
    with Archive(archive_url, create=True) as migrated:
        commit_coverage(migrated, "r1", alarms=[Alarm(100, 200, DEFOCUS)], end_line=200)
        with migrated.read() as connection:
            expected = 189, {"flood": 11}, {"defocus": 100}, {"flood": 51, "defocus": 200}
            assert totals.read_totals(connection, "r1") == expected
    assert export_alarms(cli) == [(100, 200, DEFOCUS)]


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
def test_only_one_table_is_exported_at_a_time(archive, cli):
    assert "--gaps and --alarms" in cli.read_input_error("export", "--alarms", "--gaps")
