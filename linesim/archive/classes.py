"""The archive's classes. Each keeps its slot, which selects its key and its color.

A class that was renamed, merged or deleted is *retired*. Its row stays and names its successor,
because a running classifier still assigns the old name for a moment.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, select

from linesim.archive import changes
from linesim.archive.schema import classes, runs
from linesim.config.class_rules import iter_named_classes
from linesim.config.inspection import NOT_A_DEFECT
from linesim.config.settings import Settings
from linesim.domain.records import UNCLASSIFIED, UNKNOWN
from linesim.errors import InputError

MAX_NAME_LENGTH = 60
RESERVED_NAMES = (NOT_A_DEFECT, UNKNOWN, UNCLASSIFIED)
"""These are valid in every archive, and have no row."""


class DefectClass(NamedTuple):
    name: str
    slot: int
    trained: bool
    """Whether a model has had it. Otherwise it exists only through labels."""
    successor: str | None
    """If it is retired, the class that replaces it, which is `unknown` after a deletion."""
    change: int | None
    """The change that retired it."""


type ClassTable = Mapping[str, DefectClass]

_SELECT_CLASSES = select(*classes.c[DefectClass._fields]).order_by(classes.c.slot)


def read_class_table(connection: Connection) -> dict[str, DefectClass]:
    """Return all classes by name, including the retired ones, in slot order."""
    return {row.name: DefectClass(*row) for row in connection.execute(_SELECT_CLASSES)}


def list_classes(connection: Connection) -> list[DefectClass]:
    """Return the classes that are not retired, in slot order."""
    return [item for item in read_class_table(connection).values() if not item.successor]


def resolve_name(table: ClassTable, name: str) -> str:
    """Return `name`, or the class that replaces it if it is retired."""
    while name in table and (successor := table[name].successor):
        name = successor
    return name


def remove_retired_names(connection: Connection, names: Iterable[str]) -> list[str]:
    table = read_class_table(connection)
    return [name for name in names if resolve_name(table, name) == name]


def activate_class(
    connection: Connection, name: str, trained: bool = False, slot: int | None = None
) -> None:
    """Add class `name`, or restore it if it is retired.

    It gets the first free one of `slot`, its earlier slot, and all slots in ascending order.
    """
    table = read_class_table(connection)
    used_slots = {item.slot for item in table.values() if not item.successor and item.name != name}
    candidates = itertools.chain(
        [slot, table[name].slot if name in table else None], itertools.count()
    )
    free_slot = next(item for item in candidates if item is not None and item not in used_slots)
    connection.execute(classes.delete().where(classes.c.name == name))
    connection.execute(classes.insert().values(name=name, slot=free_slot, trained=trained))


def retire_class(connection: Connection, name: str, successor: str, change: int) -> None:
    update = classes.update().where(classes.c.name == name)
    connection.execute(update.values(successor=successor, change=change))


def list_untrained_names(connection: Connection, names: Iterable[str]) -> list[str]:
    """Return those of `names` that are not yet registered as the classes of a model."""
    trained_names = connection.scalars(select(classes.c.name).where(classes.c.trained))
    known_names = {*RESERVED_NAMES, *trained_names}
    return [name for name in dict.fromkeys(names) if name not in known_names]


def register_model_classes(connection: Connection, names: Iterable[str]) -> None:
    """Record that a model has the classes `names`, which can then no longer be retired."""
    if new_names := list_untrained_names(connection, names):
        changes.add_change(connection, "register")
    for name in new_names:
        activate_class(connection, name, trained=True)


def register_tags(connection: Connection, names: Iterable[str]) -> dict[str, str]:
    """Register the new `names` that a classifier assigns. Return the retired ones' successors."""
    table, names = read_class_table(connection), dict.fromkeys(names)
    if new_names := [name for name in names if name not in table and name not in RESERVED_NAMES]:
        register_model_classes(connection, new_names)
    return {name: current for name in names if (current := resolve_name(table, name)) != name}


def validate_name(text: str) -> str:
    """Return `text` as a class name, without surrounding white space."""
    name = unicodedata.normalize("NFC", text.strip())
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(
            f"a class name must have 1 to {MAX_NAME_LENGTH} printable characters, got {name!r}"
        )
    if match_spelling(name, [UNKNOWN, UNCLASSIFIED]):
        raise InputError(f"{name!r} is reserved for defects with no class; use another name")
    return name


def match_spelling(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate that equals `name`, or else differs only in case and word separators.

    >>> match_spelling("Edge Crack", ["hole", "edge_crack"])
    'edge_crack'
    """
    matches = [item for item in candidates if _fold_name(item) == _fold_name(name)]
    return name if name in matches else next(iter(matches), None)


def read_class_rules(connection: Connection) -> dict[str, str]:
    """Return, for each class that a run's settings name, the latest such setting and its run."""
    query = select(runs.c.id, runs.c.settings).order_by(runs.c.started)
    return {
        name: f"{key} of run {run_id}"
        for run_id, values in connection.execute(query)
        for key, name in iter_named_classes(Settings.model_validate(values))
    }


def _fold_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
