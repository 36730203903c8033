import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from linesim.archive import backends, schema
from linesim.archive.database import Archive, wait_for_archive
from linesim.errors import InputError


def connect_directly(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def test_the_migrations_build_the_schema(archive):
    with archive.read() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []


@pytest.mark.parametrize("archive_url", ["postgres"], indirect=True)
def test_several_lines_create_a_shared_archive_at_once(archive_url):
    def read_revisions(url):
        with wait_for_archive(url) as archive, archive.read() as connection:
            return connection.exec_driver_sql(f"SELECT * FROM {schema.VERSION_TABLE}").all()

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(read_revisions, [archive_url] * 8)) == [[(schema.REVISION,)]] * 8


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
def test_sqlite_is_durable(archive):
    with archive.read() as connection:
        pragmas = ("journal_mode", "synchronous", "auto_vacuum")
        values = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in pragmas]
    assert values == ["wal", 2, 2]


def test_foreign_database_is_rejected_and_unmodified(tmp_path):
    path = tmp_path / "other.db"
    with connect_directly(path) as other:
        other.execute("CREATE TABLE defects (x)")
    original_bytes = path.read_bytes()
    with pytest.raises(InputError, match="another program's database"):
        Archive(str(path), create=True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (original_bytes, [path])


def test_non_database_file_is_rejected(tmp_path):
    (tmp_path / "notes").write_text("minutes of the meeting" * 50)
    with pytest.raises(InputError, match="not a database"):
        Archive(str(tmp_path / "notes"), create=True)


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
def test_locked_archive_opens_but_is_not_writable(archive, monkeypatch):
    monkeypatch.setattr(backends, "LOCK_TIMEOUT_S", 0.05)
    with connect_directly(archive.path) as other:
        other.execute("BEGIN IMMEDIATE")
        reopened = Archive(f"sqlite:///{archive.path}", create=True)
        with reopened, pytest.raises(InputError, match="has it locked"):
            reopened.check_writable()


def test_newer_archive_is_rejected(archive, archive_url):
    with archive.write() as connection:
        connection.exec_driver_sql("UPDATE linesim_version SET version_num = '999'")
    with pytest.raises(InputError, match="newer linesim"):
        Archive(archive_url)


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("mysql://user:secret@localhost/plant", "cannot archive to mysql"),
        ("postgresql://mill:secret@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://mill@127.0.0.1:{port}/postgres?password=secret", "authentication failed"),
        ("postgresql://mill:a@secret@127.0.0.1:{port}/postgres", "has an @"),
        ("postgresql://mill:secret@127.0.0.1:port/postgres", "cannot read"),
    ],
)
def test_error_message_omits_the_url_password(cli, postgres, url, expected_message):
    message = cli.read_input_error("export", "--archive", url.format(port=postgres.port))
    assert (expected_message in message, "secret" in message) == (True, False)
