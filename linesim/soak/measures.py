"""The measures that can have a threshold. To add one, add an entry here and a setting."""

from collections.abc import Callable
from typing import Any, NamedTuple

from linesim.soak.measurements import SoakMeasurements
from linesim.soak.slices import SliceTotals


class Measure[T](NamedTuple):
    title: str
    unit: str
    """`%` for a ratio from 0 to 1."""
    group: str
    """A threshold set by the user replaces the default thresholds of the same group."""
    compute_value: Callable[[T], float | None]
    """Returns `None` if there is no data."""
    at_most: bool = True
    """Whether the threshold is an upper bound."""
    is_monotonic: bool = False
    """Whether the value never decreases, so that an exceeded threshold stays exceeded."""


def _create_latency_measure(latency_name: str, percentile: float) -> Measure[SliceTotals]:
    milestone, _, unit = latency_name.partition("_")
    statistic = {50: "median", 100: "maximum"}.get(int(percentile), f"p{percentile:g}")
    return Measure(
        f"{'Latency' if unit == 'ms' else 'Web travel'} until {milestone}, {statistic}",
        unit,
        "latency",
        lambda totals: totals.latencies[latency_name].get_percentile(percentile),
        is_monotonic=percentile == 100,
    )


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


SLICE_MEASURES: dict[str, Measure[SliceTotals]] = {
    "tagged_p50_ms": _create_latency_measure("tagged_ms", 50),
    "tagged_p99_ms": _create_latency_measure("tagged_ms", 99),
    "tagged_p999_ms": _create_latency_measure("tagged_ms", 99.9),
    "tagged_max_ms": _create_latency_measure("tagged_ms", 100),
    "tagged_p99_m": _create_latency_measure("tagged_m", 99),
    "tagged_max_m": _create_latency_measure("tagged_m", 100),
    "archived_p99_ms": _create_latency_measure("archived_ms", 99),
    "archived_max_ms": _create_latency_measure("archived_ms", 100),
    "archived_p99_m": _create_latency_measure("archived_m", 99),
    "gap_share": Measure(
        "Uninspected web",
        "%",
        "gaps",
        lambda totals: _divide_or_none(totals.gap_lines.total(), totals.line_count),
    ),
    "unplanned_gap_share": Measure(
        "Uninspected web, excluding planned faults",
        "%",
        "gaps",
        lambda totals: _divide_or_none(totals.unplanned_gap_lines.total(), totals.line_count),
    ),
    "degraded_share": Measure(
        "Web inspected at reduced sensitivity",
        "%",
        "degraded",
        lambda totals: _divide_or_none(totals.degraded_line_count, totals.line_count),
    ),
    "recall": Measure("Recall", "%", "recall", lambda totals: totals.score.recall, at_most=False),
    "inspected_recall": Measure(
        "Recall in inspected web",
        "%",
        "recall",
        lambda totals: totals.score.inspected_recall,
        at_most=False,
    ),
    "found": Measure(
        "Defective images found",
        "%",
        "recall",
        lambda totals: totals.score.found_share,
        at_most=False,
    ),
    "clean_flagged": Measure(
        "Clean images flagged", "%", "alarms", lambda totals: totals.score.flagged_share
    ),
    "false_alarms_per_km": Measure(
        "False alarms",
        "per km",
        "alarms",
        lambda totals: _divide_or_none(totals.score.false_alarms, totals.scored_km),
    ),
    "accuracy": Measure(
        "Classification accuracy",
        "%",
        "accuracy",
        lambda totals: totals.score.accuracy,
        at_most=False,
    ),
}
"""Measures of any range of slices: the whole run, or a window."""

RUN_MEASURES: dict[str, Measure[SoakMeasurements]] = {
    "memory_growth": Measure(
        "Memory growth", "%", "memory", lambda run: run.resources.compute_memory_growth()
    ),
    "latency_drift_ms": Measure(
        "Drift of the median tagging latency",
        "ms",
        "drift",
        SoakMeasurements.compute_latency_drift_ms,
    ),
    "recovery_s": Measure(
        "Maximum fault recovery time",
        "s",
        "recovery",
        lambda run: run.recoveries.max_recovery_s,
        is_monotonic=True,
    ),
    "unplanned_faults": Measure(
        "Unplanned faults",
        "",
        "faults",
        lambda run: run.recoveries.unplanned_count,
        is_monotonic=True,
    ),
    "missed_marks": Measure(
        "Missed marks",
        "",
        "marker",
        lambda run: run.marks.missed_count if run.marks.command_count else None,
        is_monotonic=True,
    ),
    "marker_margin_m": Measure(
        "Minimum marker margin",
        "m",
        "marker",
        lambda run: run.marks.min_margin_m,
        at_most=False,
    ),
}
"""Measures that are defined only for the whole run."""

MEASURES: dict[str, Measure[Any]] = {**SLICE_MEASURES, **RUN_MEASURES}

FAILURE_MESSAGES = {
    "latency": "Latency is too high",
    "gaps": "Inspection coverage is too low",
    "degraded": "An alarm reduced the detector's sensitivity",
    "recall": "Recall is too low",
    "alarms": "The false alarm rate is too high",
    "accuracy": "Classification accuracy is too low",
    "memory": "Memory usage increased",
    "drift": "Latency increased",
    "recovery": "Recovery time is too long",
    "faults": "A service failed",
    "marker": "Marker commands were late",
}
"""The summary of a failed threshold, by `Measure.group`."""


def compute_measures(measurements: SoakMeasurements) -> dict[str, float | None]:
    """Return the value of every measure over the whole run, excluding the warm-up."""
    return {
        name: measure.compute_value(measurements.totals if name in SLICE_MEASURES else measurements)
        for name, measure in MEASURES.items()
    }
