"""The thresholds that apply where the user sets none.

A default is skipped only for a stated reason, which is a property of the run's settings or of its
web. Missing data is never such a reason: a default that applies and has no data cannot pass.
"""

import math
from itertools import islice
from typing import NamedTuple

from linesim.config.events import Speed
from linesim.soak.measurements import SoakMeasurements
from linesim.timeline.fault_plan import iter_faults
from linesim.timeline.motion import select_events

_TARGET_RECALL = 0.98
_TARGET_ACCURACY = 0.9
_FALSE_ALARMS_PER_KM = 2
_FALSE_ALARMS_PER_DEFECT = 0.01
_REFERENCE_VIEW_PX = 8192  # a wider view is allowed proportionally more false alarms per km
_MIN_TAGGED_LIMIT_MS = 100
_MIN_ENCODER_TAGGED_LIMIT_MS = 1000  # a defect waits for its buffer, and for a stop's timeout
_CLOSING_LINES = 500  # the detector reports a defect only after this many more scan lines
_MIN_TREND_S = 60  # a shorter run cannot show memory growth or latency drift


class DefaultThreshold(NamedTuple):
    limit: float
    skip_reason: str | None = None
    """Why it does not apply to the run, or None if it does."""


def compute_default_thresholds(measurements: SoakMeasurements) -> dict[str, DefaultThreshold]:
    plan, totals = measurements.plan, measurements.totals
    settings = plan.settings
    has_faults = any(fault.at_s < plan.duration_s for fault in islice(iter_faults(settings), 1))
    speeds = {
        settings.line.speed_m_s,
        *(event.speed_m_s for event in select_events(settings, Speed)),
    }
    min_tagged_ms = _MIN_TAGGED_LIMIT_MS
    if settings.has_encoder:
        speeds = {plan.to_meters(totals.line_count) / (totals.duration_s or math.inf)}
        min_tagged_ms = _MIN_ENCODER_TAGGED_LIMIT_MS
    closing_ms = (
        _CLOSING_LINES * settings.camera.pixel_mm / min(filter(None, speeds), default=math.inf)
    )
    has_defects = totals.score.inspected or any(map(len, totals.latencies.values()))

    # Faults delay defects, which `recovery_s` covers, and a restart would mask a leak.
    faults = has_faults and "the timeline has faults"
    no_defects = not has_defects and "the web had no defect"
    short_run = totals.duration_s < _MIN_TREND_S and f"less than {_MIN_TREND_S} s was evaluated"
    varying_speed = (len(speeds) > 1 and "the speed changes") or (
        settings.has_encoder and "the speed is not controlled"
    )
    return {
        "unplanned_gap_share": DefaultThreshold(0),
        "degraded_share": DefaultThreshold(0),
        "unplanned_faults": DefaultThreshold(0),
        "recovery_s": _create_default(
            5, not (has_faults or measurements.recoveries.fault_count) and "there was no fault"
        ),
        "tagged_p99_ms": _create_default(
            max(min_tagged_ms, round(2 * closing_ms)), faults, no_defects
        ),
        "missed_marks": _create_default(
            0, not measurements.marks.command_count and "no defect was marked", faults
        ),
        "memory_growth": _create_default(0.05, faults, short_run),
        "latency_drift_ms": _create_default(25, faults, short_run, varying_speed, no_defects),
        **_compute_score_defaults(measurements),
    }


def _compute_score_defaults(measurements: SoakMeasurements) -> dict[str, DefaultThreshold]:
    """A rate measured on a short run is uncertain, so its limit is relaxed.

    It lies three standard deviations beyond the target, and approaches it as the run gets longer.
    """
    settings, totals = measurements.plan.settings, measurements.totals
    score, is_scored = totals.score, totals.scored_line_count > 0
    per_km = _FALSE_ALARMS_PER_KM * max(settings.camera.view_px / _REFERENCE_VIEW_PX, 1)
    expected = per_km * totals.scored_km + _FALSE_ALARMS_PER_DEFECT * score.planted
    max_per_km = (1 + expected + 3 * expected**0.5) / totals.scored_km if is_scored else per_km
    # An external classifier that omits its classes might have been comparable.
    are_classes_known = measurements.has_classes or "classifier" not in settings.transport.outside
    has_other_classes = is_scored and are_classes_known and not score.nameable

    real_web = not settings.simulated and "no default suits every real material"
    return {
        "inspected_recall": _create_default(
            _compute_lower_bound(_TARGET_RECALL, score.inspected),
            real_web,
            is_scored and not score.visible and "the web had no visible defect",
        ),
        "false_alarms_per_km": _create_default(round(max_per_km, 1), real_web),
        "accuracy": _create_default(
            _compute_lower_bound(_TARGET_ACCURACY, score.nameable),
            real_web,
            is_scored and not score.visible_found and "no planted defect was detected",
            has_other_classes and "the classifier has none of the simulated classes",
        ),
    }


def _create_default(limit: float, *skip_reasons: str | bool) -> DefaultThreshold:
    """Each of `skip_reasons` is False unless it holds."""
    return DefaultThreshold(
        limit, next((reason for reason in skip_reasons if isinstance(reason, str)), None)
    )


def _compute_lower_bound(target: float, sample_count: int) -> float:
    """Return the proportion that lies three binomial standard deviations below `target`.

    >>> _compute_lower_bound(0.98, 200), _compute_lower_bound(0.98, 200_000)
    (0.95, 0.979)
    """
    return round(max(target - 3 * math.sqrt(target * (1 - target) / max(sample_count, 1)), 0), 3)
