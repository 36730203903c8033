"""Displays a run as JSON Lines, as plain text, or as a live view on a terminal.

Only the live view imports Rich, so other runs do not pay for its start-up time.
"""

import contextlib
import sys
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from linesim.analytics.repeat_records import RepeatRecord
from linesim.analytics.summary import Summary
from linesim.archive import queries, runs, totals
from linesim.archive.database import UNAVAILABLE_ERRORS
from linesim.cli.output import format_optional, print_json
from linesim.errors import NotFoundError
from linesim.evaluation.latency import LatencyHistogram
from linesim.evaluation.run_summary import summarize_score
from linesim.reports.formatting import format_cause_lengths, format_quantity
from linesim.supervisor.line import RunningLine, Watcher
from linesim.util.writing import replace_unprintable

if TYPE_CHECKING:
    from rich.console import Console

_REFRESH_INTERVAL_S = 1.0
_LATENCY_WINDOW_DEFECTS = 500
_ROW_STYLES = {"Gaps": "red", "Alarms": "yellow"}


def open_watcher(as_json: bool) -> contextlib.AbstractContextManager[Watcher]:
    if as_json or not sys.stdout.isatty():
        return contextlib.nullcontext(JsonWatcher() if as_json else PlainWatcher())
    from rich.console import Console

    return contextlib.closing(LiveWatcher(Console()))


class JsonWatcher:
    def on_ready(self, addresses: dict[str, Any]) -> None:
        print_json({"event": "ready"} | addresses)

    def on_tick(self, line: RunningLine) -> None:
        """Print nothing: programs follow a run through its metrics."""

    def on_summary(self, summary: Summary) -> None:
        print_json(summary)


class PlainWatcher(JsonWatcher):
    _has_announced = False

    def on_ready(self, addresses: dict[str, Any]) -> None:
        if self._has_announced:  # a restart is logged separately and changes no address
            return
        self._has_announced = True
        print("The line is ready. Ctrl-C drains and stops it. Metrics:")
        for stage, service in (addresses["services"] | addresses["connectors"]).items():
            print(f"  {stage:<14}{service['metrics']}", flush=True)
        if addresses["console"]:
            print(f"Console: {addresses['console']}", flush=True)

    def on_summary(self, summary: Summary) -> None:
        print()
        for name, text in _format_summary(summary).items():
            print(f"{name:<10}{text}")
        if "verdict" in summary:
            print("", *_format_verdict(summary), sep="\n")


class LiveWatcher(PlainWatcher):
    """Reads the archive's event log, so that the live view puts no load on the services."""

    def __init__(self, console: Console) -> None:
        from rich.live import Live

        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._next_refresh_s = 0.0
        self._last_event_number = 0
        self._class_counts = Counter[str]()
        self._latencies_ms = deque[float](maxlen=_LATENCY_WINDOW_DEFECTS)
        self._latency_text = "–"

    def on_tick(self, line: RunningLine) -> None:
        if (elapsed_s := line.run.elapsed_s) >= self._next_refresh_s:
            self._next_refresh_s = (elapsed_s // _REFRESH_INTERVAL_S + 1) * _REFRESH_INTERVAL_S
            # The line keeps running while the archive is unavailable.
            with contextlib.suppress(NotFoundError, *UNAVAILABLE_ERRORS):
                self._draw_table(self._read_status(line, elapsed_s))

    def on_summary(self, summary: Summary) -> None:
        self.close()
        super().on_summary(summary)

    def close(self) -> None:
        self._live.stop()

    def _read_status(self, line: RunningLine, elapsed_s: float) -> dict[str, str]:
        with line.archive.read() as connection:
            run = runs.load_run(connection, line.run.id)  # its timeline includes operator commands
            run_totals = totals.read_totals(connection, run.id)
            new_defects = queries.read_new_defects(connection, run.id, self._last_event_number)
        if new_defects:
            self._last_event_number = new_defects[-1].event
            self._class_counts.update(defect.label for defect in new_defects)
            self._latencies_ms += (
                defect.tagged_ms for defect in new_defects if defect.tagged_ms is not None
            )
            self._latency_text = _format_latencies(
                LatencyHistogram(self._latencies_ms).to_summary()
            )
        camera = run.settings.camera
        return {
            "Run": f"{run.id}, {elapsed_s:.0f} s",
            "Speed": f"{camera.lines_to_m(run.timeline.get_line_rate_hz(elapsed_s)):g} m/s",
            "Inspected": f"{camera.lines_to_m(run_totals.inspected_count):,.1f} m",
            "Gaps": format_cause_lengths(camera.counts_to_m(run_totals.gap_counts)),
            "Alarms": format_cause_lengths(camera.counts_to_m(run_totals.alarm_counts)),
            "Tagged": self._latency_text,
            "Defects": f"{self._class_counts.total():,}",
            **_format_truth(summarize_score(run)),
        }

    def _draw_table(self, rows: dict[str, str]) -> None:
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2))
        for name, text in rows.items():
            style = "" if text == format_cause_lengths({}) else _ROW_STYLES.get(name, "")
            table.add_row(Text(name, "bold"), Text(text, style))
        for label, count in self._class_counts.most_common(16):
            bar = "▇" * round(30 * count / max(self._class_counts.values()))
            table.add_row(
                Text(f"  {replace_unprintable(label)}"), Text.assemble((bar, "cyan"), f" {count:,}")
            )
        self._live.start()
        self._live.update(table, refresh=True)


def _format_summary(summary: Summary) -> dict[str, str]:
    """Return the text of each row of the summary, by its heading."""
    length_m = summary["length_m"]
    classes = ", ".join(
        f"{replace_unprintable(name)} {count}" for name, count in summary["classes"].items()
    )
    rows = {
        "Run": f"{summary['run']}: {summary['width_m']:g} m wide at {summary['speed_m_s']:g} m/s, "
        f"{summary['gpx_per_s'] or 0:.3g} Gpx/s",
        "Web": f"{length_m['produced']:,.1f} m produced, {length_m['inspected']:,.1f} m inspected",
        "Gaps": format_cause_lengths(summary["gaps_m"]),
        "Alarms": format_cause_lengths(summary["alarms_m"]),
        "Defects": f"{summary['defects']:,}" + (f" ({classes})" if classes else ""),
        "Tagged": _format_latencies(summary["latency_ms"]["tagged"]),
        "Archived": _format_latencies(summary["latency_ms"]["archived"]),
    }
    if summary["ignored"]:
        rows["Defects"] += f"; {summary['ignored']:,} more ignored"
    if groups := summary["repeats"]:
        hint = ["`linesim repeats` lists all"] if groups[3:] else []
        rows["Repeats"] = "; ".join([*map(_format_repeat_group, groups[:3]), *hint])
    return rows | _format_truth(summary["truth"])


def _format_truth(truth: Mapping[str, float | None] | None) -> dict[str, str]:
    """Return the rows for the figures against the ground truth, if there is one."""
    if not truth:
        return {}
    has_images = "found" in truth
    rows = {
        "Truth": (
            f"{truth['planted']:,} {'annotated' if has_images else 'planted'}, "
            f"recall {format_optional(truth['recall'], '.1%')}, "
            f"{format_optional(truth['false_alarms_per_km'], '.2f')} false alarms per km, "
            f"class accuracy {format_optional(truth['accuracy'], '.1%')}"
        )
    }
    if has_images:
        rows["Images"] = (
            f"{format_optional(truth['found'], '.1%')} of defective found, "
            f"{format_optional(truth['clean_flagged'], '.1%')} of clean flagged"
        )
    return rows


def _format_verdict(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines of a soak test's threshold checks, baseline comparison and verdict."""
    from linesim.soak.measures import MEASURES
    from linesim.soak.verdict import Check

    for threshold in summary["thresholds"]:
        check = Check(**{field: threshold[field] for field in Check._fields})
        result = "met" if check.passed else "NO DATA" if check.value is None else "MISSED"
        yield f"{result:<10}{check}"
    if baseline := summary["baseline"]:
        for name in dict.fromkeys(threshold["name"] for threshold in summary["thresholds"]):
            if change := baseline["figures"].get(name):
                measure = MEASURES[name]
                before, now = (
                    format_quantity(change[key], measure.unit) for key in ("before", "now")
                )
                yield f"{'baseline':<10}{measure.title}: {before} before, {now} now"
    yield f"\n{summary['verdict'].upper()}: {replace_unprintable(summary['reason'])}"
    yield f"Report: {replace_unprintable(summary['report'])}"


def _format_repeat_group(group: RepeatRecord) -> str:
    roll = replace_unprintable(group["roll"] or "no listed roll")
    return f"{group['count']:,} every {group['period_m']:.3f} m ({roll}) at {group['cd_mm']:.0f} mm"


def _format_latencies(percentiles_ms: dict[str, Any]) -> str:
    return "  ".join(
        f"{name} {format_optional(value, '.1f')} ms" for name, value in percentiles_ms.items()
    )
