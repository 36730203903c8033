"""The defect map and the Browse view, through the API and in Chromium."""

import functools
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl

import numpy as np
import pytest
from playwright.sync_api import expect

from linesim.analytics import distributions, maps
from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.datasets.image_samples import sample_of
from linesim.descriptors.describer import Describer
from linesim.domain.records import Alarm, AlarmCause, Box, GapCause, LineRange, Tag, View
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings, start_run

LINES_PER_M = 2000
DESCRIBER = Describer("simple-shape+size")


@functools.cache
def create_spot_sample(class_name):
    """Return a dark spot whose length depends on `class_name`."""
    crop = np.random.default_rng(0).integers(150, 160, (64, 64), np.uint8)
    crop[20 : 20 + {"hole": 8, "dirt": 10, "streak": 30}[class_name], 28:36] //= 3
    return sample_of(crop, pixel_mm=0.5)


def create_defect_at(defect_id, class_name, md_m, cd_mm, length_m=0.002, confidence=0.9):
    box = Box(47 + 2 * cd_mm, round(md_m * LINES_PER_M), 6, round(length_m * LINES_PER_M))
    sample = create_spot_sample(class_name)
    (vector,) = DESCRIBER.describe([sample])
    fields = {
        "id": defect_id,
        "sample": sample,
        "box": box,
        "area_px": box.area,
        "tag": Tag(class_name, confidence, "m"),
    }
    return create_defect(box.y, vector=vector, descriptor=DESCRIBER.version, **fields)


@pytest.fixture
def archive_url(tmp_path):
    return tmp_path / "linesim.db"


@pytest.fixture
def archive(archive_url):
    """Two runs of 100 m of web 1 m wide, with reel 2 from 40 m.

    In run `new`, the camera is out of focus from 70 to 75 m, and there is a gap from 80 to 90 m.
    """
    defects = {
        "old": [
            create_defect_at(f"old-{index}", "dirt", 41 + index / 2, 500) for index in range(70)
        ],
        "new": [
            create_defect_at("hole-1", "hole", 10, 250),
            create_defect_at("streak", "streak", 20, 900, length_m=25),
            create_defect_at("dirt", "dirt", 50, 500, confidence=0.55),
            create_defect_at("hole-2", "hole", 72, 750),
        ],
    }
    settings = load_paper_settings(timeline=[{"event": "reel", "at_s": 1}])
    with Archive(archive_url, create=True) as archive:
        for day, run_id in enumerate(defects, 1):
            with archive.write() as connection:
                runs.start_run(connection, run_id, settings, datetime(2020, 1, day, tzinfo=UTC), 0)
            commit_coverage(
                archive,
                run_id,
                gaps=[LineRange(160_000, 180_000, GapCause.DARK)],
                alarms=[Alarm(first_line=140_000, end_line=150_000, cause=AlarmCause.DEFOCUS)],
                end_line=200_000,
                defects=tuple(defects[run_id]),
                view=View(2100, 50, 2050),
                classes=("dirt", "hole", "streak"),
            )
        yield archive


def wait_for_map(page):
    expect(page.locator(".map[aria-busy=false] .map-along b").first).to_be_visible()


def locate_point(page, along, across):
    """Return the page coordinates of a point that is given in fractions of the map."""
    box = page.locator(".map-plot").bounding_box()
    return box["x"] + along * box["width"], box["y"] + across * box["height"]


def drag_mouse(page, start, end):
    page.mouse.move(*locate_point(page, *start))
    page.mouse.down()
    page.mouse.move(*locate_point(page, *end), steps=10)
    page.mouse.up()


def read_pixel(page, chart, x, y):
    """Return the color at the fractions `x` and `y` of a chart's canvas."""
    script = """(canvas, [x, y]) =>
        [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"""
    return page.locator(f".map-{chart} canvas").evaluate(script, [x, y])


def wait_for_parameters(page, **expected):
    """Wait until the address has the `expected` numbers, to within 2%."""
    page.wait_for_function(
        """(expected) => {
            const parameters = new URLSearchParams(location.hash.split("?")[1]);
            return Object.entries(expected).every(([key, value]) =>
                Math.abs(parseFloat(parameters.get(key)) - value) <= value / 50);
        }""",
        arg=expected,
    )


def expect_tiles(page, *defect_ids):
    expect(page.locator(".results .tile")).to_have_count(len(defect_ids))
    for index, defect_id in enumerate(defect_ids):
        expect(page.locator(".results .tile").nth(index)).to_have_attribute("data-id", defect_id)


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        ({"reel": 1}, ["streak", "hole-1"]),
        ({"reel": 2, "from_reel_m": 0, "to_reel_m": 30}, ["dirt", "streak"]),
        ({"reel": 2, "from_reel_m": 5}, ["hole-2", "dirt"]),
        ({"reel": 1, "from_reel_m": 41}, []),
        ({"from_m": 21, "to_m": 22}, ["streak"]),
        ({"from_m": 22, "to_m": 21}, []),
        ({"from_m": -1e308, "to_m": 1e308, "from_cd_mm": 901}, ["streak"]),
    ],
)
def test_a_defect_matches_each_reel_and_range_that_it_overlaps(api, query, expected_ids):
    listed = api.get("defects", params={"run": "new", **query}).json()["defects"]
    assert [record["id"] for record in listed] == expected_ids
    marks = api.get("map", params=query).json()["marks"]
    assert {mark["id"] for mark in marks} == set(expected_ids)


def test_meters_into_a_reel_need_the_reel(api):
    response = api.get("defects", params={"to_reel_m": 30})
    assert (response.status_code, "need a reel" in response.json()["detail"]) == (422, True)


def test_a_streak_is_clipped_to_the_reel(api):
    web_map = api.get("map", params={"reel": 2, "class": "streak"}).json()
    assert [(mark["from_m"], mark["to_m"]) for mark in web_map["marks"]] == [(40, 45)]
    assert web_map["available_classes"] == {"dirt": 1, "hole": 1, "streak": 1}


def test_the_trend_and_the_profile_count_defects_and_uninspected_web(api):
    web_map = api.get("map").json()
    trend, profile = web_map["trend"], web_map["profile"]
    assert (trend["bounds"], profile["bin_size"]) == (list(range(101)), 20)
    assert trend["counts"]["hole"] == [int(index in (10, 72)) for index in range(100)]
    assert profile["counts"]["hole"] == [int(index in (12, 37)) for index in range(50)]
    assert trend["uninspected_shares"] == [0] * 80 + [1] * 10 + [0] * 10
    assert trend["degraded_shares"] == [0] * 70 + [1] * 5 + [0] * 25
    assert (profile["uninspected_shares"], profile["degraded_shares"]) == ([0.1] * 50, [0.05] * 50)


def test_defects_without_a_mark_are_shaded(api, open_page, monkeypatch):
    for module in maps, distributions:
        monkeypatch.setattr(module, "MAX_MARKS", 1)
    density = api.get("map").json()["density"]
    assert [cells[45] for cells in density] == [0] * 20 + [1] * 25 + [0] * 55
    assert sum(map(sum, density)) == 25 + 3
    marks = api.get("map", params={"highlight": ["dirt", "old-1"]}).json()["marks"]
    assert [mark["id"] for mark in marks] == ["streak", "dirt"]

    page = open_page("#browse")
    wait_for_map(page)
    expect(page.locator(".map-caption")).to_contain_text("4 defects: all are shaded")
    assert read_pixel(page, "plot", 0.305, 0.915) != read_pixel(page, "plot", 0.305, 0.5)


def test_the_map_draws_a_streak_to_its_length_and_uninspected_web_unlike_clean_web(open_page):
    page = open_page("#browse")
    wait_for_map(page)
    clean = read_pixel(page, "plot", 0.6, 0.9)
    is_marked = [read_pixel(page, "plot", x, 0.9) != clean for x in (0.18, 0.21, 0.44, 0.47, 0.85)]
    assert is_marked == [False, True, True, False, True]
    assert read_pixel(page, "trend", 0.605, 0.5) == clean != read_pixel(page, "trend", 0.855, 0.5)
    assert (
        read_pixel(page, "profile", 0.5, 0.11) == clean != read_pixel(page, "profile", 0.95, 0.11)
    )
    expect(page.locator(".map-along b")).to_have_text(["Reel 1", "Reel 2"])
    expect(page.locator(".map-along div").last.locator("span").first).to_have_text("0 m")
    page.mouse.move(*locate_point(page, 0.85, 0.5))
    expect(page.get_by_role("tooltip")).to_have_text("Not inspected: too little light")
    page.mouse.click(*locate_point(page, 0.22, 0.9))
    expect(page).to_have_url(re.compile("defect=streak"))


def test_web_whose_defects_were_deleted_does_not_look_clean(open_page, archive):
    with archive.write() as connection:
        runs.record_pruning(connection, "new", 5 * LINES_PER_M)
    page = open_page("#browse")
    wait_for_map(page)
    expect(page.locator(".map-legend")).to_contain_text("defects deleted by retention")
    for chart in "plot", "trend":
        assert read_pixel(page, chart, 0.025, 0.5) != read_pixel(page, chart, 0.605, 0.5)


def test_the_window_follows_the_mouse_and_survives_reload_and_back(open_page):
    page = open_page("#browse")
    wait_for_map(page)
    page.mouse.move(*locate_point(page, 0.5, 0.5))
    page.mouse.wheel(0, -240)
    wait_for_parameters(page, from_m=25, to_m=75)
    expect_tiles(page, "hole-2", "dirt", "streak")
    page.reload()
    wait_for_map(page)
    history_length = page.evaluate("history.length")
    drag_mouse(page, (0.3, 0.2), (0.6, 0.2))
    wait_for_parameters(page, from_m=10, to_m=60)
    assert page.evaluate("history.length") == history_length + 1
    page.go_back()
    wait_for_parameters(page, from_m=25, to_m=75)
    expect(page.get_by_label("Run meters, from")).to_have_value(re.compile(r"^2[45]"))


def test_the_keyboard_zooms_pans_and_lists(open_page):
    page = open_page("#reels?run=new&reel=2")
    wait_for_map(page)
    for key in "+", "ArrowLeft", "PageUp":
        page.locator(".map-plot").press(key)
    wait_for_parameters(page, from_reel_m=7.5, to_reel_m=37.5, from_cd_mm=250, to_cd_mm=750)
    page.keyboard.press("Enter")
    expect_tiles(page, "hole-2", "dirt")


def test_touch_zooms_and_opens_a_mark_after_the_tablet_is_turned(open_page):
    page = open_page("#browse", has_touch=True, viewport={"width": 820, "height": 1180})
    wait_for_map(page)
    page.set_viewport_size({"width": 1180, "height": 820})
    page.wait_for_function("() => document.querySelector('.map-plot canvas').width > 820")
    session = page.context.new_cdp_session(page)
    for event_type, fractions in (
        ("touchStart", (0.4, 0.6)),
        ("touchMove", (0.3, 0.7)),
        ("touchEnd", ()),
    ):
        points = [dict(zip("xy", locate_point(page, x, 0.3), strict=True)) for x in fractions]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    wait_for_parameters(page, from_m=25, to_m=75)
    page.touchscreen.tap(*locate_point(page, 0.51, 0.5))
    expect(page).to_have_url(re.compile("defect=dirt"))


def test_a_selected_region_lists_its_defects_of_the_selected_classes(open_page):
    page = open_page("#reels?run=new&reel=2")
    expect(page.locator("#reel-grade")).to_be_visible()
    page.get_by_role("group", name="Class filter").get_by_role("button", name="dirt").click()
    expect(page.locator(".map-caption")).to_have_text("1 defect")
    page.get_by_role("button", name="Select region").click()
    drag_mouse(page, (0.6, 0.8), (0.1, 0.4))
    wait_for_parameters(page, reel=2, from_reel_m=6, to_reel_m=36, from_cd_mm=400, to_cd_mm=800)
    expect_tiles(page, "dirt")


@pytest.mark.parametrize("span", ["200", "reel"])
def test_a_paused_map_keeps_its_web_until_it_is_resumed(open_page, archive, span):
    page = open_page(f"#live?span={span}")
    page.get_by_role("button", name="Pause").click()
    defects = tuple(create_defect_at(f"late-{md_m}", "hole", md_m, 500) for md_m in (400, 410))
    commit_coverage(archive, "new", end_line=500 * LINES_PER_M, defects=defects)
    page.reload()
    paused_count, resumed_count = {"200": (4, 2), "reel": (3, 5)}[span]
    expect(page.locator(".map-caption")).to_have_text(f"Paused: {paused_count} defects")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".map-caption")).to_have_text(f"{resumed_count} defects")


def test_browse_filters_one_run_by_meters_into_the_reel_and_confidence_in_percent(open_page):
    page = open_page("#browse")
    page.get_by_label("Reel", exact=True).select_option("2")
    for label, text in ("Meters into the reel, from", "0"), ("Meters into the reel, to", "30"):
        page.get_by_label(label).fill(text)
        page.keyboard.press("Enter")
    expect_tiles(page, "dirt", "streak")
    expect(page.locator(".tile[data-id=streak]")).to_contain_text("Reel 2, 0 to 5 m")
    page.get_by_label("Confidence, %, to").fill("57")
    page.keyboard.press("Enter")
    page.reload()
    expect_tiles(page, "dirt")
    expect(page.get_by_label("Confidence, %, to")).to_have_value("57")
    assert dict(parse_qsl(page.url.partition("?")[2]))["run"] == "new"
    page.go_back()
    expect_tiles(page, "dirt", "streak")
    page.get_by_label("Meters into the reel, from").fill("31")
    page.keyboard.press("Enter")
    expect(page.locator(".filter-bar .error")).to_have_text("Put the lower value first.")


def test_browse_pages_through_all_runs(open_page):
    page = open_page("#browse")
    page.get_by_label("Run", exact=True).select_option(label="All runs")
    expect(page.locator(".results h2")).to_have_text("74 defects")
    page.get_by_role("button", name="Older").click()
    page.reload()
    expect(page.locator(".pager")).to_contain_text("61 to 74")
    expect(page.locator(".results .tile").last).to_have_attribute("data-id", "old-0")
    page.get_by_role("button", name="Newer").click()
    expect(page.locator(".results .tile").first).to_have_attribute("data-id", "hole-2")


def test_the_marks_of_defects_of_equal_size_are_spread_over_the_web(archive, api):
    start_run(archive, "equal")
    defects = [create_defect(20 * index) for index in range(5000)]
    defects.append(create_defect(10, id="large", area_px=20))
    commit_coverage(archive, "equal", end_line=100_000, defects=tuple(defects))
    marks = api.get("map", params={"run": "equal"}).json()["marks"]
    assert marks[0]["id"] == "large"
    counts, _ = np.histogram([mark["md_m"] for mark in marks], bins=10, range=(0, 50))
    assert counts.tolist() == pytest.approx([150] * 10, abs=5)


def test_a_search_by_image_obeys_the_filters(open_page, api):
    image = api.get("defects/dirt/crop.png").content
    assert api.post("search", params={"class": "absent"}, content=image).json() == []
    matches = api.post("search", params={"top": 100}, content=image).json()
    assert len(matches) == 74
    assert api.get("defects/dirt/similar").json()[0]["class"] == "dirt"
    assert matches == api.post("search", params={"top": 100, "pixel_mm": 0.5}, content=image).json()
    page = open_page("#browse?reel=2&class=hole")
    upload = {"name": "query.png", "mimeType": "image/png", "buffer": image}
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.locator(".results h2")).to_have_text("Most similar to query.png")
    expect_tiles(page, "hole-2")
    page.get_by_label("Class", exact=True).select_option(label="All")
    expect_tiles(page, "dirt", "hole-2", "streak")
