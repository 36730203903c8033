"""The parameters of a soak that are fixed before it starts: duration, warm-up and slice length."""

import math
from dataclasses import dataclass

from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.errors import InputError
from linesim.timeline.motion import BaseTimeline, Timeline

WINDOW_BUCKET_COUNT = 10
"""A sliding window consists of this many buckets, and advances by one bucket at a time."""

_DEFAULT_DURATION_S = 300.0
_MAX_CHART_POINTS = 300


@dataclass(slots=True)
class SoakPlan:
    settings: Settings
    timeline: BaseTimeline
    """With an encoder, it is the nominal motion until the run replaces it with the measured."""
    duration_s: float
    warm_up_s: float
    is_scored: bool
    """Whether the run has a ground truth: planted defects, or annotations."""

    @classmethod
    def from_settings(cls, settings: Settings) -> SoakPlan:
        """Without `line.duration_s`, a soak lasts until its images end, or else five minutes."""
        settings = override_settings(settings, {"line.commands": False})
        timeline, source_duration_s = Timeline(settings), math.inf
        is_scored = settings.simulated
        if settings.source.path:
            # These modules import Numba.
            from linesim.acquisition.sources import open_source
            from linesim.evaluation.run_scoring import get_ground_truth

            if end_line := open_source(settings).end_line:
                source_duration_s = timeline.get_line_time_s(end_line - 1)
            is_scored = get_ground_truth(settings) is not None
        if settings.line.duration_s is None and source_duration_s == math.inf:
            settings = override_settings(settings, {"line.duration_s": _DEFAULT_DURATION_S})
        duration_s = min(settings.line.duration_s or math.inf, source_duration_s)
        if (warm_up_s := settings.soak.warm_up_s) is None:
            warm_up_s = min(duration_s / 10, 60)
        if warm_up_s >= duration_s:
            raise InputError(
                f"soak.warm_up_s must be less than the duration of {duration_s:g} s, "
                f"got {warm_up_s:g}; lower it, or increase --duration"
            )
        return cls(settings, timeline, duration_s, warm_up_s, is_scored)

    @property
    def slices_per_bucket(self) -> int:
        return math.ceil(self.settings.soak.window_s / WINDOW_BUCKET_COUNT)

    @property
    def slice_s(self) -> float:
        """The duration of a slice: at most one second, and an exact divisor of a window bucket."""
        return self.settings.soak.window_s / WINDOW_BUCKET_COUNT / self.slices_per_bucket

    @property
    def point_interval_s(self) -> float:
        """The time between chart points, which bounds their number for any duration."""
        return self.slice_s * math.ceil(max(self.duration_s / _MAX_CHART_POINTS, 1) / self.slice_s)

    def to_meters(self, line_count: float) -> float:
        """Return the length of `line_count` scan lines, rounded to a micrometer for the report."""
        return round(self.settings.camera.lines_to_m(line_count), 6)
