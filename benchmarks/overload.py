"""The share of the web that `paper` still inspects beyond its capacity."""

import tempfile
from pathlib import Path

from measure import compute_gap_fraction, find_capacity, format_gaps, run_soak
from tables import check_target, is_selected, print_table

COLUMNS = (
    "Load",
    "Capacity",
    "Tried",
    "Inspected",
    "Gaps",
    "Tagged p99, ms",
    "Peak private memory, MB",
    "Target",
)
OVERLOAD_FACTOR, MIN_INSPECTED = 1.25, 0.7
EXTREME_PER_M2 = 40
# Capacity is then the highest load with no gap. Close defects merge, which would limit it first.
THROUGHPUT_OPTIONS = (
    "--set=soak.thresholds.tagged_p99_ms=500",
    *(
        f"--set=soak.thresholds.{name}=off"
        for name in ("recall", "inspected_recall", "false_alarms_per_km", "accuracy")
    ),
)
LOADS = (
    ("Width, m", "width", "--width={:.2f}m", 16),
    ("Defects per m², of all sizes", "defects", "--set=defects.per_m2={:.2f}", 8),
)


def measure_row(name, capacity, option, value, has_target):
    with tempfile.TemporaryDirectory() as directory:
        report = run_soak(Path(directory), "--duration=60s", option.format(value))
    inspected = 1 - compute_gap_fraction(report)
    memory_mb = max(sum(point["mb"].values()) for point in report["processes_over_time"])
    return (
        *(name, f"{capacity:.1f}", f"{value:.1f}", f"{inspected:.0%}", format_gaps(report)),
        *(f"{report['figures']['tagged_p99_ms']:,.0f}", f"{memory_mb:,.0f}"),
        check_target(f"{MIN_INSPECTED:.0%}", inspected >= MIN_INSPECTED) if has_target else "",
    )


def generate_rows(*names):
    for name, parameter, option, first_value in LOADS:
        if is_selected(name, names):
            capacity = find_capacity(parameter, option.format(first_value), *THROUGHPUT_OPTIONS)
            yield measure_row(name, capacity, option, OVERLOAD_FACTOR * capacity, has_target=True)
            if parameter == "defects":
                yield measure_row(name, capacity, option, EXTREME_PER_M2, has_target=False)


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
