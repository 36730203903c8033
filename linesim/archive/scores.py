"""A run's scores against ground truth: one row per scored range, and the run's total."""

from typing import Any

from sqlalchemy import Connection, select

from linesim.archive.schema import runs, scores


def add_score(
    connection: Connection, run_id: str, end_line: int, score: dict[str, Any], total: dict[str, int]
) -> None:
    """Store `score` for the range that ends at `end_line`, and `total` for the run so far."""
    connection.execute(scores.insert(), {"run": run_id, "end_line": end_line, "tally": score})
    connection.execute(
        runs.update().where(runs.c.id == run_id), {"scored_line": end_line, "score": total}
    )


def read_scored_line(connection: Connection, run_id: str) -> int:
    return connection.scalar(select(runs.c.scored_line).where(runs.c.id == run_id)) or 0


def read_scores(
    connection: Connection, run_id: str, after_line: int, max_line: int
) -> list[tuple[int, dict[str, Any]]]:
    """Return (end_line, score) of each range that ends in (`after_line`, `max_line`]."""
    query = (
        select(scores.c.end_line, scores.c.tally)
        .where(scores.c.run == run_id, scores.c.end_line.between(after_line + 1, max_line))
        .order_by(scores.c.end_line)
    )
    return [(end_line, score) for end_line, score in connection.execute(query)]
