import pytest

from linesim.archive.events import Event, EventCursor, append_events, get_cursor, read_event_page


@pytest.fixture
def connection(archive):
    """A transaction in which run `r1` has `run_started` and then the defect events 2 to 5."""
    with archive.write() as connection:
        append_events(connection, "r1", [Event("defect", defect_id) for defect_id in "aabc"])
        yield connection


def list_numbers(page):
    return [number for number, _ in page.events]


def test_pages_return_each_event_once(connection):
    first = read_event_page(connection, "r1", EventCursor(), limit=3)
    second = read_event_page(connection, "r1", first.cursor, limit=3)
    assert (list_numbers(first), first.defect_ids) == ([1, 2, 3], ["a"])
    assert list_numbers(second) == [4, 5]
    assert read_event_page(connection, "r1", second.cursor, limit=3) == ([], [], second.cursor)


def test_max_backlog_skips_older_events(connection):
    page = read_event_page(connection, "r1", EventCursor(), limit=9, max_backlog=2)
    assert list_numbers(page) == [4, 5]


def test_reused_event_numbers_are_read_again_after_a_restore(connection):
    cursor = get_cursor(connection, "r1", 5)
    connection.exec_driver_sql("DELETE FROM events WHERE number > 3")
    append_events(connection, "r1", [Event("command")] * 3)
    assert list_numbers(read_event_page(connection, "r1", cursor, limit=9)) == [4, 5, 6]
