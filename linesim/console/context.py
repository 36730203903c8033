"""The state that the console's routes share."""

import contextlib
import functools
import threading
from collections import Counter
from typing import Annotated, Any

from fastapi import Depends, Request

from linesim.analytics.defect_table import DefectTable
from linesim.analytics.maps import REPEAT_SEARCH_LIMIT
from linesim.analytics.repeat_records import find_latest_repeats
from linesim.analytics.table_cache import DefectTableCache
from linesim.archive import changes, coverage, operator_alarms, runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive
from linesim.archive.export import Record
from linesim.config.settings import Settings
from linesim.console.search_cache import SearchCache
from linesim.console.shared_results import SharedResults
from linesim.errors import NotFoundError
from linesim.runtime.line_client import LineClient
from linesim.runtime.metrics import Metrics
from linesim.runtime.status import read_run_status
from linesim.util.progress import ProgressCallback, ignore_progress, track_progress

_EXPIRY_PERIODS = 5  # a series has ended after this many periods without a mark
# Each is just under the interval at which a page reads it, so a single page gets no old result.
_STATUS_MAX_AGE_S = 0.4
_LIVE_MAP_MAX_AGE_S = 0.9
_UNLISTED_ROLL = "unlisted"


class ConsoleContext:
    """`line_client` is None for a console that only browses an archive."""

    def __init__(
        self,
        archive: Archive,
        settings: Settings,
        metrics: Metrics,
        line_client: LineClient | None = None,
    ) -> None:
        self.archive = archive
        self.settings = settings
        self.metrics = metrics
        self.line_client = line_client
        self._repeating_marks = metrics.create_gauge(
            "repeating_marks", "Marks in the series that a roll is currently producing", "roll"
        )
        self.closing = threading.Event()
        self.search_cache = SearchCache(archive, self.closing)
        self._table_caches: dict[str, DefectTableCache] = {}
        self._shared_status = SharedResults[Record](_STATUS_MAX_AGE_S)
        self.live_maps = SharedResults[Any](_LIVE_MAP_MAX_AGE_S)
        self._preload_once = threading.Lock()  # acquired once and never released

    def preload_all(self, progress: ProgressCallback) -> None:
        """Load all runs now and the search index in the background, instead of on first use."""
        self._load_tables(progress)
        self.search_cache.start_refresh()

    def start_preload(self) -> None:
        """Load all runs in the background, so that the first defect query need not wait."""

        def preload_tables() -> None:
            with contextlib.suppress(*UNAVAILABLE_ERRORS):
                self._load_tables(ignore_progress)

        if self._preload_once.acquire(blocking=False):
            threading.Thread(target=preload_tables, name="console-preload", daemon=True).start()

    def _load_tables(self, progress: ProgressCallback) -> None:
        for run_id in track_progress(self.list_run_ids(), "Reading the runs", progress):
            if not self.closing.is_set():
                self.read_table(run_id)

    @functools.cached_property
    def defect_kinds(self) -> list[str]:
        """The kinds that the `plant` command accepts."""
        from linesim.simulator.defect_generator import load_defect_kinds  # loads Numba

        return (
            list(load_defect_kinds(self.settings))
            if self.line_client and self.settings.simulated
            else []
        )

    def list_run_ids(self) -> list[str]:
        """Return all run ids, newest first."""
        with self.archive.read() as connection:
            return runs.list_run_ids(connection)[::-1]

    def get_current_run_id(self) -> str | None:
        """Return the current or latest run of this console's line, or without one of any line."""
        if self.line_client and self.line_client.run_id:
            return self.line_client.run_id
        line_name = self.settings.line.name if self.line_client else None
        with self.archive.read() as connection:
            return next(reversed(runs.list_run_ids(connection, line_name)), None)

    def read_table(self, run_id: str | None) -> DefectTable:
        """Return the defect table of run `run_id`, or of the current run if it is None."""
        if (run_id := run_id or self.get_current_run_id()) is None:
            raise NotFoundError("the archive holds no run yet")
        if run_id not in self._table_caches:
            with self.archive.read() as connection:
                runs.load_run(connection, run_id)  # raises, so that no unknown id is cached
            self._table_caches.setdefault(run_id, DefectTableCache(self.archive, run_id))
        return self._table_caches[run_id].read_table()

    def read_status(self) -> Record:
        """Return the run's status, the line's alarms, and the last change to labels or classes."""
        run_id = self.get_current_run_id()
        status = read_run_status(self.archive, run_id, self.line_client)
        with self.archive.read() as connection:
            alarms, alarm_count = operator_alarms.read_line_alarms(
                connection, run_id or "", limit=1, is_acknowledged=False
            )
            return status | {
                "alarm_count": alarm_count,
                "latest_alarm": alarms[0].description if alarms else None,
                "last_change": changes.read_last_number(connection),
            }

    def read_shared_status(self) -> Record:
        """Return a status that is up to `_STATUS_MAX_AGE_S` old."""
        return self._shared_status.compute_once(self.read_status)

    def update_repeat_metrics(self) -> None:
        """Set the `repeating_marks` gauge from the series that the running line is producing."""
        mark_counts = Counter[str]()
        if self.line_client and (run_id := self.line_client.run_id):
            with self.archive.read() as connection:
                camera = runs.load_run(connection, run_id).settings.camera
                end_m = camera.lines_to_m(coverage.read_end_line(connection, run_id))
            for repeat in find_latest_repeats(self.archive, run_id, REPEAT_SEARCH_LIMIT):
                if end_m - repeat["to_m"] < _EXPIRY_PERIODS * repeat["period_m"]:
                    mark_counts[repeat["roll"] or _UNLISTED_ROLL] += repeat["count"]
        for roll_name in (*(roll.name for roll in self.settings.rolls), _UNLISTED_ROLL):
            self._repeating_marks(roll_name).set(mark_counts[roll_name])


async def _get_context(request: Request) -> ConsoleContext:
    context: ConsoleContext = request.app.state.context
    return context


ContextDependency = Annotated[ConsoleContext, Depends(_get_context)]
