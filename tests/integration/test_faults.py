"""Recovery from killed, paused and slow services, and from an unwritable archive."""

import contextlib
import json
import signal
import sqlite3

import psutil
import pytest
from PIL import Image

from linesim.domain.records import Box
from tests.helpers.builders import create_noisy_web
from tests.helpers.lines import select_complete_defects


@pytest.mark.parametrize("stage", ["descriptor", "classifier", "archive"])
def test_killing_a_downstream_stage_loses_no_defect(line, get_expected_defects, stage):
    run = line()
    run.wait_for_more_defects()
    run.send_signal(stage, signal.SIGSTOP)  # so that it is killed with messages queued
    run.wait_until(lambda: run.read_metric("detector", "queue_depth") > 3)
    run.kill_and_wait_for_restart(stage)
    run.wait_for_more_defects()
    summary = run.wait_for_summary(signal.SIGTERM)
    assert run.read_gap_causes() == [None]
    assert select_complete_defects(run.read_defects(), summary) == get_expected_defects(summary)


@pytest.mark.parametrize("frames", ["shared", "inline"])
@pytest.mark.parametrize("stage", ["detector", "camera"])
def test_killing_the_detector_or_camera_causes_exactly_one_gap(
    line, get_expected_defects, stage, frames
):
    run = line(transport__frames=frames)
    run.wait_for_more_defects()
    run.kill_and_wait_for_restart(stage)
    run.wait_for_more_defects(20)
    summary = run.wait_for_summary(signal.SIGTERM)
    assert run.read_gap_causes() == [None, "lost", None]
    length = summary["length_m"]
    assert length["inspected"] + length["gaps"] == pytest.approx(length["produced"])
    assert length["produced"] == pytest.approx(5 * summary["duration_s"], abs=0.001)

    ((gap_first_line, gap_end_line),) = run.query_archive(
        "SELECT first_line, end_line FROM stretches WHERE gap_cause = 'lost'"
    )

    def to_boxes(defects):
        return [Box(x, top, width, bottom - top) for top, bottom, x, width, *_ in defects]

    # The background is re-estimated after the gap, so defects near the threshold may differ.
    expected = [
        box
        for box in to_boxes(get_expected_defects(summary))
        if box.bottom < gap_first_line or box.y > gap_end_line + 256
    ]
    stored = to_boxes(run.read_defects())
    assert len(set(stored)) == len(stored)
    match_count = sum(any(box.intersect(other).area for other in stored) for box in expected)
    assert match_count > 0.85 * len(expected)


def test_a_stalled_detector_causes_an_overload_gap_and_does_not_block_the_camera(line):
    run = line(transport__buffer_ms=500)
    run.wait_for_more_defects()
    run.send_signal("detector", signal.SIGSTOP)
    target_m = run.read_metric("camera", "position_meters") + 8
    run.wait_until(lambda: run.read_metric("camera", "position_meters") > target_m)
    run.send_signal("detector", signal.SIGCONT)
    run.wait_until(lambda: run.read_metric("archive", "gap_meters_total", cause="overload") > 2)
    run.wait_for_summary(signal.SIGTERM)
    assert "overload" in run.read_gap_causes()


def test_a_locked_archive_causes_a_backlog_gap_with_bounded_memory_and_recovers(line):
    run = line(transport__unacknowledged_mb=0.02)
    run.wait_for_more_defects()
    with contextlib.closing(sqlite3.connect(run.archive, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        target_m = run.read_metric("camera", "position_meters") + 20
        run.wait_until(lambda: run.read_metric("camera", "position_meters") > target_m)
        assert run.read_metric("detector", "unacknowledged_bytes") < 100_000
    run.wait_until(lambda: run.read_metric("archive", "gap_meters_total", cause="backlog") > 5)
    run.wait_for_more_defects(10)
    assert run.read_metric("detector", "resends_total") > 0
    run.wait_for_summary(signal.SIGTERM)
    assert set(run.read_gap_causes()) == {None, "backlog"}


def test_a_crash_loop_ends_the_run_with_complete_coverage(line, tmp_path, capfd):
    Image.fromarray(create_noisy_web(500, 512)).save(tmp_path / "a.png")
    run = line(source__path=tmp_path, source__loop="true")
    run.wait_until(lambda: run.read_metric("archive", "inspected_meters_total"))
    (tmp_path / "a.png").unlink()
    run.send_signal("camera", signal.SIGKILL)
    run.wait_for_summary(status=1)
    assert run.read_gap_causes() == [None, "lost"]
    assert "the camera keeps failing: no images" in capfd.readouterr().err


def test_a_hung_service_is_restarted(line, capfd):
    run = line(supervisor__hung_s=3)
    run.wait_for_more_defects()
    hung_pid = run.services["descriptor"]["pid"]
    run.send_signal("descriptor", signal.SIGSTOP)
    run.read_ready_event(run.process)
    assert run.services["descriptor"]["pid"] != hung_pid
    run.wait_for_more_defects()
    run.wait_for_summary(signal.SIGTERM)
    assert run.read_gap_causes() == [None]
    assert "the descriptor hung" in capfd.readouterr().err


def test_a_paused_service_exits_when_its_supervisor_is_killed(line):
    run = line(timeline="[{event = 'pause', service = 'classifier', at_s = 0.2, for_s = 100}]")
    paused = psutil.Process(run.services["classifier"]["pid"])
    run.wait_until(lambda: paused.status() == psutil.STATUS_STOPPED)
    run.process.kill()
    run.wait_until(run.is_cleaned_up)


def test_a_full_disk_is_reported_and_causes_no_corruption_or_data_loss(
    line, get_expected_defects, tmp_path
):
    run = line(["soak", "--out", tmp_path], line__duration_s=600)
    run.wait_for_more_defects()
    archive = psutil.Process(run.services["archive"]["pid"])
    original_limits = archive.rlimit(psutil.RLIMIT_FSIZE)
    archive.rlimit(psutil.RLIMIT_FSIZE, (run.archive.stat().st_size, original_limits[1]))
    run.wait_until(lambda: run.read_metric("archive", "archive_writable") == 0)
    target_m = run.read_metric("camera", "position_meters") + 12
    run.wait_until(lambda: run.read_metric("camera", "position_meters") > target_m)
    archive.rlimit(psutil.RLIMIT_FSIZE, original_limits)
    run.wait_until(lambda: run.read_metric("archive", "archive_writable") == 1)
    summary = run.wait_for_summary(signal.SIGTERM, status=4)
    assert run.query_archive("PRAGMA integrity_check") == [("ok",)]
    assert run.read_gap_causes() == [None]
    assert select_complete_defects(run.read_defects(), summary) == get_expected_defects(summary)
    fault = json.loads((tmp_path / "report.json").read_text())["faults"][0]
    assert (fault["fault"], fault["planned"]) == ("cannot_write", False)


def test_multiple_workers_share_the_load_and_produce_the_same_archive(line, get_expected_defects):
    run = line(descriptor__workers=3, classifier__workers=2)
    workers = "descriptor", "descriptor-2", "descriptor-3", "classifier", "classifier-2"
    run.wait_until(lambda: all(run.read_metric(name, "handled_defects_total") for name in workers))
    run.send_signal("descriptor-2", signal.SIGSTOP)  # so that batches arrive out of order
    run.wait_for_more_defects()
    run.kill_and_wait_for_restart("descriptor-2")
    summary = run.wait_for_summary(signal.SIGTERM)
    assert run.read_gap_causes() == [None]
    assert select_complete_defects(run.read_defects(), summary) == get_expected_defects(summary)


def test_a_slow_stage_causes_a_backlog_gap_and_the_line_recovers(line):
    slow = "{event = 'slow', service = 'descriptor', at_s = 0, for_s = 7, factor = 100}"
    run = line(timeline=f"[{slow}]", defects__per_m2=50, transport__buffer_ms=200)
    run.wait_until(lambda: run.read_metric("archive", "gap_meters_total", cause="backlog"))
    assert run.read_metric("detector", "unacknowledged_bytes") < 20e6  # the limit is 128 MB
    run.wait_until(lambda: run.query_archive("SELECT 1 FROM defects WHERE md_m > 40"))
    run.wait_for_summary(signal.SIGTERM)
    assert "backlog" in run.read_gap_causes()
