"""Labeling in the Teach view and the defect dialog."""

import pytest
from playwright.sync_api import expect

from linesim.archive.database import Archive
from linesim.domain.records import Box, Tag, View
from linesim.inference.tagging import describe_defects
from linesim.training.line_model import resolve_describer
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings, start_run

LONG_NAME = "a_very_long_class_name_without_any_space_in_it"
MODEL_CLASSES = ("hole", "dirt", *(f"kind {number}" for number in range(3, 10)), LONG_NAME)
TEACH_DIRT = "#teach?class=dirt"


@pytest.fixture
def archive(tmp_path):
    """The doubtful defects d4 to d1, 130 of class `dirt`, and a streak across the reels at 20 m."""
    defects = (
        *(create_defect(line, tag=Tag("unknown", 0.5)) for line in range(1, 5)),
        *(create_defect(line, tag=Tag("dirt", 1.0)) for line in range(100, 230)),
        create_defect(0, id="streak", box=Box(90, 30_000, 4, 40_000), tag=Tag(LONG_NAME, 1.0)),
    )
    with Archive(tmp_path / "linesim.db", create=True) as archive:
        start_run(archive, "a", timeline=[{"event": "reel", "at_s": 0.5}])
        fields = {"defects": defects, "classes": MODEL_CLASSES, "view": View(2100, 50, 2050)}
        commit_coverage(archive, "a", end_line=80_000, **fields)
        yield archive


@pytest.fixture
def open_teach(open_page):
    """A function that returns the Teach view once it has its tiles and its classes."""

    def open_loaded_page(address="#teach", **options):
        page = open_page(address, **options)
        expect(page.locator("#queue .tile").first).to_be_focused()
        expect(get_class_button(page, "hole")).to_be_visible()
        return page

    return open_loaded_page


def read_labels(api):
    defects = api.get("defects", params={"labeled": True}).json()["defects"]
    return {defect["id"]: defect["label"] for defect in defects}


def get_tile(page, defect_id):
    return page.locator(f"#queue .tile[data-id={defect_id}]")


def get_class_button(page, name):
    return page.locator("#teach aside").get_by_role("button", name=name, exact=True)


def expect_notice(page, text, container="#teach aside"):
    expect(page.locator(f"{container} .notice")).to_have_text(text)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_fast_keys_label_successive_defects_and_can_be_undone(open_teach, api):
    page = open_teach()
    press_keys(page, "1", "b", "0")
    expect_notice(page, "Labeled 1 defect as not a defect")
    assert read_labels(api) == {"d4": "hole", "d3": LONG_NAME, "d2": "not_a_defect"}
    expect(get_tile(page, "d2")).to_contain_text("ignored")
    expect(page.locator("#queue-count")).to_have_text("1 defect to review")
    press_keys(page, "Control+z", "Control+z")
    expect_notice(page, f"Undone: Labeled 1 defect as {LONG_NAME}")
    assert read_labels(api) == {"d4": "hole"}
    press_keys(page, "a", "Delete")
    expect(page.locator("#queue .labeled")).to_have_count(0)
    assert read_labels(api) == {}


def test_a_key_in_the_dialog_labels_only_the_defect_that_it_shows(open_teach, api, archive):
    describer = resolve_describer(load_paper_settings(descriptor__spec="histogram"), None)
    described = describe_defects([create_defect(9, tag=Tag("dirt", 1.0))], describer)
    commit_coverage(archive, "a", defects=tuple(described))  # a search needs a stored vector
    page = open_teach()
    page.keyboard.press("Enter")
    similar_tile = page.locator("#similar .tile").first
    similar_id = similar_tile.get_attribute("data-id")
    similar_tile.click()
    expect(page.locator("#defect")).to_have_attribute("data-id", similar_id)
    page.keyboard.press("1")
    expect(page.locator("#defect-name")).to_have_text("hole")
    assert read_labels(api) == {similar_id: "hole"}
    page.keyboard.press("Escape")
    expect(page.locator("#defect")).to_have_count(0)
    expect(get_tile(page, "d4")).to_be_focused()


def test_a_key_after_the_dialog_does_not_replace_its_label(open_teach, api):
    page = open_teach()
    press_keys(page, "Space", "Enter")
    page.locator("#defect").get_by_label("Class name").fill("Hole")
    page.keyboard.press("Enter")
    expect_notice(page, "Labeled 1 defect as hole", "#defect")
    page.go_back()
    expect(page.locator("#defect")).to_have_count(0)
    page.keyboard.press("2")
    expect_notice(page, "This defect has a label. Select it to change that.")
    expect(get_tile(page, "d4").locator("b")).to_have_text("hole")
    assert read_labels(api) == {"d4": "hole"}


def test_a_class_button_labels_only_selected_defects(open_teach, api):
    page = open_teach()
    get_class_button(page, "dirt").click(force=True)
    expect_notice(page, "Select the defects first")
    get_tile(page, "d3").click()
    get_class_button(page, "hole").dblclick()
    expect_notice(page, "Labeled 1 defect as hole")
    assert read_labels(api) == {"d3": "hole"}
    page.get_by_role("button", name="Undo").click()
    expect_notice(page, "Undone: Labeled 1 defect as hole")
    assert read_labels(api) == {}


def test_keys_and_colors_are_the_same_after_a_reload_and_in_reports(open_teach, api, archive):
    def read_buttons():
        script = (
            "items => items.map((item) => item.innerText + item.querySelector('i').style.color)"
        )
        return page.locator(".class-buttons button").evaluate_all(script)

    page = open_teach()
    for name in "zinc", "ash":
        page.keyboard.press("/")
        page.keyboard.type(f"{name}\n")
        expect(get_class_button(page, name)).to_be_visible()
    buttons = read_buttons()
    commit_coverage(archive, "a", defects=(create_defect(9),), classes=("ash", "hole", "zinc"))
    page.reload()
    expect(get_class_button(page, "ash")).to_be_visible()
    assert read_buttons() == buttons
    colors = {item["name"]: item["colour"] for item in api.get("classes").json()}
    assert colors["zinc"] in api.get("runs/a/reels/1/report.html").text


def test_a_conflict_is_shown_and_replaces_a_label_only_on_request(open_teach, api):
    page = open_teach()
    api.post("labels", json={"ids": ["d4", "d2"], "label": "dirt"})
    expect(get_tile(page, "d4").locator("b")).to_have_text("dirt")
    press_keys(page, "Space", "ArrowRight", "Space", "1")
    expect(page.locator("#conflict .tile")).to_have_text(["dirt"])
    assert read_labels(api) == {"d4": "dirt", "d2": "dirt"}
    page.get_by_role("button", name="Keep theirs").click()
    expect_notice(page, "Labeled 1 defect as hole")
    get_tile(page, "d2").click()
    page.keyboard.press("1")
    page.get_by_role("button", name="Replace with hole").click()
    expect(get_tile(page, "d2").locator("b")).to_have_text("hole")
    assert read_labels(api) == {"d4": "dirt", "d3": "hole", "d2": "hole"}


def test_a_class_is_renamed_merged_and_deleted(open_teach, api):
    api.post("labels", json={"ids": ["d4"], "label": "<b>tar"})
    page = open_teach("#teach?labeled=true")
    page.get_by_role("button", name="Edit classes").click()
    editor = page.locator("#class-editor")
    editor.get_by_role("button", name="Rename").click()
    editor.get_by_label("New name").fill("Hole")
    page.keyboard.press("Enter")
    expect(editor.locator("form .error")).to_contain_text("the class 'hole' exists")
    editor.get_by_label("New name").fill("pitch")
    page.keyboard.press("Enter")
    label = get_tile(page, "d4").locator("b")
    expect(label).to_have_text("pitch")
    editor.get_by_role("button", name="Merge").click()
    editor.get_by_label("Merge into").select_option("hole")
    editor.get_by_role("button", name="Merge class").click()
    expect(label).to_have_text("hole")
    editor.get_by_role("button", name="Undo").click()
    editor.get_by_role("button", name="Delete").click()
    editor.get_by_role("button", name="Delete class").click()
    expect(label).to_have_text("unknown")
    expect(editor.locator("li", has_text="pitch")).to_have_count(0)


def test_all_defects_of_a_class_can_be_reached(open_teach):
    page = open_teach(TEACH_DIRT)
    for first_id in "d229", "d169":
        expect(page.locator("#queue .tile").first).to_have_attribute("data-id", first_id)
        page.get_by_role("button", name="Older").click()
    expect(page.locator("#queue .tile")).to_have_count(10)
    page.reload()
    expect(page.locator("#queue .tile").last).to_have_attribute("data-id", "d100")


def test_a_run_without_a_model_says_how_many_labels_are_missing(open_teach, archive, tmp_path):
    start_run(archive, "b", source__path=tmp_path)
    commit_coverage(archive, "b", defects=(create_defect(5), create_defect(6)))
    page = open_teach()
    expect(page.locator("#learning")).to_contain_text("needs 4 more labels")
    press_keys(page, "a", "1")  # those of the simulated run do not count
    expect(page.locator("#learning")).to_contain_text("needs 2 more labels")


def test_a_tap_after_scrolling_selects_a_tile(open_teach):
    page = open_teach(TEACH_DIRT, has_touch=True, viewport={"width": 820, "height": 1180})
    session = page.context.new_cdp_session(page)
    for kind, y in ("Start", 900), ("Move", 800), ("Move", 600), ("Move", 600), ("End", None):
        points = [{"x": 500, "y": y}] if y else []
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_function("() => document.querySelector('#teach > section').scrollTop > 0")
    expect(page.locator("#queue [aria-pressed=true]")).to_have_count(0)
    get_tile(page, "d210").tap()
    expect(get_tile(page, "d210")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#defect")).to_have_count(0)
    page.locator("[data-id=d210] + a").tap()
    expect(page.locator("#defect")).to_have_attribute("data-id", "d210")


def test_a_streak_is_legible_and_has_its_range_on_each_reel(open_teach):
    page = open_teach(f"#teach?class={LONG_NAME}", viewport={"width": 820, "height": 1180})
    is_legible = """tile => [tile, ...tile.querySelectorAll("*")].every((item) =>
        parseFloat(getComputedStyle(item).fontSize) >= 12
        && item.scrollWidth <= tile.clientWidth)"""
    assert get_tile(page, "streak").evaluate(is_legible)
    get_tile(page, "streak").dblclick()
    expect(page.locator("#properties")).to_contain_text("15 to 20 m into reel 1")
    expect(page.locator("#properties")).to_contain_text("0 to 15 m into reel 2")
    expect(page.locator("#crop polygon").first).to_be_visible()


@pytest.mark.parametrize(
    ("path", "body", "status_code", "message"),
    [
        ("labels/remove", {"ids": ["d1"], "expected": {"d1": None}}, 409, "(now 'tar')"),
        ("labels", {"ids": ["d1"], "label": "Unknown"}, 400, "reserved"),
        ("classes/delete", {"name": "hole"}, 400, "class of a model"),
        ("classes/rename", {"name": "oil", "new_name": "x"}, 404, "no class 'oil'"),
        ("changes/99/undo", None, 404, "no change 99"),
    ],
)
def test_a_refused_request_changes_nothing(api, path, body, status_code, message):
    api.post("labels", json={"ids": ["d1"], "label": "tar"})
    response = api.post(path, json=body)
    assert (response.status_code, read_labels(api)) == (status_code, {"d1": "tar"})
    assert message in response.json()["detail"]
