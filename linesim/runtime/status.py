"""The current status of a run, from its archive and its line's notifications."""

from typing import Any, Literal, TypedDict

import numpy as np

from linesim.archive import queries, runs, totals
from linesim.archive.database import Archive
from linesim.domain.causes import DESCRIPTIONS, Cause
from linesim.domain.records import GapCause
from linesim.evaluation.run_summary import summarize_score
from linesim.runtime.line_client import LineClient
from linesim.util.timing import read_clock

_LATENCY_SAMPLE_COUNT = 500
# The archive may lag by `_MAX_LAG_M` plus `_MAX_LAG_S` of web. A crashed stage exceeds that.
_MAX_LAG_M = 10
_MAX_LAG_S = 3


class Condition(TypedDict):
    """An active cause of gaps or of an alarm."""

    cause: str
    description: str
    effect: Literal["uninspected", "degraded", "none"]


def read_run_status(
    archive: Archive, run_id: str | None, client: LineClient | None
) -> dict[str, Any]:
    """Return the status record of `run_id`. Without a `client`, the run is not reported as live."""
    services = client.get_service_health() if client else []
    if run_id is None:
        return {"services": services}
    with archive.read() as connection:
        run = runs.load_run(connection, run_id)
        run_totals = totals.read_totals(connection, run_id)
        tagged_ms = queries.read_latest_tagged_ms(connection, run_id, _LATENCY_SAMPLE_COUNT)
    line = predicted_line = run_totals.covered_line
    pixel_m = run.settings.camera.pixel_mm / 1000
    elapsed_s = read_clock() - run.clock_start_s
    is_own_run = client is not None and client.run_id == run_id
    if is_live := is_own_run and run.end_line is None:
        line = run.timeline.count_lines_at(elapsed_s)
        predicted_line = run.timeline.predict_lines_at(elapsed_s)
    line_rate_hz = run.timeline.get_line_rate_hz(elapsed_s) if is_live else 0.0
    reel, reel_line, identifiers = run.timeline.find_reel(line)
    p50, p99 = np.percentile(tagged_ms, [50, 99]).round(2).tolist() if tagged_ms else (None, None)
    lag_m = (predicted_line - run_totals.covered_line) * pixel_m
    active_causes = run_totals.list_active_causes(line_rate_hz) if is_live else []
    return {
        "run": run_id,
        "live": is_live,
        "ended": is_own_run and not is_live,
        "simulated": run.settings.simulated,
        "takes_commands": is_live and run.settings.line.commands,
        "speed_m_s": round(line_rate_hz * pixel_m, 6),
        "position_m": round(line * pixel_m, 4),
        "reel": reel,
        **identifiers,
        "reel_md_m": round((line - reel_line) * pixel_m, 4),
        "inspected_m": round(run_totals.inspected_count * pixel_m, 4),
        "gaps_m": round(sum(run_totals.gap_counts.values()) * pixel_m, 4),
        "conditions": list(map(_describe_condition, active_causes)),
        "lag_m": round(lag_m, 4),
        "lagging": lag_m > _MAX_LAG_M + _MAX_LAG_S * line_rate_hz * pixel_m,
        "tagged_p50_ms": p50,
        "tagged_p99_ms": p99,
        "truth": summarize_score(run),
        "services": services,
    }


def _describe_condition(cause: Cause) -> Condition:
    effect: Literal["uninspected", "degraded", "none"] = "uninspected"
    if not isinstance(cause, GapCause):
        effect = "degraded" if cause.reduces_sensitivity else "none"
    return {"cause": str(cause), "description": DESCRIPTIONS[cause], "effect": effect}
