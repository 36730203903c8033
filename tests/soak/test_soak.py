"""End-to-end soaks. Every latency limit is either very large or exceeded by an injected delay."""

import json
import os
import shlex
import signal
import time
from xml.etree import ElementTree

import pytest

from benchmarks.audit import audit_archive, compute_recall
from linesim.acquisition.inspection import inspect_source, merge_revisions
from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.simulator.web import SimulatedWeb
from linesim.training.line_model import load_or_train_model
from tests.helpers.builders import load_paper_settings

RELAXED_TIME_LIMITS = {
    "soak__thresholds__tagged_p99_ms": 60_000,
    "soak__thresholds__recovery_s": "off",
}
LEAK_SCRIPT = """
import pathlib, sys, threading, time
def leak_memory(blocks=[]):
    # A leak during a slow start would only raise the baseline. The first report marks the start.
    while not pathlib.Path(__file__).with_name("report.json").exists():
        time.sleep(0.05)
    while True:
        blocks.append(b"x" * 2**22)
        time.sleep(0.1)
if "descriptor" in sys.orig_argv:
    threading.Thread(target=leak_memory, daemon=True).start()
"""


def get_failed_checks(report):
    return {check["name"] for check in report["thresholds"] if not check["passed"]}


def test_a_healthy_line_passes_and_writes_its_reports(run_soak, tmp_path):
    report = run_soak(
        "--duration=5s", status=0, soak__thresholds__memory_growth=0.1, **RELAXED_TIME_LIMITS
    )
    assert report["length_m"] == {"produced": 25, "inspected": 25, "gaps": 0}
    assert {check["name"] for check in report["thresholds"] if check["default"]} == {
        *(
            "degraded_share",
            "unplanned_gap_share",
            "inspected_recall",
            "false_alarms_per_km",
            "accuracy",
        ),
        "unplanned_faults",
    }
    assert sum(cell["count"] for cell in report["confusion"]) > 80
    assert 0 < report["processes"]["detector"]["busy_share"] < 1
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("9", "0")
    assert "<h1>Passed</h1>" in (tmp_path / "report.html").read_text()


def test_a_leak_fails_the_memory_threshold(run_soak, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(LEAK_SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    report = run_soak(
        "--duration=6s", status=3, soak__thresholds__memory_growth=0.1, **RELAXED_TIME_LIMITS
    )
    assert get_failed_checks(report) == {"memory_growth"}
    assert "The descriptor grew most" in report["reason"]


def test_a_slow_stage_fails_the_latency_threshold_is_named_and_stops_early(run_soak, tmp_path):
    slow = "{event = 'slow', service = 'descriptor', at_s = 0, for_s = 600, factor = 100}"
    report = run_soak(
        "--duration=10min",
        status=3,
        timeline=f"[{slow}]",
        defects__per_m2=30,
        soak__warm_up_s=0,
        soak__window_s=1,
        soak__window_thresholds__tagged_p50_ms=200,
        soak__stop_early="true",
    )
    assert "tagged_p50_ms" in get_failed_checks(report)
    assert report["duration_s"] < report["planned_s"]
    assert report["limited_by"] == "descriptor"
    assert "<h1>Failed: limited by the descriptor</h1>" in (tmp_path / "report.html").read_text()


def test_an_insensitive_detector_fails_recall_and_missed_defects_can_be_rendered(
    run_soak, cli, tmp_path
):
    load_or_train_model(load_paper_settings(camera__exposure_us=0.01)).save(tmp_path / "m.model")
    insensitive_detector = {
        "detector__min_area_px": 10**7,
        "classifier__model": tmp_path / "m.model",
    }
    report = run_soak("--duration=3s", status=3, **insensitive_detector, **RELAXED_TIME_LIMITS)
    # `tagged_p99_ms` fails because it has no data.
    assert get_failed_checks(report) == {"inspected_recall", "tagged_p99_ms"}
    assert report["missed_count"] > len(report["missed"]) == 50
    for missed_defect in report["missed"][:3]:
        rendered = cli.read_records(*shlex.split(missed_defect["render"])[1:])
        assert (missed_defect["class"], missed_defect["md_m"]) in [
            (defect["class"], defect["md_m"]) for defect in rendered
        ]


@pytest.mark.parametrize(("service", "buffer_ms"), [("classifier", 60_000), ("camera", 3000)])
def test_the_full_duration_of_a_pause_appears_as_latency_or_gaps(run_soak, service, buffer_ms):
    """The camera's buffer is shorter than the pause, and far longer than a scheduling delay."""
    pause = f"{{event = 'pause', service = '{service}', at_s = 1, for_s = 5}}"
    slowdown = f"{{event = 'slow', service = '{service}', at_s = 0.9, for_s = 5.2, factor = 1.2}}"
    report = run_soak(
        "--duration=9s",
        status=3,
        timeline=f"[{pause}, {slowdown}]",
        defects__per_m2=10,  # one every 20 ms
        transport__buffer_ms=buffer_ms,
        supervisor__hung_s=60,
        soak__thresholds__tagged_max_ms=4000,
        soak__thresholds__gap_share=0,
    )
    skipped_ms = 1000 * report["length_m"]["gaps"] / 5
    assert report["figures"]["tagged_max_ms"] + skipped_ms > 4800
    assert (sum(fault["cost_m"] for fault in report["faults"]) > 10) == (service == "camera")


def measure_offline_recall(archive_path):
    """Return the recall of an undisturbed detector on the scan lines that the run inspected."""
    with Archive(archive_path) as archive, archive.read() as connection:
        run = runs.load_run(connection, *runs.list_run_ids(connection))
        query = "SELECT first_line, end_line FROM stretches WHERE gap_cause IS NULL"
        inspected = connection.exec_driver_sql(query).all()
    defects = merge_revisions(
        inspect_source(SimulatedWeb(run.settings), run.settings, run.end_line).defects
    )
    return compute_recall(run, [defect.box for defect in defects], inspected)["recall"]


def test_kills_and_pauses_leave_a_consistent_archive(run_soak, tmp_path):
    services = "camera", "detector", "descriptor", "classifier", "archive"
    kills = [
        f"{{event='kill', service='{service}', at_s={1 + 2 * index}}}"
        for index, service in enumerate(services)
    ]
    random_faults = "{event = 'random_faults', at_s = 2, every_s = 2, count = 6, longest_s = 1}"
    others = "{event='stall_archive', at_s=4, for_s=1}", "{event='drop_frames', at_s=15, for_s=0.4}"
    timeline = f"[{', '.join([*kills, random_faults, *others])}]"
    # A fault waits until its service has restarted, so the run must outlast several slow restarts.
    report = run_soak(
        "--duration=60s", status=0, timeline=timeline, defects__per_m2=3, **RELAXED_TIME_LIMITS
    )
    audit_result = audit_archive(tmp_path / "linesim.db")
    assert (audit_result["is_coverage_complete"], audit_result["duplicate_count"]) == (True, 0)
    assert audit_result["recall"] >= measure_offline_recall(tmp_path / "linesim.db") - 0.005
    assert audit_result["visible"] > 80
    assert len(report["faults"]) == audit_result["faults"] == 13
    assert all(fault["recovery_s"] is not None for fault in report["faults"])
    cost_m = sum(fault["cost_m"] for fault in report["faults"])
    assert cost_m == pytest.approx(audit_result["gap_lines"] / 2000)


def test_a_simulator_that_falls_behind_makes_the_soak_inconclusive(line, tmp_path):
    """With all thresholds off, overload gaps on a slow machine cannot change the verdict."""
    names = "gap_share", "tagged_p99_ms", "recall", "false_alarms_per_km", "accuracy", "recovery_s"
    disabled = {f"soak__thresholds__{name}": "off" for name in names}
    run = line(["soak", "--out", tmp_path, "--duration=10s"], transport__buffer_ms=300, **disabled)
    run.wait_until(lambda: run.read_metric("camera", "position_meters") > 3)
    run.send_signal("camera", signal.SIGSTOP)
    time.sleep(1)  # the duration of the injected pause
    run.send_signal("camera", signal.SIGCONT)
    assert "simulator missed the line rate" in run.wait_for_summary(status=4)["reason"]


def test_a_killed_soak_leaves_an_inconclusive_report(line, tmp_path):
    run = line(["soak", "--out", tmp_path])
    run.wait_until((tmp_path / "report.html").exists)
    run.process.kill()
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["finished"]) == ("inconclusive", False)
    run.wait_until(run.is_cleaned_up)


def test_a_baseline_is_compared_even_if_the_new_report_replaces_it(run_soak, tmp_path):
    before = run_soak("--duration=1s", status=0, **RELAXED_TIME_LIMITS)
    now = run_soak(
        "--duration=1s", "--baseline", tmp_path, status=0, line__speed_m_s=4, **RELAXED_TIME_LIMITS
    )
    assert (now["baseline"]["run"], now["baseline"]["differs_in"][0]) == (
        before["run"],
        "speed_m_s",
    )
    change = now["baseline"]["figures"]["tagged_p99_ms"]
    assert [change["before"], change["now"]] == [
        report["figures"]["tagged_p99_ms"] for report in (before, now)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--duration=10000d"], "GB and"),
        (
            ["--duration=5s", "--set=soak.warm_up_s=5"],
            "soak.warm_up_s must be less than the duration",
        ),
        (["--baseline", __file__], "not the report of a soak"),
        (["--set=soak.thresholds.recall=99"], "soak.thresholds.recall = 99: it should be less"),
        (["--set=soak.thresholds.taged_p99_ms=9"], "did you mean soak.thresholds.tagged_p99_ms"),
        (["--set=timeline=[{event='kill', at_s=1, service='sensor'}]"], "expected one of camera"),
    ],
)
def test_invalid_input_is_rejected_before_anything_is_written(cli, tmp_path, arguments, message):
    assert message in cli.read_input_error("soak", *arguments)
    assert not list(tmp_path.iterdir())
