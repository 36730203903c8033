"""Runs the stages in examples/ as part of a real line."""

import sys

import pytest

from tests.helpers.builders import find_free_port
from tests.helpers.lines import EXAMPLES


def start_with_external_stage(line, stage, example, **overrides):
    run = line(transport__outside=stage, transport__port=find_free_port(), **overrides)
    assert stage not in run.services
    return run, run.start_example(example)


def test_the_example_classifier_is_scored(line):
    run, _ = start_with_external_stage(line, "classifier", "classifier", line__duration_s=4)
    summary = run.wait_for_summary()
    assert set(summary["classes"]) == {"hole", "light_spot", "dirt"}
    assert 0.05 < summary["truth"]["accuracy"] < 0.4  # it predicts 3 of the 14 classes
    # A defect is tagged after its exposure and before its commit, at any processing speed.
    latency_ms = summary["latency_ms"]
    assert 0 < latency_ms["tagged"]["p50"] <= latency_ms["archived"]["p50"]


def test_a_classifier_with_only_pyzmq_and_msgpack_is_scored(line):
    run = line(
        transport__outside="classifier",
        transport__port=(port := find_free_port()),
        line__duration_s=4,
    )
    run.start_program(sys.executable, EXAMPLES / "bare_classifier.py", str(port))
    summary = run.wait_for_summary()
    assert set(summary["classes"]) == {"hole", "light_spot", "dirt"}
    assert 0.05 < summary["truth"]["accuracy"] < 0.4


def test_the_example_detector_is_scored(line):
    run, _ = start_with_external_stage(
        line, "detector", "detector", line__duration_s=3, line__speed_m_s=4
    )
    summary = run.wait_for_summary()
    assert summary["length_m"] == {"produced": 12, "inspected": 12, "gaps": 0}
    assert 0.4 < summary["truth"]["recall"] < 0.98


def test_the_run_ends_after_the_last_frame_of_the_example_camera(line):
    run, camera = start_with_external_stage(line, "camera", "camera")
    summary = run.wait_for_summary()
    assert camera.wait(30) == 0
    assert (summary["length_m"]["inspected"], summary["truth"]) == (6.4, None)
    boxes = run.query_archive("SELECT x_px, first_line FROM defects ORDER BY 2")
    assert boxes == [(500, pytest.approx(1380 + 2560 * index, abs=1)) for index in range(5)]
