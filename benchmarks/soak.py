"""Long-running and high-load runs of `linesim soak`."""

import tempfile
from pathlib import Path

from audit import audit_archive
from measure import format_gaps, run_soak
from tables import is_selected, print_table

COLUMNS = ("Soak", "Verdict", "Gaps", "Tagged p99, ms", "Peak private memory, MB", "Details")
LAMP_OUTAGE = ", ".join(
    f"{{at_s = {at_s}, event = 'lamp', brightness = {brightness}}}"
    for at_s, brightness in ((10, 0), (50, 1))
)


def summarize_growth(report, _):
    figures, length_km = report["figures"], report["length_m"]["produced"] / 1000
    return (
        f"{length_km:.0f} km; memory grew by {figures['memory_growth']:.1%}, "
        f"and tagging latency by {figures['latency_drift_ms']:.1f} ms"
    )


def summarize_audit(_, output_directory):
    result = audit_archive(output_directory / "linesim.db")
    times = sorted(time or float("inf") for _, time in result["recoveries_s"])
    coverage_text = "is complete" if result["is_coverage_complete"] else "is incomplete"
    return (
        f"From the archive alone: coverage {coverage_text}, "
        f"{result['duplicate_count']} defects are stored twice, recall in inspected web is "
        f"{result['recall']:.1%}, and {len(times)} kills took {times[0]:.1f} to {times[-1]:.1f} s"
    )


SOAKS = (
    ("`paper` for 10 min", ["--duration=10min"], summarize_growth),
    ("`chaos`: 100 kills and pauses", ["chaos"], summarize_audit),
    ("Lamp off for 40 of 60 s", ["--duration=60s", f"--set=timeline=[{LAMP_OUTAGE}]"], None),
)


def generate_rows(*names):
    for name, arguments, summarize in SOAKS:
        if is_selected(name, names):
            with tempfile.TemporaryDirectory() as directory:
                report = run_soak(Path(directory), *arguments)
                memory = max(sum(point["mb"].values()) for point in report["processes_over_time"])
                yield (
                    *(name, report["verdict"], format_gaps(report)),
                    *(f"{report['figures']['tagged_p99_ms']:,.0f}", f"{memory:,.0f}"),
                    summarize(report, Path(directory)) if summarize else "",
                )


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
