import contextlib
import tempfile

import pytest

from linesim.analytics.table_cache import DefectTableCache
from linesim.archive import connectors, events, runs, schema
from linesim.archive.database import Archive
from linesim.archive.writer import BatchWriter
from linesim.connectors.feed import EventFeed
from linesim.connectors.records import count_defect_and_gap_events
from linesim.domain.records import Batch, RunEnd
from linesim.runtime.run_state import RunState, RunStore
from linesim.transport.runtime_directory import hold_lock
from tests.helpers.builders import create_defect, start_run
from tests.helpers.plant import TWO_REELS, commit_two_reels


@pytest.fixture
def archive(archive_url):
    """Three runs. The MQTT connector has a cursor at the start of `ended` and of `open`."""
    reel_changes = [{"event": "reel", "at_s": at_s} for at_s in range(10, 30)]
    with Archive(archive_url, create=True) as archive, tempfile.TemporaryDirectory() as directory:
        for run_id in ("ended", "open", "current"):
            start_run(archive, run_id, transport__folder=directory, timeline=reel_changes)
        with archive.write() as connection:
            runs.end_run(connection, "ended", RunEnd(2000, 1))
            connectors.save_cursors(connection, "mqtt", {"ended": 0, "open": 0})
        yield archive


def read_all_events(feed, run_id="current"):
    feed_events = [event for _ in range(9) for event in feed.read_events(run_id, 3)]
    assert feed.backlog == 0
    return feed_events


def read_ids(feed, run_id="current"):
    return [
        event.record["id"] + " end" * event.is_reel_end for event in read_all_events(feed, run_id)
    ]


def test_earlier_runs_are_read_first_even_if_they_never_ended(archive):
    feed = EventFeed(archive, "mqtt", "line-1")
    ended_ids = ["ended-reel-1", "ended-gap-0", "ended-reel-1 end"]
    assert read_ids(feed) == [*ended_ids, "open-reel-1", "current-reel-1"]
    with archive.write() as connection:  # as the next camera does
        runs.end_run(connection, "open", RunEnd(0, 0))
    assert read_ids(feed) == ["open-reel-1 end"]


def test_the_live_run_of_another_line_is_not_read(archive):
    with archive.read() as connection:
        settings = runs.load_run(connection, "open").settings
    RunStore(settings.transport.folder).save_run(RunState.from_settings(settings, "open"))
    with hold_lock(settings.transport.folder, "camera"):
        assert "open-reel-1" not in read_ids(EventFeed(archive, "mqtt", "line-1"))


def test_a_reel_that_starts_in_the_lost_end_of_a_run_is_reported(archive):
    start_run(archive, "a", **TWO_REELS)
    with archive.write() as connection:
        runs.end_run(connection, "a", RunEnd(30_000, 15))
    assert read_ids(EventFeed(archive, "opcua", "line-1"), "a") == [
        *("a-reel-1", "a-gap-0", "a-gap-20000"),
        *("a-reel-1 end", "a-reel-2", "a-reel-2 end"),
    ]


@pytest.mark.parametrize("is_last_commit", [False, True])
def test_each_reel_starts_and_ends_once_and_in_order(archive, is_last_commit):
    start_run(archive, "a", **TWO_REELS)
    commit_two_reels(archive, has_ended=is_last_commit)
    with archive.write() as connection:
        runs.end_run(connection, "a", RunEnd(30_000, 15))
    ids = read_ids(EventFeed(archive, "opcua", "line-1"), "a")
    expected = ["a-reel-1", "a-reel-1 end", "a-reel-2", "a-reel-2 end"]
    assert [key for key in ids if "reel" in key] == expected


def test_the_count_of_numbered_events_includes_each_part_of_a_split_gap(archive):
    start_run(archive, "a", **TWO_REELS)
    commit_two_reels(archive)
    with archive.read() as connection:
        last_number = events.read_last_number(connection, "a")
        assert count_defect_and_gap_events(connection, "a", last_number) == 3 + 2


def test_an_error_at_the_end_of_the_transaction_loses_no_events(archive, monkeypatch):
    feed, open_transaction = EventFeed(archive, "mqtt", "line-1"), archive.read

    @contextlib.contextmanager
    def fail_on_exit():
        with open_transaction() as connection:
            yield connection
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(archive, "read", fail_on_exit)
        with pytest.raises(ConnectionError):
            feed.read_events(None, 9)
    assert len(feed.read_events(None, 9)) == 3


def append_reels(archive, reel_numbers):
    reels = [
        events.Event("reel", None, {"reel": reel, "first_line": reel}) for reel in reel_numbers
    ]
    with archive.write() as connection:
        events.append_events(connection, "current", reels)


def delete_events_after(archive, number):
    """Truncate the event log, as restoring a backup does."""
    log = schema.events
    with archive.write() as connection:
        connection.execute(log.delete().where(log.c.run == "current", log.c.number > number))


def read_reels(feed):
    return [
        event.record["reel"]
        for event in read_all_events(feed)
        if event.run.id == "current" and event.is_new
    ]


@pytest.mark.parametrize("new_event_count", [0, 1, 3, 6])
def test_after_a_restore_every_new_event_is_read(archive, new_event_count):
    feed = EventFeed(archive, "mqtt", "line-1")
    append_reels(archive, [2, 3, 4, 5])
    assert read_reels(feed) == [1, 2, 3, 4, 5]
    delete_events_after(archive, 2)
    append_reels(archive, expected := list(range(10, 10 + new_event_count)))
    assert read_reels(feed) == expected


def test_a_stored_cursor_beyond_the_log_restarts_from_the_first_event(archive):
    append_reels(archive, [2])
    with archive.write() as connection:
        connectors.save_cursors(connection, "mqtt", {"current": 50})
    assert read_reels(EventFeed(archive, "mqtt", "line-1")) == [1, 2]


def test_a_run_that_is_missing_after_a_restore_is_dropped(archive):
    feed = EventFeed(archive, "modbus", "line-1")
    feed_events = feed.read_events("current", 9)
    delete_events_after(archive, 0)
    with archive.write() as connection:
        connection.execute(schema.runs.delete().where(schema.runs.c.id == "current"))
    assert (
        len(feed_events),
        feed.read_events("current", 9),
        feed.get_cursors_before(feed_events),
    ) == (1, [], {})


def test_the_defect_table_cache_reloads_after_a_restore(archive):
    def commit_defects(detector, lines):
        defects = tuple(map(create_defect, lines))
        batch = Batch(detector=detector, number=0, run="current", defects=defects)
        BatchWriter(archive, lambda: 0).commit_batches([batch])

    cache = DefectTableCache(archive, "current")
    commit_defects("first", [10, 20])
    assert len(cache.read_table()) == 2
    delete_events_after(archive, 1)
    with archive.write() as connection:
        connection.execute(schema.samples.delete())
        connection.execute(schema.defects.delete())
    commit_defects("second", [1, 2, 3, 4, 5])
    assert len(cache.read_table()) == 5
