"""The `runs` table: starting, ending and loading runs."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import msgspec
from sqlalchemy import Connection, bindparam, select

from linesim.archive import alarms, classes, coverage
from linesim.archive.events import Event, append_events
from linesim.archive.schema import runs
from linesim.config.settings import Settings
from linesim.domain.records import GapCause, LineRange, RunEnd, View
from linesim.errors import NotFoundError
from linesim.timeline.measured import MeasuredTimeline, Motion
from linesim.timeline.motion import BaseTimeline, Timeline

_SELECT_TIMELINE_STATE = select(runs.c.commands, runs.c.motion).where(
    runs.c.id == bindparam("run_id")
)
_UPDATE_RUN = runs.update().where(runs.c.id == bindparam("run_id"))
_REOPEN_RUN = (
    runs.update()
    .where(runs.c.id == bindparam("run_id"), runs.c.end_line < bindparam("committed_line"))
    .values(end_line=None, duration_s=None)
)


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    started: datetime
    clock_start_s: float
    settings: Settings
    timeline: BaseTimeline
    view: View
    end_line: int | None
    duration_s: float | None
    scored_line: int
    score: dict[str, int]
    command_count: int
    pruned_line: int = 0
    """Retention has deleted defects that end at or before this scan line."""

    @property
    def is_scored(self) -> bool:
        """Whether it has a ground truth. For image files, that is known after the first score."""
        return self.settings.simulated or self.scored_line > 0


def start_run(
    connection: Connection, run_id: str, settings: Settings, started: datetime, clock_start_s: float
) -> None:
    """Store a new run; idempotent. `clock_start_s` is the time `started` on the line's clock."""
    if has_run(connection, run_id):
        return
    settings_json = settings.model_dump(mode="json")
    connection.execute(
        runs.insert().values(
            id=run_id,
            line=settings.line.name,
            started=started,
            clock_start_s=clock_start_s,
            simulated=settings.simulated,
            pixel_mm=settings.camera.pixel_mm,
            timeline=settings_json.pop("timeline"),
            settings=settings_json,
            motion=_encode_motion(Motion()) if settings.has_encoder else None,
            classes=[],
            view=[0, 0, 0],
            scored_line=0,
            score={},
        )
    )
    append_events(connection, run_id, [Event("run_started")])


def end_run(connection: Connection, run_id: str, end: RunEnd) -> list[LineRange]:
    """End a run if it is open, and return the `lost` gap that completes its coverage, if any."""
    update = runs.update().where(runs.c.id == run_id, runs.c.end_line.is_(None))
    if not connection.execute(update.values(end_line=end.line, duration_s=end.duration_s)).rowcount:
        return []
    alarms.close_alarms(connection, run_id, coverage.read_end_line(connection, run_id))
    gaps = coverage.extend_coverage(connection, run_id, [LineRange(0, end.line, GapCause.LOST)])
    append_events(connection, run_id, [Event("run_ended", detail={"end_line": end.line})])
    return gaps


def reopen_if_continued(connection: Connection, run_id: str, committed_line: int) -> None:
    """Reopen the run if it ended before `committed_line`.

    A line on another host can close a run as abandoned while that run is still live.
    """
    connection.execute(_REOPEN_RUN, {"run_id": run_id, "committed_line": committed_line})


def has_run(connection: Connection, run_id: str) -> bool:
    return connection.scalar(select(runs.c.id).where(runs.c.id == run_id)) is not None


def has_ended(connection: Connection, run_id: str) -> bool:
    return connection.scalar(select(runs.c.end_line).where(runs.c.id == run_id)) is not None


def load_run(connection: Connection, run_id: str) -> Run:
    row = connection.execute(select(runs).where(runs.c.id == run_id)).first()
    if row is None:
        raise NotFoundError(
            f"the archive has no run {run_id}; `linesim export` shows each defect's run"
        )
    settings = Settings.model_validate(row.settings | {"timeline": row.timeline})
    return Run(
        row.id,
        row.started.replace(tzinfo=UTC),
        row.clock_start_s,
        settings,
        Timeline(settings)
        if row.motion is None
        else MeasuredTimeline(settings, _decode_motion(row.motion)),
        View(*row.view),
        row.end_line,
        row.duration_s,
        row.scored_line,
        row.score,
        row.commands,
        row.pruned_line,
    )


def refresh_run(connection: Connection, run: Run) -> Run:
    """Return `run` with its current timeline, which is the same object if that is unchanged."""
    row = connection.execute(_SELECT_TIMELINE_STATE, {"run_id": run.id}).first()
    if row is None or row.commands != run.command_count:
        return load_run(connection, run.id)
    return run if row.motion is None else _replace_motion(run, _decode_motion(row.motion))


def store_motion(connection: Connection, run: Run, motion: Motion) -> Run:
    """Store `motion` as the measured motion of `run`, and return the run with it."""
    if (updated := _replace_motion(run, motion)) is not run:
        connection.execute(_UPDATE_RUN, {"run_id": run.id, "motion": _encode_motion(motion)})
    return updated


def _replace_motion(run: Run, motion: Motion) -> Run:
    if isinstance(run.timeline, MeasuredTimeline) and run.timeline.motion == motion:
        return run
    return replace(run, timeline=MeasuredTimeline(run.settings, motion))


def _encode_motion(motion: Motion) -> str:
    return msgspec.json.encode(motion).decode()


def _decode_motion(text: str) -> Motion:
    return msgspec.json.decode(text, type=Motion)


def add_command(connection: Connection, run_id: str, settings: Settings) -> None:
    """Store the timeline of `settings`, whose last event is the new command."""
    timeline = settings.model_dump(mode="json")["timeline"]
    connection.execute(
        runs.update()
        .where(runs.c.id == run_id)
        .values(timeline=timeline, commands=runs.c.commands + 1)
    )
    append_events(connection, run_id, [Event("command", detail=timeline[-1])])


def restore_timeline(connection: Connection, run: Run) -> None:
    """Store the timeline of `run`, unless the archive has one with as many commands."""
    timeline = run.settings.model_dump(mode="json")["timeline"]
    outdated = runs.update().where(runs.c.id == run.id, runs.c.commands < run.command_count)
    connection.execute(outdated.values(timeline=timeline, commands=run.command_count))


def record_pruning(connection: Connection, run_id: str, pruned_line: int) -> None:
    """Advance the run's `pruned_line`. A defect whose label was removed may be far behind it."""
    update = runs.update().where(runs.c.id == run_id, runs.c.pruned_line < pruned_line)
    connection.execute(update.values(pruned_line=pruned_line))


def list_run_ids(connection: Connection, line_name: str | None = None) -> list[str]:
    """Return the run ids of line `line_name`, or of all lines, oldest first."""
    query = select(runs.c.id).order_by(runs.c.started)
    return list(connection.scalars(query.where(runs.c.line == line_name) if line_name else query))


def list_open_ids(connection: Connection, line_name: str) -> list[str]:
    query = select(runs.c.id).where(runs.c.line == line_name, runs.c.end_line.is_(None))
    return list(connection.scalars(query))


def list_pixel_sizes_mm(connection: Connection, run_id: str | None) -> list[float]:
    """Return the distinct pixel sizes of run `run_id`, or of all runs if it is None."""
    query = select(runs.c.pixel_mm).distinct()
    return list(connection.scalars(query.where(runs.c.id == run_id) if run_id else query))


def read_run_classes(connection: Connection, run_id: str) -> list[str]:
    """Return the classes that the run's classifier can predict."""
    names = connection.scalar(select(runs.c.classes).where(runs.c.id == run_id))
    return classes.remove_retired_names(connection, names or ())
