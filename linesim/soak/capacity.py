"""Finds the highest load that meets the thresholds, by doubling and then bisecting the load."""

import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from linesim.config.camera import MAX_VIEW_PX
from linesim.config.loading import override_settings, override_web_width
from linesim.config.settings import VIEW_MARGIN_PX, Settings
from linesim.domain.records import GapCause
from linesim.errors import InputError, StoppedError
from linesim.soak.report import SoakReport
from linesim.soak.runner import SoakRunner
from linesim.soak.verdict import Verdict
from linesim.util.progress import ProgressCallback

_MIN_LOAD_RATIO = 1 / 64  # of the initial load
_SATURATED_UTILIZATION = 0.7


class LoadParameter(NamedTuple):
    """The quantity that a capacity search varies."""

    unit: str
    initial: float
    minimum: float
    maximum: float
    build_settings: Callable[[float], Settings]


class Trial(NamedTuple):
    value: float
    report: SoakReport

    @property
    def passed(self) -> bool:
        return self.report["verdict"] == Verdict.PASS


def create_load_parameter(settings: Settings, vary: str) -> LoadParameter:
    """`vary` is `speed`, `width` or `defects`."""
    camera, pixel_m = settings.camera, settings.camera.pixel_mm / 1000
    if settings.has_encoder:
        raise InputError("capacity must set the load, which it cannot with a real camera; use soak")
    if vary == "speed":
        max_speed_m_s = camera.max_line_rate_hz * pixel_m
        return LoadParameter(
            "m/s",
            initial=settings.line.speed_m_s or max_speed_m_s / 2,
            minimum=0,
            maximum=max_speed_m_s,
            build_settings=lambda speed_m_s: override_settings(
                settings, {"line.speed_m_s": speed_m_s}
            ),
        )
    if not settings.simulated:
        raise InputError(f"--vary {vary} needs a simulated web; use --vary speed with images")
    if vary == "width":
        max_view_px = MAX_VIEW_PX // camera.width_px * (camera.width_px - camera.overlap_px)
        return LoadParameter(
            "m",
            initial=settings.web_px * pixel_m,
            minimum=256 * pixel_m,
            maximum=(max_view_px - 2 * VIEW_MARGIN_PX) * pixel_m,
            build_settings=lambda width_m: _fit_cameras_to_web(settings, width_m),
        )
    return LoadParameter(
        "per m²",
        initial=max(settings.defects.per_m2, 1),
        minimum=0,
        maximum=500,
        build_settings=lambda per_m2: override_settings(settings, {"defects.per_m2": per_m2}),
    )


def search_capacity(
    parameter: LoadParameter, precision: float, run_trial: Callable[[float], SoakReport]
) -> Iterator[Trial]:
    """Yield trials until the highest passing load is within `precision` of the lowest failing one.

    A trial that fails with no service saturated is repeated once, since the cause may be transient.
    """
    max_passed, min_failed, value = 0.0, math.inf, parameter.initial
    minimum = max(parameter.minimum, parameter.initial * _MIN_LOAD_RATIO)
    while True:
        yield (trial := Trial(value, run_trial(value)))
        if not trial.passed and _find_busiest_service(trial.report)[1] < _SATURATED_UTILIZATION:
            yield (trial := Trial(value, run_trial(value)))
        max_passed, min_failed = (value, min_failed) if trial.passed else (max_passed, value)
        if max_passed >= parameter.maximum or min_failed <= max(
            minimum, max_passed * (1 + precision)
        ):
            return
        if max_passed and min_failed < math.inf:
            value = math.sqrt(max_passed * min_failed)
        else:
            value = min(2 * value, parameter.maximum) if trial.passed else max(value / 2, minimum)


def run_trial_soak(settings: Settings, progress: ProgressCallback) -> SoakReport:
    """Run a soak in a temporary directory. Raises `StoppedError` if it is interrupted."""
    with tempfile.TemporaryDirectory(prefix="linesim-capacity-") as directory:
        settings = override_settings(
            settings, {"archive.url": f"{directory}/linesim.db", "console.enabled": False}
        )
        report, _, failure = SoakRunner(settings, Path(directory)).run_soak(progress)
    if not failure and report["duration_s"] < report["planned_s"] - 1e-3:
        raise StoppedError("the search was stopped")
    return report


def find_limiting_service(report: SoakReport) -> str:
    """Return the service that `report` names, or else the busiest over the whole trial."""
    if report["limited_by"]:
        return report["limited_by"]
    return "detector" if GapCause.FLOOD in report["gaps_m"] else _find_busiest_service(report)[0]


def _find_busiest_service(report: SoakReport) -> tuple[str, float]:
    """Return the name and utilization of the busiest service.

    Scoring time is excluded, because scoring is deferred under load.
    """
    utilizations = {
        name: process["busy_share"] - (process["simulator_share"] if name != "camera" else 0)
        for name, process in report["processes"].items()
        if process["busy_share"] is not None
    }
    return max(utilizations.items(), key=lambda item: item[1], default=("detector", 1.0))


def _fit_cameras_to_web(settings: Settings, width_m: float) -> Settings:
    """Narrow the cameras to the web, so that the pixel rate is proportional to `width_m`."""
    camera = settings.camera
    view_m = width_m + 2 * VIEW_MARGIN_PX * camera.pixel_mm / 1000
    camera_count = override_web_width(settings, view_m).camera.count
    width_px = (
        view_m * 1000 / camera.pixel_mm + (camera_count - 1) * camera.overlap_px
    ) / camera_count
    return override_settings(
        settings,
        {
            "camera.count": camera_count,
            "camera.width_px": 64 * math.ceil(width_px / 64),
            "line.width_m": width_m,
        },
    )
