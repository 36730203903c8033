"""Removing and undoing labels, and renaming, merging and deleting classes."""

import pytest
from sqlalchemy import select

from linesim.analytics.table_cache import DefectTableCache
from linesim.archive import class_editing, classes, labels, queries, retention, runs, schema
from linesim.archive.database import Archive
from linesim.config.inspection import NOT_A_DEFECT
from linesim.config.services import ArchiveSettings
from linesim.domain.records import Tag
from linesim.errors import InputError, NotFoundError
from tests.helpers.builders import commit_coverage, create_defect, start_run

RULES = {
    "classifier__ignore_classes": ["water"],
    "marking": [{"classes": ["tear"]}],
    "recipes": [
        {
            "name": "kraft",
            "reel_grades": [{"name": "A", "limits": [{"max_per_1000_m2": 0, "classes": ["knot"]}]}],
        }
    ],
}


@pytest.fixture
def archive(archive_url):
    """Run `a`, whose model tagged d1 to d4 as `hole`."""
    with Archive(archive_url, create=True) as archive:
        start_run(archive, "a", **RULES)
        add_defects(archive, "hole", 1, 2, 3, 4)
        yield archive


def add_defects(archive, class_name, *lines):
    defects = tuple(create_defect(line, tag=Tag(class_name, 0.9)) for line in lines)
    commit_coverage(archive, "a", defects=defects, classes=("hole", class_name))


def set_labels(archive, defect_ids, label, expected=None):
    with archive.write() as connection:
        return labels.set_labels(connection, defect_ids.split(), label, expected)


def read_column(archive, name):
    with archive.read() as connection:
        query = select(schema.defects.c[name]).order_by(schema.defects.c.end_line)
        return connection.scalars(query).all()


def read_slots(archive):
    with archive.read() as connection:
        return {item.name: item.slot for item in classes.list_classes(connection)}


def teach_tar(archive):
    """Label d1 as `tar`, with which the classifier then tags d5."""
    change = set_labels(archive, "d1", "tar")
    add_defects(archive, "tar", 5)
    return change


@pytest.mark.parametrize(
    ("text", "expected"),
    [(" Hole ", "hole"), ("Not a defect", NOT_A_DEFECT), ("WATER", "water"), ("Tar", "Tar")],
)
def test_a_label_takes_the_spelling_of_its_class_or_rule(archive, text, expected):
    set_labels(archive, "d1", text)
    assert read_column(archive, "label")[0] == expected


def test_undo_restores_labels_in_reverse_order_and_deletes_the_class_that_they_created(archive):
    first, second = teach_tar(archive), set_labels(archive, "d1 d2", "hole")
    removal = set_labels(archive, "d1", None)
    for change, expected in (
        (removal, ["hole", "hole"]),
        (second, ["tar", None]),
        (first, [None] * 2),
    ):
        assert class_editing.undo_change(archive, change) == []
        assert read_column(archive, "label")[:2] == expected
    assert (read_slots(archive), read_column(archive, "class")[-1]) == ({"hole": 0}, "unknown")
    with pytest.raises(InputError, match="already been undone"):
        class_editing.undo_change(archive, first)


def test_undo_keeps_a_later_label_of_another_user(archive):
    change = set_labels(archive, "d1 d2", "tar")
    set_labels(archive, "d2", "tar")
    assert class_editing.undo_change(archive, change) == ["d2"]
    assert read_column(archive, "label")[:2] == [None, "tar"]
    assert "tar" in read_slots(archive)


def test_an_unexpected_label_is_a_conflict_unless_it_is_the_new_one_or_was_renamed(archive):
    set_labels(archive, "d1", "tar")
    for label in "hole", "oil", None:
        with pytest.raises(labels.LabelConflictError) as raised:
            set_labels(archive, "d1 d2", label, {"d1": None, "d2": None})
        assert raised.value.labels == {"d1": "tar"}
    assert read_column(archive, "label")[:2] == ["tar", None]
    assert "oil" not in read_slots(archive)
    set_labels(archive, "d1", "Tar", {"d1": None})
    class_editing.rename_class(archive, "tar", "pitch")
    set_labels(archive, "d1", "hole", {"d1": "tar"})


@pytest.mark.parametrize(
    ("edit_class", "arguments", "label", "tag", "slots"),
    [
        (class_editing.rename_class, ["Tar"], "Tar", "Tar", {"Tar": 1}),
        (class_editing.merge_class, ["hole"], "hole", "hole", {}),
        (class_editing.merge_class, [NOT_A_DEFECT], NOT_A_DEFECT, NOT_A_DEFECT, {}),
        (class_editing.delete_class, [], None, "unknown", {}),
    ],
)
def test_editing_a_class_changes_its_labels_and_tags_until_it_is_undone(
    archive, edit_class, arguments, label, tag, slots
):
    teach_tar(archive)
    set_labels(archive, "d2", "oil")
    cache = DefectTableCache(archive, "a")
    assert cache.read_table().match_classes(["tar"]).sum() == 2

    change = edit_class(archive, "tar", *arguments)
    add_defects(archive, "tar", 6)  # from a classifier that has not yet learned the change
    assert read_column(archive, "label")[0] == label
    assert read_column(archive, "class")[-2:] == [tag, tag]
    assert sum(read_column(archive, "ignored")) == (3 if tag == NOT_A_DEFECT else 0)
    assert read_slots(archive) == {"hole": 0, "oil": 2, **slots}
    assert not cache.read_table().match_classes(["tar"]).any()
    with archive.read() as connection:
        names = labels.list_label_names(connection) + runs.read_run_classes(connection, "a")
    assert "tar" not in names  # so a rule that names it is reported

    class_editing.undo_change(archive, change)
    assert (read_column(archive, "label")[0], read_column(archive, "class")[4]) == ("tar", "tar")
    assert read_slots(archive) == {"hole": 0, "tar": 1, "oil": 2}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("hole", "a class of a model"),
        ("water", "classifier.ignore_classes of run a names it"),
        ("tear", "marking.0.classes of run a names it"),
        ("knot", "reel_grades.0.limits.0.classes in recipe 'kraft' of run a names it"),
    ],
)
def test_a_class_of_a_model_or_a_rule_keeps_its_name(archive, name, reason):
    set_labels(archive, "d1", name)
    for edit_class, arguments in (
        (class_editing.rename_class, ["other"]),
        (class_editing.merge_class, [NOT_A_DEFECT]),
        (class_editing.delete_class, []),
    ):
        with pytest.raises(InputError, match=reason):
            edit_class(archive, name, *arguments)
    assert read_column(archive, "label")[0] == name


def test_invalid_edits_change_nothing(archive):
    teach_tar(archive)
    for new_name, message in ("HOLE", "merge 'tar' into it"), ("Unknown", "reserved"), ("", "1 to"):
        with pytest.raises(InputError, match=message):
            class_editing.rename_class(archive, "tar", new_name)
    with pytest.raises(InputError, match="into itself"):
        class_editing.merge_class(archive, "tar", "tar")
    with pytest.raises(NotFoundError):
        class_editing.merge_class(archive, "tar", "oil")
    assert read_slots(archive) == {"hole": 0, "tar": 1}


def test_a_model_that_has_a_deleted_class_restores_it(archive):
    teach_tar(archive)
    class_editing.delete_class(archive, "tar")
    with archive.write() as connection:
        classes.register_model_classes(connection, ["tar"])
    add_defects(archive, "tar", 6)
    assert read_column(archive, "class")[-2:] == ["unknown", "tar"]


def test_not_a_defect_is_ignored_without_a_setting(archive):
    set_labels(archive, "d1 d2", NOT_A_DEFECT)
    add_defects(archive, NOT_A_DEFECT, 5)
    set_labels(archive, "d2", None)
    assert read_column(archive, "ignored") == [True, False, False, False, True]
    with archive.read() as connection:
        assert queries.count_defects_by_reel(connection, "a", after_event=0) == {1: 3}


def test_a_defect_expires_once_its_label_is_removed(archive):
    def prune_all():
        while retention.prune_defects(archive, ArchiveSettings(keep_days=1), "line-1", "a", 100):
            pass

    with archive.write() as connection:
        expired_time = runs.load_run(connection, "a").started.replace(year=2000)
        connection.execute(schema.defects.update().values(time=expired_time))
    set_labels(archive, "d1", "tar")
    prune_all()
    cache = DefectTableCache(archive, "a")
    pruned_line = cache.read_table().run.pruned_line
    set_labels(archive, "d1", None)
    prune_all()
    table = cache.read_table()
    assert (len(table), table.run.pruned_line) == (0, pruned_line)
