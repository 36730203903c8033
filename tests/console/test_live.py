"""The Live view in Chromium, and the commands behind its controls."""

import re

import psutil
import pytest
from playwright.sync_api import expect

from linesim.console.context import ConsoleContext
from tests.helpers.builders import commit_coverage, create_defect

MID_WEB = {"cd_mm": 500}
READ_ASPECT_ERROR = "(web) => Math.abs(web.height / web.width - web.clientHeight / web.clientWidth)"
READ_BRIGHTNESS = "(web) => web.getContext('2d').getImageData(web.width / 2, 1, 1, 1).data[0]"


@pytest.fixture
def page(open_url, running_line):
    running_line.api.post("line/start")  # an earlier test may have stopped the web
    page = open_url(running_line.console)
    expect(page.locator("#state")).to_have_text("Inspecting")
    expect(page.get_by_role("combobox", name="Defect", exact=True)).not_to_have_value("")
    return page


def read_timeline(run):
    return run.query_archive("SELECT timeline FROM runs")


def test_the_planted_defect_is_told_from_its_neighbor_and_shown_first(page, running_line):
    """On a stopped web both defects start at one scan line, and the other one ends last."""
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#state")).to_have_text("Not inspecting: the web is stopped")
    page.get_by_role("combobox", name="Defect", exact=True).select_option("hole")
    page.get_by_label("Size, mm").fill("30")
    page.route(  # at a random position, the hole could merge with the crack
        "**/api/line/plant",
        lambda route: route.continue_(post_data=route.request.post_data_json | MID_WEB),
    )
    page.get_by_role("button", name="Plant").click()
    result = page.locator("#plant-form output")
    expect(result).to_contain_text("waiting for the web to move")
    running_line.api.post(
        "line/plant", json={"kind": "edge_crack", "size_mm": 60}
    ).raise_for_status()
    page.get_by_role("button", name="Start", exact=True).click()
    link = result.get_by_role("link", name="detected")
    defect_id = link.get_attribute("href").partition("defect=")[2]
    assert running_line.api.get(f"defects/{defect_id}").json()["class"] == "hole"
    expect(page.locator("#newest .tile").first).to_have_attribute("data-id", defect_id)


def test_the_line_tags_with_a_new_class_until_its_labels_are_undone(open_url, running_line):
    def tag_planted_defect(kind="water_drop"):
        md_m = api.post("line/plant", json={"kind": kind, "size_mm": 30} | MID_WEB).json()["md_m"]
        query = {"from_m": md_m, "to_m": md_m + 0.1}
        defects = running_line.wait_until(
            lambda: api.get("defects", params=query).json()["defects"]
        )
        return defects[0]["class"]

    api, name = running_line.api, "<img src=x> resin"
    for _ in range(6):
        tag_planted_defect()
    page = open_url(f"{running_line.console}/#teach?class=water_drop")
    expect(page.locator("#queue .tile").first).to_be_focused()
    page.keyboard.type(f"a/{name}\n")
    expect(page.locator(".class-buttons")).to_contain_text(name)
    running_line.wait_until(lambda: tag_planted_defect() == name)
    assert tag_planted_defect("hole") == "hole"
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".class-buttons")).not_to_contain_text(name)
    running_line.wait_until(lambda: tag_planted_defect() == "water_drop")
    assert api.get("defects", params={"class": name}).json()["total"] == 0


def test_the_preview_is_redrawn_when_a_tablet_is_turned(page, running_line):
    canvas = page.locator("#web")
    running_line.wait_until(lambda: canvas.evaluate(READ_BRIGHTNESS))
    running_line.api.post("line/stop")
    expect(page.locator("#state")).to_have_text("Not inspecting: the web is stopped")
    page.set_viewport_size({"width": 820, "height": 1180})
    running_line.wait_until(lambda: canvas.evaluate(READ_ASPECT_ERROR) < 0.02)
    assert canvas.evaluate(READ_BRIGHTNESS)


def test_a_zoom_stays_within_the_web_that_has_passed(page, running_line):
    page.get_by_label("Length of the map").select_option("5000")
    page.get_by_role("button", name="Zoom in").click()
    page.wait_for_url(re.compile("to_m="))
    to_m = float(re.search(r"to_m=([\d.]+)", page.url)[1])
    assert to_m <= running_line.api.get("status").json()["position_m"] + 1


def test_an_invalid_value_is_explained_next_to_its_field(page, running_line):
    timeline = read_timeline(running_line)
    page.get_by_label("Size, mm").fill("900")
    page.keyboard.press("Enter")
    expect(page.locator("#plant-form .error")).to_contain_text("Enter a size from 0.1 to 400 mm")
    page.get_by_label("Speed, m/s").fill("5000")
    page.keyboard.press("Enter")
    expect(page.locator("#speed-form .error")).to_contain_text("Enter a speed from 0 to")
    page.route("**/api/line/stop", lambda route: route.abort())
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#motion-form .error")).to_contain_text("The console does not answer")
    assert read_timeline(running_line) == timeline


def test_a_stopped_console_process_is_marked_stale_until_it_continues(page, running_line):
    children = psutil.Process(running_line.process.pid).children()
    (console,) = (child for child in children if "console" in child.cmdline())
    console.suspend()
    try:
        expect(page.locator("#state.error")).to_contain_text("The console does not answer")
        expect(page.locator("#services .success")).to_have_count(0)
        expect(page.locator("#indicators.stale")).to_be_visible()
    finally:
        console.resume()
    expect(page.locator("#state")).to_have_text("Inspecting")


def test_commands_take_effect_once_and_survive_a_camera_restart(page, running_line):
    run = running_line
    page.get_by_label("Speed, m/s").fill("8")
    page.get_by_role("button", name="Set", exact=True).click()
    expect(page.locator("#speed b")).to_have_text("8 m/s")
    expect(page.get_by_label("Speed, m/s")).to_have_value("")
    expect(page.get_by_label("Speed, m/s")).to_have_attribute("placeholder", "8")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#state")).to_have_text("Not inspecting: the web is stopped")
    run.kill_and_wait_for_restart("camera")
    expect(page.locator("#alarm-button.raised")).to_be_visible()
    run.wait_until(lambda: "The camera restarted" in run.api.get("alarms").text)
    stop_position_m = run.api.get("status").json()["position_m"]
    run.wait_until(
        lambda: run.read_metric("camera", "position_meters") == pytest.approx(stop_position_m)
    )
    page.get_by_role("button", name="Change reel…").dblclick()
    page.get_by_label("Next reel ID").fill("007")
    page.get_by_label("Order ID").fill("<b>1E5</b>")
    page.get_by_label("Recipe").select_option(label="kraft")
    page.get_by_role("button", name="Change reel", exact=True).dblclick()
    expect(page.locator("#reel-dialog")).to_be_hidden()
    page.get_by_role("button", name="Start", exact=True).click()
    expect(page.locator("#speed b")).to_have_text("8 m/s")
    expect(page.locator("#position")).to_contain_text(
        "Reel 2 · 007 · order <b>1E5</b> · recipe kraft"
    )
    md_m = run.api.post("line/plant", json={"kind": "hole", "size_mm": 30}).json()["md_m"]
    query = {"from_m": md_m, "to_m": md_m + 0.1}
    (defect,) = run.wait_until(lambda: run.api.get("defects", params=query).json()["defects"])
    assert (defect["reel"], defect["reel_id"], defect["recipe"]) == (2, "007", "kraft")


@pytest.mark.parametrize(
    ("action", "values", "message"),
    [
        ("speed", {"speed_m_s": 500}, "past the camera's limit"),
        ("speed", {"speed_m_s": -1}, "speed.speed_m_s = -1.0"),
        ("plant", {"kind": "moth"}, "choose from dirt"),
        ("plant", {"kind": "hole", "cd_mm": 9000}, "off the web"),
        ("plant", {"kind": "hole", "size_mm": 900}, "over this line's limit of 400 mm"),
        ("reel", {"recipe": "craft"}, "unknown recipe 'craft'; expected one of kraft"),
    ],
)
def test_an_invalid_command_is_rejected_and_not_stored(running_line, action, values, message):
    timeline = read_timeline(running_line)
    response = running_line.api.post(f"line/{action}", json=values)
    assert (response.status_code, message in response.json()["detail"]) == (400, True)
    assert read_timeline(running_line) == timeline


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
def test_the_newest_tiles_are_held_while_one_has_the_focus(open_page, archive):
    page = open_page()
    tiles = page.locator("#newest .tile")
    tiles.first.focus()
    page.keyboard.press("Tab")
    defects = tuple(create_defect(line) for line in range(90_000, 91_900, 100))
    commit_coverage(archive, "b", end_line=100_000, defects=defects)
    with page.expect_response(
        lambda response: "limit=8" in response.url and "d91800" in response.text()
    ):
        pass
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_attribute("data-id", "b-37")
    page.locator(":focus").blur()
    expect(tiles.first).to_have_attribute("data-id", "d91800")


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
def test_a_real_camera_has_only_the_reel_control(serve, open_url, monkeypatch):
    read_status = ConsoleContext.read_status
    monkeypatch.setattr(
        ConsoleContext, "read_status", lambda self: read_status(self) | {"takes_commands": True}
    )
    page = open_url(str(serve(source__kind="pylon").base_url.join("/")))
    page.wait_for_function("() => performance.getEntries().some(({ name }) => /limits/.test(name))")
    expect(page.locator("#controls").get_by_role("button")).to_have_text(["Change reel…"])
