"""The WAL's size, backups, and files that are deleted or moved while they are open."""

import contextlib
import re
import shutil
import sqlite3
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from linesim.archive import events, retention, runs
from linesim.archive.database import Archive
from linesim.archive.sqlite import WAL_LIMIT_BYTES, SqliteReader
from linesim.archive.writer import BatchWriter
from linesim.config.services import ArchiveSettings
from linesim.domain.records import Batch
from linesim.errors import LineError
from tests.helpers.builders import create_defect, find_program, load_paper_settings

pytestmark = pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)


def count_rows(path, table):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def get_wal_size(archive):
    return Path(f"{archive.path}-wal").stat().st_size


def append_event(archive):
    with archive.write() as connection:
        events.append_events(connection, "r1", [events.Event("command")])


@contextlib.contextmanager
def pin_large_wal(archive):
    """Hold a reader while the WAL grows to three times its limit, and the database by 1 MB."""
    with contextlib.closing(sqlite3.connect(archive.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        with archive.write() as connection:
            connection.exec_driver_sql("CREATE TABLE padding AS SELECT 0 AS content")
        for _ in range(24):
            with archive.write() as connection:
                connection.exec_driver_sql("UPDATE padding SET content = randomblob(1000000)")
        assert get_wal_size(archive) > 2 * WAL_LIMIT_BYTES
        yield


def test_wal_shrinks_after_its_reader_closes(archive):
    with pin_large_wal(archive):
        pass
    append_event(archive)
    append_event(archive)
    assert get_wal_size(archive) <= WAL_LIMIT_BYTES


def test_max_gb_counts_the_wal_but_deletes_no_defects_for_it(archive, caplog):
    with archive.write() as connection:
        runs.start_run(
            connection, "old", load_paper_settings(), datetime(2020, 1, 1, tzinfo=UTC), 0
        )
    batch = Batch(detector="a", number=0, run="old", defects=(create_defect(10), create_defect(20)))
    BatchWriter(archive, lambda: 0).commit_batches([batch])
    arguments = archive, ArchiveSettings(max_gb=0.004), "line-1", "old", 1000
    with pin_large_wal(archive):
        assert [retention.prune_defects(*arguments) for _ in range(2)] == [False, False]
    assert caplog.text.count("exceeds archive.max_gb") == 1
    retention.prune_defects(*arguments)
    assert archive.path.stat().st_size + get_wal_size(archive) < 4e6
    assert count_rows(archive.path, "defects") == 2


def test_the_documented_backup_command_copies_all_commits(archive):
    page = (Path(__file__).parents[2] / "docs" / "archive.md").read_text()
    (arguments,) = re.findall(r"^sqlite3 (.*)$", page, re.MULTILINE)
    command = f"{find_program('sqlite3')} {arguments}"
    subprocess.run(command, shell=True, cwd=archive.path.parent, check=True)
    with Archive(archive.path.with_name("backup.db")) as backup, backup.read() as connection:
        assert runs.list_run_ids(connection) == ["r1"]


def test_close_checkpoints_all_commits_despite_an_idle_connection(archive, tmp_path):
    with contextlib.closing(sqlite3.connect(archive.path)) as other:
        other.execute("SELECT * FROM runs").fetchall()
        archive.close()
        assert count_rows(shutil.copy(archive.path, tmp_path / "copy.db"), "runs") == 1


def test_a_reader_that_closes_last_removes_the_empty_wal(archive, tmp_path):
    with Archive(archive.path):
        archive.close()
    assert list(tmp_path.glob("*-wal")) + list(tmp_path.glob("*-shm")) == []


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_deleted_or_replaced_file_is_detected(archive, suffix, is_replaced):
    archive.check_file()
    (path := Path(f"{archive.path}{suffix}")).unlink()
    if is_replaced:
        path.touch()
    with pytest.raises(LineError, match=f"archive {re.escape(str(path))} was deleted or moved"):
        archive.check_file()
    with pytest.raises(LineError, match="deleted or moved"), archive.write():
        pytest.fail("the transaction began")


def test_a_file_moved_during_a_transaction_has_all_commits(archive, tmp_path):
    def move_during_write():
        with archive.write() as connection:
            events.append_events(connection, "r1", [events.Event("command")])
            archive.path.rename(tmp_path / "moved.db")

    with pytest.raises(LineError, match="deleted or moved"):
        move_during_write()
    assert count_rows(shutil.copy(tmp_path / "moved.db", tmp_path / "copy.db"), "events") == 2


def test_the_commits_in_a_deleted_wal_are_recovered(archive):
    Path(f"{archive.path}-wal").unlink()
    archive.close()
    assert count_rows(archive.path, "runs") == 1


def test_a_new_connection_does_not_create_the_file_again(archive):
    archive.path.unlink()
    with archive.read(), pytest.raises(LineError, match="deleted or moved"), archive.read():
        pass
    assert not archive.path.exists()


def test_a_file_that_another_service_creates_meanwhile_is_not_reported_as_moved(archive_url):
    path = Path(archive_url)
    with (
        contextlib.closing(SqliteReader(path, timeout_s=3)) as reader,
        Archive(path, create=True),
        reader.read() as connection,
    ):
        assert runs.list_run_ids(connection) == []
