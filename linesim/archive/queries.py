"""Read-only queries over defects and edges.

A query that uses `_match_counted` omits the ignored defects, and the others include them.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, chain, pairwise
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, and_, bindparam, case, exists, func, select, true

from linesim.archive.database import Archive
from linesim.archive.events import DEFECT_EVENT_KINDS
from linesim.archive.paging import PAGE_ROWS, AnyRow, Query, iter_pages
from linesim.archive.schema import defects, edges, events, reels, runs
from linesim.domain.records import Box, Floats

_BLOCK_ROWS = 50_000
_EFFECTIVE_CLASS = func.coalesce(defects.c.label, defects.c["class"])
_IS_NEW_DEFECT_EVENT = and_(
    events.c.kind == "defect", events.c.detail["revision"].as_integer() == 0
)
_SELECT_TABLE_ROWS = select(
    *defects.c["end_line", "id", "class", "label", "first_line", "reel", "md_m", "cd_mm"],
    *defects.c["x_px", "width_px", "length_mm", "width_mm", "area_mm2", "confidence"],
    defects.c.ignored,
)
_SELECT_RUN_STATE = select(
    select(func.max(events.c.number))
    .where(events.c.run == bindparam("run_id"))
    .scalar_subquery()
    .label("last_event_number"),
    select(func.min(defects.c.end_line))
    .where(defects.c.run == bindparam("run_id"), defects.c.label.is_(None))
    .scalar_subquery()
    .label("first_unlabeled_line"),
    runs.c.pruned_line,
).where(runs.c.id == bindparam("run_id"))


class NewDefect(NamedTuple):
    event: int
    """The number of the event that added the defect."""
    label: str
    tagged_ms: float | None


def count_defects(
    connection: Connection, run_id: str | None = None, reel: int | None = None
) -> int:
    query = select(func.count()).select_from(defects).where(_match_reel(reel))
    return connection.scalar(query.where(defects.c.run == run_id) if run_id else query) or 0


def count_defects_by_class(connection: Connection, run_id: str) -> dict[str, int]:
    """Count the defects that are not ignored. A user's label overrides the predicted class."""
    query = select(_EFFECTIVE_CLASS, func.count()).where(_match_counted(run_id))
    return dict(
        connection.execute(query.group_by(_EFFECTIVE_CLASS).order_by(_EFFECTIVE_CLASS)).all()
    )


def count_ignored_defects(connection: Connection, run_id: str) -> int:
    query = select(func.count()).where(defects.c.run == run_id, defects.c.ignored)
    return connection.scalar(query) or 0


def count_defects_by_reel(
    connection: Connection, run_id: str, after_event: int | None
) -> dict[int, int]:
    """Count the defects that are not ignored, or with `after_event` the change since that event."""
    query = select(defects.c.reel, func.count()).where(_match_counted(run_id))
    if after_event is not None:
        change = case(
            (_IS_NEW_DEFECT_EVENT | (events.c.kind == "included"), 1),
            (events.c.kind == "excluded", -1),
            else_=0,
        )
        query = (
            select(defects.c.reel, func.sum(change))
            .select_from(events.join(defects, defects.c.id == events.c.defect))
            .where(events.c.run == run_id, events.c.number > after_event)
        )
    return dict(connection.execute(query.group_by(defects.c.reel)).all())


def _match_reel(reel: int | None) -> ColumnElement[bool]:
    """Match the defects that overlap `reel`, or all of them if it is None."""
    if not reel:
        return true()
    return exists().where(
        reels.c.run == defects.c.run,
        reels.c.reel == reel,
        reels.c.first_line < defects.c.end_line,
        reels.c.end_line.is_(None) | (reels.c.end_line > defects.c.first_line),
        reels.c.end_line.is_distinct_from(reels.c.first_line),
    )


def iter_defect_classes(
    archive: Archive, run_id: str | None = None, reel: int | None = None
) -> Iterator[AnyRow]:
    """Yield (id, class) in id order. A user's label overrides the predicted class."""
    query = select(defects.c.id, _EFFECTIVE_CLASS).where(_match_reel(reel))
    if run_id:  # `concat` avoids the index on `run`, which would sort the whole run for each page
        query = query.where(defects.c.run.concat("") == run_id)
    return chain.from_iterable(iter_pages(archive, query))


def read_ids_at(connection: Connection, indices: Sequence[int]) -> list[str]:
    """Return the ids at the ascending `indices` of the sorted list of all defect ids.

    Skipping the other ids with OFFSET is faster than fetching them.
    """
    query = (
        select(defects.c.id)
        .where(defects.c.id > bindparam("previous_id"))
        .order_by(defects.c.id)
        .limit(1)
        .offset(bindparam("skip_count"))
    )
    defect_ids = [""]
    for previous_index, index in pairwise([-1, *indices]):
        parameters = {"previous_id": defect_ids[-1], "skip_count": index - previous_index - 1}
        if (defect_id := connection.scalar(query, parameters)) is None:  # deleted by retention
            break
        defect_ids.append(defect_id)
    return defect_ids[1:]


def iter_table_pages(archive: Archive, run_id: str, from_line: int) -> Iterator[Sequence[AnyRow]]:
    """Yield pages of `DefectTableBuilder` rows for the defects that end at or after `from_line`."""
    return iter_pages(
        archive, _SELECT_TABLE_ROWS.where(defects.c.run == run_id), key_columns=2, start=from_line
    )


def read_table_rows(connection: Connection, defect_ids: Sequence[str]) -> Sequence[AnyRow]:
    """Return the `DefectTableBuilder` rows of `defect_ids`, in any order."""
    return connection.execute(_SELECT_TABLE_ROWS.where(defects.c.id.in_(defect_ids))).all()


def read_run_state(connection: Connection, run_id: str) -> AnyRow | None:
    """Return a row that changes whenever the run's defects do, or None for an unknown run.

    Its columns are `last_event_number`, `first_unlabeled_line` and `pruned_line`. Reading it is
    much faster than reading the defects.
    """
    return connection.execute(_SELECT_RUN_STATE, {"run_id": run_id}).first()


def read_timings(
    connection: Connection, run_id: str, after_line: int, max_line: int
) -> Sequence[AnyRow]:
    """Return tagged_ms, archived_ms and speed_m_s of defects ending in the given range.

    The range excludes `after_line` and includes `max_line`.
    """
    return connection.execute(
        _select_timings(run_id).where(defects.c.end_line.between(after_line + 1, max_line))
    ).all()


def iter_timing_blocks(connection: Connection, run_id: str) -> Iterator[Floats]:
    """Yield the whole run's `read_timings` columns as (n, 3) arrays, with NaN for NULL."""
    rows = chain.from_iterable(connection.execute(_select_timings(run_id)).partitions(PAGE_ROWS))
    for block in batched(map(tuple, rows), _BLOCK_ROWS, strict=False):
        yield np.array(block, float)


def read_latest_tagged_ms(connection: Connection, run_id: str, defect_count: int) -> list[float]:
    """Return the known tagging latencies of the run's last `defect_count` defects, unless ignored.

    Filtering in SQL would scan the whole run if nearly all of it is ignored.
    """
    query = _select_latest_first(run_id, "tagged_ms").add_columns(defects.c.ignored)
    return [
        tagged_ms
        for tagged_ms, is_ignored in connection.execute(query.limit(defect_count))
        if tagged_ms is not None and not is_ignored
    ]


def count_starting_defects(connection: Connection, run_id: str, lines: range) -> int:
    """Count the defects that start in `lines`, unless they are ignored."""
    query = select(func.count()).where(
        _match_counted(run_id),
        defects.c.end_line > lines.start,  # selects the index
        defects.c.first_line.between(lines.start, lines.stop - 1),
    )
    return connection.scalar(query) or 0


def find_latest_defects_start(connection: Connection, run_id: str, defect_count: int) -> int:
    """Return the minimum end line of the run's last `defect_count` defects, or 0 if fewer."""
    return (
        connection.scalar(
            _select_latest_first(run_id, "end_line").offset(defect_count - 1).limit(1)
        )
        or 0
    )


def read_web_widths_px(
    connection: Connection, run_id: str, lines: Sequence[int]
) -> list[int | None]:
    """Return the tracked web's width at each scan line of `lines`, or None if it is unknown."""
    query = select(edges.c.right_px - edges.c.left_px).where(edges.c.run == run_id).limit(1)
    query_at_line = query.where(edges.c.line <= bindparam("line")).order_by(edges.c.line.desc())
    initial_width_px = connection.scalar(query.order_by(edges.c.line))
    return [connection.scalar(query_at_line, {"line": line}) or initial_width_px for line in lines]


def read_width_changes(connection: Connection, run_id: str, lines: range) -> list[tuple[int, int]]:
    """Return (scan line, width in pixels) for the tracked web's width at and within `lines`.

    The first is at `lines.start`. The list is empty if the width is unknown.
    """
    (initial_width_px,) = read_web_widths_px(connection, run_id, [lines.start])
    query = select(edges.c.line, edges.c.right_px - edges.c.left_px).where(
        edges.c.run == run_id, edges.c.line > lines.start, edges.c.line < lines.stop
    )
    changes = [(line, width) for line, width in connection.execute(query.order_by(edges.c.line))]
    return [(lines.start, initial_width_px), *changes] if initial_width_px else []


def read_defect_boxes(
    connection: Connection,
    run_id: str,
    min_line: int,
    max_line: int,
    begins_before: int | None = None,
) -> list[tuple[Box, str]]:
    """Return the box and class of each defect whose end line is in [`min_line`, `max_line`].

    With `begins_before`, only those whose first scan line is before that one.
    """
    query = select(*defects.c["x_px", "first_line", "width_px", "end_line", "class"]).where(
        _match_counted(run_id), defects.c.end_line.between(min_line, max_line)
    )
    if begins_before is not None:
        query = query.where(defects.c.first_line < begins_before)
    return [
        (Box(x_px, first_line, width_px, end_line - first_line), class_name)
        for x_px, first_line, width_px, end_line, class_name in connection.execute(query)
    ]


def read_new_defects(connection: Connection, run_id: str, after_event: int) -> list[NewDefect]:
    """Return the defects added after event `after_event`, in log order, unless ignored then."""
    query = (
        select(events.c.number, defects.c["class"], defects.c.tagged_ms)
        .join(defects, defects.c.id == events.c.defect)
        .where(events.c.run == run_id, events.c.number > after_event, _IS_NEW_DEFECT_EVENT)
        .order_by(events.c.number)
    )
    return [NewDefect(*row) for row in connection.execute(query)]


def read_last_defect_id(connection: Connection, run_id: str, after_event: int = 0) -> str | None:
    """Return the last defect that was published after event `after_event` and is not ignored."""
    query = select(events.c.defect).where(
        events.c.run == run_id,
        events.c.number > after_event,
        events.c.kind.in_(DEFECT_EVENT_KINDS),
        exists().where(defects.c.id == events.c.defect, ~defects.c.ignored),
    )
    return connection.scalars(query.order_by(events.c.number.desc()).limit(1)).first()


def _select_timings(run_id: str) -> Query:
    return select(*defects.c["tagged_ms", "archived_ms", "speed_m_s"]).where(_match_counted(run_id))


def _select_latest_first(run_id: str, column_name: str) -> Query:
    return (
        select(defects.c[column_name])
        .where(defects.c.run == run_id)
        .order_by(defects.c.end_line.desc())
    )


def _match_counted(run_id: str) -> ColumnElement[bool]:
    return and_(defects.c.run == run_id, ~defects.c.ignored)
