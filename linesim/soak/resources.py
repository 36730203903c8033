"""The CPU time and memory of every process, and the utilization of every service."""

import os
import platform
import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from linesim.runtime.usage import measure_usage
from linesim.soak.plan import SoakPlan
from linesim.soak.trends import compute_end_medians
from linesim.supervisor.external_stages import STATUS_TIMEOUT_S
from linesim.supervisor.processes import ServiceTimes, Supervisor
from linesim.transport.wire import ResourceUsage

_SUPERVISOR_NAME = "soak"  # this process, in the report
_MIN_POINT_COUNT = 10  # so that a short soak has enough points for a trend


class ResourceMonitor:
    def __init__(self, plan: SoakPlan) -> None:
        self._plan = plan
        self._names = (*plan.settings.services, _SUPERVISOR_NAME)
        self._interval_s = min(plan.point_interval_s, plan.duration_s / _MIN_POINT_COUNT)
        self._next_sample_s = 0.0
        self._usages: dict[str, ResourceUsage] = {}  # the latest of each process
        self._cpu_percent: dict[str, float] = {}
        self._times_at_warm_up: dict[str, ServiceTimes] | None = None
        self._service_times: dict[str, ServiceTimes] = {}
        self.points: list[dict[str, Any]] = []
        """A process that could not be measured is absent from a point's `mb` and `cpu_percent`."""

    def sample_usage(self, supervisor: Supervisor, now_s: float) -> None:
        """Add a point if one is due and all services are up: a restart would lower the usage."""
        self._service_times = supervisor.service_times
        if self._times_at_warm_up is None and now_s >= self._plan.warm_up_s:
            self._times_at_warm_up = {
                name: replace(times) for name, times in self._service_times.items()
            }
        services = self._plan.settings.services
        is_due = self._next_sample_s <= now_s <= self._plan.duration_s
        if is_due and all(map(supervisor.is_running, services)):
            self._next_sample_s = now_s + self._interval_s
            usages = {name: supervisor.measure_usage(name) for name in services}
            usages[_SUPERVISOR_NAME] = measure_usage(os.getpid(), include_descendants=False)
            self.add_usages(now_s, {name: usage for name, usage in usages.items() if usage})

    def add_usages(self, now_s: float, usages: dict[str, ResourceUsage]) -> None:
        """Add a point, unless it is the first or an external stage's first report is still due."""
        is_first = not self._usages
        for name, usage in usages.items():
            if (last := self._usages.get(name)) and usage.measured_s > last.measured_s:
                cpu_s = usage.cpu_s - (last.cpu_s if last.instance == usage.instance else 0)
                cpu_share = max(cpu_s, 0) / (usage.measured_s - last.measured_s)
                self._cpu_percent[name] = round(100 * cpu_share, 1)
        self._usages |= usages
        report_timeout_s = min(STATUS_TIMEOUT_S, self._plan.duration_s / 2)
        if not is_first and (len(usages) == len(self._names) or now_s > report_timeout_s):
            cpu_percent = {
                name: value for name, value in self._cpu_percent.items() if name in usages
            }
            memory_mb = {name: usage.memory_mb for name, usage in usages.items()}
            self.points.append(
                {"at_s": round(now_s, 2), "cpu_percent": cpu_percent, "mb": memory_mb}
            )

    def compute_memory_growth(self) -> float | None:
        """Return the relative growth of the total since the warm-up, if all of it was measured."""
        medians = list(map(self._compute_end_medians_mb, self._names))
        if None in medians:
            return None
        initial_mb, final_mb = map(sum, zip(*filter(None, medians), strict=True))
        return float(final_mb / initial_mb - 1)

    def list_unmeasured_stages(self) -> list[str]:
        """Return the external stages whose memory growth is unknown."""
        settings = self._plan.settings
        return [
            name
            for name in settings.services
            if name not in settings.internal_services and not self._compute_end_medians_mb(name)
        ]

    def to_records(self) -> dict[str, dict[str, Any]]:
        """Return the `processes` of `report.json`, excluding the warm-up.

        `simulator_share` is the part of `busy_share` that a line with a real camera does not have.
        """
        return {
            name: self._summarize_usage(name) | self._summarize_times(name) for name in self._names
        }

    def _summarize_usage(self, name: str) -> dict[str, float | None]:
        points = self._select_points_after_warm_up() or self.points
        cpu_percents, sizes_mb = (
            [point[key][name] for point in points if name in point[key]]
            for key in ("cpu_percent", "mb")
        )
        medians_mb = self._compute_end_medians_mb(name)
        return {
            "cpu_percent": round(fmean(cpu_percents), 1) if cpu_percents else None,
            "peak_mb": max(sizes_mb, default=None),
            "growth_mb": round(medians_mb[1] - medians_mb[0], 2) if medians_mb else None,
        }

    def _summarize_times(self, name: str) -> dict[str, float | None]:
        times = self._service_times.get(name, ServiceTimes())
        initial = (self._times_at_warm_up or {}).get(name, ServiceTimes())
        if not (span_s := times.span_s - initial.span_s):
            return {"busy_share": None, "simulator_share": None}
        busy_s = times.busy_s - initial.busy_s
        is_simulator = name == "camera" and not self._plan.settings.has_encoder
        simulator_s = busy_s if is_simulator else times.scoring_s - initial.scoring_s
        return {
            "busy_share": round(busy_s / span_s, 4),
            "simulator_share": round(simulator_s / span_s, 4),
        }

    def _select_points_after_warm_up(self) -> list[dict[str, Any]]:
        return [point for point in self.points if point["at_s"] >= self._plan.warm_up_s]

    def _compute_end_medians_mb(self, name: str) -> tuple[float, float] | None:
        points = self._select_points_after_warm_up()
        return compute_end_medians([point["mb"].get(name) for point in points])


def describe_hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model_match = (
        re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    )
    return {
        "processor": model_match[1] if model_match else platform.machine(),
        "cores": len(psutil.Process().cpu_affinity()) if model_match else os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "linesim": version("linesim"),
    }
