"""Raises and ends the operator alarms of a running line.

At most one alarm of each kind and cause is active. It absorbs further occurrences, and ends after
`_HOLD_S` without one. The archive is written only when an alarm starts or ends, because a write by
this low-priority process delays the line's commits.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from linesim.archive import operator_alarms
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive, Connection
from linesim.archive.operator_alarms import Occurrence, OperatorAlarm, get_utc_time
from linesim.console.alarm_sources import RunScanner
from linesim.errors import NotFoundError
from linesim.runtime.line_client import LineClient

_HOLD_S = 10.0
_REOPEN_WINDOW = timedelta(minutes=5)  # in which a recurrence reopens an unacknowledged alarm

type _Key = tuple[str, str]


class AlarmMonitor:
    """Follows the runs of a line. After a restart, it resumes from the stored alarms."""

    def __init__(
        self, archive: Archive, line_client: LineClient, clock: Callable[[], float]
    ) -> None:
        self._archive, self._line_client, self._clock = archive, line_client, clock
        self._instances: dict[str, str | None] = {}
        self._tracker: _RunTracker | None = None

    def update_alarms(self, is_final: bool = False) -> None:
        """Process what has happened since the last call. A failure is retried by the next one."""
        now_s, run_id = self._clock(), self._line_client.run_id
        instances = self._line_client.get_service_instances()
        restarted = [
            name for name, value in instances.items() if self._instances.get(name, value) != value
        ]
        with contextlib.suppress(NotFoundError, *UNAVAILABLE_ERRORS):
            if self._tracker and self._tracker.run_id != run_id:
                previous, self._tracker = self._tracker, None
                previous.update_alarms(now_s, [], is_final=True)
            if run_id:
                self._tracker = self._tracker or _RunTracker(self._archive, run_id, now_s)
                self._tracker.update_alarms(now_s, restarted, is_final)
            self._instances = instances


class _RunTracker:
    def __init__(self, archive: Archive, run_id: str, now_s: float) -> None:
        self._archive, self.run_id = archive, run_id
        with archive.read() as connection:
            self._alarms = self._read_alarms(connection)
        """The latest alarm of each key. An active one's `end_line` is ahead of the stored one."""
        self._seen_s = dict.fromkeys(self._alarms, now_s)
        self._pending: dict[_Key, Occurrence] = {}
        """The occurrences that start an alarm, until they are stored."""
        first_line = max((alarm.end_line for alarm in self._alarms.values()), default=0)
        self._scanner = RunScanner(archive, run_id, first_line)

    def update_alarms(self, now_s: float, restarted_services: list[str], is_final: bool) -> None:
        for occurrence in self._scanner.find_occurrences(now_s):
            alarm = self._alarms.get(_get_key(occurrence))
            if alarm is None or occurrence.end_line > alarm.end_line:
                self._add_occurrence(occurrence, now_s)
        line = self._scanner.scanned_line
        for name in restarted_services:
            self._add_occurrence(
                Occurrence("restart", name, f"The {name} restarted", line, line), now_s
            )
        active = {key: alarm for key, alarm in self._alarms.items() if alarm.ended is None}
        changed = active.copy() if is_final else {}
        for key, alarm in active.items():
            if now_s - self._seen_s[key] >= _HOLD_S:
                changed[key] = replace(alarm, ended=get_utc_time())
        if changed or self._pending:
            self._store_changes(changed)

    def _add_occurrence(self, occurrence: Occurrence, now_s: float) -> None:
        key = _get_key(occurrence)
        self._seen_s[key] = now_s
        if (alarm := self._alarms.get(key)) and alarm.ended is None:
            self._alarms[key] = replace(alarm, end_line=occurrence.end_line)
        else:
            first = self._pending.get(key, occurrence)
            self._pending[key] = replace(first, end_line=occurrence.end_line)

    def _store_changes(self, changed: dict[_Key, OperatorAlarm]) -> None:
        with self._archive.write() as connection:
            for alarm in changed.values():
                operator_alarms.update_alarm(connection, alarm)
            stored = self._read_alarms(connection)  # with their current acknowledgements
            for key, occurrence in self._pending.items():
                if key in stored and (reopened := _reopen_alarm(stored[key], occurrence)):
                    operator_alarms.update_alarm(connection, reopened)
                else:
                    operator_alarms.insert_alarm(connection, self.run_id, occurrence)
            stored = self._read_alarms(connection)
        self._alarms |= changed | {key: stored[key] for key in self._pending}
        self._pending = {}

    def _read_alarms(self, connection: Connection) -> dict[_Key, OperatorAlarm]:
        alarms = operator_alarms.read_latest_alarms(connection, self.run_id)
        return {_get_key(alarm): alarm for alarm in alarms}


def _get_key(occurrence: Occurrence) -> _Key:
    return occurrence.kind, occurrence.cause


def _reopen_alarm(alarm: OperatorAlarm, occurrence: Occurrence) -> OperatorAlarm | None:
    """Return the ended `alarm` extended by `occurrence`, or None if that is a new alarm."""
    reopened = replace(alarm, end_line=occurrence.end_line, ended=None)
    if occurrence.first_line < alarm.end_line:  # the same range, on a slow or stopped web
        return reopened
    if alarm.ended and not alarm.acknowledged and get_utc_time() < alarm.ended + _REOPEN_WINDOW:
        return replace(reopened, occurrence_count=alarm.occurrence_count + 1)
    return None
