"""The summary of a run, computed from the archive alone."""

from collections.abc import Iterable
from typing import Literal, TypedDict

import numpy as np

from linesim.analytics.repeat_records import RepeatRecord, find_latest_repeats
from linesim.archive import queries, runs, totals
from linesim.archive.database import Archive
from linesim.domain.records import Floats, GapCause, RunEnd
from linesim.evaluation.latency import LatencyHistogram
from linesim.evaluation.run_summary import summarize_score

StageLatencies = dict[str, dict[str, float | None]]
"""The percentiles of the latency until a defect is `tagged`, and until it is `archived`."""

_MAX_REPEATS = 20
_REPEAT_SEARCH_LIMIT = 100_000


class Summary(TypedDict):
    event: Literal["summary"]
    run: str
    duration_s: float | None
    speed_m_s: float
    width_m: float
    pixel_mm: float
    gpx_per_s: float | None
    length_m: dict[str, float]
    gaps_m: dict[str, float]
    alarms_m: dict[str, float]
    defects: int
    classes: dict[str, int]
    ignored: int
    repeats: list[RepeatRecord]
    latency_ms: StageLatencies
    latency_m: StageLatencies
    truth: dict[str, float | None] | None


def summarize_run(archive: Archive, run_id: str, end: RunEnd | None = None) -> Summary:
    """Return the summary of run `run_id`.

    `end` is used if the archive has not recorded the run's end. Scan lines before it that the
    archive does not cover count as lost.
    """
    with archive.read() as connection:
        run = runs.load_run(connection, run_id)
        run_totals = totals.read_totals(connection, run_id)
        class_counts = queries.count_defects_by_class(connection, run_id)
        ignored_count = queries.count_ignored_defects(connection, run_id)
        latency_ms, latency_m = _summarize_latencies(queries.iter_timing_blocks(connection, run_id))
    settings = run.settings

    def to_m(line_count: float) -> float:
        return round(settings.camera.lines_to_m(line_count), 6)

    duration_s, inspected_lines = run.duration_s, run_totals.inspected_count
    line_counts = run_totals.gap_counts.copy()
    if run.end_line is None and end:
        duration_s = end.duration_s
        if (missing_count := end.line - run_totals.covered_line) > 0:
            line_counts[GapCause.LOST] = line_counts.get(GapCause.LOST, 0) + missing_count
    produced_m = to_m(inspected_lines + sum(line_counts.values()))
    web_px = settings.web_px if settings.simulated else run.view.right_px - run.view.left_px
    return {
        "event": "summary",
        "run": run_id,
        "duration_s": duration_s,
        "speed_m_s": (
            round(produced_m / duration_s, 3)
            if (settings.timeline or settings.has_encoder) and duration_s
            else settings.line.speed_m_s
        ),
        "width_m": to_m(web_px),  # pixels are square
        "pixel_mm": settings.camera.pixel_mm,
        "gpx_per_s": round((inspected_lines * run.view.width_px) / duration_s / 1e9, 4)
        if duration_s
        else None,
        "length_m": {
            "produced": produced_m,
            "inspected": to_m(inspected_lines),
            "gaps": to_m(sum(line_counts.values())),
        },
        "gaps_m": settings.camera.counts_to_m(line_counts),
        "alarms_m": settings.camera.counts_to_m(run_totals.alarm_counts),
        "defects": sum(class_counts.values()),
        "classes": class_counts,
        "ignored": ignored_count,
        "repeats": find_latest_repeats(archive, run_id, _REPEAT_SEARCH_LIMIT)[:_MAX_REPEATS],
        "latency_ms": latency_ms,
        "latency_m": latency_m,
        "truth": summarize_score(run),
    }


def _summarize_latencies(timing_blocks: Iterable[Floats]) -> list[StageLatencies]:
    """Return the latencies in milliseconds, and in meters of web travel."""
    stages = "tagged", "archived"
    in_ms, in_m = ({stage: LatencyHistogram() for stage in stages} for _ in range(2))
    for *stage_latencies_ms, speeds_m_s in map(np.transpose, timing_blocks):
        for stage, latencies_ms in zip(stages, stage_latencies_ms, strict=True):
            is_known = ~np.isnan(latencies_ms)
            in_ms[stage].record_values(latencies_ms[is_known])
            in_m[stage].record_values(latencies_ms[is_known] * speeds_m_s[is_known] / 1000)
    return [
        {stage: histogram.to_summary() for stage, histogram in histograms.items()}
        for histograms in (in_ms, in_m)
    ]
