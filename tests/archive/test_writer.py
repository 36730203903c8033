import csv
import io
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from linesim.archive import export, labels, paging, queries, runs, schema, totals
from linesim.archive.export import iter_defect_records, iter_gap_records
from linesim.archive.writer import BatchWriter
from linesim.domain.records import Alarm, AlarmCause, Batch, Box, GapCause, LineRange, RunEnd, Tag
from linesim.images.files import decode_png
from linesim.timeline.reels import IDENTIFIER_FIELDS
from tests.helpers.builders import create_defect, create_sample, load_paper_settings


def create_batch(number, *defects, detector="a", **fields):
    line_ranges = (LineRange(100 * number, 100 * number + 100),)
    defaults = {"detector": detector, "number": number, "run": "r1", "stretches": line_ranges}
    return Batch(defects=defects, **defaults | fields)


def commit_batches(archive, *batches):
    """Commit `batches` with a new writer, as after a restart."""
    writer = BatchWriter(archive, lambda: 102.5)
    result = writer.commit_batches(batches)
    writer.flush_latencies()
    return result


def read_rows(archive, table):
    with archive.read() as connection:
        return connection.execute(select(table)).all()


def test_defect_is_stored_with_position_size_and_times(archive):
    tag = Tag("hole", 0.9, "m1")
    commit_batches(
        archive, create_batch(0, create_defect(10, exposed_s=102.0, tagged_s=102.25, tag=tag))
    )
    assert list(iter_defect_records(archive)) == [
        {
            "id": "d10",
            "run": "r1",
            "reel": 1,
            "revision": 0,
            "simulated": True,
            "class": "hole",
            "confidence": 0.9,
            "model": "m1",
            "label": None,
            "error": None,
            "box_px": [100, 10, 6, 4],
            "md_m": 0.006,
            "reel_md_m": 0.006,
            "cd_mm": 26.5,
            "length_mm": 2.0,
            "width_mm": 3.0,
            "area_mm2": 1.0,
            "truncated": False,
            "time": "2027-01-01T00:00:02.000000Z",
            "tagged_ms": 250.0,
            "archived_ms": 500.0,
            "score": None,
            "ignored": False,
            "reel_id": None,
            "order_id": None,
            "recipe": None,
            "reel_from_m": 0.005,
            "reel_to_m": 0.007,
            "reel_ranges": [
                {"reel": 1, "from_m": 0.005, "to_m": 0.007} | dict.fromkeys(IDENTIFIER_FIELDS)
            ],
        }
    ]


def test_crop_mask_and_vector_are_stored_without_loss(archive):
    sample = create_sample(np.eye(3), np.arange(60_000, 60_009, dtype=np.uint16).reshape(3, 3))
    commit_batches(
        archive, create_batch(0, create_defect(10, sample=sample, vector=np.float32([0.1, -2])))
    )
    (row,) = read_rows(archive, schema.samples)
    np.testing.assert_array_equal(decode_png(row.crop_png), sample.crop)
    np.testing.assert_array_equal(decode_png(row.mask_png) > 0, sample.mask)
    np.testing.assert_array_equal(np.frombuffer(row.vector, "<f4"), np.float32([0.1, -2]))


def test_times_and_details_can_be_queried_as_sqlalchemy_would_have_stored_them(archive):
    commit_batches(archive, create_batch(0, create_defect(10, exposed_s=102.0)))
    has_expected_time = schema.defects.c.time == datetime(2027, 1, 1, 0, 0, 2)
    without_detail = select(schema.events.c.kind).where(schema.events.c.detail.is_(None))
    with archive.read() as connection:
        assert connection.scalar(select(schema.defects.c.id).where(has_expected_time)) == "d10"
        assert connection.scalars(without_detail).all() == ["run_started"]


def test_duplicate_and_out_of_order_batches_are_ignored(archive):
    first, second, third = (create_batch(n, create_defect(100 * n)) for n in range(3))
    assert commit_batches(archive, first, first, third).batch_counts == {"a": 1}
    assert commit_batches(archive, first, second, third, second).batch_counts == {"a": 3}
    assert [record["id"] for record in iter_defect_records(archive)] == ["d0", "d100", "d200"]
    assert read_rows(archive, schema.stretches) == [("r1", 0, 300, None)]
    log = [(event.number, event.kind) for event in read_rows(archive, schema.events)]
    assert log == [(1, "run_started"), (2, "defect"), (3, "defect"), (4, "defect")]


def test_a_commit_that_fails_stores_nothing(archive):
    with pytest.raises(IntegrityError):
        commit_batches(
            archive, create_batch(0, create_defect(5)), create_batch(1, create_defect(5))
        )
    assert read_rows(archive, schema.defects) == read_rows(archive, schema.deliveries) == []


def test_revision_extends_the_defect_and_keeps_its_class(archive):
    first = create_defect(10, tag=Tag("wrinkle"))
    later = replace(first, revision=1, box=Box(98, 10, 9, 150), area_px=400, tag=Tag("hole"))
    commit_batches(archive, create_batch(0, first), create_batch(1, later))
    (record,) = iter_defect_records(archive)
    assert (record["class"], record["length_mm"], record["revision"]) == ("wrinkle", 75, 1)
    with archive.read() as connection:
        assert [defect.label for defect in queries.read_new_defects(connection, "r1", 0)] == [
            "wrinkle"
        ]


def test_unreported_scan_lines_are_stored_as_lost(archive):
    restarted = (
        LineRange(0, 400, GapCause.LOST),
        LineRange(400, 500),
        LineRange(500, 520, GapCause.FLOOD),
    )
    commit_batches(archive, create_batch(0), create_batch(0, detector="b", stretches=restarted))
    commit_batches(
        archive,
        create_batch(0, detector="c", stretches=(LineRange(600, 700),), end=RunEnd(1000, 1)),
    )
    gaps = [(gap["first_line"], gap["end_line"], gap["cause"]) for gap in iter_gap_records(archive)]
    assert gaps == [
        (100, 400, "lost"),
        (500, 520, "flood"),
        (520, 600, "lost"),
        (700, 1000, "lost"),
    ]
    with archive.read() as connection:
        assert totals.read_totals(connection, "r1")[:2] == (300, {"flood": 20, "lost": 680})


def test_batch_of_an_unknown_run_is_rejected(archive):
    result = commit_batches(archive, create_batch(0, create_defect(5), run="r9"))
    assert (len(result.rejections), result.batch_counts) == (1, {"a": 0})


def test_export_pagination_keeps_defects_with_equal_end_lines(archive, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 2)
    commit_batches(archive, create_batch(0, *(create_defect(7, id=f"d{n}") for n in range(5))))
    assert [record["id"] for record in iter_defect_records(archive)] == [f"d{n}" for n in range(5)]


def test_csv_export_escapes_spreadsheet_formulas(archive, cli):
    commit_batches(
        archive,
        create_batch(0, create_defect(7, tag=Tag("=cmd()"), image='@a,"b".png', web_left_px=200)),
    )
    (row,) = csv.DictReader(io.StringIO(cli("export").out))
    assert (row["class"], row["image"], row["cd_mm"]) == ("'=cmd()", '\'@a,"b".png', "-48.5")


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
def test_failed_export_leaves_the_output_file_unchanged(archive, cli, tmp_path):
    (tmp_path / "old.csv").write_text("kept")
    assert "no run r9" in cli.read_input_error("export", "--run", "r9", "--out", "old.csv")
    assert "is an archive" in cli.read_input_error("export", "--out", "linesim.db")
    assert (tmp_path / "old.csv").read_text() == "kept"


def test_reporting_views_match_the_stored_data(archive):
    gap = (LineRange(100, 600, GapCause.FLOOD),)
    commit_batches(
        archive,
        create_batch(0, create_defect(5, tag=Tag("hole")), create_defect(9)),
        create_batch(1, stretches=gap),
    )
    with archive.write() as connection:
        labels.add_label(connection, "d9", "hole")

        def query_view(columns, name):
            return connection.exec_driver_sql(f"SELECT {columns} FROM report_{name}").all()

        assert query_view("line, produced_m, gaps_m, defects", "runs") == [("line-1", 0.3, 0.25, 2)]
        assert query_view("cause, from_m, length_m", "gaps") == [("flood", 0.05, 0.25)]
        assert query_view("reel, class, defects, area_mm2", "reels") == [(1, "hole", 2, 2)]


def test_a_later_part_whose_first_part_is_missing_is_stored_as_the_defect(archive):
    parts = [create_defect(10, revision=n, box=Box(100, 10, 6, 40 * n)) for n in (2, 3)]
    commit_batches(archive, create_batch(0, *parts))
    (record,) = iter_defect_records(archive)
    assert (record["revision"], record["box_px"]) == (3, [100, 10, 6, 120])


def test_a_run_that_was_closed_while_it_was_live_is_reopened_by_its_next_batch(archive):
    commit_batches(archive, create_batch(0))
    with archive.write() as connection:
        runs.end_run(connection, "r1", RunEnd(100, 1.0))
    commit_batches(archive, create_batch(1))
    assert read_rows(archive, schema.runs)[0].end_line is None
    commit_batches(archive, create_batch(2, end=RunEnd(300, 3.0)))
    assert read_rows(archive, schema.runs)[0].end_line == 300


def test_defect_csv_columns_are_the_keys_of_the_record():
    assert {*export.DEFECT_FIELDS, "reel_ranges"} == {*export.DefectRecord.__annotations__}


def test_an_external_detector_cannot_report_web_that_the_camera_has_not_produced(archive):
    settings = load_paper_settings(transport__outside=["detector"])
    with archive.write() as connection:
        runs.start_run(connection, "r2", settings, datetime(2027, 1, 1, tzinfo=UTC), 100.0)
    for fields in (
        {"stretches": (LineRange(0, 10**7),)},
        {"alarms": (Alarm(0, 10**7, AlarmCause.FLICKER),)},
        {"end": RunEnd(10**7, 1.0)},
    ):
        (reason,) = commit_batches(archive, create_batch(0, run="r2", **fields)).rejections
        assert "`end_line` 10000000" in reason
    assert commit_batches(archive, create_batch(0, run="r2")).batch_counts == {"a": 1}


def test_a_box_is_exported_in_the_axes_of_its_image_file(archive):
    settings = load_paper_settings(source__path="strips", source__travel="horizontal")
    with archive.write() as connection:
        runs.start_run(connection, "r2", settings, datetime(2027, 1, 2, tzinfo=UTC), 100.0)
    defect = create_defect(30, image="strips/2.png", image_line=20)
    commit_batches(archive, create_batch(0, defect, run="r2"))
    assert [record["box_px"] for record in iter_defect_records(archive)] == [[10, 100, 4, 6]]
