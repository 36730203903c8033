"""The Reels view and the printed reel report, in Chromium."""

import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.domain.records import Box, GapCause, LineRange, Tag, View
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings

LONG_CLASS = "coating_streak_from_the_second_blade_of_the_top_side_coater"
GRADES = [
    {"name": "prime", "limits": [{"max_per_1000_m2": 0, "classes": ["hole"]}]},
    {"name": "second", "limits": [{"max_per_1000_m2": 100}]},
]


@pytest.fixture
def archive_url(tmp_path):
    return tmp_path / "linesim.db"


@pytest.fixture
def archive(archive_url):
    """An open run of web 1 m wide, at 60 m, with reel changes at 20, 40 and 80 m.

    Reel 1 has a hole. A streak from 36 to 52 m crosses from reel 2 to reel 3.
    """
    timeline = [{"event": "reel", "at_s": at_s} for at_s in (0.5, 1, 2)]
    settings = load_paper_settings(timeline=timeline, reel_grades=GRADES)
    defects = (
        create_defect(10_000, id="hole", tag=Tag("hole")),
        create_defect(0, id="streak", box=Box(997, 72_000, 6, 32_000), tag=Tag("streak")),
    )
    fields = {"defects": defects, "view": View(2100, 50, 2050), "classes": ("hole", "streak")}
    with Archive(archive_url, create=True) as archive:
        with archive.write() as connection:
            runs.start_run(connection, "a", settings, datetime(2020, 1, 1, 12, tzinfo=UTC), 0)
        commit_coverage(archive, "a", end_line=120_000, **fields)
        yield archive


def test_the_grade_has_its_reason_and_follows_a_label(open_page, api):
    page = open_page("#reels?reel=1")
    expect(page.locator("#reel-grade")).to_have_text("Grade second")
    expect(page.locator("#reel-reason")).to_contain_text("50 hole per 1,000 m²; prime allows 0")
    api.post("labels", json={"ids": ["hole"], "label": "streak"}).raise_for_status()
    expect(page.locator("#reel-grade")).to_have_text("Grade prime")
    expect(page.locator("#worst .tile")).to_contain_text("streak")
    assert ",prime," in api.get("runs/a/reels/1/defects.csv").text
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Printable report").click()
    expect(popup.value.locator("header")).to_contain_text("grade prime Reason: meets every limit")


def test_a_live_reel_updates_and_stays_selected_with_the_typed_text(open_page, archive):
    page = open_page("#reels")
    expect(page.locator("#reel-grade")).to_have_text("Grade prime so far")
    page.get_by_label("Slit widths").press_sequentially("600,")
    hole = create_defect(130_000, tag=Tag("hole"))
    commit_coverage(archive, "a", end_line=200_000, defects=(hole,))
    expect(page.locator("#reel-grade")).to_have_text("Grade second")
    expect(page.locator("[name=reel] option")).to_have_count(4)
    expect(page.locator("[name=reel]")).to_have_value("3")
    page.keyboard.type("300")
    expect(page.get_by_label("Slit widths")).to_have_value("600,300")


def test_the_inspected_share_is_shown_once_if_it_decides_the_grade(open_page, archive):
    gap = LineRange(120_000, 124_032, GapCause.OVERLOAD)
    commit_coverage(archive, "a", gaps=[gap], end_line=200_000)
    page = open_page("#reels?reel=3")
    expect(page.locator("#reel-reason")).to_contain_text("94.96% inspected; second needs 95%")
    expect(page.locator("#reel-totals")).not_to_contain_text("inspected")
    page.locator("[name=reel]").select_option("1")
    expect(page.locator("#reel-totals")).to_contain_text("100% inspected")


def test_the_printed_map_states_the_length_of_the_gaps_that_it_omits(archive, api):
    first_lines = range(160_000, 220_000, 100)
    gaps = [LineRange(line, line + 20, GapCause.OVERLOAD) for line in first_lines]
    commit_coverage(archive, "a", gaps=gaps, end_line=220_000)
    page_text = api.get("runs/a/reels/4/report.html").text
    assert "Only the 500 longest gaps are shown; another 1 m was not inspected." in page_text
    assert "longest gaps" not in api.get("runs/a/reels/1/report.html").text


def test_a_failed_load_shows_no_grade_of_another_reel_and_recovers(open_page):
    page = open_page("#reels?reel=1")
    expect(page.locator("#reel-grade")).to_have_text("Grade second")
    page.route("**/reels/2?*", lambda route: route.abort())
    page.locator("[name=reel]").select_option("2")
    expect(page.locator("#reels")).to_contain_text("Reel 2 could not be loaded")
    expect(page.locator("#reel-grade, #worst, #winder-form")).to_have_count(0)
    page.unroute("**/reels/2?*")
    expect(page.locator("#reel-grade")).to_have_text("Grade prime")
    page.go_back()
    expect(page.locator("#reel-grade")).to_have_text("Grade second")


def test_a_pruned_reel_claims_no_count_or_density(open_page, archive, api, cli):
    with archive.write() as connection:
        runs.record_pruning(connection, "a", 20_000)
    page = open_page("#reels?reel=1")
    expect(page.locator("#reel-reason")).to_contain_text("its defects have been deleted")
    expect(page.locator("#reel-totals")).to_contain_text("defect count unknown · wound")
    page.goto(f"{api.base_url}runs/a/reels/1/report.html")
    expect(page.locator(".tiles")).to_contain_text("unknowndefects –per 1,000 m²")
    assert "defect count unknown" in cli("report", "--reel=1").out


def test_the_slit_pattern_is_checked_remembered_and_opens_the_sheet(open_page):
    page = open_page("#reels?reel=1")
    page.get_by_label("Slit widths").fill("600, 500")
    expect(page.get_by_label("Slit widths")).to_have_accessible_description(
        re.compile("The slit pattern and the trim add up to 1100 mm")
    )
    page.get_by_label("Slit widths").fill("600, 300")
    page.get_by_label("Roll length").fill("0")
    expect(page.get_by_label("Roll length")).to_have_accessible_description(
        re.compile("The roll length has the value 0")
    )
    page.get_by_role("button", name="Winder sheet").click()
    expect(page.get_by_label("Roll length")).to_be_focused()
    assert len(page.context.pages) == 1
    page.get_by_label("Roll length").clear()
    page.locator("[name=reel]").select_option("2")
    page.reload()
    expect(page.locator(".map-legend")).to_contain_text("slit", ignore_case=True)
    with page.expect_popup() as popup:
        page.get_by_role("button", name="Winder sheet").click()
    expect(popup.value.locator("h1")).to_have_text("Winder sheet: reel 2")
    expect(popup.value.locator("dl")).to_contain_text("600 + 300 mm")


def test_a_streak_is_clipped_to_the_reel_and_times_name_their_zone(open_page, api):
    page = open_page("#reels?reel=2", timezone_id="America/New_York", locale="en-US")
    expect(page.locator("#worst .tile")).to_contain_text("Reel 2, 16 to 20 m")
    expect(page.locator("#reel-totals")).to_contain_text(re.compile(r"7:00:00\sAM EST"))
    page.goto(f"{api.base_url}runs/a/reels/2/report.html")
    expect(page.locator("header")).to_contain_text("12:00:00 UTC")
    expect(page.locator(".gallery")).to_contain_text("16.00 to 20.00 m")
    mark = page.locator("svg .mark").evaluate("mark => [mark.getBBox().x, mark.getBBox().width]")
    assert mark == [800, 200]  # of a map that is 1,000 wide


def test_printed_tables_fit_the_page_and_have_repeatable_headings(open_page, archive, api):
    defects = tuple(create_defect(line, tag=Tag(f"{LONG_CLASS}{line}")) for line in range(40))
    commit_coverage(archive, "a", defects=defects)
    page = open_page("api/runs/a/reels/1/report.html", viewport={"width": 700, "height": 1000})
    page.emulate_media(media="print")
    overflowing = page.locator("html, td, th, figure").evaluate_all(
        "items => items.filter(item => item.scrollWidth > item.clientWidth + 1).length"
    )
    assert overflowing == 0
    expect(page.locator("table > thead h2")).to_have_text(["Grading", "Defects by size"])
    expect(page.locator("tbody th")).to_have_count(0)
