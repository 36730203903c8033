"""A user's stage in a real line: its metrics, its resource usage, and its supervision."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from tests.helpers.builders import find_free_port
from tests.helpers.lines import EXAMPLES, read_metric_at

FAULTY_DETECTOR = [sys.executable, str(Path(__file__).parents[1] / "helpers/faulty_detector.py")]


def format_programs(stage, *command):
    return f"{{{stage} = {json.dumps(list(map(str, command)))}}}"


def start_soak(line, output_directory, duration_s, thresholds, **overrides):
    """Start a soak that evaluates neither the stage's results nor any time."""
    names = "tagged_p99_ms", "recall", "false_alarms_per_km", "accuracy", "recovery_s"
    thresholds = dict.fromkeys(names, "off") | thresholds
    overrides |= {f"soak__thresholds__{name}": limit for name, limit in thresholds.items()}
    return line(["soak", "--out", output_directory], line__duration_s=duration_s, **overrides)


def read_report(output_directory):
    return json.loads((output_directory / "report.json").read_text())


@pytest.mark.parametrize(("starter", "fault"), [("user", "leak"), ("line", "child_leak")])
def test_a_leaking_external_detector_fails_its_soak(line, tmp_path, request, starter, fault):
    overrides = {"transport__port": find_free_port(), "metrics__port": (port := find_free_port())}
    if starter == "line":
        overrides["transport__programs"] = format_programs("detector", *FAULTY_DETECTOR, fault)
    else:
        overrides["transport__outside"] = "detector"
    run = start_soak(line, tmp_path, 7, {"memory_growth": 0.05}, **overrides)
    if starter == "user":
        request.addfinalizer(run.start_stage(*FAULTY_DETECTOR, fault).kill)
        run.wait_until(lambda: run.read_metric("camera", "lines_total"))
    url = f"http://127.0.0.1:{port + 1}/metrics"
    run.wait_until(lambda: read_metric_at(url, "lines_total"))
    summary = run.wait_for_summary(status=3)
    failed_names = [check["name"] for check in summary["thresholds"] if not check["passed"]]
    assert failed_names == ["memory_growth"]
    assert "The detector grew most" in summary["reason"]
    detector = read_report(tmp_path)["processes"]["detector"]
    assert min(detector["cpu_percent"], detector["busy_share"]) > 0
    assert detector["peak_mb"] > detector["growth_mb"] > 30


def test_a_program_that_only_follows_the_protocol_is_measured_and_takes_faults(line, tmp_path):
    port = find_free_port()
    faults = [
        "{event = 'pause', service = 'classifier', at_s = 0.5, for_s = 2}",
        "{event = 'slow', service = 'classifier', at_s = 2.5, for_s = 0.5}",
        "{event = 'kill', service = 'classifier', at_s = 3.5}",
    ]
    command = sys.executable, EXAMPLES / "bare_classifier.py", port
    run = start_soak(
        line,
        tmp_path,
        6,
        {},
        transport__programs=format_programs("classifier", *command),
        transport__port=port,
        timeline=f"[{', '.join(faults)}]",
        soak__warm_up_s=0,
    )
    first_pid = run.services["classifier"]["pid"]
    run.read_ready_event(run.process)
    assert run.services["classifier"]["pid"] != first_pid
    assert run.wait_for_summary()["length_m"] == {"produced": 30, "inspected": 30, "gaps": 0}
    report = read_report(tmp_path)
    assert [fault["fault"] for fault in report["faults"]] == ["pause", "slow", "kill"]
    assert report["figures"]["archived_max_ms"] > 1000  # the pause stopped it
    assert report["processes"]["classifier"]["peak_mb"] > 1


def test_a_hung_detector_exports_what_the_alerts_expect_and_is_restarted(line, tmp_path):
    """tests/deployment/alerts.yml has these series for longer."""
    command = *FAULTY_DETECTOR, f"hang={tmp_path / 'trigger'}"
    run = line(
        transport__programs=format_programs("detector", *command),
        transport__port=find_free_port(),
        supervisor__hung_s=8,
    )
    hung_process = psutil.Process(run.services["detector"]["pid"])
    run.wait_until(lambda: run.read_metric("archive", "inspected_meters_total"))
    (tmp_path / "trigger").touch()
    run.wait_until(lambda: run.read_metric("detector", "loop_age_seconds") > 3)
    assert run.read_metric("camera", "speed_meters_per_second") == 5
    assert run.read_metric("archive", "gap_meters_total") == 0
    assert run.read_metric("archive", "gap_active") == 0
    inspected_m = run.read_metric("archive", "inspected_meters_total")
    run.read_ready_event(run.process)
    assert not hung_process.is_running()
    run.wait_until(lambda: run.read_metric("archive", "inspected_meters_total") > inspected_m + 5)
    run.process.kill()
    run.wait_until(run.is_cleaned_up)  # including the program


@pytest.mark.parametrize("status", [0, 2])
def test_a_program_that_keeps_exiting_ends_the_run(cli, status):
    programs = format_programs(
        "classifier", sys.executable, "-S", "-c", f"raise SystemExit({status})"
    )
    options = f"--set=transport.programs={programs}", f"--set=transport.port={find_free_port()}"
    error = cli("run", *options, status=1).err.splitlines()[-1]
    assert error == f"linesim: the classifier keeps failing: status {status}"


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["transport.programs={detector = 'python a.py'}"], "is not run by a shell"),
        (["transport.programs={detector = []}"], "transport.programs"),
        (["transport.programs={archive = ['a']}"], "'archive'"),
        (["transport.programs={detector = ['./a b']}"], "cannot start './a b'"),
        (
            ["transport.outside=detector", "timeline=[{event='kill', at_s=1, service='detector'}]"],
            "give its command line in transport.programs",
        ),
    ],
)
def test_an_invalid_program_is_rejected_before_anything_is_written(
    cli, tmp_path, assignments, message
):
    assert message in cli.read_input_error("run", *(f"--set={text}" for text in assignments))
    assert not list(tmp_path.iterdir())
