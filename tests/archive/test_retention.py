from datetime import UTC, datetime, timedelta

import pytest

from linesim.archive import labels, retention, runs, scores
from linesim.archive.export import iter_alarm_records
from linesim.archive.writer import BatchWriter
from linesim.config.services import ArchiveSettings
from linesim.domain.records import Alarm, AlarmCause, Batch, GapCause, LineRange
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings

DAY_S = 86_400


@pytest.fixture
def aged_archive(archive):
    """Run `old` has 300 defects from each of the last four days, and the first is labeled."""
    with archive.write() as connection:
        runs.start_run(
            connection, "old", load_paper_settings(), datetime.now(UTC) - timedelta(days=4), 0
        )
    defects = [create_defect(10 * n, exposed_s=n // 300 * DAY_S) for n in range(1200)]
    line_ranges = LineRange(0, 5, GapCause.FLOOD), LineRange(5, 20_000)
    batch = Batch(detector="a", number=0, run="old", defects=tuple(defects), stretches=line_ranges)
    BatchWriter(archive, lambda: 0).commit_batches([batch])
    with archive.write() as connection:
        labels.add_label(connection, "d0", "tar")
        scores.add_score(connection, "old", 20_000, {}, {})
    return archive


def prune_and_count(archive, live_run_id="r1", unscored_line=0, **limits):
    """Prune to completion, and return the counts of defects, samples, defect events and ranges."""
    while retention.prune_defects(
        archive, ArchiveSettings(**limits), "line-1", live_run_id, unscored_line
    ):
        pass
    tables = "defects", "samples", "events WHERE kind = 'defect'", "stretches"
    with archive.read() as connection:
        return [
            connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar() for table in tables
        ]


def test_by_default_nothing_is_deleted(aged_archive):
    assert prune_and_count(aged_archive) == [1200, 1200, 1200, 2]


def test_expired_defects_are_deleted_but_coverage_and_labeled_defects_are_kept(aged_archive):
    commit_coverage(aged_archive, "old", alarms=[Alarm(0, 9, AlarmCause.DEFOCUS)])
    assert prune_and_count(aged_archive, keep_days=2.5) == [601, 601, 601, 2]
    assert [alarm["cause"] for alarm in iter_alarm_records(aged_archive)] == ["defocus"]


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
def test_max_gb_deletes_only_the_necessary_defects(aged_archive):
    with aged_archive.read() as connection:
        full_gb = retention._read_used_bytes(connection) / 1e9
    assert prune_and_count(aged_archive, max_gb=1.12 * full_gb)[0] == 1200
    # A tenth of max_gb is reserved for the WAL.
    assert prune_and_count(aged_archive, max_gb=1.05 * full_gb)[0] == 700


def test_defects_of_another_line_are_kept(aged_archive):
    assert not retention.prune_defects(
        aged_archive, ArchiveSettings(keep_days=0.1), "line-2", "", 0
    )


def test_unscored_defects_are_kept(aged_archive):
    assert (
        prune_and_count(aged_archive, live_run_id="old", unscored_line=1000, keep_days=0.1)[0]
        == 1101
    )


def test_event_numbers_are_not_reused_after_all_defects_are_deleted(aged_archive):
    last_batch = Batch(detector="a", number=1, run="old", defects=(create_defect(15_000),))
    BatchWriter(aged_archive, lambda: 0).commit_batches([last_batch])
    assert prune_and_count(aged_archive, keep_days=0.1)[0] == 1
    with aged_archive.read() as connection:
        assert connection.exec_driver_sql("SELECT max(number) FROM events").scalar() == 1204
