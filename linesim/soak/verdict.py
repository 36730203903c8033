"""The thresholds of a soak, and the verdict that follows from them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from linesim.config.soak import SoakSettings
from linesim.domain.records import GapCause
from linesim.reports.formatting import (
    format_cause_lengths,
    format_comparison,
    format_distance,
    format_duration,
    format_quantity,
)
from linesim.soak.bottlenecks import Bottleneck
from linesim.soak.default_thresholds import DefaultThreshold, compute_default_thresholds
from linesim.soak.measurements import SoakMeasurements, is_mostly_unusable
from linesim.soak.measures import FAILURE_MESSAGES, MEASURES, SLICE_MEASURES, compute_measures
from linesim.soak.slices import Slice, SliceTotals

_SERVICE_BY_MEASURE_GROUP = {"recall": "detector", "alarms": "detector", "accuracy": "classifier"}


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Check(NamedTuple):
    """A threshold and its measured value. The field names are keys in `report.json`."""

    name: str
    limit: float
    value: float | None
    """The value in the worst window if `window_s` is set, otherwise over the whole run."""
    window_s: float | None = None
    default: bool = False

    @property
    def passed(self) -> bool:
        return self.value is not None and (
            self.value <= self.limit if MEASURES[self.name].at_most else self.value >= self.limit
        )

    @property
    def is_missed(self) -> bool:
        """Whether it has a value, and that is beyond the limit."""
        return self.value is not None and not self.passed

    def __str__(self) -> str:
        """
        >>> print(Check("gap_share", 0, 0.012, window_s=60))
        Uninspected web: 1.2% in the worst 60 s, expected at most 0%
        """
        measure = MEASURES[self.name]
        value, limit = format_comparison(self.value, self.limit, measure.unit)
        scope = f" in the worst {format_duration(self.window_s)}" if self.window_s else ""
        bound = "at most" if measure.at_most else "at least"
        return f"{measure.title}: {value}{scope}, expected {bound} {limit}"


class ThresholdEvaluator:
    def __init__(self, settings: SoakSettings) -> None:
        self._window_s = settings.window_s
        run_limits = settings.thresholds.model_dump(exclude_none=True)
        window_limits = settings.window_thresholds.model_dump(exclude_none=True)
        self._overridden_groups = {MEASURES[name].group for name in (*run_limits, *window_limits)}
        self._run_limits = {name: limit for name, limit in run_limits.items() if limit != "off"}
        self.window_limits = {
            name: limit for name, limit in window_limits.items() if limit != "off"
        }
        self._worst_values: dict[str, float] = {}

    def record_window(self, window: SliceTotals) -> None:
        """Update the worst value of every measure that has a window threshold."""
        for name in self.window_limits:
            if (value := SLICE_MEASURES[name].compute_value(window)) is not None:
                select_worst = max if SLICE_MEASURES[name].at_most else min
                self._worst_values[name] = select_worst(self._worst_values.get(name, value), value)

    def add_slices(self, measurements: SoakMeasurements, slices: Iterable[Slice]) -> None:
        """Add `slices` to `measurements`, and attribute each that misses a threshold on its own."""
        defaults = self._compute_defaults(measurements)
        limits = {name: default.limit for name, default in defaults.items()} | self._run_limits
        for time_slice in slices:
            unplanned_gap_lines = measurements.add_slice(time_slice)
            if time_slice.is_warm_up:
                continue
            totals = SliceTotals(measurements.plan)
            totals.add_slice(time_slice, unplanned_gap_lines)
            checks = (
                Check(name, limit, SLICE_MEASURES[name].compute_value(totals))
                for name, limit in (*limits.items(), *self.window_limits.items())
                if name in SLICE_MEASURES
            )
            for name in {check.name for check in checks if check.is_missed}:
                measurements.bottlenecks.add_missed_slice(name, time_slice, unplanned_gap_lines)

    def evaluate_checks(self, measurements: SoakMeasurements) -> list[Check]:
        """Return one check per threshold in the order of `MEASURES`. Without data, none passes."""
        values = compute_measures(measurements)
        window_s = min(self._window_s, round(measurements.totals.duration_s, 1)) or self._window_s
        checks = [Check(name, limit, values[name]) for name, limit in self._run_limits.items()]
        checks += [
            Check(name, limit, self._worst_values.get(name), window_s)
            for name, limit in self.window_limits.items()
        ]
        checks += [
            Check(name, default.limit, values[name], default=True)
            for name, default in self._compute_defaults(measurements).items()
            if not default.skip_reason
        ]
        return sorted(checks, key=lambda check: list(MEASURES).index(check.name))

    def list_skipped_defaults(self, measurements: SoakMeasurements) -> dict[str, str]:
        """Return the reason for each default threshold that does not apply, by its name."""
        defaults = self._compute_defaults(measurements)
        return {name: reason for name, (_, reason) in defaults.items() if reason}

    def has_failed(self, measurements: SoakMeasurements) -> bool:
        """Return whether the soak can stop early.

        A value that can still return to within its limit counts only after one full window.
        """
        has_full_window = measurements.totals.duration_s >= self._window_s
        return any(
            has_full_window
            or check.window_s
            or MEASURES[check.name].is_monotonic
            or (MEASURES[check.name].group in ("gaps", "degraded") and not check.limit)
            for check in self.evaluate_checks(measurements)
            if check.is_missed
        )

    def _compute_defaults(self, measurements: SoakMeasurements) -> dict[str, DefaultThreshold]:
        return {
            name: default
            for name, default in compute_default_thresholds(measurements).items()
            if MEASURES[name].group not in self._overridden_groups
        }


def decide_verdict(
    measurements: SoakMeasurements, checks: list[Check], is_complete: bool
) -> tuple[Verdict, str]:
    """Return the verdict and its reason.

    `is_complete` means that the run lasted as planned, or stopped early on a failed check.
    """
    totals = measurements.totals
    unmeasured_defaults = [check for check in checks if check.default and check.value is None]
    failed_checks = [
        check for check in checks if not (check.passed or check in unmeasured_defaults)
    ]
    late_line_count = totals.unplanned_gap_lines[GapCause.CAMERA_LATE]
    if not is_complete:
        planned = format_duration(measurements.plan.duration_s)
        return Verdict.INCONCLUSIVE, f"The run ended before its planned duration of {planned}."
    # A late simulator does not make a failure inconclusive if most of the gaps have other causes.
    if late_line_count and not (
        failed_checks and totals.unplanned_gap_lines.total() > 2 * late_line_count
    ):
        skipped = format_distance(measurements.plan.to_meters(late_line_count))
        return Verdict.INCONCLUSIVE, f"The simulator missed the line rate and skipped {skipped}."
    if failed_checks:
        first, *others = failed_checks
        summary = "No data" if first.value is None else FAILURE_MESSAGES[MEASURES[first.name].group]
        more = f", and {len(others)} more" if others else ""
        return Verdict.FAIL, f"{summary}. {first}{more}.{_explain_check(first, measurements)}"
    gaps_m = measurements.plan.settings.camera.counts_to_m(totals.gap_lines)
    gap_text = f" Gaps: {format_cause_lengths(gaps_m)}." if gaps_m else ""
    if totals.line_count == totals.gap_lines.total():
        return Verdict.INCONCLUSIVE, f"No web was inspected after the warm-up.{gap_text}"
    # The default threshold excludes planned gaps, so it is also met with little inspected web.
    if any(check.default and MEASURES[check.name].group == "gaps" for check in checks):
        if is_mostly_unusable(totals.gap_lines, totals.line_count):
            return Verdict.INCONCLUSIVE, f"Most of the web was not inspected.{gap_text}"
        if measurements.is_last_slice_unusable:
            return Verdict.INCONCLUSIVE, f"Inspection had not resumed at the end.{gap_text}"
    if unmeasured_defaults:
        first = unmeasured_defaults[0]
        return Verdict.INCONCLUSIVE, (
            f"{MEASURES[first.name].title} could not be measured."
            f"{_explain_check(first, measurements)} "
            f'To pass without it, set soak.thresholds.{first.name} = "off".'
        )
    if not checks:
        return Verdict.INCONCLUSIVE, "No threshold applied."
    return Verdict.PASS, f"The line met all {len(checks)} thresholds.{gap_text}"


class LimitingStage(NamedTuple):
    service: str
    explanation: str
    busy_shares: dict[str, float]
    """Of each service in the worst slice, or empty if the missed threshold is not about load."""


def find_limiting_stage(
    measurements: SoakMeasurements, checks: list[Check]
) -> LimitingStage | None:
    """Return the service that is responsible for a missed threshold, if there is one.

    Gaps take precedence, because they also lower the recall.
    """
    totals = measurements.totals
    missed_checks = [check for check in checks if check.is_missed]
    for check in sorted(missed_checks, key=lambda check: MEASURES[check.name].group != "gaps"):
        if bottleneck := measurements.bottlenecks.find_bottleneck(check.name):
            explanation = _explain_bottleneck(bottleneck, check)
            return LimitingStage(bottleneck.service, explanation, bottleneck.busy_shares)
        if check.name in ("recall", "found") and (totals.gap_lines or totals.degraded_line_count):
            continue  # these also count the defects that the detector could not see
        if service := _SERVICE_BY_MEASURE_GROUP.get(MEASURES[check.name].group):
            return LimitingStage(service, f"Limited by the {service}.", {})
    if totals.unplanned_gap_lines[GapCause.CAMERA_LATE]:
        return LimitingStage("camera", "Limited by the camera.", {})
    return None


def _explain_bottleneck(bottleneck: Bottleneck, check: Check) -> str:
    service, at_s, busy_shares, fault = bottleneck
    effect = "web was lost" if MEASURES[check.name].group == "gaps" else "defects were late"
    time = f"at {format_duration(at_s)}, when {effect}"
    if fault:
        return f"Limited by the {service}, which had a fault ({fault.replace('_', ' ')}) {time}."
    if service in busy_shares:
        return f"Limited by the {service}, which was {busy_shares[service]:.0%} busy {time}."
    return f"Limited by the {service} {time}."


def _explain_check(check: Check, measurements: SoakMeasurements) -> str:
    """Return a space and a sentence about the stage that kept `check` from passing, if known."""
    resources = measurements.resources
    if check.name == "memory_growth" and check.value is not None:
        growths_mb = {name: record["growth_mb"] for name, record in resources.to_records().items()}
        name = max(growths_mb, key=growths_mb.__getitem__)
        return f" The {name} grew most, by {format_quantity(growths_mb[name], 'MB')}."
    if check.name == "memory_growth" and (names := resources.list_unmeasured_stages()):
        return (
            f" The memory of the {' and the '.join(names)} is unknown; a stage must use "
            "linesim.stages, or be a local program in transport.programs."
        )
    if check.name == "accuracy" and check.value is None and not measurements.has_classes:
        return " The classifier's batches have no `classes`."
    return ""
