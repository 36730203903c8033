"""The plant's identifiers and the reels' recipes in every output of an archive."""

import csv
import io
import itertools
import json

import pytest

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.domain.records import Alarm, AlarmCause, GapCause, LineRange, RunEnd, Tag, View
from tests.console.test_api import parse_events
from tests.helpers.builders import commit_coverage, create_defect, start_run

FIELDS = "reel", "reel_id", "order_id", "recipe"
REELS = [
    (1, "007", "1E5", None),
    (2, "=cmd", "1E5", "strict"),
    (3, "<b>a/b#+'\"卷", None, "strict"),
]
RECIPE = {
    "name": "strict",
    "classifier": {"ignore_classes": ["dirt"]},
    "reel_grades": [{"name": "prime", "min_inspected_share": 0.5}],
}
sqlite_only = pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)


@pytest.fixture
def archive(archive_url):
    """Three reels of 8,000 scan lines with a hole and dirt each. A fourth is never reached."""
    timeline = [
        {"event": "reel", "at_s": 0.1, "reel_id": "=cmd", "recipe": "strict"},
        {"event": "reel", "at_s": 0.2, "reel_id": REELS[2][1], "order_id": ""},
        {"event": "reel", "at_s": 9},
    ]
    defects = tuple(
        create_defect(line + offset, tag=Tag(name))
        for line in (0, 8000, 16_000)
        for offset, name in ((2000, "hole"), (3000, "dirt"))
    )
    with Archive(archive_url, create=True) as archive:
        start_run(archive, "earlier")
        start_run(
            archive,
            "r",
            line__reel_id="007",
            line__order_id="1E5",
            timeline=timeline,
            recipes=[RECIPE],
        )
        commit_coverage(archive, "r", end_line=1000, view=View(2600, 50, 2550))
        commit_coverage(
            archive,
            "r",
            [LineRange(7000, 8500, GapCause.DARK)],
            [Alarm(15_000, 17_000, AlarmCause.FLICKER)],
            end_line=24_000,
            defects=defects,
        )
        with archive.write() as connection:
            runs.end_run(connection, "r", RunEnd(24_000, 0.3))
        yield archive


def list_reels(records):
    return [tuple(record[field] for field in FIELDS) for record in records]


def test_exports_and_views_agree_and_split_intervals_by_reel(archive, cli):
    def query_view(columns, view):
        with archive.read() as connection:
            query = f"SELECT {', '.join((*FIELDS, *columns))} FROM {view} ORDER BY 1"
            return connection.exec_driver_sql(query).all()

    defects = cli.read_records("export")
    assert list_reels(defects) == [reel for reel in REELS for _ in range(2)]
    assert [defect["ignored"] for defect in defects] == [False, False, False, True, False, True]
    assert query_view([], "report_defects") == [REELS[0], *REELS]
    assert query_view([], "report_reels") == [REELS[0], *REELS]
    assert query_view(["first_line", "end_line"], "reels WHERE run = 'r'") == [
        (*REELS[0], 0, 8000),
        (*REELS[1], 8000, 16_000),
        (*REELS[2], 16_000, None),
    ]
    for table, expected in {
        "gaps": [(*REELS[0], 3.5, 0.5), (*REELS[1], 4, 0.25)],
        "alarms": [(*REELS[1], 7.5, 0.5), (*REELS[2], 8, 0.5)],
    }.items():
        records = cli.read_records("export", f"--{table}")
        keys = *FIELDS, "from_m", "length_m"
        assert [tuple(record[key] for key in keys) for record in records] == expected
        assert query_view(["from_m", "length_m"], f"report_{table}") == expected


@sqlite_only
def test_export_selects_one_reel_of_the_latest_run(archive, cli):
    assert list_reels(cli.read_records("export", "--reel=2")) == [REELS[1]] * 2
    for table in "--gaps", "--alarms", "--edges":
        (record,) = cli.read_records("export", "--reel=2", table)
        assert list_reels([record]) == [REELS[1]]
    assert (record["md_m"], record["width_mm"]) == (4, 1250)
    images = cli.read_records("export", "--reel=3", "--format=images", "--out=crops")
    assert list_reels(images) == [REELS[2]] * 2
    assert "no reel 4; expected 1 to 3" in cli.read_input_error("export", "--reel=4")
    assert "no reel 2" in cli.read_input_error("export", "--reel=2", "--run=earlier")


@sqlite_only
def test_identifiers_follow_the_older_columns_and_stay_text(api, cli):
    rows = list(csv.reader(io.StringIO(cli("export").out)))
    assert [row[-5:-2] for row in rows[::2]] == [
        ["reel_id", "order_id", "recipe"],
        ["007", "1E5", ""],
        ["'=cmd", "1E5", "strict"],
        [REELS[2][1], "", "strict"],
    ]
    header, row = csv.reader(io.StringIO(api.get("runs/r/reels/2/defects.csv").text))
    assert (header[-6], row[-5:-2]) == ("degraded_share", ["'=cmd", "1E5", "strict"])
    assert "&lt;b&gt;a/b#+&#39;&#34;卷" in api.get("runs/r/reels/3/report.html").text
    assert cli("report", "--reel=1").out.startswith("Reel 1 (ID 007, order 1E5) of run r: ")


@sqlite_only
def test_grades_and_labels_follow_the_recipe_of_their_reel(api):
    reports = [api.get(f"runs/r/reels/{reel}").json() for reel in (1, 2, 3)]
    assert list_reels(reports) == REELS
    assert [report["grade"] for report in reports] == ["C", "prime", "prime"]
    labeled = api.post("labels", json={"ids": ["d2000", "d10000"], "label": "dirt"}).json()
    assert [defect["ignored"] for defect in labeled] == [False, True]


@sqlite_only
def test_the_api_has_the_identifiers_on_every_record(api):
    assert list_reels(api.get("runs").json()[0]["reels"]) == REELS
    assert list_reels([api.get("status").json()]) == REELS[2:]
    assert list_reels([api.get("defects/d10000").json()]) == [REELS[1]]
    assert list_reels(api.get("map").json()["gaps"]) == REELS[:2]
    with api.stream("GET", "events", params={"after": "r:0"}) as response:
        events = itertools.takewhile(lambda e: e["event"] != "run_ended", parse_events(response))
        events = [event for event in events if event["event"] in ("gap", "alarm", "reel")]
    records = [json.loads(event["data"]) for event in events]
    assert list_reels(records[:2]) == REELS[:2]
    assert [
        (record["end_line"], "id" in event)
        for record, event in zip(records[:2], events, strict=False)
    ] == [(8000, False), (8500, True)]
    assert list_reels(records[2:]) == REELS[1:] * 2  # the alarm's start and end, then the reels


@sqlite_only
@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        ("line/reel", {"reel_id": "R-1", "order": "A"}, "order"),
        ("line/reel", {"reel_id": 7}, "reel_id"),
        ("line/reel", {"order_id": "x" * 61}, "order_id"),
        ("line/reel", {"recipe": "a\0"}, "recipe"),
        ("line/reel", {"reel_id": "\ud800"}, "reel_id"),
        ("line/reel?reel_id=R-1", {}, "reel_id"),
        ("line/stop", {"at_s": 1}, "at_s"),
        ("labels", {"ids": ["d2000"], "label": "dirt", "user": "a"}, "user"),
    ],
)
def test_a_command_with_an_invalid_field_is_refused_by_name(api, path, body, name):
    headers = {"Content-Type": "application/json"}
    response = api.post(path, content=json.dumps(body), headers=headers)
    assert response.status_code in (400, 422)
    assert name in response.json()["detail"]
