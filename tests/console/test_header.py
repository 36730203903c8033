"""The header, which is on every view: navigation, the line's state, and signing in."""

import json

import pytest
from playwright.sync_api import expect

from linesim.config.secrets import CONSOLE_TOKEN
from linesim.domain.causes import DESCRIPTIONS
from tests.helpers.builders import find_free_port

pytestmark = pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)

REPLACE_EVENT_SOURCE = """
    window.sources = [];
    window.EventSource = class extends EventTarget {
        constructor(url) { super(); this.url = url; sources.push(this); }
        close() { this.isClosed = true; }
    };
    setInterval(() => window.record && sources.at(-1).dispatchEvent(
        new MessageEvent("status", { data: record })
    ), 50);"""
LIST_OPEN_URLS = "sources.filter((source) => !source.isClosed).map((source) => source.url).join()"


def create_condition(cause, effect):
    return {"cause": cause, "description": DESCRIPTIONS[cause], "effect": effect}


def create_services(name=None, **fields):
    health = {"up": True, "busy_share": 0.1, "trouble": None}
    return [
        {"name": service, **health, **(fields if service == name else {})}
        for service in ("camera", "detector", "archive")
    ]


@pytest.fixture
def page(open_page):
    """A page whose event stream repeats the status that `send_status` sets."""
    page = open_page()
    page.add_init_script(REPLACE_EVENT_SOURCE)
    page.reload()
    return page


@pytest.fixture
def send_status(page, api):
    status = api.get("status").json() | {"live": True, "speed_m_s": 5}
    status["services"] = create_services()
    return lambda **fields: page.evaluate("(text) => record = text", json.dumps(status | fields))


def test_navigation_keeps_only_the_run_and_the_reel(open_page):
    page = open_page("#browse?run=a&reel=2&min_size_mm=5")
    expect(page.locator("#state")).to_have_text("No line: showing the archive")
    link = page.get_by_role("navigation").get_by_role("link", name="Reels")
    link.click()
    expect(link).to_have_attribute("aria-current", "page")
    assert page.url.endswith("#reels?run=a&reel=2")


def test_the_state_names_the_most_severe_condition(page, send_status):
    flicker = create_condition("flicker", "none")
    defocus = create_condition("defocus", "degraded")
    dark, flood = (create_condition(cause, "uninspected") for cause in ("dark", "flood"))
    for fields, text, severity in (
        ({}, "Inspecting", "success"),
        ({"conditions": [flicker]}, "Inspecting: light flickering", "warning"),
        ({"conditions": [defocus, flicker]}, "Defects may be missed: camera out of focus", "error"),
        ({"conditions": [dark, defocus]}, "Not inspecting: too little light", "error"),
        ({"conditions": [flood]}, "Not inspecting: web missing or mostly abnormal", "error"),
        ({"lagging": True, "lag_m": 30}, "No results for the last 30 m of web", "error"),
        ({"speed_m_s": 0}, "Not inspecting: the web is stopped", "warning"),
        ({"live": False}, "Not inspecting: the line has not started", "warning"),
        (
            {"services": create_services("detector", up=False)},
            "Not inspecting: the detector is down or hung",
            "error",
        ),
        (
            {"services": create_services("camera", trouble="the camera loses every buffer")},
            "Not inspecting: the camera loses every buffer",
            "error",
        ),
        (
            {"services": create_services("archive", trouble="disk full")},
            "No results: the archive cannot write",
            "error",
        ),
    ):
        send_status(**fields)
        expect(page.locator(f"#state.{severity}")).to_have_text(text)


def test_no_service_is_green_after_the_line_has_ended(page, send_status):
    send_status()
    expect(page.locator("#services .dot.success")).to_have_count(3)
    send_status(live=False, ended=True)
    expect(page.locator("#state")).to_have_text("Not inspecting: the line has ended")
    expect(page.locator("#services .success")).to_have_count(0)


def test_only_a_visible_live_view_requests_previews(page, send_status):
    def set_hidden(is_hidden):
        page.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    def wait_for_stream(url):
        page.wait_for_function(f"(url) => {LIST_OPEN_URLS} === url", arg=url)

    send_status()
    wait_for_stream("api/events?preview=true&most=4")
    page.get_by_role("link", name="Teach").click()
    wait_for_stream("api/events?log=false")
    set_hidden(True)
    wait_for_stream("")
    set_hidden(False)
    wait_for_stream("api/events?log=false")


def test_a_restart_with_a_new_token_prompts_for_it(start_console, open_url, monkeypatch):
    port = find_free_port()

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    monkeypatch.setenv(CONSOLE_TOKEN, "correct-horse-battery")
    with start_console(console__port=port) as api:
        page = open_url(str(api.base_url.join("/")))
        sign_in("wrong €")
        expect(page.locator("#sign-in output")).to_have_text("That is not this console's token.")
        sign_in("correct-horse-battery")
        expect(page.locator("#newest .tile")).to_have_count(8)
    expect(page.locator("#state.error")).to_contain_text("The console does not answer")
    monkeypatch.setenv(CONSOLE_TOKEN, "another-horse-battery")
    with start_console(console__port=port):
        sign_in("another-horse-battery")
        expect(page.locator("#state")).to_have_text("No line: showing the archive")


def test_another_operators_label_appears_without_a_reload(open_page, api):
    page = open_page("#browse?defect=b-39")
    expect(page.get_by_role("dialog")).to_contain_text("hole")
    expect(page.locator("#state")).to_contain_text("No line")
    api.post("labels", json={"ids": ["b-39"], "label": "resin"}).raise_for_status()
    expect(page.get_by_role("dialog")).to_contain_text("resin")
