"""Converts the entries of a run's event log to the records that the plant receives."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from linesim.analytics.reels import read_reel_ranges
from linesim.archive import events, runs
from linesim.archive.database import Connection
from linesim.archive.export import Record, build_interval_records
from linesim.domain.causes import DESCRIPTIONS
from linesim.domain.records import AlarmCause
from linesim.timeline.reels import ReelStart, split_by_reel


class FeedEvent(NamedTuple):
    run: runs.Run
    number: int
    """The sequence number in the run's event log. One entry can give several feed events."""
    kind: str
    """`defect`, `gap`, `alarm` or `reel`."""
    record: Record
    is_new: bool = True
    """False for a later revision, such as an alarm's or a reel's end, and an `included` defect."""

    @property
    def is_reel_end(self) -> bool:
        return self.kind == "reel" and not self.is_new


def convert_event(
    connection: Connection,
    run: runs.Run,
    number: int,
    event: events.Event,
    defects: Mapping[str, Record],
) -> Iterator[FeedEvent]:
    """Yield nothing for other kinds of event, and for a defect that is not in `defects`."""
    detail: Mapping[str, Any] = event.detail or {}

    def build_event(kind: str, record: Record, is_new: bool = True) -> FeedEvent:
        line_name, simulated = run.settings.line.name, run.settings.simulated
        run_fields = {"line": line_name, "run": run.id, "simulated": simulated}
        return FeedEvent(run, number, kind, {**record, **run_fields}, is_new)

    def build_reel_event(reel_number: int, finished: bool) -> FeedEvent:
        record = _build_reel_record(run, run.timeline.reels[reel_number - 1], finished)
        return build_event("reel", record, is_new=not finished)

    if event.kind in events.DEFECT_EVENT_KINDS and event.defect and event.defect in defects:
        is_new = event.kind == "defect" and not detail["revision"]
        yield build_event("defect", defects[event.defect], is_new)
    elif event.kind == "gap":
        for record in _build_gap_records(run, detail):
            yield build_event("gap", record)
    elif event.kind == "alarm":
        yield build_event("alarm", _build_alarm_record(run, detail), detail["active"])
    elif event.kind == "run_started":
        yield build_reel_event(1, finished=False)
    elif event.kind == "reel" and not _follows_run_end(connection, run.id, number, detail):
        # It is logged once the coverage has passed it, so every earlier defect is archived.
        yield build_reel_event(detail["reel"] - 1, finished=True)
        yield build_reel_event(detail["reel"], finished=False)
    elif event.kind == "run_ended":
        reel_numbers = _list_unfinished_reels(connection, run.id, number)
        for reel_number in reel_numbers:
            if reel_number > reel_numbers.start:
                yield build_reel_event(reel_number, finished=False)
            yield build_reel_event(reel_number, finished=True)


def count_defect_and_gap_events(connection: Connection, run_id: str, max_number: int) -> int:
    """Count the feed events of defects and gaps up to log entry `max_number`."""
    if not max_number:
        return 0
    reels = runs.load_run(connection, run_id).timeline.reels
    gap_count = sum(
        len(list(split_by_reel(reels, range(gap["first_line"], gap["end_line"]))))
        for gap in events.read_event_details(connection, run_id, "gap", max_number)
    )
    return gap_count + events.count_events(
        connection, run_id, events.DEFECT_EVENT_KINDS, max_number
    )


def _list_unfinished_reels(connection: Connection, run_id: str, end_number: int) -> range:
    """Return the reels that the `run_ended` entry `end_number` finishes.

    A reel change in the last commit is logged after that entry, and one in the `lost` gap at the
    end of a failed run is not logged at all.
    """
    if (run := runs.load_run(connection, run_id)).end_line is None:  # it has been reopened
        return range(0)
    changes = events.read_event_details(connection, run_id, "reel", end_number)
    return range(changes[-1]["reel"] if changes else 1, len(read_reel_ranges(connection, run)) + 1)


def _follows_run_end(connection: Connection, run_id: str, number: int, change: Record) -> bool:
    """Return whether `_list_unfinished_reels` has covered the reel change at entry `number`."""
    window = change["reel"]  # only earlier reel changes can lie between the two entries
    return any(
        kind == "run_ended" and detail and detail["end_line"] > change["first_line"]
        for _, (kind, _, detail) in events.read_events_after(
            connection, run_id, number - window, min(window, number)
        )
    )


def _build_gap_records(run: runs.Run, gap: Record) -> list[Record]:
    """Return a record for each reel that `gap` is on."""
    cause = gap["gap_cause"]
    return [
        {
            "id": f"{run.id}-gap-{part['first_line']}",
            "revision": 0,
            "description": DESCRIPTIONS[cause],
            **part,
        }
        for part in build_interval_records(run, gap["first_line"], gap["end_line"], cause)
    ]


def _build_alarm_record(run: runs.Run, alarm: Record) -> Record:
    """Revision 0 is the start, and revision 1 the end. Both have the reel on which it started."""
    cause, first_line, end_line = AlarmCause(alarm["cause"]), alarm["first_line"], alarm["end_line"]
    reel = run.timeline.find_reel(first_line)
    return {
        "id": f"{run.id}-alarm-{cause}-{first_line}",
        "revision": 0 if alarm["active"] else 1,
        "cause": str(cause),
        "description": DESCRIPTIONS[cause],
        "from_m": _convert_to_m(run, first_line),
        "to_m": _convert_to_m(run, end_line),
        "length_m": _convert_to_m(run, end_line - first_line),
        "active": alarm["active"],
        "reduces_sensitivity": cause.reduces_sensitivity,
        "reel": reel.number,
        **reel.identifiers,
    }


def _build_reel_record(run: runs.Run, reel: ReelStart, finished: bool) -> Record:
    """Revision 0 is the start, and revision 1 the end, to which `ReelEndQueue` adds the totals."""
    return {
        "id": f"{run.id}-reel-{reel.number}",
        "revision": int(finished),
        "finished": finished,
        "reel": reel.number,
        **reel.identifiers,
        "from_m": _convert_to_m(run, reel.first_line),
    }


def _convert_to_m(run: runs.Run, line_count: int) -> float:
    return round(run.settings.camera.lines_to_m(line_count), 7)
