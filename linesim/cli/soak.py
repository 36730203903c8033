"""The `soak` and `capacity` commands."""

import sys
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Exit, Option

from linesim.cli import options, output
from linesim.errors import StoppedError

if TYPE_CHECKING:
    from linesim.analytics.summary import Summary
    from linesim.soak.capacity import Trial

_EXIT_STATUS = {"pass": 0, "fail": 3, "inconclusive": 4}  # by verdict


def run_soak_test(
    config: options.Config = "paper",
    duration: options.Duration = None,
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            help="Directory for the reports and the archive.  [default: soak-<time>]",
            metavar="DIR",
        ),
    ] = None,
    baseline_path: Annotated[
        Path | None,
        Option("--baseline", help="Earlier report.json to compare with.", metavar="FILE"),
    ] = None,
    speed: options.Speed = None,
    width: options.Width = None,
    seed: options.Seed = None,
    source: options.Source = None,
    loop: options.Loop = False,
    continuous: options.Continuous = False,
    model: options.ModelFile = None,
    detector: options.DetectorFile = None,
    archive_url: options.ArchiveUrl = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Run the line with the configured faults, and check the results against thresholds."""
    settings = options.resolve_line_settings(
        config,
        assignments,
        speed,
        width,
        duration,
        seed,
        source,
        loop,
        continuous,
        model,
        detector,
        archive_url,
    )
    from linesim.cli.watchers import open_watcher
    from linesim.config.loading import override_settings
    from linesim.config.services import ArchiveSettings
    from linesim.soak.report import Baseline
    from linesim.soak.runner import SoakRunner

    output_directory = (
        output_directory or Path(f"soak-{datetime.now():%Y%m%d-%H%M%S}")
    ).expanduser()
    if archive_url is None and settings.archive.url == (default_url := ArchiveSettings().url):
        settings = override_settings(settings, {"archive.url": str(output_directory / default_url)})
    baseline = Baseline.from_file(baseline_path) if baseline_path else None

    def print_status(text: str) -> None:
        if as_json or not sys.stdout.isatty():  # a terminal shows the live view instead
            print(text, file=sys.stderr, flush=True)

    with output.show_progress() as progress, open_watcher(as_json) as watcher:
        try:
            report, summary, failure = SoakRunner(
                settings, output_directory, baseline, watcher, print_status
            ).run_soak(progress)
        except StoppedError as error:
            print(f"linesim: {error}", file=sys.stderr)
            raise Exit(_EXIT_STATUS["inconclusive"]) from error
        keys = ("verdict", "reason", "limited_by", "thresholds", "baseline")
        outcome = {key: value for key, value in report.items() if key in keys}
        report_path = str(output_directory / "report.html")
        watcher.on_summary(cast("Summary", {**summary, **outcome, "report": report_path}))
    raise failure or Exit(_EXIT_STATUS[report["verdict"]])


class VariedParameter(StrEnum):
    WIDTH = "width"
    SPEED = "speed"
    DEFECTS = "defects"


def measure_capacity(
    config: options.Config = "paper",
    vary: Annotated[
        VariedParameter | None,
        Option(help="Parameter to increase.  [default: width, or speed for images]"),
    ] = None,
    duration: Annotated[str, Option(help="Duration of each trial.", metavar="10s")] = "10s",
    precision: Annotated[
        float, Option(min=0.005, max=1, help="Relative precision of the result.", metavar="SHARE")
    ] = 0.05,
    speed: options.Speed = None,
    width: options.Width = None,
    seed: options.Seed = None,
    source: options.Source = None,
    continuous: options.Continuous = False,
    model: options.ModelFile = None,
    detector: options.DetectorFile = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Find the highest load that meets the thresholds, and the stage that limits it."""
    from linesim.config.loading import override_settings
    from linesim.soak import capacity

    settings = options.resolve_line_settings(
        config,
        assignments,
        speed,
        width,
        duration,
        seed,
        source,
        False,
        continuous,
        model,
        detector,
        None,
    )
    settings = override_settings(
        settings, {"source.loop": not settings.simulated, "soak.stop_early": False}
    )
    vary = vary or (VariedParameter.WIDTH if settings.simulated else VariedParameter.SPEED)
    parameter = capacity.create_load_parameter(settings, vary)
    trials: dict[float, Trial] = {}
    with output.show_progress() as progress:
        for trial in capacity.search_capacity(
            parameter,
            precision,
            lambda value: capacity.run_trial_soak(parameter.build_settings(value), progress),
        ):
            trials[trial.value] = trial
            record = {"event": "trial", **_build_trial_record(trial)}
            load = _format_load(trial, parameter.unit)
            text = f"{load:<46}{record['verdict']:<14}{record['reason']}"
            output.print_record(record, as_json, text)

    ascending = [trials[value] for value in sorted(trials)]
    passed = next((trial for trial in reversed(ascending) if trial.passed), None)
    failed = next((trial for trial in ascending if not trial.passed), None)
    service = failed and capacity.find_limiting_service(failed.report)
    record = {
        "event": "capacity",
        "vary": vary,
        "unit": parameter.unit,
        "value": passed and passed.value,
        "held": passed and _build_trial_record(passed),
        "missed": failed and _build_trial_record(failed),
        "limited_by": service,
    }
    text = f"Sustains {_format_load(passed, parameter.unit)}." if passed else "No trial passed."
    output.print_record(record, as_json, f"{text} {_format_limit(failed, service)}")
    raise Exit(_EXIT_STATUS["pass" if passed else "fail"])


def _build_trial_record(trial: Trial) -> dict[str, Any]:
    report = trial.report
    rate = round(report["defects"] / report["duration_s"], 1) if report["duration_s"] else 0
    fields = {key: report[key] for key in ("verdict", "reason", "load", "figures", "processes")}
    return {"value": trial.value, "defects_per_s": rate, **fields}


def _format_load(trial: Trial, unit: str) -> str:
    from linesim.reports.formatting import format_quantity

    rates = {
        "Gpx/s": trial.report["load"].get("gpx_per_s"),
        "defects/s": _build_trial_record(trial)["defects_per_s"],
    }
    details = [format_quantity(rate, name) for name, rate in rates.items() if rate is not None]
    return f"{format_quantity(trial.value, unit)} ({', '.join(details)})"


def _format_limit(failed_trial: Trial | None, service: str | None) -> str:
    if failed_trial is None:
        return "The settings allow no higher load."
    report = failed_trial.report
    used_cores = sum(process["cpu_percent"] or 0 for process in report["processes"].values()) / 100
    return (
        f"The limit is the {'camera (the simulator)' if service == 'camera' else service}, "
        f"with {used_cores:.1f} of {report['hardware']['cores']} cores in use."
    )
