"""What users stored with a release opens, whole, in every later one.

Each directory here was written by the version that it is named for, and is never written again.
These tests use only the command line, the Python API and the documented tables.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import cv2
import numpy as np
import pytest

from linesim import api
from linesim.archive.class_editing import rename_class
from linesim.archive.labels import read_labels
from linesim.errors import InputError

RELEASES = sorted(path for path in Path(__file__).parent.glob("[0-9]*") if path.is_dir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return tmp_path


def parse_records(text):
    return [json.loads(line) for line in text.splitlines()]


def decode_png(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)


def test_export_gives_the_records_that_the_release_gave(release, cli):
    records = parse_records(cli("export", "--json").out)
    expected_records = parse_records((release / "export.jsonl").read_text())
    for record, expected in zip(records, expected_records, strict=True):
        assert record | expected == record


def test_stored_vectors_match_the_current_descriptors(release):
    query = "SELECT descriptor, vector, crop_png, mask_png, bit_depth, pixel_mm FROM samples"
    with contextlib.closing(sqlite3.connect(release / "linesim.db")) as connection:
        rows = connection.execute(query).fetchall()
    assert rows
    for version, vector, crop_png, mask_png, bit_depth, pixel_mm in rows:
        crop, mask = decode_png(crop_png), decode_png(mask_png)
        sample = api.Sample(crop=crop, mask=mask, bit_depth=bit_depth, pixel_mm=pixel_mm)
        (current,) = api.Describer.from_version(version).describe([sample])
        np.testing.assert_allclose(current, np.frombuffer(vector, "<f4"), atol=1e-3)


def test_a_model_gives_the_tags_that_the_release_gave(release, cli):
    output = cli("classify", "--archive", "linesim.db", "--model", "small.model", "--json")
    expected_records = parse_records((release / "classify.jsonl").read_text())
    for record, expected in zip(parse_records(output.out), expected_records, strict=True):
        assert record == expected | {"confidence": pytest.approx(expected["confidence"], abs=0.01)}


def test_the_coverage_is_migrated_whole(release, cli):
    with contextlib.closing(sqlite3.connect(release / "linesim.db")) as connection:
        query = "SELECT run, sum(end_line - first_line) FROM stretches GROUP BY run"
        expected = connection.execute(query).fetchall()
    alarms_path = release / "alarms.jsonl"  # releases before 0.5.0 have no alarms
    expected_alarms = parse_records(alarms_path.read_text()) if alarms_path.exists() else []
    for alarm, old in zip(cli.read_records("export", "--alarms"), expected_alarms, strict=True):
        assert alarm | old == alarm
    assert cli.read_records("report")[0]["grade"]
    api.Archive(release / "linesim.db", create=True).close()
    with contextlib.closing(sqlite3.connect(release / "linesim.db")) as connection:
        query = """
            SELECT run, sum(line_count) FROM totals
            WHERE cause NOT IN (SELECT cause FROM alarms) GROUP BY run"""
        assert connection.execute(query).fetchall() == expected != []


def test_the_views_have_every_defect_after_the_migration(release):
    defect_count = len(parse_records((release / "export.jsonl").read_text()))
    api.Archive(release / "linesim.db", create=True).close()
    query = """
        SELECT (SELECT count(*) FROM report_defects), (SELECT sum(defects) FROM report_reels),
            (SELECT sum(defects) FROM report_runs)"""
    with contextlib.closing(sqlite3.connect(release / "linesim.db")) as connection:
        assert connection.execute(query).fetchone() == (defect_count,) * 3


def test_the_migration_stores_the_reel_of_every_defect(release):
    api.Archive(release / "linesim.db", create=True).close()
    query = """
        SELECT defects.id FROM defects JOIN reels USING (run, reel)
        WHERE (defects.first_line + defects.end_line) / 2.0
            BETWEEN reels.first_line AND coalesce(reels.end_line, defects.end_line)"""
    with contextlib.closing(sqlite3.connect(release / "linesim.db")) as connection:
        defect_ids = [defect_id for (defect_id,) in connection.execute(query)]
    records = parse_records((release / "export.jsonl").read_text())
    assert sorted(defect_ids) == sorted(record["id"] for record in records)


def test_only_a_class_from_labels_can_be_renamed_after_the_migration(release):
    with contextlib.closing(sqlite3.connect(release / "linesim.db")) as connection, connection:
        query = "SELECT id, class FROM defects WHERE class NOT IN ('unknown', 'unclassified')"
        defect_id, model_class = connection.execute(query).fetchone()
        for label in model_class, "Felt mark":
            insert = "INSERT INTO labels (defect, label, time) VALUES (?, ?, '2100-01-01')"
            connection.execute(insert, [defect_id, label])
        connection.execute("UPDATE defects SET label = 'Felt mark' WHERE id = ?", [defect_id])
    with api.Archive(release / "linesim.db") as archive:
        rename_class(archive, "Felt mark", "felt")
        with pytest.raises(InputError, match="a class of a model"):
            rename_class(archive, model_class, "other")
        with archive.read() as connection:
            assert dict(read_labels(connection))[defect_id] == "felt"
