"""Users' labels and new predictions for stored defects. Both preserve the earlier values."""

import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from linesim.archive import changes, classes
from linesim.archive.events import Event, append_events
from linesim.archive.paging import PAGE_ROWS
from linesim.archive.runs import load_run
from linesim.archive.samples import create_missing_defect_error, encode_vector
from linesim.archive.schema import defects, labels, runs, samples
from linesim.config.inspection import NOT_A_DEFECT
from linesim.domain.records import Tag, Vector
from linesim.errors import InputError

type ExpectedLabels = Mapping[str, str | None]
"""By defect id, the label that a user saw before deciding, or None if there was none."""


class Retag(NamedTuple):
    defect: str
    tag: Tag
    vector: Vector


class LabelConflictError(InputError):
    """`labels` has, by defect id, the labels that a user was about to replace unknowingly."""

    def __init__(self, labels: dict[str, str]) -> None:
        key, label = next(iter(labels.items()))
        others = f" and of {len(labels) - 1} more" if len(labels) > 1 else ""
        super().__init__(
            f"another user has changed the label of {key} (now {label!r}){others}; "
            "nothing was stored"
        )
        self.labels = labels


def add_label(connection: Connection, defect_id: str, label: str) -> dict[str, object]:
    """Label one defect, and return its id, class, label and whether it is ignored."""
    set_labels(connection, [defect_id], label)
    query = select(*defects.c["id", "class", "label", "ignored"]).where(defects.c.id == defect_id)
    return connection.execute(query).one()._asdict()


def set_labels(
    connection: Connection,
    defect_ids: Sequence[str],
    label: str | None,
    expected: ExpectedLabels | None = None,
) -> int:
    """Label all of `defect_ids`, or with None remove their labels. Return the change's number.

    A `label` that differs from a class only in spelling means that class. Any other creates one.
    Raises `LabelConflictError` rather than replace a label that differs from the `expected` one.
    """
    current_labels = _read_current_labels(connection, defect_ids)
    if missing_ids := set(defect_ids) - set(current_labels):
        raise create_missing_defect_error(min(missing_ids))
    new_class = None
    if label is not None:
        label, is_new = _resolve_label(connection, label)
        new_class = label if is_new else None
    table = classes.read_class_table(connection)
    if conflicts := {
        key: current
        for key, seen in (expected or {}).items()
        if (current := current_labels.get(key))
        and current not in (label, seen and classes.resolve_name(table, seen))
    }:
        raise LabelConflictError(conflicts)
    change = changes.add_change(connection, "label", new_name=new_class)
    if new_class:
        classes.activate_class(connection, new_class)
    write_labels(connection, change, list(dict.fromkeys(defect_ids)), label)
    return change


def write_labels(
    connection: Connection, change: int, defect_ids: Sequence[str], label: str | None
) -> None:
    """Store `label`, which must be valid, as part of `change`."""
    for batch in itertools.batched(defect_ids, PAGE_ROWS, strict=False):
        is_selected = defects.c.id.in_(batch)
        changes.add_edits(connection, change, "label", _read_current_labels(connection, batch))
        if label:
            values = {"label": label, "time": datetime.now(UTC)}
            connection.execute(labels.insert(), [values | {"defect": key} for key in batch])
        connection.execute(defects.update().where(is_selected).values(label=label))
        query = select(*defects.c["run", "id"]).where(is_selected).order_by(defects.c.run)
        for run_id, rows in itertools.groupby(connection.execute(query).all(), lambda row: row.run):
            label_events = [Event("label", row.id, {"label": label}) for row in rows]
            append_events(connection, run_id, label_events)
        _update_ignored(connection, batch)


def read_labels(connection: Connection, simulated: bool | None = None) -> list[tuple[str, str]]:
    """Return the current (defect id, label) pairs, oldest first, of simulated or of real runs."""
    latest = (
        select(labels.c.defect, func.max(labels.c.number).label("number"))
        .group_by(labels.c.defect)
        .subquery()
    )
    query = (
        select(*defects.c["id", "label"])
        .select_from(latest.join(defects, defects.c.id == latest.c.defect).join(runs))
        .where(defects.c.label.is_not(None))
        .order_by(latest.c.number)
    )
    if simulated is not None:
        query = query.where(runs.c.simulated == simulated)
    return [(key, label) for key, label in connection.execute(query)]


def count_labels(connection: Connection, simulated: bool | None = None) -> Counter[str]:
    """Count the labels of `read_labels` by class."""
    return Counter(label for _, label in read_labels(connection, simulated))


def list_label_names(connection: Connection) -> list[str]:
    """Return the classes that have been used as labels and still exist, in order of first use."""
    query = select(labels.c.label).group_by(labels.c.label).order_by(func.min(labels.c.number))
    return classes.remove_retired_names(connection, connection.scalars(query).all())


def replace_predictions(
    connection: Connection, defect_ids: Sequence[str], name: str, new_name: str, change: int | None
) -> None:
    """Change the predictions of `defect_ids` from `name` to `new_name`, as part of any `change`."""
    query = select(defects.c.id).where(defects.c.id.in_(defect_ids), defects.c["class"] == name)
    if matching_ids := connection.scalars(query).all():
        if change:
            changes.add_edits(connection, change, "class", dict.fromkeys(matching_ids, name))
        _log_predictions(connection, matching_ids)
        update = defects.update().where(defects.c.id.in_(matching_ids))
        connection.execute(update.values({"class": new_name}))
        _update_ignored(connection, matching_ids)


def retag_defects(connection: Connection, retags: Sequence[Retag], descriptor: str) -> None:
    """Replace predictions and vectors, and record the replaced predictions in the event log.

    `descriptor` is the version of the new vectors.
    """
    changes.add_change(connection, "retag")
    _log_predictions(connection, [retag.defect for retag in retags])
    tag_rows = [
        {
            "key": key,
            "class": tag.label,
            "confidence": tag.confidence,
            "model": tag.model,
            "error": None,
        }
        for key, tag, _ in retags
    ]
    connection.execute(defects.update().where(defects.c.id == bindparam("key")), tag_rows)
    vector_rows = [
        {"key": key, "vector": encode_vector(vector), "descriptor": descriptor}
        for key, _, vector in retags
    ]
    connection.execute(samples.update().where(samples.c.defect == bindparam("key")), vector_rows)
    _update_ignored(connection, [retag.defect for retag in retags])


def _resolve_label(connection: Connection, text: str) -> tuple[str, bool]:
    """Return the class that `text` means, and whether it is new. A rule's spelling is preferred."""
    name = classes.validate_name(text)
    existing_names = [NOT_A_DEFECT, *(item.name for item in classes.list_classes(connection))]
    if existing := classes.match_spelling(name, existing_names):
        return existing, False
    return classes.match_spelling(name, classes.read_class_rules(connection)) or name, True


def _read_current_labels(connection: Connection, defect_ids: Sequence[str]) -> ExpectedLabels:
    query = select(*defects.c["id", "label"]).where(defects.c.id.in_(defect_ids))
    return dict(connection.execute(query).all())


def _log_predictions(connection: Connection, defect_ids: Sequence[str]) -> None:
    """Append a `retagged` event with the current prediction of each of `defect_ids`."""
    query = (
        select(*defects.c["run", "id", "class", "confidence", "model"])
        .where(defects.c.id.in_(defect_ids))
        .order_by(defects.c.run)
    )
    for run_id, rows in itertools.groupby(connection.execute(query).all(), key=lambda row: row.run):
        retag_events = [
            Event("retagged", key, {"class": class_name, "confidence": confidence, "model": model})
            for _, key, class_name, confidence, model in rows
        ]
        append_events(connection, run_id, retag_events)


def _update_ignored(connection: Connection, defect_ids: Sequence[str]) -> None:
    """Apply each recipe's `ignore_classes` to `defect_ids` again."""
    query = (
        select(*defects.c["run", "id", "class", "label", "ignored", "reel"])
        .where(defects.c.id.in_(defect_ids))
        .order_by(defects.c.run, defects.c.end_line)
    )
    for run_id, rows in itertools.groupby(connection.execute(query).all(), key=lambda row: row.run):
        run = load_run(connection, run_id)
        apply_recipe = functools.cache(run.settings.apply_recipe)
        review_events = []
        for _, key, class_name, label, was_ignored, reel in rows:
            classifier = apply_recipe(run.timeline.reels[reel - 1].identifiers["recipe"]).classifier
            if (is_ignored := classifier.is_ignored(class_name, label)) != was_ignored:
                review_events.append(Event("excluded" if is_ignored else "included", key))
        if review_events:
            is_changed = defects.c.id.in_([event.defect for event in review_events])
            connection.execute(
                defects.update().where(is_changed).values(ignored=~defects.c.ignored)
            )
            append_events(connection, run_id, review_events)
