"""Routes that list and acknowledge the operator alarms."""

import functools
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from linesim.archive import coverage, operator_alarms, runs
from linesim.archive.operator_alarms import AlarmKind, OperatorAlarm
from linesim.console.context import ContextDependency

_MAX_ALARM_COUNT = 500

router = APIRouter(tags=["alarms"])

AlarmId = Annotated[int, Field(ge=1, lt=2**31)]
UtcTime = Annotated[datetime, AfterValidator(lambda time: time.replace(tzinfo=UTC))]


class AlarmRecord(BaseModel, use_attribute_docstrings=True):
    id: int
    run: str
    kind: AlarmKind
    cause: str
    """The cause of a gap or a camera alarm, the roll of a repeat, or the service that restarted."""
    description: str
    occurrence_count: int
    active: bool
    raised: UtcTime
    acknowledged: UtcTime | None
    reel: int
    """The reel on which it starts."""
    reel_from_m: float
    reel_to_m: float
    """Limited to the end of that reel."""
    from_m: float
    """In run meters, as is `to_m`."""
    to_m: float


class AlarmPage(BaseModel):
    alarms: list[AlarmRecord]
    total: int


class AlarmQuery(BaseModel, use_attribute_docstrings=True):
    model_config = ConfigDict(extra="forbid")

    acknowledged: bool | None = None
    before: AlarmId | None = None
    """Only alarms with a lower id. Pass the last id of a page to get the next page."""
    limit: int = Field(default=100, ge=1, le=_MAX_ALARM_COUNT)


class Acknowledgement(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ids: list[AlarmId] = Field(min_length=1, max_length=_MAX_ALARM_COUNT)


@router.get("/alarms", name="alarms")
def list_alarms(context: ContextDependency, query: Annotated[AlarmQuery, Query()]) -> AlarmPage:
    """List the alarms of all runs of the line, newest first."""
    current_run_id = context.get_current_run_id() or ""
    with context.archive.read() as connection:
        alarms, total = operator_alarms.read_line_alarms(
            connection, current_run_id, query.limit, query.acknowledged, query.before
        )
        load_run = functools.cache(functools.partial(runs.load_run, connection))
        records = []
        for alarm in alarms:
            run = load_run(alarm.run)
            is_active = not alarm.ended and run.end_line is None and run.id == current_run_id
            end_line = coverage.read_end_line(connection, run.id) if is_active else alarm.end_line
            records.append(_build_record(alarm, run, end_line, is_active))
    return AlarmPage(alarms=records, total=total)


@router.post("/alarms/acknowledge", name="acknowledge", status_code=204)
def acknowledge_alarms(context: ContextDependency, body: Acknowledgement) -> None:
    with context.archive.write() as connection:
        operator_alarms.acknowledge_alarms(connection, body.ids)


def _build_record(
    alarm: OperatorAlarm, run: runs.Run, end_line: int, is_active: bool
) -> AlarmRecord:
    lines_to_m = run.settings.camera.lines_to_m
    reel = run.timeline.find_reel(alarm.first_line)
    reel_end_line = min([end_line, *run.timeline.reel_start_lines[reel.number :]])
    return AlarmRecord(
        **asdict(alarm),
        active=is_active,
        reel=reel.number,
        reel_from_m=lines_to_m(alarm.first_line - reel.first_line),
        reel_to_m=lines_to_m(reel_end_line - reel.first_line),
        from_m=lines_to_m(alarm.first_line),
        to_m=lines_to_m(end_line),
    )
