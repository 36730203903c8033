"""The log of changes to labels and classes, and the values that each change replaced.

Every such change adds a row, so the last number tells a reader whether its copy is current.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection, exists, false, func, select

from linesim.archive.schema import changes, edits
from linesim.errors import NotFoundError

type Action = Literal["label", "rename", "merge", "delete", "undo", "retag", "register"]
type EditedField = Literal["label", "class"]


class Change(NamedTuple):
    number: int
    action: Action
    name: str | None
    """The class that was renamed, merged or deleted."""
    new_name: str | None
    """The successor of `name`, or the class that a label created."""
    undone: bool


def add_change(
    connection: Connection, action: Action, name: str | None = None, new_name: str | None = None
) -> int:
    """Log a change, and return its number."""
    insert = changes.insert().values(
        time=datetime.now(UTC), action=action, name=name, new_name=new_name
    )
    return int(connection.execute(insert.returning(changes.c.number)).scalar_one())


def read_last_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(changes.c.number))) or 0


def load_change(connection: Connection, number: int) -> Change:
    query = select(*changes.c[Change._fields]).where(changes.c.number == number)
    if (row := connection.execute(query).first()) is None:
        raise NotFoundError(f"the archive has no change {number}")
    return Change(*row)


def mark_undone(connection: Connection, number: int) -> None:
    connection.execute(changes.update().where(changes.c.number == number).values(undone=True))


def add_edits(
    connection: Connection, change: int, field: EditedField, previous: Mapping[str, str | None]
) -> None:
    """Record the `previous` value of `field`, by defect id, that `change` replaces."""
    rows = [
        {"change": change, "field": field, "defect": key, "previous": value}
        for key, value in previous.items()
    ]
    connection.execute(edits.insert(), rows)


def read_edits(
    connection: Connection, change: int, field: EditedField
) -> tuple[dict[str, str | None], list[str]]:
    """Return the previous `field` of the defects of `change`, and the ids that are left out.

    A defect is left out if a later change, which has not been undone, has edited it again.
    """
    later = edits.alias()
    is_superseded = exists().where(
        later.c.defect == edits.c.defect,
        later.c.field == field,
        later.c.change > change,
        changes.c.number == later.c.change,
        changes.c.action != "undo",
        changes.c.undone == false(),
    )
    query = select(edits.c.defect, edits.c.previous, is_superseded)
    rows = connection.execute(query.where(edits.c.change == change, edits.c.field == field)).all()
    return (
        {key: previous for key, previous, superseded in rows if not superseded},
        [key for key, _, superseded in rows if superseded],
    )
