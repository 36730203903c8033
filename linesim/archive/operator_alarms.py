"""The `operator_alarms` table: the alarms that the console lists until they are acknowledged."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Connection, func, select

from linesim.archive.paging import Query
from linesim.archive.schema import operator_alarms, runs
from linesim.errors import NotFoundError

type AlarmKind = Literal["gap", "camera", "storm", "repeat", "restart"]

_columns = operator_alarms.c
_IS_UNACKNOWLEDGED = _columns.acknowledged.is_(None)


@dataclass(frozen=True, slots=True)
class Occurrence:
    """An abnormal condition on the scan lines [`first_line`, `end_line`)."""

    kind: AlarmKind
    cause: str
    """A gap or alarm cause, a roll, a service, or empty."""
    description: str
    first_line: int
    end_line: int


@dataclass(frozen=True, slots=True)
class OperatorAlarm(Occurrence):
    """Consecutive occurrences of one kind and cause. Its times are naive, in UTC."""

    id: int
    run: str
    occurrence_count: int
    raised: datetime
    ended: datetime | None
    acknowledged: datetime | None


def get_utc_time() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def insert_alarm(connection: Connection, run_id: str, occurrence: Occurrence) -> None:
    values = asdict(occurrence) | {"run": run_id, "occurrence_count": 1, "raised": get_utc_time()}
    connection.execute(operator_alarms.insert().values(values))


def update_alarm(connection: Connection, alarm: OperatorAlarm) -> None:
    """Store the extent and the state of `alarm`, but never its acknowledgement."""
    values = {name: getattr(alarm, name) for name in ("end_line", "occurrence_count", "ended")}
    connection.execute(operator_alarms.update().where(_columns.id == alarm.id).values(values))


def acknowledge_alarms(connection: Connection, alarm_ids: Sequence[int]) -> None:
    """Acknowledge all of `alarm_ids`, or raise. An earlier acknowledgement keeps its time."""
    is_selected = _columns.id.in_(alarm_ids)
    if unknown_ids := {*alarm_ids} - {*connection.scalars(select(_columns.id).where(is_selected))}:
        raise NotFoundError(f"the archive has no alarm {min(unknown_ids)}")
    update = operator_alarms.update().where(is_selected, _IS_UNACKNOWLEDGED)
    connection.execute(update.values(acknowledged=get_utc_time()))


def read_latest_alarms(connection: Connection, run_id: str) -> list[OperatorAlarm]:
    """Return the run's latest alarm of each kind and cause."""
    latest_ids = select(func.max(_columns.id)).where(_columns.run == run_id)
    latest_ids = latest_ids.group_by(_columns.kind, _columns.cause).correlate(None)
    return _read_alarms(connection, select(operator_alarms).where(_columns.id.in_(latest_ids)))


def read_line_alarms(
    connection: Connection,
    run_id: str,
    limit: int,
    is_acknowledged: bool | None = None,
    before_id: int | None = None,
) -> tuple[list[OperatorAlarm], int]:
    """Return up to `limit` alarms of all runs of `run_id`'s line, newest first, and their total."""
    line_name = select(runs.c.line).where(runs.c.id == run_id).correlate(None).scalar_subquery()
    query = select(operator_alarms).join(runs).where(runs.c.line == line_name)
    if is_acknowledged is not None:
        query = query.where(~_IS_UNACKNOWLEDGED if is_acknowledged else _IS_UNACKNOWLEDGED)
    total = connection.scalar(select(func.count()).select_from(query.subquery())) or 0
    if before_id is not None:
        query = query.where(_columns.id < before_id)
    return _read_alarms(connection, query.order_by(_columns.id.desc()).limit(limit)), total


def _read_alarms(connection: Connection, query: Query) -> list[OperatorAlarm]:
    return [OperatorAlarm(**row) for row in connection.execute(query).mappings()]
