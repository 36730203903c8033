import io
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from rich.console import Console
from sqlalchemy.exc import OperationalError

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.cli.watchers import LiveWatcher
from tests.helpers.builders import load_paper_settings


@pytest.fixture
def archive(tmp_path):
    with Archive(str(tmp_path / "a.db"), create=True) as archive:
        with archive.write() as connection:
            runs.start_run(connection, "r1", load_paper_settings(), datetime.now(UTC), 0.0)
        yield archive


@pytest.fixture
def render_view(archive, monkeypatch):
    """A function that ticks the watcher at `elapsed_s` and returns the new terminal output."""
    monkeypatch.setenv("TERM", "xterm")
    terminal = io.StringIO()
    watcher = LiveWatcher(Console(file=terminal, force_terminal=True, force_interactive=True))

    def render_view(elapsed_s):
        start_offset = terminal.tell()
        run = SimpleNamespace(id="r1", elapsed_s=elapsed_s)
        watcher.on_tick(SimpleNamespace(archive=archive, run=run))
        return terminal.getvalue()[start_offset:]

    yield render_view
    watcher.close()


def test_live_view_refreshes_once_per_second_and_shows_a_speed_command(archive, render_view):
    assert " 40 m/s" in render_view(0.1)
    assert not render_view(0.9)
    with archive.write() as connection:
        slower_settings = load_paper_settings(
            timeline=[{"event": "speed", "at_s": 1, "speed_m_s": 7}]
        )
        runs.add_command(connection, "r1", slower_settings)
    assert " 7 m/s" in render_view(1.1)


def test_live_view_recovers_after_the_archive_was_unavailable(archive, render_view, monkeypatch):
    def raise_connection_error():
        raise OperationalError(None, None, ConnectionError())

    with monkeypatch.context() as patch:
        patch.setattr(archive, "read", raise_connection_error)
        assert not render_view(0.1)
    assert " 40 m/s" in render_view(1.1)
