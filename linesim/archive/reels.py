"""The `reels` table: the reels of each run's timeline that the archived web has reached."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, func, select

from linesim.archive.schema import reels
from linesim.timeline.reels import IDENTIFIER_FIELDS, ReelIdentifiers, ReelStart

_SELECT_LAST_NUMBER = select(func.max(reels.c.reel)).where(reels.c.run == bindparam("run_id"))
_SELECT_OVERLAPPING = (
    select(*reels.c["reel", "first_line", *IDENTIFIER_FIELDS])
    .where(
        reels.c.run == bindparam("run_id"),
        reels.c.first_line < bindparam("end"),
        reels.c.end_line.is_(None) | (reels.c.end_line > bindparam("first")),
    )
    .order_by(reels.c.reel)
)


def extend_reels(
    connection: Connection, run_id: str, reel_starts: Sequence[ReelStart], end_line: int
) -> None:
    """Store those of `reel_starts` that start before `end_line` and are not stored yet."""
    stored_count = connection.scalar(_SELECT_LAST_NUMBER, {"run_id": run_id}) or 0
    for number, first_line, identifiers in reel_starts[stored_count:]:
        if first_line >= end_line:
            break
        previous_reel = reels.update().where(reels.c.run == run_id, reels.c.reel == number - 1)
        connection.execute(previous_reel.values(end_line=first_line))
        connection.execute(
            reels.insert().values(run=run_id, reel=number, first_line=first_line, **identifiers)
        )


def read_reel_starts(connection: Connection, run_id: str, lines: range) -> list[ReelStart]:
    """Return the reels that overlap `lines`, without the cost of loading the timeline."""
    parameters = {"run_id": run_id, "first": lines.start, "end": lines.stop}
    return [
        ReelStart(
            row.reel,
            row.first_line,
            ReelIdentifiers(reel_id=row.reel_id, order_id=row.order_id, recipe=row.recipe),
        )
        for row in connection.execute(_SELECT_OVERLAPPING, parameters)
    ]
