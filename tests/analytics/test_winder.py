"""`linesim winder` on archives whose expected rolls and stops can be computed by hand."""

import csv
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linesim.analytics import slitting
from linesim.archive import labels, runs, schema
from linesim.archive.database import Archive
from linesim.domain.records import Alarm, AlarmCause, Box, GapCause, LineRange, RunEnd, Tag, View
from tests.helpers.browser import launch_chromium
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings
from tests.helpers.lines import SCAN_LINES_PER_M

END_LINE = 100 * SCAN_LINES_PER_M
VIEW = View(4100, 50, 4050)  # a web of 2,000 mm
TWO_LANES = "winder", "--slit-widths-mm=1200,800"
REEL_AT_40_M = {"event": "reel", "at_s": 1}


def create_defect_at(defect_id, from_m, from_mm, length_mm=2, width_mm=2, class_name="hole"):
    """`from_m` is measured from the start of the run, and `from_mm` from the web's left edge."""
    x, y = VIEW.left_px + round(2 * from_mm), round(from_m * SCAN_LINES_PER_M)
    box = Box(x, y, 2 * width_mm, 2 * length_mm)
    return create_defect(0, id=defect_id, box=box, tag=Tag(class_name))


def select_records(records, event, *keys):
    return [tuple(record[key] for key in keys) for record in records if record["event"] == event]


@pytest.fixture
def archive(cli, tmp_path):
    with Archive(tmp_path / "linesim.db", create=True) as archive:
        yield archive


@pytest.fixture
def store_run(archive):
    """A function that archives a run of 100 m, which began an hour ago."""

    def store(*defects, gaps=(), alarms=(), end_line=END_LINE, ended=True, view=VIEW, **overrides):
        started = datetime.now(UTC) - timedelta(hours=1)
        with archive.write() as connection:
            runs.start_run(connection, "a", load_paper_settings(**overrides), started, 0)
        fields = {"defects": defects, "view": view, "classes": ("hole", "dirt")}
        end = RunEnd(end_line, 1) if ended else None
        commit_coverage(archive, "a", gaps, alarms, end_line, end=end, **fields)

    return store


def test_sets_start_at_the_end_of_the_reel_and_the_last_is_short(cli, store_run):
    store_run(create_defect_at("core", 5, 100), create_defect_at("outside", 90, 1500))
    records = cli.read_records(*TWO_LANES, "--roll-length-m=40")
    assert select_records(records, "roll", "set", "lane", "from_m", "to_m", "short", "defects") == [
        (1, 1, 0, 40, False, []),
        (1, 2, 0, 40, False, ["outside"]),
        (2, 1, 40, 80, False, []),
        (2, 2, 40, 80, False, []),
        (3, 1, 80, 100, True, ["core"]),
        (3, 2, 80, 100, True, []),
    ]
    assert select_records(records, "stop", "id", "unwind_m", "set", "set_m") == [
        ("outside", 9.998, 1, 9.998),
        ("core", 94.998, 3, 14.998),
    ]


@pytest.mark.parametrize(
    ("roll_length_m", "set_count", "is_short"),
    [(100 / 3, 3, False), (0.1, 1000, False), (100, 1, False), (99.9995, 2, True), (1e9, 1, True)],
)
def test_rounding_adds_no_empty_set(cli, store_run, roll_length_m, set_count, is_short):
    store_run()
    rolls = cli.read_records("winder", "--slit-widths-mm=500", "--roll-length-m", roll_length_m)
    assert [roll["short"] for roll in rolls] == [False] * (set_count - 1) + [is_short]
    assert sum(roll["length_m"] for roll in rolls) == pytest.approx(100)


@pytest.mark.parametrize(
    ("from_mm", "expected_lanes"),
    [(48, []), (48.5, [1]), (1048, [1]), (1049, [1, 2]), (1050, [2]), (1849.5, [2]), (1850, [])],
)
def test_a_defect_belongs_to_each_lane_that_it_touches(cli, store_run, from_mm, expected_lanes):
    store_run(create_defect_at("d", 50, from_mm))
    *rolls, stop = cli.read_records("winder", "--slit-widths-mm=1000,800", "--trim-mm=50")
    assert [roll["lane"] for roll in rolls if roll["defects"]] == stop["lanes"] == expected_lanes


def test_a_defect_just_outside_the_tracked_edge_is_in_the_first_lane(cli, store_run):
    store_run(create_defect_at("d", 50, -2))
    assert cli.read_records(*TWO_LANES)[-1]["lanes"] == [1]


def test_a_streak_is_clipped_to_each_reel_and_counts_in_each_set(cli, store_run):
    store_run(create_defect_at("streak", 30, 100, length_mm=45_000), timeline=[REEL_AT_40_M])
    for reel, expected_stop, expected_sets in (1, (0, 10), [1]), (2, (25, 60), [2, 3]):
        records = cli.read_records(*TWO_LANES, "--roll-length-m=20", "--reel", reel)
        assert select_records(records, "stop", "unwind_m", "end_unwind_m") == [expected_stop]
        assert [roll["set"] for roll in records if roll.get("defects")] == expected_sets


def test_a_roll_names_the_limit_that_it_missed_for_the_next_better_grade(cli, store_run):
    small = [
        create_defect_at(f"s{index}", index, 10) for index in range(5)
    ]  # at A's limit on 100 m²
    large = [create_defect_at(f"l{index}", index, 1500, length_mm=50) for index in range(6)]
    store_run(*small, *large)
    left, right = cli.read_records("winder", "--slit-widths-mm=1000,1000")[:2]
    assert (left["grade"], left["limit"], right["grade"]) == ("A", None, "C")
    expected_limit = {"grade": "B", "max_per_1000_m2": 50, "min_size_mm": 50, "value": 60}
    assert expected_limit.items() <= right["limit"].items()
    text = cli("winder", "--slit-widths-mm=1000,1000").out
    assert "60 defects from 50 mm per 1,000 m²; B allows 50" in text


def test_gaps_and_degraded_web_count_against_their_own_set(cli, store_run):
    store_run(
        gaps=[LineRange(0, 51_000, GapCause.DARK), LineRange(100_000, 120_000, GapCause.LOST)],
        alarms=[Alarm(150_000, 155_000, AlarmCause.DEFOCUS)],
    )
    rolls = cli.read_records("winder", "--slit-widths-mm=500", "--roll-length-m=25")
    assert select_records(rolls, "roll", "grade", "inspected_share", "ungraded_reason") == [
        ("C", 1, None),
        ("reject", 0.6, None),
        ("B", 0.98, None),
        (None, 0, "it was not inspected"),
    ]


def test_rules_and_grades_are_those_of_the_reels_recipe(cli, store_run):
    recipe = {"name": "fine", "marking": [{"min_size_mm": 5}], "reel_grades": [{"name": "prime"}]}
    identifiers = {"reel_id": "007", "order_id": "Ü\u2028", "recipe": "fine"}
    store_run(
        *(
            create_defect_at(f"{m}-{mm}", m, 10 * mm, width_mm=mm)
            for m in (10, 60)
            for mm in (4, 5)
        ),
        recipes=[recipe],
        timeline=[REEL_AT_40_M | identifiers],
    )
    first, second = (cli.read_records(*TWO_LANES, "--reel", reel) for reel in (1, 2))
    assert [record.get("grade") or record["id"] for record in first] == ["A", "A", "10-4", "10-5"]
    assert [record.get("grade") or record["id"] for record in second] == ["prime", "prime", "60-5"]
    assert all(identifiers.items() <= record.items() for record in second)


def test_labels_override_classes_and_ignored_defects_are_omitted(cli, store_run, archive):
    store_run(
        create_defect_at("relabeled", 10, 10, class_name="dirt"),
        create_defect_at("ignored", 20, 10, class_name="dirt"),
        create_defect_at("dismissed", 30, 10),
        classifier__ignore_classes=["dirt"],
        marking=[{"classes": ["hole"]}],
    )
    with archive.write() as connection:
        labels.add_label(connection, "relabeled", "hole")
        labels.add_label(connection, "dismissed", "dirt")
    roll, _, stop = cli.read_records(*TWO_LANES)
    assert (roll["defects"], stop["id"], stop["class"]) == (["relabeled"], "relabeled", "hole")


def test_config_replaces_the_rules_and_needs_known_classes(cli, store_run, tmp_path):
    store_run(create_defect_at("d", 10, 10), marking=[{"classes": ["Hole"]}])
    assert "stops may be missing: marking.0.classes has 'Hole'" in cli(*TWO_LANES).err
    (tmp_path / "rules.toml").write_text('marking = [{classes = ["hole"]}]')
    assert cli.read_records(*TWO_LANES, "--config=rules.toml")[-1]["id"] == "d"
    (tmp_path / "rules.toml").write_text('marking = [{classes = ["tar"]}]')
    assert "has 'tar'" in cli.read_input_error(*TWO_LANES, "--config=rules.toml")


@pytest.mark.parametrize(
    ("ended", "change_times_s", "expected_reel"),
    [(True, [1], 2), (False, [1], 1), (False, [], 1), (False, [1, 2, 2], 2)],
)
def test_the_default_is_the_last_finished_reel_with_web(
    cli, store_run, ended, change_times_s, expected_reel
):
    store_run(ended=ended, timeline=[{"event": "reel", "at_s": at_s} for at_s in change_times_s])
    output = cli(*TWO_LANES)
    assert output.out.startswith(f"Reel {expected_reel} ")
    assert ("not finished" in output.err) == (not ended and not change_times_s)


def test_scan_lines_that_are_still_buffered_are_not_inspected(cli, store_run):
    store_run(end_line=79_000, ended=False, timeline=[REEL_AT_40_M])
    rolls = cli.read_records("winder", "--slit-widths-mm=500", "--roll-length-m=20")
    assert [roll["inspected_share"] for roll in rolls] == [0.975, 1]
    (report,) = cli.read_records("report", "--reel=1")
    assert (report["inspected_share"], report["map"]["gaps_m"]) == (0.9875, 0.5)
    assert "reel 2 of run a has no web" in cli.read_input_error(*TWO_LANES, "--reel=2")


def test_only_the_pruned_sets_lose_their_grade(cli, store_run, archive):
    store_run()
    with archive.write() as connection:
        runs.record_pruning(connection, "a", END_LINE // 2)
    arguments = "winder", "--slit-widths-mm=500", "--roll-length-m=50"
    rolls = cli.read_records(*arguments)
    assert select_records(rolls, "roll", "grade", "per_1000_m2") == [("A", 0), (None, None)]
    assert "stops may be missing" in cli(*arguments).err


def test_a_roll_has_no_grade_where_the_web_is_narrower_than_its_lane(cli, store_run, archive):
    store_run()
    with archive.write() as connection:
        for line, right_px in (0, 4050), (50_000, 4040), (120_000, 3850), (150_000, 4050):
            edge = {"run": "a", "line": line, "left_px": 50, "right_px": right_px}
            connection.execute(schema.edges.insert(), edge)
    rolls = cli.read_records(*TWO_LANES, "--roll-length-m=25")
    ungraded = [roll for roll in rolls if roll["grade"] != "A"]
    assert select_records(ungraded, "roll", "set", "lane", "grade", "ungraded_reason") == [
        (2, 2, None, "the web narrows to 1900 mm")
    ]


def test_rolls_of_a_web_of_unknown_width_have_no_grade(cli, store_run):
    store_run(view=None)
    rolls = cli.read_records(*TWO_LANES)
    assert [roll["ungraded_reason"] for roll in rolls] == ["the web's width is unknown"] * 2
    cli(*TWO_LANES, "--out=sheet.html")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--slit-widths-mm=", "--slit-widths-mm is ''"),
        ("--slit-widths-mm=1200;800", "separated by commas"),
        *((f"--slit-widths-mm=9,{text}", f"value {text};") for text in ("0", "-5", "nan", "inf")),
        *((f"--trim-mm={text}", f"--trim-mm has the value {text};") for text in ("-1", "nan")),
        *((f"--roll-length-m={text}", f"value {text};") for text in ("0", "-1", "nan", "1e+300")),
        ("--slit-widths-mm=" + ",".join("1" * 501), "501 lanes"),
        ("--roll-length-m=0.01", "20,000 rolls, over the limit"),
        ("--trim-mm=6", "add up to 2006 mm, but the web of reel 1 is 2000 mm wide"),
        ("--reel=2", "has no reel 2"),
        ("--run=b", "has no run b"),
        ("--out=sheet.pdf", "end it in .html or .csv"),
        ("--out=linesim.db", "is an archive"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_input_is_refused_and_writes_nothing(cli, store_run, tmp_path, option, message):
    store_run()
    assert message in cli.read_input_error(*TWO_LANES, "--out=sheet.html", option)
    assert not list(tmp_path.glob("sheet*"))


def test_too_many_defects_on_rolls_are_refused(cli, store_run):
    store_run(*(create_defect_at(f"d{index}", 0, 0, 100_000, 2000) for index in range(501)))
    assert "5,010,000 defects" in cli.read_input_error(*TWO_LANES, "--roll-length-m=0.02")


@given(st.lists(st.tuples(*[st.integers(-2, 12), st.integers(1, 12)] * 2)))
def test_assignment_equals_a_test_of_every_roll(rectangles):
    set_bounds, lane_bounds = np.array([0, 4, 8, 10]), np.array([1, 3, 9])
    tops, lengths, lefts, widths = np.array(rectangles, int).reshape(-1, 4).T
    defects, rolls = slitting.assign_defects(
        slitting.find_spans(set_bounds, tops, tops + lengths),
        slitting.find_spans(lane_bounds, lefts, lefts + widths),
        lane_count=2,
    )
    assert list(zip(rolls, defects, strict=True)) == [
        (2 * set_index + lane, index)
        for set_index in range(3)
        for lane in range(2)
        for index, (top, length, left, width) in enumerate(rectangles)
        if set(range(top, top + length)) & set(range(*set_bounds[set_index : set_index + 2]))
        and set(range(left, left + width)) & set(range(*lane_bounds[lane : lane + 2]))
    ]


def test_csv_has_every_roll_and_every_defect(cli, store_run, tmp_path):
    store_run(
        create_defect_at("cut", 50, 599), create_defect_at("trim", 60, 1900), line__reel_id="=A1"
    )
    cli("winder", "--slit-widths-mm=600,600,600", "--out=rolls.csv")
    rows = list(csv.DictReader((tmp_path / "rolls.csv").read_text().splitlines()))
    keys = "lane", "grade", "id", "unwind_m", "width_mm", "reel_id"
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("1", "A", "cut", "49.998", "2.0", "'=A1"),
        ("2", "A", "cut", "49.998", "2.0", "'=A1"),
        ("3", "A", "", "", "", "'=A1"),
        ("", "", "trim", "39.998", "2.0", "'=A1"),
    ]


def test_printed_sheet_shows_text_as_text_within_its_cells(cli, store_run, tmp_path):
    name = "<img src=x>" + "W" * 49
    defects = (create_defect_at(f"{name}{n}", n / 20, 10, class_name=name) for n in range(1001))
    store_run(*defects, gaps=[LineRange(0, 2000, GapCause.DARK)], line__reel_id=name)
    cli(*TWO_LANES, "--roll-length-m=60", "--out=sheet.html")
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 700, "height": 1000})  # A4 without its margins
        page.emulate_media(media="print")
        page.goto((tmp_path / "sheet.html").as_uri())
        text = page.inner_text("body")
        assert not page.locator("img").count()
        assert page.locator("thead", has_text=name).count() == page.locator("table").count() == 3
        assert not page.locator("html, td, th, dd").evaluate_all(
            "nodes => nodes.filter(n => n.scrollWidth > n.clientWidth).map(n => n.innerText)"
        )
    for expected in "first 1,000 of 1,001 stops", "1 m not inspected", "99.00 – 100.00", "short":
        assert expected in text
