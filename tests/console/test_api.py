import csv
import io
import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from linesim.archive import retention
from linesim.archive.writer import BatchWriter
from linesim.config.services import ArchiveSettings
from linesim.console.context import ConsoleContext
from linesim.domain.records import Batch, Box
from linesim.runtime.metrics import Metrics
from tests.helpers.builders import create_defect, load_paper_settings, start_run

INJECTION_LABEL = '=HYPERLINK("x")<script>alert(1)</script>'


def list_ids(api, **query):
    return [record["id"] for record in api.get("defects", params=query).json()["defects"]]


def parse_events(response):
    """Yield the fields of each server-sent event as a dictionary."""
    for is_event, lines in itertools.groupby(response.iter_lines(), key=bool):
        if is_event:
            fields = dict(line.split(": ", 1) for line in lines)
            assert list(fields) in (["id", "event", "data"], ["event", "data"])
            yield fields


def add_defects(archive, *defects):
    BatchWriter(archive, lambda: 0).commit_batches(
        [Batch(detector="b", number=1, run="b", defects=defects)]
    )


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ({"reel": 1, "class": "hole"}, [18, 15, 12, 9, 6, 3, 0]),
        ({"class": ["dirt", "unknown"], "to_m": 4.5}, [4, 2, 1]),
        ({"from_m": 37.5}, [39, 38]),
        ({"from_cd_mm": 100, "to_cd_mm": 130}, [4, 3]),
        ({"min_size_mm": 7, "max_size_mm": 8}, [7, 6]),
        ({"min_confidence": 0.1, "max_confidence": 0.15}, [6, 5, 4]),
        ({"doubtful": True, "from_m": 26}, [38, 35, 32, 29, 27, 26]),
        ({"class": "nonexistent", "max_size_mm": 1e300}, []),
    ],
)
def test_filters_select_the_matching_defects(api, query, numbers):
    assert list_ids(api, run="a", **query) == [f"a-{number}" for number in numbers]


def test_pagination_returns_each_defect_once_during_inserts(api, archive):
    listed_ids, query = [], {"limit": 20}
    while query.get("cursor", True):
        page = api.get("defects", params=query).json()
        listed_ids += [record["id"] for record in page["defects"]]
        query["cursor"] = page["next"]
        add_defects(archive, create_defect(79_500))
    assert listed_ids == [f"{run}-{number}" for run in "ba" for number in range(39, -1, -1)]
    assert page["total"] == 81


def test_defect_list_reflects_revisions_labels_and_retention(api, archive):
    assert list_ids(api, min_size_mm=500) == []
    add_defects(archive, create_defect(0, id="b-3", revision=1, box=Box(0, 6000, 4, 1000)))
    assert list_ids(api, min_size_mm=500) == ["b-3"]
    labeled = api.post("labels", json={"ids": ["a-2", "b-5"], "label": " tar "}).json()
    assert [(record["class"], record["label"]) for record in labeled] == [("unknown", "tar")] * 2
    assert list_ids(api, **{"class": "tar"}) == ["b-5", "a-2"]
    assert "a-2" not in list_ids(api, doubtful=True, limit=500)
    assert "tar" in [record["name"] for record in api.get("classes").json()]
    while retention.prune_defects(archive, ArchiveSettings(keep_days=1), "line-1", "", 0):
        pass
    assert api.get("defects").json()["total"] == 2


def test_labeling_is_atomic(api):
    assert api.post("labels", json={"ids": ["a-1", "missing"], "label": "tar"}).status_code == 404
    assert api.get("defects/a-1").json()["label"] is None


def test_defect_has_crop_and_outline(api):
    defect = api.get("defects/a-1").json()
    assert (defect["crop_px"], defect["outlines_px"]) == ([6, 4], [[[0, 0], [3, 3]]])
    crop = Image.open(io.BytesIO(api.get("defects/a-1/crop.png").content))
    np.testing.assert_array_equal(crop, create_defect(2000).sample.crop)


def test_the_map_has_marks_gaps_and_edges(api):
    web_map = api.get("map", params={"last_m": 2.5}).json()
    assert (web_map["run"], web_map["from_m"], web_map["to_m"]) == ("b", 37.5, 40)
    assert [mark["id"] for mark in web_map["marks"]] == ["b-39", "b-38"]
    assert web_map["gaps"] == [
        {"cause": "overload", "description": "detector overloaded", "from_m": 39.5, "to_m": 40}
        | {"reel": 2, "reel_id": None, "order_id": None, "recipe": None}
    ]
    assert {edge["width_mm"] for edge in web_map["edges"]} == {1250}
    assert api.get("map", params={"from_m": 50, "to_m": -1}).json()["total"] == 0


def test_a_reel_is_measured_and_graded(api):
    first, second = (api.get(f"runs/a/reels/{reel}").json() for reel in (1, 2))
    assert (first["length_m"], first["per_1000_m2"], first["grade"]) == (20, 800, "reject")
    assert (second["inspected_share"], second["worst"][0]["id"]) == (0.975, "a-39")
    assert first["by_size"]["dirt"] == [1, 5, 1, 0]


def test_report_command_uses_the_configured_grades(cli, archive, tmp_path):
    (tmp_path / "g.toml").write_text(
        """reel_grades = [
        { name = "whole", min_inspected_share = 1 },
        { name = "tight", limits = [{classes = ["hole"], min_size_mm = 40, max_per_1000_m2 = 40}]},
        { name = "loose", limits = [{classes = ["hole"], min_size_mm = 40, max_per_1000_m2 = 42}]},
        ]"""
    )
    reports = [
        cli.read_records("report", "--config=g.toml", *reel)[0] for reel in (["--reel=1"], [])
    ]
    assert [(report["run"], report["grade"]) for report in reports] == [
        ("b", "whole"),
        ("b", "loose"),
    ]
    cli("report", "--out", "reel.html")
    assert "Reel 2: rejected" in (tmp_path / "reel.html").read_text()
    assert "no reel 3" in cli.read_input_error("report", "--reel=3")
    assert "end it in .html or .csv" in cli.read_input_error("report", "--out=reel.pdf")


def test_class_name_is_escaped_in_html_and_csv(api):
    api.post("labels", json={"ids": ["a-39"], "label": INJECTION_LABEL})
    page = api.get("runs/a/reels/2/report.html").text
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    rows = list(csv.DictReader(io.StringIO(api.get("runs/a/reels/2/defects.csv").text)))
    assert (len(rows), rows[-1]["label"], rows[-1]["grade"]) == (
        20,
        f"'{INJECTION_LABEL}",
        "reject",
    )


def test_event_stream_resumes_after_an_id_and_continues_with_the_next_run(api):
    with api.stream("GET", "events", headers={"Last-Event-ID": "a:40"}) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        log_events = (event for event in parse_events(response) if "id" in event)
        events = list(itertools.islice(log_events, 6))
    assert [(event["id"], event["event"]) for event in events] == [
        *[("a:41", "defect"), ("a:42", "gap"), ("a:43", "run_ended"), ("a:44", "reel")],
        *[("b:1", "run_started"), ("b:2", "defect")],
    ]
    assert json.loads(events[0]["data"])["id"] == "a-39"


@pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("method", "path", "status", "expected_message"),
    [
        ("GET", "defects/missing/similar", 404, "no defect missing"),
        ("GET", "defects?run=c", 404, "no run c"),
        ("GET", "defects?cursor=a.x", 400, "cursor"),
        ("GET", "defects?from_m=nan", 422, "from_m"),
        ("GET", "defects?clas=hole", 422, "clas"),
        ("GET", "map?reel=9", 404, "no reel 9"),
        ("GET", "runs/a/reels/0", 404, "no reel 0"),
        ("GET", "events?after=7", 400, "RUN:NUMBER"),
        ("POST", "search", 400, "the image cannot be read"),
        ("POST", "line/stop", 409, "no line"),
    ],
)
def test_error_response_has_status_and_cause(api, method, path, status, expected_message):
    response = api.request(method, path)
    assert (response.status_code, expected_message in response.json()["detail"]) == (status, True)


def test_upload_over_the_pixel_limit_is_rejected(api):
    Image.new("L", (3000, 3000)).save(png := io.BytesIO(), "PNG")
    assert "over the limit" in api.post("search", content=png.getvalue()).json()["detail"]


def test_openapi_describes_the_api(api):
    openapi = api.get(api.base_url.join("/openapi.json")).json()
    names = {
        parameter["name"] for parameter in openapi["paths"]["/api/defects"]["get"]["parameters"]
    }
    assert {"class", "cursor", "min_size_mm"} <= names


def test_pruned_reel_has_no_grade(api, archive):
    retention.prune_defects(archive, ArchiveSettings(keep_days=1), "line-1", "", 0)
    grades = [api.get(f"runs/{run}/reels/1").json()["grade"] for run in "ab"]
    assert grades == [None, "reject"]
    assert "have been deleted" in api.get("runs/a/reels/1/report.html").text
    (row,) = csv.DictReader(io.StringIO(api.get("runs/a/reels/1/defects.csv").text))
    assert (row["id"], row["reel"]) == ("", "1")


def test_streak_counts_on_every_reel_that_it_overlaps(api, archive):
    add_defects(archive, create_defect(0, box=Box(2400, 39_000, 4, 30_000)))
    assert [api.get(f"runs/b/reels/{reel}").json()["defects"] for reel in (1, 2)] == [21, 21]


@pytest.mark.parametrize(("line_name", "expected_run_id"), [("line-1", "b"), ("new", None)])
def test_a_starting_line_does_not_show_the_run_of_another(archive, line_name, expected_run_id):
    start_run(archive, "latest", line__name="other")
    settings = load_paper_settings(line__name=line_name)
    context = ConsoleContext(archive, settings, Metrics("console"), SimpleNamespace(run_id=None))
    assert context.get_current_run_id() == expected_run_id
