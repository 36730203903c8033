"""The content of `report.json`, and its comparison with the report of an earlier soak.

The JUnit and HTML reports are rendered from this content.
"""

import json
import shlex
from pathlib import Path
from typing import Any, TypedDict

from pydantic import BaseModel, ConfigDict

from linesim.domain.records import PlantedDefect, measure_defect
from linesim.errors import InputError
from linesim.runtime.run_state import RunState
from linesim.simulator.conditions import Conditions
from linesim.soak.measurements import SoakMeasurements
from linesim.soak.measures import MEASURES, compute_measures
from linesim.soak.plan import SoakPlan
from linesim.soak.resources import describe_hardware
from linesim.soak.verdict import Check, LimitingStage, Verdict
from linesim.timeline.reels import ReelRange, list_reel_ranges

# Eight steps per decade of the tail probability, up to 99.9999%.
_PERCENTILES = [0.0, *(round(100 - 100 * 10 ** (-step / 8), 5) for step in range(1, 49)), 100.0]
_RENDER_MARGIN_M = 0.05
_MAX_RENDER_LENGTH_M = 2.0
_MAX_BASELINE_BYTES = 20 * 10**6


class SoakReport(TypedDict):
    """The top level of `report.json`, in key order."""

    format: int
    run: str
    verdict: Verdict
    reason: str
    limited_by: str | None
    finished: bool
    started: str
    duration_s: float
    planned_s: float
    warm_up_s: float
    load: dict[str, Any]
    hardware: dict[str, Any]
    thresholds: list[dict[str, Any]]
    not_applicable: dict[str, str]
    figures: dict[str, float | None]
    measures: dict[str, dict[str, Any]]
    defects: int
    length_m: dict[str, float]
    gaps_m: dict[str, float]
    alarms_m: dict[str, float]
    gaps: list[dict[str, Any]]
    fault_count: int
    faults: list[dict[str, Any]]
    latency_ms: dict[str, dict[str, Any]]
    tagged_over_time: list[dict[str, Any]]
    processes: dict[str, dict[str, Any]]
    processes_over_time: list[dict[str, Any]]
    confusion: list[dict[str, Any]]
    missed_count: int
    missed: list[dict[str, Any]]
    baseline: dict[str, Any] | None


def build_report(
    run: RunState,
    measurements: SoakMeasurements,
    checks: list[Check],
    *,
    skipped_defaults: dict[str, str],
    verdict: Verdict,
    reason: str,
    limiting_stage: LimitingStage | None,
    finished: bool,
    duration_s: float,
    settings_file: Path,
) -> SoakReport:
    """Return the report on the first `duration_s` of `run`, with no baseline comparison.

    `settings_file` is the argument of the `linesim render` commands that show missed defects.
    """
    plan, totals = measurements.plan, measurements.totals
    gap_line_count, conditions = measurements.gap_lines.total(), Conditions(plan.settings)
    busy_shares = limiting_stage.busy_shares if limiting_stage else {}
    return {
        "format": 1,
        "run": run.id,
        "verdict": verdict,
        "reason": f"{reason} {limiting_stage.explanation}" if limiting_stage else reason,
        "limited_by": limiting_stage.service if limiting_stage else None,
        "finished": finished,
        "started": run.started.isoformat(timespec="seconds"),
        "duration_s": round(duration_s, 3),
        "planned_s": plan.duration_s,
        "warm_up_s": plan.warm_up_s,
        "load": _describe_load(plan),
        "hardware": describe_hardware(),
        "thresholds": [check._asdict() | {"passed": check.passed} for check in checks],
        "not_applicable": skipped_defaults,
        "figures": compute_measures(measurements),
        "measures": {
            name: {"title": measure.title, "unit": measure.unit, "at_most": measure.at_most}
            for name, measure in MEASURES.items()
        },
        "defects": measurements.defect_count,
        "length_m": {
            "produced": plan.to_meters(measurements.line_count),
            "inspected": plan.to_meters(measurements.line_count - gap_line_count),
            "gaps": plan.to_meters(gap_line_count),
        },
        "gaps_m": plan.settings.camera.counts_to_m(measurements.gap_lines),
        "alarms_m": plan.settings.camera.counts_to_m(measurements.alarm_lines),
        "gaps": [
            {
                "cause": gap.gap_cause,
                "at_s": round(plan.timeline.get_line_time_s(gap.first_line), 3),
                "from_m": plan.to_meters(gap.first_line),
                "length_m": plan.to_meters(gap.end_line - gap.first_line),
                "reel_ranges": _list_reel_ranges(plan, range(gap.first_line, gap.end_line)),
            }
            for gap in measurements.gaps.values()
        ],
        "fault_count": measurements.recoveries.fault_count,
        "faults": measurements.recoveries.to_records(),
        "latency_ms": {
            milestone: {
                "count": len(histogram := totals.latencies[f"{milestone}_ms"]),
                "percentiles": list(histogram.get_percentiles(_PERCENTILES).items()),
                "hdr_histogram_us": histogram.to_base64(),
            }
            for milestone in ("tagged", "archived")
        },
        "tagged_over_time": measurements.latency_points,
        "processes": {
            name: record | {"busy_share_when_missed": busy_shares.get(name)}
            for name, record in measurements.resources.to_records().items()
        },
        "processes_over_time": measurements.resources.points,
        "confusion": totals.score.list_confusion_records(),
        "missed_count": totals.score.inspected - totals.score.inspected_found,
        "missed": [
            _describe_missed_defect(defect, plan, conditions, settings_file)
            for defect in totals.score.missed
        ],
        "baseline": None,
    }


def _list_reel_ranges(plan: SoakPlan, lines: range) -> list[ReelRange]:
    lines = range(max(lines.start, 0), lines.stop)  # a planted defect can start before the run
    return list_reel_ranges(plan.timeline.reels, lines, plan.settings.camera.pixel_mm)


def _describe_load(plan: SoakPlan) -> dict[str, Any]:
    settings, camera = plan.settings, plan.settings.camera
    line_rate_hz = plan.timeline.count_lines_at(plan.duration_s) / plan.duration_s
    real_source = "camera" if settings.has_encoder else "images"
    load: dict[str, Any] = {
        "web": settings.web.material if settings.simulated else real_source,
        "speed_m_s": round(plan.to_meters(line_rate_hz), 2),
        "pixel_mm": camera.pixel_mm,
        "timeline_events": len(settings.timeline),
    }
    if settings.simulated:
        load |= {
            "width_m": plan.to_meters(settings.web_px),
            "gpx_per_s": round(line_rate_hz * camera.view_px / 1e9, 4),
            "defects_per_m2": settings.defects.per_m2,
        }
    return load


def _describe_missed_defect(
    defect: PlantedDefect, plan: SoakPlan, conditions: Conditions, settings_file: Path
) -> dict[str, Any]:
    """Return the geometry of `defect` and the command that renders it."""
    box = defect.box
    left_px = float(conditions.compute_edges(box.y)[0])
    geometry = measure_defect(box, defect.area_px, left_px, plan.settings.camera.pixel_mm)
    from_m = max(plan.to_meters(box.y) - _RENDER_MARGIN_M, 0)
    length_m = min(plan.to_meters(box.height), _MAX_RENDER_LENGTH_M) + 2 * _RENDER_MARGIN_M
    return {
        "class": defect.kind,
        **geometry,
        "reel_ranges": _list_reel_ranges(plan, range(box.y, box.bottom)),
        "contrast_sigma": round(defect.contrast_sigma, 1),
        "render": (
            f"linesim render {shlex.quote(str(settings_file))} --from-m {from_m:.3f} "
            f"--length-m {length_m:.3f} --cd-mm {max(geometry['cd_mm'], 0):.0f} --out missed.png"
        ),
    }


class Baseline(BaseModel):
    """The keys of `report.json` that a comparison needs."""

    model_config = ConfigDict(allow_inf_nan=False)

    run: str
    verdict: str
    load: dict[str, Any]
    hardware: dict[str, Any]
    figures: dict[str, float | None]

    @classmethod
    def from_file(cls, path: Path) -> Baseline:
        """`path` is a `report.json` or the directory that contains one."""
        path = path / "report.json" if path.is_dir() else path
        try:
            if path.stat().st_size > _MAX_BASELINE_BYTES:
                raise ValueError(f"the file is larger than {_MAX_BASELINE_BYTES} bytes")
            return cls.model_validate(json.loads(path.read_bytes()))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not the report of a soak; set --baseline to an earlier report.json"
            ) from error

    def compare_report(self, report: SoakReport) -> dict[str, Any]:
        """Return the `baseline` of `report.json`: how `report` differs from this baseline."""
        return {
            "run": self.run,
            "verdict": self.verdict,
            "differs_in": [
                key
                for current, previous in (
                    (report["load"], self.load),
                    (report["hardware"], self.hardware),
                )
                for key, value in current.items()
                if previous.get(key) != value
            ],
            "figures": {
                name: {"before": before, "now": now, "change": now - before}
                for name in MEASURES
                if (before := self.figures.get(name)) is not None
                and (now := report["figures"][name]) is not None
            },
        }
