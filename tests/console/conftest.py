import contextlib
import signal
import threading
from datetime import UTC, datetime

import httpx
import pytest
from playwright.sync_api import expect

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.archive.writer import BatchWriter
from linesim.console.context import ConsoleContext
from linesim.console.server import ConsoleServer
from linesim.domain.records import Batch, Box, GapCause, LineRange, RunEnd, Tag, View
from linesim.runtime.listeners import format_url, open_console_listener
from linesim.runtime.metrics import Metrics
from tests.helpers.browser import launch_chromium
from tests.helpers.builders import create_defect, load_paper_settings

CLASSES = "hole", "dirt", "unknown"
TIMEOUT_MS = 120_000  # a line's console has a low priority, so a busy machine can starve it
expect.set_options(timeout=TIMEOUT_MS)


def create_numbered_defect(run, number):
    """Return the defect at `number` meters. Size, CD position and confidence grow with `number`."""
    box = Box(100 + 50 * number, 2000 * number, 2 * number + 2, 2)
    tag = Tag(CLASSES[number % 3], number / 40, "m")
    return create_defect(box.y, id=f"{run}-{number}", box=box, area_px=box.area, tag=tag)


@pytest.fixture
def archive(archive_url):
    """Runs `a` and `b`: 40 m of web 1.25 m wide, with a gap from 39.5 m and a new reel at 20 m."""
    settings = load_paper_settings(timeline=[{"event": "reel", "at_s": 0.5}])
    with Archive(archive_url, create=True) as archive:
        for day, run in enumerate("ab", 1):
            with archive.write() as connection:
                runs.start_run(connection, run, settings, datetime(2020, 1, day, tzinfo=UTC), 0)
            batch = Batch(
                detector=run,
                number=0,
                run=run,
                defects=tuple(create_numbered_defect(run, number) for number in range(40)),
                stretches=(LineRange(0, 79_000), LineRange(79_000, 80_000, GapCause.OVERLOAD)),
                view=View(2600, 50, 2550),
                classes=CLASSES[:2],
                end=RunEnd(80_000, 1),
            )
            BatchWriter(archive, lambda: 0).commit_batches([batch])
        yield archive


@pytest.fixture
def start_console(archive):
    """A context manager that serves a console on `archive`, and yields an HTTP client for it."""

    @contextlib.contextmanager
    def serve_archive(**overrides):
        settings = load_paper_settings(**overrides)
        with open_console_listener(settings.console) as listener:
            url = format_url(listener, "/api")
            with (
                ConsoleServer(ConsoleContext(archive, settings, Metrics("console")), listener),
                httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
            ):
                yield client

    yield serve_archive
    # A console does not wait for these, and they would reopen the archive after it is closed.
    for thread in threading.enumerate():
        if thread.name.startswith("console-"):
            thread.join()


@pytest.fixture
def serve(start_console):
    """A function that starts a console until the test ends, and returns an HTTP client for it."""
    with contextlib.ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(start_console(**overrides))


@pytest.fixture
def api(serve):
    return serve()


@pytest.fixture(scope="module")
def browser():
    """Not shared by the session, because Playwright's event loop makes `asyncio.run` fail."""
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def open_url(browser):
    """A function that returns a page at `url`, in a new browser context with `options`.

    The test fails on any script error or request to another origin.
    """

    def open_checked_page(url, **options):
        context = stack.enter_context(browser.new_context(**options))
        context.set_default_timeout(TIMEOUT_MS)
        allowed = str(httpx.URL(url).join("/")), "data:", "blob:"
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("request", lambda sent: sent.url.startswith(allowed) or errors.append(sent.url))
        page = context.new_page()
        page.goto(url)
        return page

    errors = []
    with contextlib.ExitStack() as stack:
        yield open_checked_page
    assert not errors


@pytest.fixture
def open_page(api, open_url):
    """A function that opens an address of `api`'s console: `open_page("#reels", has_touch=True)`.

    To serve another archive, override `archive` or `archive_url` in the test's module.
    """
    return lambda address="", **options: open_url(str(api.base_url.join(f"/{address}")), **options)


@pytest.fixture(scope="module")
def running_line(line):
    """A line with only the defects that tests plant. It has an HTTP client as `api`."""
    run = line(
        console__enabled="true",
        recipes='[{name = "kraft", detector.threshold_sigma = 7.5}]',
        defects__per_m2=0,
        defects__streaks_per_km=0.001,
        defects__repeats_per_km=0,
    )
    with httpx.Client(base_url=f"{run.console}/api", trust_env=False, timeout=60) as run.api:
        run.wait_until(lambda: run.api.get("status").json()["takes_commands"])
        yield run
    truth = run.wait_for_summary(signal.SIGTERM)["truth"]
    assert truth["recall"] is None or truth["recall"] > 0.9  # of the defects planted by command
    assert truth["false_alarms"] <= 1
