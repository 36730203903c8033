"""The verdict on synthetic slices, with no line running."""

import tracemalloc
from dataclasses import replace

import pytest

from linesim.config.stages import STAGES
from linesim.domain.causes import IMAGE_GAP_CAUSES
from linesim.domain.records import Alarm, AlarmCause, GapCause, LineRange
from linesim.evaluation.scoring import Score
from linesim.soak.measurements import SoakMeasurements
from linesim.soak.plan import SoakPlan
from linesim.soak.slices import LATENCY_NAMES, Slice
from linesim.soak.verdict import ThresholdEvaluator, decide_verdict
from linesim.supervisor.processes import Incident
from linesim.transport.wire import ResourceUsage
from tests.helpers.builders import load_paper_settings

LINE_RATE_HZ = 80_000
NO_LATENCIES = {name: [] for name in LATENCY_NAMES}


def create_slice(index, tagged_ms=10, gap=None, alarm=None, **fields):
    """Return the one-second slice that starts at `index` seconds, with `fields` replaced."""
    lines = range(index * LINE_RATE_HZ, (index + 1) * LINE_RATE_HZ)
    gaps = [LineRange(lines.start, lines.stop, gap)] if gap else []
    score = Score(planted=20, visible=20, visible_found=20, inspected=20, inspected_found=20)
    latencies = {name: [tagged_ms] * 20 for name in LATENCY_NAMES}
    alarms = [Alarm(lines.start, lines.stop, alarm)] if alarm else []
    time_slice = Slice(
        index, index + 1, index < 10, lines, gaps, latencies, score, LINE_RATE_HZ, alarms
    )
    return replace(time_slice, **fields)


def create_usages(index, detector_mb):
    """Return the usage at `index` seconds, without the detector's if `detector_mb` is None."""
    sizes_mb = dict.fromkeys((*STAGES, "soak"), 100) | {"detector": detector_mb}
    return {
        name: ResourceUsage(instance="1", measured_s=index, cpu_s=index / 4, memory_mb=size_mb)
        for name, size_mb in sizes_mb.items()
        if size_mb
    }


def measure_run(slice_fields, incidents=(), get_detector_mb=lambda _: 100, **overrides):
    """Return the evaluator and the measurements. `slice_fields` has one dict per second."""
    plan = SoakPlan.from_settings(
        load_paper_settings(line__duration_s=len(slice_fields), soak__warm_up_s=10, **overrides)
    )
    evaluator = ThresholdEvaluator(plan.settings.soak)
    measurements = SoakMeasurements(plan, 0, evaluator.record_window)
    for incident in incidents:
        measurements.recoveries.add_incident(incident)
        measurements.recoveries.finish_run(incident.ended_s + 1, drained=True)
    for index, fields in enumerate(slice_fields):
        measurements.add_slice(create_slice(index, **fields))
        measurements.resources.add_usages(index, create_usages(index, get_detector_mb(index)))
    measurements.finish_run(len(slice_fields))
    return evaluator, measurements


def evaluate_run(*arguments, **overrides):
    """Return the verdict and the values that did not pass."""
    evaluator, measurements = measure_run(*arguments, **overrides)
    checks = evaluator.evaluate_checks(measurements)
    failures = {check.name: check.value for check in checks if not check.passed}
    return decide_verdict(measurements, checks, is_complete=True)[0], failures


def test_the_warm_up_is_not_evaluated():
    slice_fields = [{"gap": GapCause.OVERLOAD, "tagged_ms": 900}] * 10 + [{}] * 20
    assert evaluate_run(slice_fields) == ("pass", {})


def test_a_window_threshold_detects_a_short_latency_spike():
    slice_fields = [{}] * 500 + [{"tagged_ms": 300}] * 2 + [{}] * 500
    assert evaluate_run(slice_fields, soak__thresholds__tagged_p99_ms=50) == ("pass", {})
    windowed = evaluate_run(slice_fields, soak__window_thresholds__tagged_p99_ms=50)
    assert windowed == ("fail", {"tagged_p99_ms": 300})


def test_the_last_seconds_of_a_run_are_in_a_window_too():
    slice_fields = [{}] * 72 + [{"gap": GapCause.OVERLOAD}]
    assert evaluate_run(slice_fields, soak__window_thresholds__gap_share=0.01)[0] == "fail"


def test_rising_latency_fails_the_drift_threshold():
    verdict, failures = evaluate_run([{"tagged_ms": 5 + index / 2} for index in range(110)])
    assert (verdict, failures) == ("fail", {"latency_drift_ms": pytest.approx(45, abs=0.2)})


def test_a_threshold_replaces_the_default_of_its_own_group_only():
    slice_fields = [{}] * 19 + [{"gap": GapCause.OVERLOAD}]
    assert evaluate_run(slice_fields, soak__thresholds__gap_share=0.2) == ("pass", {})
    assert evaluate_run(slice_fields, soak__thresholds__gap_share="off") == ("pass", {})
    assert evaluate_run(slice_fields, soak__thresholds__recall=0.5) == (
        "fail",
        {"unplanned_gap_share": 0.1},
    )


def test_a_growing_external_stage_fails_the_default_threshold():
    verdict, failures = evaluate_run(
        [{}] * 110, get_detector_mb=lambda index: 100 + index, transport__outside=["detector"]
    )
    assert (verdict, failures) == ("fail", {"memory_growth": pytest.approx(90 / 614.5)})


@pytest.mark.parametrize("measured_seconds", [range(0), range(90), range(30, 110)])
def test_a_stage_of_unknown_memory_growth_makes_the_soak_inconclusive(measured_seconds):
    options = {
        "get_detector_mb": lambda index: 100 if index in measured_seconds else None,
        "transport__outside": ["detector"],
    }
    evaluator, measurements = measure_run([{}] * 110, **options)
    verdict, reason = decide_verdict(measurements, evaluator.evaluate_checks(measurements), True)
    assert (verdict, "The memory of the detector is unknown" in reason) == ("inconclusive", True)
    assert measurements.resources.to_records()["camera"]["cpu_percent"] == 25
    assert evaluate_run([{}] * 110, soak__thresholds__memory_growth="off", **options)[0] == "pass"
    assert evaluate_run([{}] * 110, soak__thresholds__memory_growth=0.5, **options)[0] == "fail"
    assert evaluate_run([{}] * 109 + [{"gap": GapCause.LOST}], **options)[0] == "fail"


@pytest.mark.parametrize(
    ("fields", "overrides", "expected_names"),
    [
        (
            {"score": Score(), "scored_line_count": 0},
            {},
            {"inspected_recall", "false_alarms_per_km", "accuracy"},
        ),
        ({"score": Score(planted=1, visible=1)}, {}, {"inspected_recall"}),
        ({"latencies": NO_LATENCIES}, {}, {"tagged_p99_ms", "latency_drift_ms"}),
        ({}, {"transport__outside": ["classifier"]}, {"accuracy"}),
        ({}, {"timeline": [{"event": "kill", "service": "camera", "at_s": 1}]}, {"recovery_s"}),
    ],
    ids=["not scored", "no defect inspected", "no latency", "no classes", "fault not injected"],
)
def test_a_default_that_applies_does_not_pass_without_data(fields, overrides, expected_names):
    expected = "inconclusive", dict.fromkeys(expected_names)
    assert evaluate_run([fields] * 70, **overrides) == expected


def test_a_clean_web_passes_and_each_skipped_default_has_a_reason():
    evaluator, measurements = measure_run([{"score": Score(), "latencies": NO_LATENCIES}] * 20)
    assert decide_verdict(measurements, evaluator.evaluate_checks(measurements), True)[0] == "pass"
    assert evaluator.list_skipped_defaults(measurements) == {
        "tagged_p99_ms": "the web had no defect",
        "inspected_recall": "the web had no visible defect",
        "accuracy": "no planted defect was detected",
        "memory_growth": "less than 60 s was evaluated",
        "latency_drift_ms": "less than 60 s was evaluated",
        "recovery_s": "there was no fault",
        "missed_marks": "no defect was marked",
    }


def test_a_threshold_without_data_fails():
    assert evaluate_run([{}] * 20, soak__thresholds__recovery_s=3) == ("fail", {"recovery_s": None})


@pytest.mark.parametrize(
    ("at_s", "planned", "failures"),
    [
        (15, True, set()),
        (11, True, {"unplanned_gap_share"}),
        (15, False, {"unplanned_gap_share", "unplanned_faults"}),
    ],
)
def test_only_a_planned_fault_at_its_time_explains_a_gap(at_s, planned, failures):
    slice_fields = [{}] * 15 + [{"gap": GapCause.LOST}] + [{}] * 5
    assert (
        set(evaluate_run(slice_fields, [Incident("kill", "camera", at_s, at_s, planned)])[1])
        == failures
    )


def test_a_break_on_the_timeline_explains_its_flood_and_no_other():
    slice_fields = [{}] * 15 + [{"gap": GapCause.FLOOD}] + [{}] * 5
    assert (
        evaluate_run(slice_fields, timeline=[{"event": "break", "at_s": 15, "for_s": 1}])[0]
        == "pass"
    )
    assert (
        evaluate_run(slice_fields, timeline=[{"event": "break", "at_s": 2, "for_s": 1}])[0]
        == "fail"
    )


def test_a_late_simulator_is_inconclusive_unless_other_gaps_dominate():
    late, overload = {"gap": GapCause.CAMERA_LATE}, {"gap": GapCause.OVERLOAD}
    assert evaluate_run([{}] * 15 + [late])[0] == "inconclusive"
    assert evaluate_run([{}] * 15 + [late] + [overload] * 3)[0] == "fail"


def test_memory_use_does_not_grow_with_the_duration():
    measurements = SoakMeasurements(
        SoakPlan.from_settings(load_paper_settings(line__duration_s=86_400)), 0, None
    )
    for index in range(1200):
        measurements.add_slice(create_slice(index, gap=GapCause.OVERLOAD))
    tracemalloc.start()
    for index in range(1200, 3000):
        measurements.add_slice(create_slice(index, gap=GapCause.OVERLOAD))
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < 300_000  # one histogram and a few points


def test_a_run_with_nothing_inspected_does_not_pass():
    lamp_off = [{"event": "lamp", "at_s": 1, "brightness": 0}]
    assert evaluate_run([{"gap": GapCause.FLOOD}] * 20, timeline=lamp_off) == ("inconclusive", {})


def test_a_flood_after_the_lamp_is_restored_is_unplanned():
    lamps = [
        {"event": "lamp", "at_s": at_s, "brightness": level} for at_s, level in ((11, 0), (13, 1))
    ]
    flood = {"gap": GapCause.FLOOD}
    assert evaluate_run([{}] * 11 + [flood] * 3 + [{}] * 6, timeline=lamps)[0] == "pass"
    assert evaluate_run([{}] * 11 + [flood] * 6 + [{}] * 3, timeline=lamps)[0] == "fail"


def test_a_lost_gap_is_not_attributed_to_a_stage_after_the_detector():
    slice_fields = [{}] * 15 + [{"gap": GapCause.LOST}] + [{}] * 5
    assert (
        evaluate_run(slice_fields, [Incident("kill", "archive", 15, 15, planned=True)])[0] == "fail"
    )


def test_a_fault_after_the_end_does_not_disable_the_default_thresholds():
    late = [{"event": "kill", "service": "camera", "at_s": 99}]
    assert evaluate_run([{"tagged_ms": 200}] * 20, timeline=late) == (
        "fail",
        {"tagged_p99_ms": 200},
    )


@pytest.mark.parametrize("cause", sorted(IMAGE_GAP_CAUSES))
def test_a_gap_in_the_image_fails_and_is_not_attributed_to_a_fault(cause):
    slice_fields = [{}] * 15 + [{"gap": cause}] + [{}] * 4
    incidents = [Incident("kill", "camera", 15, 15, planned=True)]
    assert evaluate_run(slice_fields, incidents) == ("fail", {"unplanned_gap_share": 0.1})


@pytest.mark.parametrize(
    ("brightness", "cause", "expected"),
    [
        (0.3, GapCause.DARK, "pass"),
        (2, GapCause.SATURATED, "pass"),
        (0.8, GapCause.DARK, "fail"),
        (0, GapCause.FROZEN, "fail"),
    ],
)
def test_a_lamp_event_explains_only_its_own_causes(brightness, cause, expected):
    lamp = [{"event": "lamp", "at_s": 1, "brightness": brightness}]
    assert evaluate_run([{}] * 15 + [{"gap": cause}] + [{}] * 4, timeline=lamp)[0] == expected


@pytest.mark.parametrize("dark_seconds", [range(11, 17), range(18, 20)])
def test_planned_gaps_on_most_of_the_web_or_at_its_end_are_inconclusive(dark_seconds):
    lamp = [{"event": "lamp", "at_s": dark_seconds.start, "brightness": 0}]
    slice_fields = [{"gap": GapCause.DARK} if index in dark_seconds else {} for index in range(20)]
    assert evaluate_run(slice_fields, timeline=lamp) == ("inconclusive", {})
    assert evaluate_run(slice_fields, timeline=lamp, soak__thresholds__gap_share=0.7)[0] == "pass"


@pytest.mark.parametrize("cause", AlarmCause)
def test_only_an_alarm_that_reduces_sensitivity_fails_by_default(cause):
    slice_fields = [{}] * 19 + [{"alarm": cause}]
    expected = ("fail", {"degraded_share": 0.1}) if cause.reduces_sensitivity else ("pass", {})
    assert evaluate_run(slice_fields) == expected
    assert evaluate_run(slice_fields, soak__window_thresholds__degraded_share=0.2) == ("pass", {})
