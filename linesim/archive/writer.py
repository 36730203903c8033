"""Committing batches in order, exactly once and atomically."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import itemgetter

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from linesim.archive import (
    alarms,
    bulk,
    classes,
    coverage,
    events,
    motion,
    reels,
    runs,
    schema,
    totals,
)
from linesim.archive.database import Archive
from linesim.archive.samples import encode_crop, encode_mask, encode_vector
from linesim.archive.schema import defects, deliveries, samples
from linesim.domain.causes import Cause
from linesim.domain.records import Alarm, Batch, Defect, LineRange, View, measure_defect

# Each tuple of columns is in the order of its `_build_*_row` function at the end of this file.
_MEASUREMENT_COLUMNS = ("md_m", "cd_mm", "length_mm", "width_mm", "area_mm2")
_EXTENT_COLUMNS = (
    *_MEASUREMENT_COLUMNS,
    *("reel", "reel_md_m", "revision", "first_line", "end_line", "x_px", "width_px", "truncated"),
    "score",
)
_DEFECT_COLUMNS = (
    *_EXTENT_COLUMNS,
    *("id", "run", "image", "image_line", "class", "confidence", "model", "error", "time"),
    *("speed_m_s", "tagged_ms", "ignored"),
)
_SAMPLE_COLUMNS = (
    *("defect", "first_line", "x_px", "bit_depth", "pixel_mm", "descriptor", "vector"),
    *("crop_png", "mask_png"),
)
_CLOCK_TOLERANCE_S = 5.0  # between the hosts of the camera and the archive
_get_measurements = itemgetter(*_MEASUREMENT_COLUMNS)

_INSERT_DEFECTS = bulk.prepare_insert(defects, _DEFECT_COLUMNS)
_INSERT_SAMPLES = bulk.prepare_insert(samples, _SAMPLE_COLUMNS)
_UPDATE_EXTENTS = bulk.prepare_update(defects, _EXTENT_COLUMNS)
_UPDATE_LATENCIES = bulk.prepare_update(defects, ["archived_ms"])
_SELECT_DELIVERY = select(deliveries.c.batches).where(deliveries.c.detector == bindparam("key"))
_INSERT_DELIVERY = bulk.prepare_insert(deliveries, ["batches", "detector"])
_UPDATE_DELIVERY = bulk.prepare_update(deliveries, ["batches"])
_UPDATE_RUN = schema.runs.update().where(schema.runs.c.id == bindparam("key"))


@dataclass(slots=True)
class CommitResult:
    """What one transaction made durable."""

    batch_counts: dict[str, int] = field(default_factory=dict)
    """For each detector that sent a batch, the number of its batches now in the archive."""
    defects: list[Defect] = field(default_factory=list)
    """The new defects, without revisions of stored ones."""
    ignored_ids: set[str] = field(default_factory=set)
    """The ids of the ignored defects that had a part in the transaction."""
    line_ranges: list[tuple[runs.Run, LineRange]] = field(default_factory=list)
    alarms: list[tuple[runs.Run, Alarm]] = field(default_factory=list)
    """The parts of alarms that were added."""
    active_causes: list[Cause] | None = None
    """The gap and alarm causes that are now active, or None if they have not been evaluated."""
    rejections: list[str] = field(default_factory=list)
    """The reason for each batch that cannot be stored."""
    time_s: float = 0.0


class BatchWriter:
    def __init__(self, archive: Archive, clock: Callable[[], float]) -> None:
        self._archive = archive
        self._clock = clock
        self._pending_latencies: list[bulk.Row] = []
        self._views: dict[str, View] = {}
        self._runs: dict[str, runs.Run] = {}

    def commit_batches(self, batches: Sequence[Batch]) -> CommitResult:
        """Store, in one transaction, each of `batches` that is next in its detector's sequence.

        Duplicates are ignored, and so are out-of-order batches, which the detector retransmits.
        """
        result = CommitResult()
        with self._archive.write() as connection:
            _UPDATE_LATENCIES(connection, self._pending_latencies)
            accepted = self._accept_batches(connection, batches, result)
            for run_id, run_batches in itertools.groupby(accepted, key=lambda batch: batch.run):
                if run_id is not None:
                    run, group = runs.refresh_run(connection, self._runs[run_id]), list(run_batches)
                    run = motion.extend_motion(connection, run, group, self._clock())
                    self._runs[run_id] = run
                    self._store_batches(connection, run, group, result)
        result.time_s = self._clock()
        self._pending_latencies = [
            (1000 * (result.time_s - defect.exposed_s), defect.id) for defect in result.defects
        ]
        return result

    def flush_latencies(self) -> None:
        """Store the last commit's latencies, which were known only after it had finished."""
        if self._pending_latencies:
            self.commit_batches([])

    def _accept_batches(
        self, connection: Connection, batches: Sequence[Batch], result: CommitResult
    ) -> list[Batch]:
        """Return the in-sequence `batches`, and advance the stored counts and those of `result`."""
        stored_counts = {
            detector: connection.scalar(_SELECT_DELIVERY, {"key": detector})
            for detector in {batch.detector for batch in batches}
        }
        result.batch_counts = {detector: count or 0 for detector, count in stored_counts.items()}
        accepted = []
        for batch in batches:
            if batch.run is not None and (
                reason := self._check_batch(connection, batch, batch.run)
            ):
                result.rejections.append(reason)
            elif batch.number == result.batch_counts[batch.detector]:
                result.batch_counts[batch.detector] += 1
                accepted.append(batch)
        for detector in {batch.detector for batch in accepted}:
            statement = _INSERT_DELIVERY if stored_counts[detector] is None else _UPDATE_DELIVERY
            statement(connection, [(result.batch_counts[detector], detector)])
        return accepted

    def _check_batch(self, connection: Connection, batch: Batch, run_id: str) -> str | None:
        """Cache the run `run_id`. Return why its `batch` cannot be stored, or None if it can."""
        if run_id not in self._runs and runs.has_run(connection, run_id):
            self._runs[run_id] = runs.load_run(connection, run_id)
        if (run := self._runs.get(run_id)) is None:
            return (
                f"{self._archive.name} lacks the batch's run; set the same archive for all stages"
            )
        if "detector" in run.settings.transport.outside and not run.settings.has_encoder:
            run = self._runs[run_id] = runs.refresh_run(connection, run)
            elapsed_s = self._clock() - run.clock_start_s + _CLOCK_TOLERANCE_S
            end_lines = [item.end_line for item in batch.stretches]
            end_lines += [alarm.end_line for alarm in batch.alarms]
            end_line = max([*end_lines, batch.end.line if batch.end else 0])
            if end_line > run.timeline.count_lines_at(elapsed_s):
                return f"invalid batch: `end_line` {end_line} is past the camera's position"
        return None

    def _store_batches(
        self, connection: Connection, run: runs.Run, batches: list[Batch], result: CommitResult
    ) -> None:
        parts = _resolve_classes(connection, run, batches)
        new_defects, ignored_ids = _select_new_defects(connection, run, parts)
        started = run.started.replace(tzinfo=None)  # naive timestamps are faster to format
        _INSERT_DEFECTS(
            connection,
            [_build_defect_row(run, started, new, new.id in ignored_ids) for new in new_defects],
        )
        _INSERT_SAMPLES(connection, [_build_sample_row(defect) for defect in new_defects])
        _UPDATE_EXTENTS(
            connection,
            [(*_build_extent_row(run, part), part.id) for part in parts if part.revision],
        )
        events.append_defect_events(connection, run.id, parts, ignored_ids)
        result.defects += new_defects
        result.ignored_ids |= ignored_ids

        added_ranges = coverage.extend_coverage(
            connection, run.id, (line_range for batch in batches for line_range in batch.stretches)
        )
        if added_ranges:
            runs.reopen_if_continued(connection, run.id, added_ranges[-1].end_line)
        result.alarms += [
            (run, alarm) for alarm in _store_alarms(connection, run.id, batches, added_ranges)
        ]
        last_batch = batches[-1]
        if last_batch.view or last_batch.classes:  # there is no view until the web is found
            view = {"view": last_batch.view} if last_batch.view else {}
            connection.execute(_UPDATE_RUN, {"key": run.id, "classes": last_batch.classes, **view})
        if last_batch.end:
            added_ranges += runs.end_run(connection, run.id, last_batch.end)
        if added_ranges:
            self._record_progress(connection, run, added_ranges, last_batch.view)
        end_lines = [part.box.bottom for part in parts] + [item.end_line for item in added_ranges]
        reels.extend_reels(connection, run.id, run.timeline.reels, max(end_lines, default=0))
        result.line_ranges += [(run, line_range) for line_range in added_ranges]
        if last_batch.end:
            result.active_causes = []
        elif added_ranges or result.alarms:
            line_rate_hz = run.timeline.get_line_rate_hz(self._clock() - run.clock_start_s)
            result.active_causes = totals.read_totals(connection, run.id).list_active_causes(
                line_rate_hz
            )

    def _record_progress(
        self, connection: Connection, run: runs.Run, line_ranges: list[LineRange], view: View | None
    ) -> None:
        """Log the reels that start in `line_ranges`, and store the web's edges if they moved."""
        end_line = line_ranges[-1].end_line
        reel_events = [
            events.Event("reel", detail={"reel": reel, "first_line": first_line})
            for reel, first_line in enumerate(run.timeline.reel_start_lines[1:], 2)
            if line_ranges[0].first_line <= first_line < end_line
        ]
        events.append_events(connection, run.id, reel_events)
        if view and view != self._views.get(run.id):
            connection.execute(
                schema.edges.insert(),
                {
                    "run": run.id,
                    "line": end_line,
                    "left_px": view.left_px,
                    "right_px": view.right_px,
                },
            )
            self._views[run.id] = view


def _store_alarms(
    connection: Connection, run_id: str, batches: list[Batch], added_ranges: list[LineRange]
) -> list[Alarm]:
    parts = [alarm for batch in batches for alarm in batch.alarms]
    if not (parts or added_ranges):
        return []
    end_line = (
        added_ranges[-1].end_line if added_ranges else coverage.read_end_line(connection, run_id)
    )
    first_line = added_ranges[0].first_line if added_ranges else end_line
    return alarms.extend_alarms(connection, run_id, parts, range(first_line, end_line))


def _resolve_classes(connection: Connection, run: runs.Run, batches: list[Batch]) -> list[Defect]:
    """Register the classes of `batches`, and return their defects with no retired class."""
    parts = [defect for batch in batches for defect in batch.defects]
    if not parts:
        return parts
    names = [*batches[-1].classes, *(part.tag.label for part in parts)]
    if "classifier" in run.settings.transport.outside:  # it does not follow renamed classes
        classes.register_model_classes(connection, names)
        return parts
    successors = classes.register_tags(connection, names)
    return [
        replace(part, tag=replace(part.tag, label=successor))
        if (successor := successors.get(part.tag.label))
        else part
        for part in parts
    ]


def _select_new_defects(
    connection: Connection, run: runs.Run, parts: list[Defect]
) -> tuple[list[Defect], set[str]]:
    """Return the new defects in `parts`, and the ids of the ignored ones, new or stored.

    A later part is new if its defect is missing, as after a restore. Otherwise its tag is not used.
    """
    new_defects = [part for part in parts if not part.revision]
    is_ignored_by_id: dict[str, bool] = {}
    if later_parts := {part.id: part for part in reversed(parts) if part.revision}:
        query = select(defects.c.id, defects.c.ignored).where(defects.c.id.in_(later_parts))
        is_ignored_by_id = dict(connection.execute(query).all())
        known_ids = {*is_ignored_by_id, *(part.id for part in new_defects)}
        new_defects += [part for part in later_parts.values() if part.id not in known_ids]
    apply_recipe = functools.cache(run.settings.apply_recipe)
    for new in new_defects:
        recipe = run.timeline.find_reel(new.box.center_line).identifiers["recipe"]
        is_ignored_by_id[new.id] = apply_recipe(recipe).classifier.is_ignored(new.tag.label)
    return new_defects, {key for key, is_ignored in is_ignored_by_id.items() if is_ignored}


def _build_extent_row(run: runs.Run, defect: Defect) -> bulk.Row:
    """Return the values of the columns that a revision of `defect` changes."""
    camera = run.settings.camera
    x, y, width, height = defect.box
    measurements = measure_defect(defect.box, defect.area_px, defect.web_left_px, camera.pixel_mm)
    reel, reel_line, _ = run.timeline.find_reel(defect.box.center_line)
    md_m = measurements["md_m"]
    return (
        *_get_measurements(measurements),
        reel,
        round(md_m - camera.lines_to_m(reel_line), 7) if reel_line else md_m,
        defect.revision,
        y,
        y + height,
        x,
        width,
        defect.truncated,
        defect.score,
    )


def _build_defect_row(
    run: runs.Run, started: datetime, defect: Defect, is_ignored: bool
) -> bulk.Row:
    return (
        *_build_extent_row(run, defect),
        defect.id,
        run.id,
        defect.image,
        defect.image_line,
        defect.tag.label,
        defect.tag.confidence,
        defect.tag.model,
        defect.error,
        bulk.format_time(started + timedelta(seconds=defect.exposed_s - run.clock_start_s)),
        defect.speed_m_s,
        None if defect.tagged_s is None else 1000 * (defect.tagged_s - defect.exposed_s),
        is_ignored,
    )


def _build_sample_row(defect: Defect) -> bulk.Row:
    return (
        defect.id,
        defect.crop_box.y,
        defect.crop_box.x,
        defect.sample.bit_depth,
        defect.sample.pixel_mm,
        defect.descriptor,
        None if defect.vector is None else encode_vector(defect.vector),
        encode_crop(defect.sample.crop),
        encode_mask(defect.sample.mask),
    )
