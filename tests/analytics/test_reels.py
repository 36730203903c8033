import csv
import io

import pytest

from linesim.archive import labels
from linesim.archive.database import Archive
from linesim.domain.records import Alarm, AlarmCause, Box, GapCause, LineRange, Tag, View
from tests.helpers.builders import commit_coverage, create_defect, start_run

END_LINE = 200_000  # 100 m² of web that is 1 m wide


@pytest.fixture
def report_reel(cli, tmp_path):
    """A function that archives one reel and returns its report."""

    def build_report(gaps=(), alarms=(), hole_lines=(), **overrides):
        holes = tuple(create_defect(line, tag=Tag("hole")) for line in hole_lines)
        fields = {"defects": holes, "view": View(2000, 0, 2000), "classes": ("hole", "edge_crack")}
        with Archive(tmp_path / "linesim.db", create=True) as archive:
            start_run(archive, "a", **overrides)
            commit_coverage(archive, "a", gaps, alarms, END_LINE, **fields)
        return cli.read_records("report", "--out=reel.html")[0]

    return build_report


def create_grades(*classes):
    return [{"name": "prime", "limits": [{"max_per_1000_m2": 0, "classes": classes}]}]


@pytest.mark.parametrize(
    ("cause", "line_count", "expected"),
    [
        (AlarmCause.FLICKER, END_LINE, "A"),
        (AlarmCause.DEFOCUS, 2000, "A"),
        (AlarmCause.DEFOCUS, 2001, "B"),
        (AlarmCause.LOW_CONTRAST, END_LINE, "reject"),
    ],
)
def test_degraded_web_counts_against_the_grade(report_reel, cause, line_count, expected):
    assert report_reel(alarms=[Alarm(0, line_count, cause)])["grade"] == expected


def test_overlapping_gaps_and_alarms_count_once_and_are_listed(report_reel, cli, tmp_path):
    alarms = [Alarm(0, 6000, AlarmCause.DEFOCUS), Alarm(5000, 8000, AlarmCause.LOW_CONTRAST)]
    report = report_reel([LineRange(0, 2000, GapCause.DARK)], alarms)
    assert (report["inspected_share"], report["degraded_share"]) == (0.99, 0.03)
    assert report["alarms_m"] == {"defocus": 3, "low_contrast": 1.5}
    for text in cli("report").out, (tmp_path / "reel.html").read_text():
        assert "1 m dark (too little light)" in text
        assert "3 m defocus (camera out of focus)" in text


def test_a_reel_that_lies_in_a_gap_has_defects_and_no_grade(report_reel):
    report = report_reel([LineRange(0, END_LINE, GapCause.DARK)], hole_lines=[50])
    assert (report["defects"], report["grade"]) == (1, None)
    assert report["ungraded_reason"] == "it was not inspected"


def test_many_short_gaps_miss_a_grade_that_sets_no_share(report_reel):
    gaps = [LineRange(line, line + 10, GapCause.NO_SIGNAL) for line in range(0, END_LINE, 100)]
    report = report_reel(gaps, reel_grades=create_grades("hole"))
    assert (report["inspected_share"], report["grade"]) == (0.9, "reject")


@pytest.mark.parametrize(
    ("hole_lines", "expected"), [([150_000], 20), ([50, 150_000], 20), ([50], 10)]
)
def test_a_defect_in_a_gap_counts_without_inflating_the_density(report_reel, hole_lines, expected):
    report = report_reel([LineRange(0, 100_000, GapCause.DARK)], hole_lines=hole_lines)
    assert report["per_1000_m2"] == pytest.approx(expected)


def test_a_stored_limit_with_an_unknown_class_gives_no_grade(report_reel):
    report = report_reel(hole_lines=[50], reel_grades=create_grades("Hole", "edge crack"))
    assert report["grade"] is None
    assert report["ungraded_reason"].endswith("did you mean 'hole'?")


def test_a_configured_limit_needs_a_class_of_the_model_or_a_label(report_reel, cli, tmp_path):
    report_reel(hole_lines=[50])
    (tmp_path / "grades.toml").write_text(
        'reel_grades = [{name = "prime", limits = [{max_per_1000_m2 = 0, classes = ["tar"]}]}]'
    )
    message = cli.read_input_error("report", "--config=grades.toml")
    assert "reel_grades.0.limits.0.classes has 'tar'" in message
    with Archive(tmp_path / "linesim.db") as archive, archive.write() as connection:
        labels.add_label(connection, "d50", "tar")
    assert cli.read_records("report", "--config=grades.toml")[0]["grade"] == "reject"


def test_rounding_never_contradicts_the_limit_that_decided_the_grade(report_reel, cli, tmp_path):
    grades = [{"name": "prime", "limits": [{"max_per_1000_m2": 10}]}]
    report = report_reel([LineRange(0, 40, GapCause.DARK)], hole_lines=[50], reel_grades=grades)
    reason = "10.002 defects per 1,000 m²; prime allows 10"
    assert (report["grade"], report["grade_reason"]) == ("reject", reason)
    assert (report["limit"]["grade"], report["limit"]["max_per_1000_m2"]) == ("prime", 10)
    assert reason in cli("report").out
    page = (tmp_path / "reel.html").read_text()
    assert all(text in page for text in (reason, "10.002 ✗", "99.98% ✓"))


def test_a_streak_is_clipped_to_each_reel_that_it_crosses(cli, tmp_path):
    timeline = [{"event": "reel", "at_s": at_s, "reel_id": f"R{at_s}"} for at_s in (1, 2, 3)]
    streak = create_defect(0, box=Box(100, 140_000, 6, 80_000), tag=Tag("streak"))  # 70 to 110 m
    with Archive(tmp_path / "linesim.db", create=True) as archive:
        start_run(archive, "a", timeline=timeline)  # reels of 40 m
        commit_coverage(archive, "a", end_line=300_000, defects=(streak,), view=View(2000, 0, 2000))
    (record,) = cli.read_records("export")
    ranges = [(part["reel"], part["from_m"], part["to_m"]) for part in record["reel_ranges"]]
    assert (record["reel"], ranges) == (3, [(2, 30, 40), (3, 0, 30)])
    assert cli.read_records("export", "--reel=1") == cli.read_records("export", "--reel=4") == []

    clipped = {"reel": 2, "reel_id": "R1", "reel_from_m": 30, "reel_to_m": 40, "reel_md_m": 35}
    assert cli.read_records("export", "--reel=2") == [record | clipped]
    (report,) = cli.read_records("report", "--reel=2", "--out=reel.csv")
    assert report["worst"] == [record | clipped]
    (row,) = csv.DictReader(io.StringIO((tmp_path / "reel.csv").read_text()))
    assert [row[key] for key in ("grade", *clipped)] == [
        *(report["grade"], "2", "R1", "30.0", "40.0", "35.0")
    ]
    (image,) = cli.read_records("export", "--reel=2", "--format=images", "--out=crops")
    assert (image["reel"], image["reel_id"]) == (2, "R1")
