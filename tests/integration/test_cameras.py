"""Lines whose camera follows an encoder: a user's own, and pylon's emulator."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.helpers.builders import find_free_port
from tests.helpers.emulator import create_emulator_settings
from tests.helpers.lines import wait_until
from tests.helpers.strips import create_web, plant_spot

STRIP_LINES = 256
BLIND_RECIPE = '[{name = "blind", detector = {min_area_px = 10000}}]'


@pytest.mark.parametrize("kind", ["python", "protocol"])
def test_positions_follow_a_camera_that_ramps_stops_and_restarts(line, kind):
    run = line(
        transport__outside="camera",
        transport__port=find_free_port(),
        camera__width_px=1024,
        console__enabled="true",
        recipes=BLIND_RECIPE,
        timeline='[{event = "reel", at_s = 1e6}]',
    )
    assignments = [option.removeprefix("--set=") for option in run.options[1:]]
    script = Path(__file__).with_name("encoder_camera.py")
    camera = run.start_program(
        sys.executable, script, kind, *assignments, stdin=subprocess.PIPE, bufsize=0
    )
    console = httpx.Client(base_url=f"{run.console}/api", trust_env=False, timeout=60)

    def wait_for_stop(position_m):
        def read_stopped_status():
            status = console.get("/status").json()
            assert status["position_m"] <= position_m
            return status["position_m"] == position_m and not status["speed_m_s"] and status

        status = wait_until(read_stopped_status)
        assert status["inspected_m"] == pytest.approx(position_m, abs=0.05)  # the filters' support
        wait_until(lambda: run.read_metric("archive", "position_meters") == position_m)
        return status

    with console:
        wait_for_stop(3.75)
        refusal = console.post("/line/speed", json={"speed_m_s": 1})
        assert (refusal.is_client_error, "encoder" in refusal.text) == (True, True)
        change = console.post("/line/reel", json={"reel_id": "R2", "recipe": "blind"})
        assert change.json()["md_m"] == 3.75
        camera.stdin.write(b"\n")
        status = wait_for_stop(7.5)
        assert (status["reel"], status["reel_md_m"]) == (2, 3.75)
    camera.stdin.write(b"\n")
    assert run.wait_for_summary()["length_m"] == {"produced": 7.5, "inspected": 7.5, "gaps": 0}
    assert camera.wait(60) == 0
    reels = run.query_archive("SELECT reel, first_line, reel_id, recipe FROM reels ORDER BY 1")
    assert reels == [(1, 0, None, None), (2, 7500, "R2", "blind")]
    positions_m = [md_m for (md_m,) in run.query_archive("SELECT md_m FROM defects ORDER BY 1")]
    assert positions_m == pytest.approx([1.118, 2.368, 3.618], rel=0.001)


def configure_emulator(directory, strip_count, **features):
    """Return line settings that play `strip_count` strips, each with one or two spots."""
    web = create_web(strip_count * STRIP_LINES)
    for index, y in enumerate(range(40, len(web) - 40, 160)):
        plant_spot(web, 150 + 37 * (index % 20), y)
    strips = list(web.reshape(strip_count, STRIP_LINES, -1))
    settings = create_emulator_settings(directory, strips, **features)
    entries = settings["source__pylon__features"].items()
    table = ", ".join(f"{name} = {json.dumps(value)}" for name, value in entries)
    return settings | {"source__pylon__features": f"{{{table}}}", "source__pylon__strips": "true"}


def test_the_emulator_gives_the_defects_of_detect_and_a_gap_for_each_failed_buffer(
    line, cli, tmp_path
):
    failed = [2, 5, 11]
    run = line(
        **configure_emulator(tmp_path / "strips", 12),
        source__pylon__max_buffers=12,
        source__pylon__failed_buffers=failed,
    )
    assert run.wait_for_summary()["gaps_m"] == {"lost": 0.384}
    gaps = run.query_archive("SELECT first_line, end_line FROM stretches WHERE gap_cause NOT NULL")
    assert sorted(gaps) == [(STRIP_LINES * index, STRIP_LINES * (index + 1)) for index in failed]
    expected = []
    for record in cli.read_records("detect", tmp_path / "strips"):
        if (index := int(Path(record["image"]).stem)) not in failed:
            x, y, width, height = record["box_px"]
            expected.append((x, y + STRIP_LINES * index, width, height, record["area_mm2"]))
    columns = "x_px, first_line, width_px, end_line - first_line, area_mm2"
    assert len(expected) > 10
    assert sorted(run.query_archive(f"SELECT {columns} FROM defects")) == sorted(expected)


def test_a_soak_of_a_pylon_camera_measures_its_restart_and_keeps_its_reel(line, tmp_path):
    events = (
        '{event = "reel", at_s = 1, reel_id = "R2"}, {event = "kill", at_s = 3, service = "camera"}'
    )
    run = line(
        ("soak", "--out", tmp_path / "soak"),
        **configure_emulator(tmp_path / "strips", 12, AcquisitionFrameRate=10),
        line__duration_s=12,
        timeline=f"[{events}]",
    )
    run.process.wait(300)
    report = json.loads((tmp_path / "soak" / "report.json").read_text())
    (fault,) = report["faults"]
    assert (fault["service"], fault["planned"]) == ("camera", True)
    assert report["gaps_m"] == {"lost": pytest.approx(fault["cost_m"])}
    assert 0 < report["length_m"]["inspected"] < 20  # the nominal speed would give 60 m
    assert report["latency_ms"]["tagged"]["count"] > 0
    assert run.query_archive("SELECT reel_id FROM reels ORDER BY reel") == [(None,), ("R2",)]
    assert run.query_archive("SELECT count(*) FROM runs") == [(1,)]


def test_a_camera_that_loses_every_buffer_raises_an_alarm_and_its_web_is_a_gap(
    line, tmp_path, capfd
):
    run = line(
        **configure_emulator(tmp_path / "strips", 4, AcquisitionFrameRate=10),
        source__pylon__failed_buffers=list(range(4, 3000)),
        supervisor__stall_s=8,
    )
    run.wait_until(lambda: run.read_metric("camera", "gap_active", cause="lost"))
    summary = run.wait_for_summary(status=1)
    assert "the camera loses every buffer: " in capfd.readouterr().err
    assert summary["length_m"]["inspected"] == 0.512
    assert summary["gaps_m"]["lost"] > 0.512
    assert run.read_gap_causes() == [None, "lost"]
