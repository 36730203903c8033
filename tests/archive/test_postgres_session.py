import os
import signal
from datetime import UTC, datetime

import pytest
from sqlalchemy import make_url

from linesim.archive import postgres_session, runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive
from linesim.errors import InputError
from tests.helpers.builders import load_paper_settings

pytestmark = pytest.mark.parametrize("archive_url", ["postgres"], indirect=True)


def query_scalar(archive, sql):
    with archive.read() as connection:
        return connection.exec_driver_sql(sql).scalar()


@pytest.mark.parametrize(
    "environment",
    [
        {"PGTZ": "America/Los_Angeles", "PGDATESTYLE": "SQL, DMY"},
        {"PGOPTIONS": "-c timezone=America/Los_Angeles -c datestyle=German"},
    ],
)
def test_timestamps_are_utc_in_any_environment(archive_url, monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with Archive(archive_url, create=True) as archive:
        with archive.write() as connection:
            runs.start_run(
                connection, "r1", load_paper_settings(), datetime(2027, 1, 2, 3, tzinfo=UTC), 0
            )
        assert query_scalar(archive, "SELECT started::text FROM runs") == "2027-01-02 03:00:00"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("search_path", "x,public", "x,public"),
        ("synchronous_commit", "off", "on"),
        ("synchronous_commit", "remote_apply", "remote_apply"),
        ("statement_timeout", "0", "1min"),
        ("statement_timeout", "5min", "5min"),
    ],
)
def test_url_options_are_kept_unless_unsafe(archive, archive_url, name, value, expected):
    with Archive(f"{archive_url}?options=-c{name}%3D{value}") as configured:
        assert query_scalar(configured, f"SHOW {name}") == expected


def test_a_role_with_only_select_reads_and_cannot_write(archive, archive_url):
    with archive.write() as connection:
        connection.exec_driver_sql("CREATE ROLE viewer LOGIN PASSWORD 'viewer'")
        connection.exec_driver_sql("GRANT SELECT ON ALL TABLES IN SCHEMA public TO viewer")
    url = make_url(archive_url).set(username="viewer", password="viewer")
    with Archive(url.render_as_string(hide_password=False)) as reader:
        assert query_scalar(reader, "SELECT id FROM runs") == "r1"
        with pytest.raises(InputError, match=r"cannot write to archive .*permission denied"):
            reader.check_writable()


def test_a_suspended_server_process_times_out(archive, archive_url, monkeypatch):
    monkeypatch.setattr(postgres_session, "STATEMENT_TIMEOUT_S", 1.0)
    monkeypatch.setattr(postgres_session, "_RESPONSE_MARGIN_S", 2.0)
    with Archive(archive_url) as reader:
        with reader.read() as connection:
            pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            os.kill(pid, signal.SIGSTOP)
            try:
                with pytest.raises(UNAVAILABLE_ERRORS, match="did not respond"):
                    connection.exec_driver_sql("SELECT 1")
            finally:
                os.kill(pid, signal.SIGCONT)
        assert query_scalar(reader, "SELECT pg_backend_pid()") != pid
