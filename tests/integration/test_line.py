"""End-to-end runs without faults: summary, metrics, signals, startup order and image replay."""

import json
import signal
import urllib.request

import numpy as np
import pytest
import zmq
from PIL import Image

from linesim.archive.database import Archive
from linesim.config.stages import STAGES
from linesim.simulator.conditions import Conditions
from linesim.simulator.web import SimulatedWeb
from tests.helpers.builders import load_paper_settings
from tests.helpers.lines import SCAN_LINES_PER_M, wait_until


@pytest.fixture(scope="module")
def reference(line):
    run = line(line__duration_s=2)
    return run.wait_for_summary(), run.read_defects()


def test_the_summary_matches_the_archive_and_the_ground_truth(reference):
    summary, defects = reference
    assert summary["length_m"] == {"produced": 10, "inspected": 10, "gaps": 0}
    assert summary["defects"] == len(defects) > 30
    assert summary["truth"]["recall"] > 0.93
    assert summary["truth"]["accuracy"] > 0.75
    assert 0 < summary["latency_ms"]["tagged"]["p50"] < summary["latency_ms"]["archived"]["max"]


@pytest.mark.parametrize(
    "overrides",
    [{"camera__frame_lines": 64}, {"camera__frame_lines": 1000}, {"transport__frames": "inline"}],
    ids=str,
)
def test_frame_height_and_transport_do_not_change_the_archive(line, reference, overrides):
    run = line(line__speed_m_s=40, line__duration_s=0.25, **overrides)
    run.wait_for_summary()
    assert run.read_defects() == reference[1]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drains_the_line(line, signal_number):
    run = line()
    run.wait_for_more_defects()
    assert run.wait_for_summary(signal_number)["length_m"]["gaps"] == 0
    assert run.read_gap_causes() == [None]


def test_killing_the_supervisor_leaves_no_process_or_runtime_file(line):
    run = line()
    run.wait_for_more_defects()
    run.process.kill()
    run.wait_until(run.is_cleaned_up)


def test_two_lines_share_a_machine_and_an_archive(line):
    first = line()
    second = line(archive=first.archive, line__seed=1)
    first.wait_for_more_defects(40)
    summaries = [run.wait_for_summary(signal.SIGTERM) for run in (first, second)]
    stored = dict(first.query_archive("SELECT run, count(*) FROM defects GROUP BY run"))
    assert stored == {summary["run"]: summary["defects"] for summary in summaries}
    assert [summary["length_m"]["gaps"] for summary in summaries] == [0, 0]


def test_metrics_match_the_summary_and_a_web_stop_flushes_all_defects(line, reference):
    run = line(timeline="[{event = 'speed', at_s = 2, speed_m_s = 0}]")
    run.wait_until(lambda: run.read_metric("archive", "defects_total") == reference[0]["defects"])
    run.wait_until(lambda: run.read_metric("archive", "recall_ratio") > 0.9)
    run.wait_until(lambda: run.read_metric("detector", "web_meters_total") == pytest.approx(10))
    assert run.read_metric("camera", "pixels_total") == 20_000 * 2048
    assert run.read_metric("archive", "latency_meters_count", until="tagged") == len(reference[1])
    for stage, service in run.services.items():
        assert run.read_metric(stage, "stage_seconds_count") > 0
        with urllib.request.urlopen(service["metrics"].replace("/metrics", "/healthz")) as health:
            assert health.status == 200
    assert run.wait_for_summary(signal.SIGTERM)["classes"] == reference[0]["classes"]


def test_reels_and_edges_are_archived(line, cli):
    run = line(line__speed_m_s=20, line__duration_s=1, timeline="[{event = 'reel', at_s = 0.6}]")
    run.wait_for_summary()
    defects = cli.read_records("export", "--archive", run.archive)
    assert {defect["reel"] for defect in defects} == {1, 2}
    for defect in defects:
        reel, start_m = (2, 12) if defect["md_m"] >= 12 else (1, 0)
        assert defect["reel"] == reel
        assert defect["reel_md_m"] == pytest.approx(defect["md_m"] - start_m)
    assert run.query_archive("SELECT count(*) FROM events WHERE kind = 'reel'") == [(1,)]
    edges = cli.read_records("export", "--edges", "--archive", run.archive)
    scan_lines = np.array([edge["md_m"] * SCAN_LINES_PER_M for edge in edges])
    true_px = Conditions(load_paper_settings(camera__width_px=2048)).compute_edges(scan_lines)
    left_mm, right_mm = true_px[0] / 2, true_px[1] / 2
    assert len(edges) > 1
    assert [edge["left_mm"] for edge in edges] == pytest.approx(left_mm, abs=2)
    assert [edge["width_mm"] for edge in edges] == pytest.approx(right_mm - left_mm, abs=2)


def test_malformed_messages_are_counted_and_dropped(line):
    run = line()
    (directory,) = run.parent.iterdir()
    with zmq.Context() as context:
        for stage in STAGES:
            socket_type, name = (zmq.DEALER, "frames") if stage == "camera" else (zmq.PUSH, stage)
            with context.socket(socket_type) as socket:
                socket.connect(f"ipc://{directory / name}.sock")
                socket.send(b"\x81\xa8protocol\x01")
                run.wait_until(
                    lambda stage=stage: run.read_metric(stage, "malformed_messages_total") == 1
                )
    run.wait_for_more_defects()
    assert run.wait_for_summary(signal.SIGTERM)["length_m"]["gaps"] == 0


def test_services_can_be_started_separately_in_any_order(line, reference):
    run = line(command=None, line__duration_s=2)
    order = ("classifier", "camera", "archive", "detector", "descriptor")
    processes = {stage: run.start_command("serve", stage) for stage in order}
    assert processes["camera"].wait() == 0
    assert run.read_defects() == reference[1]
    for process in processes.values():
        process.terminate()
    assert [process.wait() for process in processes.values()] == [0] * 5


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", [("serve", "descriptor"), ("console",)])
def test_a_repeated_signal_does_not_kill_a_process_during_shutdown(
    line, tmp_path, command, signal_number
):
    with Archive(str(archive := tmp_path / "a.db"), create=True):
        process = line(command, archive=archive).process
    wait_until(lambda: process.send_signal(signal_number) or process.poll() is not None)
    assert process.returncode == 0


def test_services_that_are_stopped_together_finish_their_run(line):
    run = line(command=None)
    processes = [run.start_command("serve", stage) for stage in STAGES]
    run.wait_for_more_defects()
    for process in reversed(processes):
        process.terminate()
    assert [process.wait() for process in processes] == [0] * 5
    assert run.read_gap_causes() == [None]


@pytest.fixture
def strips(tmp_path):
    """A directory with three consecutive strips of the web in `whole.png`."""
    settings = load_paper_settings(camera__width_px=1024, defects__per_m2=40)
    web = SimulatedWeb(settings).read_frame(0, 2100).pixels
    (tmp_path / "strips").mkdir()
    for index, strip in zip((1, 2, 10), np.split(web, [701, 1402]), strict=True):
        Image.fromarray(strip).save(tmp_path / f"strips/{index}.png")
    Image.fromarray(web).save(tmp_path / "whole.png")
    return tmp_path / "strips"


def select_fields(records, *keys):
    """Return the values of `keys` in `records`, in a form that compares regardless of order."""
    return sorted(json.dumps([record[key] for key in keys]) for record in records)


def test_image_replay_matches_the_detect_command_and_assigns_no_simulated_class(line, cli, strips):
    narrow_12_bit = np.asarray(Image.open(strips / "2.png"))[:, :900] * np.uint16(16)
    Image.fromarray(narrow_12_bit).save(strips / "3.png")
    run = line(source__path=strips)
    assert run.wait_for_summary()["truth"] is None
    keys = "image", "box_px", "area_mm2", "cd_mm", "class"
    archived = cli.read_records("export", "--archive", run.archive)
    detected = cli.read_records("detect", strips)
    assert select_fields(archived, *keys) == select_fields(detected, *keys)
    tags = {(record["class"], record["simulated"]) for record in archived}
    assert tags == {("unclassified", False)}


def test_horizontal_mono10_replay_matches_the_detect_command(line, cli, strips):
    for path in strips.iterdir():
        Image.fromarray(np.asarray(Image.open(path)).T * np.uint16(4)).save(path)
    run = line(source__path=strips, source__travel="horizontal")
    run.wait_for_summary()
    keys = "image", "box_px", "length_mm", "cd_mm"
    archived = cli.read_records("export", "--archive", run.archive)
    detected = cli.read_records("detect", strips, "--set", "source.travel=horizontal")
    assert select_fields(archived, *keys) == select_fields(detected, *keys)
    assert len(detected) > 10


def test_continuous_images_are_replayed_as_one_web(line, cli, strips):
    run = line(source__path=strips, source__continuous="true")
    run.wait_for_summary()
    keys = "md_m", "cd_mm", "area_mm2"
    expected = select_fields(cli.read_records("detect", "whole.png"), *keys)
    archived = cli.read_records("export", "--archive", run.archive)
    assert select_fields(archived, *keys) == expected
    assert len(expected) > 10
