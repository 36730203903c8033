"""Reads the current value of every tag."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Executor
from enum import Enum, auto
from typing import Any

from linesim.archive import coverage, events, export, queries, runs
from linesim.archive.database import Archive, Connection
from linesim.archive.events import EventCursor, get_cursor, rewind_cursor
from linesim.config.events import Grade
from linesim.config.points import FLAG_BITS, TAGS
from linesim.connectors.reel_totals import TotalsRequest
from linesim.domain.causes import format_cause
from linesim.runtime.line_client import LineClient
from linesim.runtime.status import read_run_status
from linesim.timeline.motion import select_events
from linesim.timeline.reels import IDENTIFIER_FIELDS
from linesim.util.timing import read_clock

type TagValues = dict[str, Any]

_STATUS_TAGS = ("run", "simulated", "speed_m_s", "position_m", "reel", "gaps_m")
_CONNECTOR_TAGS = ("heartbeat", "alarm", "alarm_text")  # they describe a failure, so never stale
_CAMERA_TAGS = (
    *("run", "simulated", "running", "speed_m_s", "position_m", "reel", "reel_position_m"),
    *("grade", "grade_number", *IDENTIFIER_FIELDS),
)
"""The tags that depend only on the camera, unless an encoder measures the web's motion."""
_LAST_REEL_FIELDS = {
    "last_reel": "reel",
    "last_reel_id": "reel_id",
    **{
        f"last_reel_{field}": field
        for field in (
            *("order_id", "recipe", "length_m", "gaps_m", "defects", "grade", "grade_number"),
        )
    },
}
_TROUBLE_TEXTS = {"camera": "delivers no scan lines"}
_STARTUP_GRACE_S = 3.0  # every service sends its status within this time
_ALARM_PREFIXES = {"uninspected": "web is going uninspected", "degraded": "defects may be missed"}


class Quality(Enum):
    GOOD = auto()
    STALE = auto()
    """The value's source has failed or is behind, so it may be outdated."""
    MISSING = auto()
    """No run has been read yet."""


class TagReader:
    def __init__(self, archive: Archive, line_client: LineClient, executor: Executor) -> None:
        """`executor` computes the totals of the last reel."""
        self._archive, self._line_client, self._executor = archive, line_client, executor
        self._start_s = read_clock()
        self._defects_by_reel = Counter[int]()
        self._count_cursors: dict[str, EventCursor] = {}  # of the one run in `_defects_by_reel`
        self._last_defect_id: str | None = None
        self._last_reel_key: tuple[str, int] | None = None  # its run ID and number
        self._totals_request: TotalsRequest | None = None
        self._values = _create_initial_values()
        self._stale_names = set[str]()

    @property
    def is_awaiting_totals(self) -> bool:
        """Whether a reel has finished that the `last_reel*` tags do not show yet."""
        return self._totals_request is not None

    def get_quality(self, name: str) -> Quality:
        if name not in TAGS or name in _CONNECTOR_TAGS:
            return Quality.GOOD
        if not self._values["run"]:
            return Quality.MISSING
        return Quality.STALE if name in self._stale_names else Quality.GOOD

    def read_values(self) -> TagValues:
        status = read_run_status(self._archive, self._line_client.run_id, self._line_client)
        is_past_startup = read_clock() > self._start_s + _STARTUP_GRACE_S
        services = status["services"]
        down_names = [item["name"] for item in services if is_past_startup and not item["up"]]
        alarms = [f"the {name} is down" for name in down_names]
        alarms += [
            f"the {item['name']} {_TROUBLE_TEXTS.get(item['name'], 'cannot write')}"
            for item in services
            if item["trouble"]
        ]
        if "run" in status:
            with self._archive.read() as connection:
                run = runs.load_run(connection, status["run"])
                self._values |= self._read_run_values(connection, run, status)
            is_behind = status["live"] and (alarms or status["lagging"])
            is_motion_known = "camera" not in down_names and not run.settings.has_encoder
            current_names = _CAMERA_TAGS if is_motion_known else ()
            self._stale_names = TAGS.keys() - current_names if is_behind else set()
            alarms += [
                f"{prefix}: {format_cause(condition['cause'])}"
                for condition in status["conditions"]
                if (prefix := _ALARM_PREFIXES.get(condition["effect"]))
            ]
            if status["lagging"]:
                alarms.append(f"the archive is {status['lag_m']:.0f} m behind the web")
        return self._add_connector_values(", ".join(alarms))

    def get_last_values(self) -> TagValues:
        """Return the values last read, for a time when the archive cannot be read."""
        self._stale_names = set(TAGS)
        return self._add_connector_values("the archive cannot be read")

    def _add_connector_values(self, alarm_text: str) -> TagValues:
        heartbeat = int(read_clock() - self._start_s)
        return self._values | {
            "heartbeat": heartbeat,
            "alarm": bool(alarm_text),
            "alarm_text": alarm_text,
        }

    def _read_run_values(
        self, connection: Connection, run: runs.Run, status: Mapping[str, Any]
    ) -> TagValues:
        self._apply_events(connection, run.id)
        current_line = status["position_m"] * 1000 / run.settings.camera.pixel_mm
        grade_changes = [
            event
            for event in select_events(run.settings, Grade)
            if run.timeline.count_lines_at(event.at_s) <= current_line
        ]
        causes = [condition["cause"] for condition in status["conditions"]]
        return {
            **{name: status[name] for name in _STATUS_TAGS},
            **{name: status[name] or "" for name in IDENTIFIER_FIELDS},
            "running": status["speed_m_s"] > 0,
            "active_causes": ",".join(causes),
            **{
                tag: sum(1 << bit for bit, cause in enumerate(bit_causes) if cause in causes)
                for tag, bit_causes in FLAG_BITS.items()
            },
            "reel_position_m": status["reel_md_m"],
            "web_width_mm": (run.view.right_px - run.view.left_px) * run.settings.camera.pixel_mm,
            "defects": self._defects_by_reel.total(),
            "reel_defects": self._defects_by_reel[status["reel"]],
            "grade_number": len(grade_changes) + 1,
            "grade": (grade_changes and grade_changes[-1].name)
            or f"grade {len(grade_changes) + 1}",
            **self._read_last_defect_values(connection, run.id),
            **self._read_last_reel_values(connection, run),
        }

    def _read_last_reel_values(self, connection: Connection, run: runs.Run) -> TagValues:
        """Return the `last_reel*` tags if they change, which they do all at once."""
        covered_line = coverage.read_end_line(connection, run.id)
        reel = sum(line < covered_line for line in run.timeline.reel_start_lines[1:])
        reel += run.end_line is not None
        if (run.id, reel) != self._last_reel_key:
            self._last_reel_key, self._totals_request = (run.id, reel), None
            if not reel:
                return _create_initial_values(prefix="last_reel")
            self._totals_request = TotalsRequest(self._executor, self._archive, run, reel)
        if not self._totals_request or (totals := self._totals_request.poll_totals()) is None:
            return {}
        self._totals_request = None
        return {
            name: totals.get(field) or TAGS[name].value_type()
            for name, field in _LAST_REEL_FIELDS.items()
        }

    def _read_last_defect_values(self, connection: Connection, run_id: str) -> TagValues:
        """Return the `last_defect_*` tags that may have changed."""
        records = export.read_defect_records(connection, [self._last_defect_id or ""])
        if not records:
            return {}
        (defect,) = records
        if defect["ignored"]:  # it has been labeled since it was read
            self._last_defect_id = queries.read_last_defect_id(connection, run_id)
            cleared = _create_initial_values(prefix="last_defect_")
            return cleared | self._read_last_defect_values(connection, run_id)
        return {
            **{f"last_defect_{key}": defect[key] for key in ("id", "class", "md_m", "cd_mm")},
            **{f"last_defect_{key}": defect.get(key) or "" for key in IDENTIFIER_FIELDS},
            "last_defect_size_mm": max(defect["length_mm"], defect["width_mm"]),
        }

    def _apply_events(self, connection: Connection, run_id: str) -> None:
        """Update the counts and the last defect. Start over in a new run or after a restore."""
        cursor = self._count_cursors.get(run_id)
        if cursor and rewind_cursor(connection, run_id, cursor) == cursor:
            self._defects_by_reel.update(
                queries.count_defects_by_reel(connection, run_id, cursor.number)
            )
            new_id = queries.read_last_defect_id(connection, run_id, cursor.number)
            self._last_defect_id = new_id or self._last_defect_id
        else:
            self._last_defect_id = queries.read_last_defect_id(connection, run_id)
            self._defects_by_reel = Counter(queries.count_defects_by_reel(connection, run_id, None))
        self._count_cursors = {
            run_id: get_cursor(connection, run_id, events.read_last_number(connection, run_id))
        }


def _create_initial_values(prefix: str = "") -> TagValues:
    """Return the zero value of each tag whose name starts with `prefix`."""
    return {name: point.value_type() for name, point in TAGS.items() if name.startswith(prefix)}
