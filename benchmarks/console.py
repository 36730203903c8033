"""Console latency on one reel of a million defects, with five trials per call (`large`), the
calls for the winder, alarms and class editing on reels with many gaps (`workflow`), and tagging
latency with five browsers connected to a running line (`watched`).
"""

import contextlib
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict

import httpx
import inputs
import psutil
from measure import LINESIM
from playwright.sync_api import sync_playwright
from tables import format_duration, is_selected, print_table

COLUMNS = ("Work", "Median", "Worst", "Note")
TRIAL_COUNT = 5
WORKFLOW_TRIAL_COUNT = 3
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
GET_PATHS = (
    *("status", "runs", "classes", "defects", "defects?limit=500", "defects?doubtful=true"),
    "defects?class=hole&min_size_mm=20&from_cd_mm=1000&max_confidence=0.9&reel=1",
    *("defects?class=none", "defects?cursor=run.999999999999", "defects/run-00500000"),
    *("defects/run-00500000/crop.png", "defects/run-00500000/similar"),
    *("map", "map?last_m=1000", "map?class=hole", "runs/run/reels/1"),
    *("runs/run/reels/1/report.html", "runs/run/reels/1/defects.csv", "events?after=run:500000"),
)
SLIT_QUERY = "slit_widths_mm=1200,1200,800,800&roll_length_m=4000"
WORKFLOW_PATHS = (
    *("status", "alarms", "alarms?acknowledged=false", "learning", "labels?id=run-00000007"),
    *("line/recipes", "line/limits", "map", "map?reel=1&from_m=1000&to_m=2000", "runs/run/reels/1"),
    *(
        f"runs/run/reels/1/{name}?{SLIT_QUERY}"
        for name in ("lanes", "winder", "winder.html", "winder.csv")
    ),
)
SEARCH_PATHS = "search", "search?class=hole", "search?ignored=false&min_size_mm=2"
MAP, TILE = ".map canvas", ".tile img"
VIEW_SELECTORS = {
    "live": [MAP, TILE],
    "browse": [MAP, TILE],
    "teach": [TILE],
    "reels": [MAP, TILE, "#reel-grade"],
}
ZOOM_STEP_COUNT = 11  # between 1 km and the whole reel
PAGE_SCRIPT = """
const nextFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
const find = (selector) => document.querySelector(selector);

/** Return the seconds from `act` until `isDone`, no resource is loading, and that is painted. */
async function measureUntil(act, isDone) {
    const start = performance.now();
    const { promise, resolve, reject } = Promise.withResolvers();
    const observer = new MutationObserver(() => isDone() && !find("[aria-busy=true]") && resolve());
    observer.observe(document.body, { subtree: true, childList: true, attributes: true });
    setTimeout(reject, 30_000, new Error(`timed out at ${location.hash}`));
    act();
    await promise;
    observer.disconnect();
    await nextFrame();
    return (performance.now() - start) / 1000;
}

window.measureView = (view, selectors) => measureUntil(
    () => { location.hash = view; },
    () => selectors.every((selector) => find(`#${view} ${selector}`)),
);

window.measureKey = (key, hash = location.hash) => measureUntil(
    () => find(".map-plot").dispatchEvent(new KeyboardEvent("keydown", { key })),
    () => location.hash !== hash,
);

/** Return the duration of each frame while the wheel turns. */
window.measureFrames = async () => {
    const times = [], { x: clientX, y: clientY } = find(".map-plot").getBoundingClientRect();
    for (let frame = 0; frame < 60; frame++) {
        const start = performance.now();
        find(".map-plot").dispatchEvent(new WheelEvent("wheel", { deltaY: -5, clientX, clientY }));
        await nextFrame();
        times.push((performance.now() - start) / 1000);
    }
    return times;
};
"""


@contextlib.contextmanager
def start_command(*arguments):
    with subprocess.Popen([*LINESIM, *arguments, "--json"], stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["console"]
        finally:
            process.terminate()


def launch_browser(playwright):
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


def format_row(title, times, note=""):
    return title, format_duration(statistics.median(times)), format_duration(max(times)), note


def measure_api_calls(api):
    def measure_request(method, path, **body):
        """Time a request. A stream or download is timed until its first bytes."""
        times = []
        for _ in range(TRIAL_COUNT):
            start_s = time.perf_counter()
            with api.stream(method, path, **body) as response:
                response.raise_for_status()
                next(
                    response.iter_bytes()
                ) if "events" in path or "csv" in path else response.read()
            times.append(time.perf_counter() - start_s)
        return format_row(f"`{method} /{path}`", times)

    yield from (measure_request("GET", path) for path in GET_PATHS)
    image = api.get("defects/run-00000007/crop.png").content
    yield from (measure_request("POST", path, content=image) for path in SEARCH_PATHS)
    ids = [f"run-{number:08}" for number in range(100)]
    yield measure_request("POST", "labels", json={"ids": ids, "label": "tar"})


def iter_workflow_times(api):
    """Yield the title and duration of each call. All changes to labels and classes are undone."""

    def time_request(method, path, title=None, **body):
        response = api.request(method, path, **body).raise_for_status()
        yield (
            title or f"`{method} /{path.removesuffix(f'?{SLIT_QUERY}')}`",
            response.elapsed.total_seconds(),
        )
        return response

    def time_change(path, **body):
        result = (yield from time_request("POST", path, json=body)).json()
        change = (result[0] if isinstance(result, list) else result)["change"]
        return f"changes/{change}/undo", f"Undoing `POST /{path}`"

    yield from time_request("GET", "map", "The first map after a start or a class edit")
    for path in WORKFLOW_PATHS:
        yield from time_request("GET", path)
    yield from time_request("POST", "alarms/acknowledge", json={"ids": list(range(1, 101))})
    ids = [f"run-{number:08}" for number in range(500)]
    label_undo = yield from time_change("labels", ids=ids, label="hole")
    for path, body in (
        ("labels/remove", {"ids": ids}),
        ("classes/rename", {"name": "hole", "new_name": "opening"}),
        ("classes/merge", {"name": "hole", "into": "not_a_defect"}),
        ("classes/delete", {"name": "hole"}),
    ):
        undo = yield from time_change(path, **body)
        yield from time_request("POST", *undo)
    yield from time_request("POST", *label_undo)


def measure_workflow():
    """Time each call on a small reel, and on ten times a usual one. A download is read whole."""
    small_times, large_times = defaultdict(list), defaultdict(list)
    for count, times in (2000, small_times), (200_000, large_times):
        path = inputs.build_archive(count, count // 10)
        with (
            start_command("console", "--archive", path) as (_, url),
            httpx.Client(base_url=f"{url}/api", trust_env=False, timeout=120) as api,
        ):
            for _ in range(WORKFLOW_TRIAL_COUNT):
                for title, duration_s in iter_workflow_times(api):
                    times[title].append(duration_s)
    for title, times in large_times.items():
        small_time = format_duration(statistics.median(small_times[title]))
        yield format_row(
            title, times, f"200,000 defects and 20,000 gaps; {small_time} with 1% of them"
        )


def measure_views(url):
    """Time each view and each zoom step until its data is painted, on the browser's clock."""
    with sync_playwright() as playwright:
        page = launch_browser(playwright).new_page(viewport={"width": 1920, "height": 1080})
        page.add_init_script(PAGE_SCRIPT)
        page.goto(f"{url}/#reels")

        def call_page(function_name, *arguments):
            page.wait_for_timeout(1000)
            return page.evaluate(f"(values) => {function_name}(...values)", list(arguments))

        times = {view: [] for view in VIEW_SELECTORS}
        for view, selectors in [*VIEW_SELECTORS.items()] * TRIAL_COUNT:
            times[view].append(call_page("measureView", view, selectors))
        rows = [format_row(f"The view `{view}` in Chromium", times[view]) for view in times]
        for view in "live", "browse", "reels":
            call_page("measureView", view, VIEW_SELECTORS[view])
            keys = ("-" if view == "live" else "+") * ZOOM_STEP_COUNT
            step_times = [call_page("measureKey", key) for key in keys]
            rows.append(format_row(f"A zoom step in `{view}`", step_times))
        call_page("measureKey", "0")
        return [*rows, format_row("A frame while the wheel zooms", call_page("measureFrames"))]


def measure_large_archive():
    path, start_s = inputs.build_archive(10**6), time.perf_counter()
    with (
        start_command("console", "--archive", path) as (process, url),
        httpx.Client(base_url=f"{url}/api", trust_env=False, timeout=120) as api,
    ):
        ready_s = time.perf_counter() - start_s
        api.get("defects/run-00000007/similar").raise_for_status()
        first_search_s, memory = (
            time.perf_counter() - start_s,
            psutil.Process(process.pid).memory_info(),
        )
        yield "Start-up time", format_duration(ready_s), "", "one sample"
        yield (
            "Until the first search",
            format_duration(first_search_s),
            "",
            f"one sample; {memory.rss / 1e6:.0f} MB",
        )
        yield from measure_api_calls(api)
        yield from measure_views(url)


def measure_watched_line():
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
        viewport = {"width": 1920, "height": 1080}
        pages = [launch_browser(playwright).new_page(viewport=viewport) for _ in range(5)]
        options = "--duration=60s", "--seed=2027", f"--archive={directory}/watched.db"
        with start_command("run", *options) as (process, url):
            end_s = time.monotonic() + 50  # before the line ends, however slowly the pages load
            for page in pages:
                page.goto(url, wait_until="commit")
            children = psutil.Process(process.pid).children()
            (console,) = (child for child in children if "console" in child.cmdline())
            psutil.cpu_percent(), console.cpu_percent()  # starts both measurements
            pages[0].wait_for_timeout(1000 * (end_s - time.monotonic()))
            cpu_percent, console_percent = psutil.cpu_percent(), console.cpu_percent()
            defect_count = min(
                int(page.locator(".map-caption").inner_text().split()[0].replace(",", ""))
                for page in pages
            )
            summary = json.loads(process.stdout.readlines()[-1])
    tagged = summary["latency_ms"]["tagged"]
    yield (
        "Tagging on `paper` for 60 s, with five browsers connected",
        *(format_duration(tagged[key] / 1000) for key in ("p50", "max")),
        f"of all defects; p99 {tagged['p99']:.0f} ms, {summary['length_m']['gaps']:g} m of gaps, "
        f"{defect_count} defects or more on each map, total CPU {cpu_percent:.0f}%, "
        f"the console {console_percent:.0f}% of a core",
    )


def generate_rows(*names):
    for name, measure in (
        ("large", measure_large_archive),
        ("workflow", measure_workflow),
        ("watched", measure_watched_line),
    ):
        if is_selected(name, names):
            yield from measure()


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
