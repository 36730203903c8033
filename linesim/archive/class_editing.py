"""Renaming, merging and deleting classes, and undoing changes.

One transaction changes the class and its labels. A class may have any number of predictions, so
those follow in short transactions, between which a running line commits its batches.
"""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, select

from linesim.archive import changes, classes, labels
from linesim.archive.changes import Action, Change
from linesim.archive.database import Archive
from linesim.archive.paging import PAGE_ROWS
from linesim.archive.schema import defects
from linesim.config.inspection import NOT_A_DEFECT
from linesim.domain.records import UNKNOWN
from linesim.errors import InputError, NotFoundError

_LOCK_RELEASE_S = 0.02  # the writer lock is not fair, so a waiting line needs time to acquire it


def rename_class(archive: Archive, name: str, new_name: str) -> int:
    """Give class `name` a name that no other class has, and return the change's number."""
    with _edit_classes(archive) as connection:
        return _rename_class(connection, "rename", name, classes.validate_name(new_name))


def merge_class(archive: Archive, name: str, target: str) -> int:
    """Move the labels and predictions of class `name` to `target`. Return the change's number."""
    with _edit_classes(archive) as connection:
        if target != NOT_A_DEFECT:
            _load_class(connection, target)
        if target == name:
            raise InputError(f"cannot merge {name!r} into itself; choose another class")
        return _replace_class(connection, "merge", name, target)


def delete_class(archive: Archive, name: str) -> int:
    """Remove the labels of class `name`, and make its predictions `unknown`."""
    with _edit_classes(archive) as connection:
        return _replace_class(connection, "delete", name, UNKNOWN)


def undo_change(archive: Archive, number: int) -> list[str]:
    """Undo change `number`. Return the ids of the defects that keep a later label instead."""
    with _edit_classes(archive) as connection:
        change = changes.load_change(connection, number)
        if change.undone:
            raise InputError(f"change {number} has already been undone")
        changes.mark_undone(connection, number)
        match change:
            case Change(action="label"):
                return _undo_labels(connection, change)
            case Change(action="rename", name=str(name), new_name=str(new_name)):
                _rename_class(connection, "undo", new_name, name)
                return []
            case Change(action="merge" | "delete", name=str(name), new_name=str(successor)):
                _restore_class(connection, name, number)
                kept_ids = _restore_labels(connection, number)
                predictions, _ = changes.read_edits(connection, number, "class")
            case _:
                raise InputError(f"change {number} ({change.action}) cannot be undone")
    _replace_predictions(archive, predictions, successor, name)
    return kept_ids


@contextlib.contextmanager
def _edit_classes(archive: Archive) -> Iterator[Connection]:
    """Open a write transaction. If it retires a class, replace the predictions afterwards.

    That covers all retired classes, so it also completes an earlier change that was interrupted.
    """
    with archive.write() as connection:
        last_change = changes.read_last_number(connection)
        yield connection
        table = classes.read_class_table(connection)
    retired = {name: item.change for name, item in table.items() if item.change}
    if max(retired.values(), default=0) <= last_change:
        return
    query = select(defects.c.id, defects.c["class"]).where(defects.c["class"].in_(retired))
    ids_by_name: dict[str, list[str]] = {}
    with archive.read() as connection:
        for key, name in connection.execute(query):
            ids_by_name.setdefault(name, []).append(key)
    for name, ids in ids_by_name.items():
        _replace_predictions(archive, ids, name, classes.resolve_name(table, name), retired[name])


def _replace_predictions(
    archive: Archive, defect_ids: Iterable[str], name: str, new_name: str, change: int | None = None
) -> None:
    for batch in itertools.batched(defect_ids, PAGE_ROWS, strict=False):
        with archive.write() as connection:
            labels.replace_predictions(connection, batch, name, new_name, change)
        time.sleep(_LOCK_RELEASE_S)
    with archive.write() as connection:
        changes.add_change(connection, "retag")


def _load_class(connection: Connection, name: str) -> classes.DefectClass:
    item = classes.read_class_table(connection).get(name)
    if item is None or item.successor:
        raise NotFoundError(f"there is no class {name!r} that can be changed")
    return item


def _find_lock_reason(connection: Connection, name: str) -> str | None:
    """Return why class `name` must keep its name, or None if it need not."""
    if _load_class(connection, name).trained:
        return "it is a class of a model; relabel its defects, and train a new model"
    if rule := classes.read_class_rules(connection).get(name):
        return f"{rule} names it, and would no longer match"
    return None


def _replace_class(connection: Connection, action: Action, name: str, successor: str) -> int:
    """Retire class `name`, and move its labels to `successor`. `unknown` removes them."""
    if reason := _find_lock_reason(connection, name):
        raise InputError(f"cannot {action} {name!r}: {reason}")
    change = changes.add_change(connection, action, name, successor)
    classes.retire_class(connection, name, successor, change)
    defect_ids = [key for key, label in labels.read_labels(connection) if label == name]
    labels.write_labels(connection, change, defect_ids, None if successor == UNKNOWN else successor)
    return change


def _rename_class(connection: Connection, action: Action, name: str, new_name: str) -> int:
    slot = _load_class(connection, name).slot
    other_names = [item.name for item in classes.list_classes(connection) if item.name != name]
    if new_name == name:
        raise InputError(f"the class already has the name {name!r}")
    if existing := classes.match_spelling(new_name, [*other_names, NOT_A_DEFECT]):
        raise InputError(f"the class {existing!r} exists; merge {name!r} into it instead")
    change = _replace_class(connection, action, name, new_name)
    classes.activate_class(connection, new_name, slot=slot)
    return change


def _restore_class(connection: Connection, name: str, change: int) -> None:
    if classes.read_class_table(connection)[name].change != change:
        raise InputError(f"cannot undo change {change}: the name {name!r} has been used again")
    classes.activate_class(connection, name)


def _undo_labels(connection: Connection, change: Change) -> list[str]:
    """Restore the previous labels. Delete the class that `change` created, if it is now unused."""
    kept_ids = _restore_labels(connection, change.number)
    name = change.new_name
    if (
        name
        and name in {item.name for item in classes.list_classes(connection)}
        and name not in labels.count_labels(connection)
        and not _find_lock_reason(connection, name)
    ):
        _replace_class(connection, "undo", name, UNKNOWN)
    return kept_ids


def _restore_labels(connection: Connection, change: int) -> list[str]:
    previous_labels, kept_ids = changes.read_edits(connection, change, "label")
    table, undo = classes.read_class_table(connection), changes.add_change(connection, "undo")
    ids_by_label: dict[str, list[str]] = {}
    for key, label in previous_labels.items():
        ids_by_label.setdefault(classes.resolve_name(table, label or UNKNOWN), []).append(key)
    for label, defect_ids in ids_by_label.items():
        labels.write_labels(connection, undo, defect_ids, None if label == UNKNOWN else label)
    return kept_ids
