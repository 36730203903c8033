"""The process conditions at each scan line: the effect of timeline events on web, lamp and lens."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from linesim.config import events
from linesim.config.settings import Settings
from linesim.domain.records import Box, Floats
from linesim.simulator.geometry import WebGeometry
from linesim.timeline.motion import PiecewiseLinear, Timeline, select_events

_READOUT_FRACTION = 0.05  # of each line period, during which the sensor cannot be exposed
_MAX_CACHED_LINES = 256
_MAX_FIXED_POINT_LAMP = 2  # a brighter lamp exceeds the range of the sensor's fixed-point kernel
_APPEARANCE_EVENTS = events.Flicker, events.Grade, events.Lamp, events.Slip, events.Speed
_NO_ZONE = -1  # in place of a sigma, for a scan line that belongs to no zone

type _TemporaryEvent = (
    events.Storm
    | events.Dust
    | events.Slip
    | events.Freeze
    | events.Blackout
    | events.Defocus
    | events.Haze
)


class Appearance(NamedTuple):
    """Arrays with one element per scan line."""

    brightness: Floats
    """The level of clean web as a fraction of full scale, before vignetting and pattern noise."""
    formation: Floats


class OpticalZone(NamedTuple):
    """A region of the view with its own lighting or optics. Arrays have one element per row."""

    region: Box
    brightness: Floats
    formation: Floats
    haze_share: Floats
    sigma_px: float


class Conditions:
    """The timeline's process events, with their times converted to scan line numbers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._timeline = Timeline(settings)
        self.geometry = WebGeometry(settings, self._timeline)
        grades = select_events(settings, events.Grade)
        self._level = self._build_curve(settings.web.level, grades, "level")
        self._formation = self._build_curve(settings.web.formation, grades, "formation")
        self._view_columns = range(settings.camera.view_px)
        self._lamps = [
            (settings.camera.locate_section(lamp), lamp)
            for lamp in select_events(settings, events.Lamp)
        ]
        self._lamp_brightness = self._build_lamp_curve(self._view_columns)
        self._lamp_cuts = self._list_cuts(columns for columns, _ in self._lamps)
        self._section_lamp_curves: dict[int, PiecewiseLinear] = {}
        """The lamp's brightness between consecutive `_lamp_cuts`, by index. Built on demand."""
        self._flickers = select_events(settings, events.Flicker)
        self._slips = self._locate_events(events.Slip)
        self.storms = self._locate_events(events.Storm)
        self.dust = self._locate_events(events.Dust)
        self.freezes = self._locate_events(events.Freeze)
        self.blackouts = self._locate_events(events.Blackout)
        self.defocuses = self._locate_events(events.Defocus)
        self.max_defocus_px = max((event.sigma_px for _, event in self.defocuses), default=0)
        self._lens_events: list[tuple[range, events.Defocus | events.Haze]] = [
            *self.defocuses,
            *self._locate_events(events.Haze),
        ]
        self._first_lamp_zone_line = min(
            (
                self._timeline.count_lines_at(lamp.at_s)
                for columns, lamp in self._lamps
                if columns != self._view_columns or lamp.brightness > _MAX_FIXED_POINT_LAMP
            ),
            default=math.inf,
        )
        self.has_optical_zones = bool(self._lens_events) or self._first_lamp_zone_line < math.inf
        self.plant_events = [
            (self._timeline.count_lines_at(event.at_s), event)
            for event in select_events(settings, events.PlantDefect)
        ]
        self._is_constant = not any(
            isinstance(event, _APPEARANCE_EVENTS) for event in settings.timeline
        )
        self._get_constant_appearance = functools.cache(
            lambda line_count: self._evaluate_appearance(np.arange(line_count))
        )

    def compute_appearance(self, lines: np.ndarray) -> Appearance:
        """Return the appearance of `lines` outside the lamp's sections.

        Do not modify the arrays, which may be cached.
        """
        if self._is_constant and len(lines) <= _MAX_CACHED_LINES:
            return self._get_constant_appearance(len(lines))
        return self._evaluate_appearance(lines)

    def compute_local_appearance(self, boxes: Sequence[Box]) -> Appearance:
        """Return the appearance at the top center of each of `boxes`, with the lamp's sections."""
        lines = np.array([box.y for box in boxes])
        if len(self._lamp_cuts) == 2:
            return self.compute_appearance(lines)
        lamp = [self._get_lamp_curve(box.x + box.width // 2)(box.y) for box in boxes]
        return self._evaluate_appearance(lines, np.array(lamp))

    def compute_local_brightness(self, box: Box) -> float:
        """Return the brightness at the top center of `box`, without arrays if it is constant."""
        if self._is_constant:
            return self._get_constant_appearance(1).brightness.item()
        return self.compute_local_appearance([box]).brightness.item()

    def iter_optical_zones(self, first_line: int, end_line: int) -> Iterator[OpticalZone]:
        """Yield the disjoint regions that defocus, haze, a lamp section or overexposure affects."""
        lens_events = [
            (self._settings.camera.locate_section(event), lines, event)
            for lines, event in self._lens_events
            if lines.start < end_line and first_line < lines.stop
        ]
        if not lens_events and end_line <= self._first_lamp_zone_line:
            return
        lines = np.arange(first_line, end_line)
        common_lamp = self._lamp_brightness(lines)
        cuts = {*self._lamp_cuts, *self._list_cuts(columns for columns, *_ in lens_events)}
        for left, right in itertools.pairwise(sorted(cuts)):
            lamp = self._get_lamp_curve(left)(lines)
            sigmas_px, haze_shares = self._evaluate_lens(
                lines, [(span, event) for columns, span, event in lens_events if left in columns]
            )
            is_affected = (abs(lamp - common_lamp) > 1e-9) | (lamp > _MAX_FIXED_POINT_LAMP)
            is_affected |= (sigmas_px > 0) | (haze_shares > 0)
            if not is_affected.any():
                continue
            brightness, formation = self._evaluate_appearance(lines, lamp)
            sigmas_px[~is_affected] = _NO_ZONE
            changes = (np.flatnonzero(np.diff(sigmas_px)) + 1).tolist()
            for top, bottom in itertools.pairwise([0, *changes, len(lines)]):
                if is_affected[top]:
                    yield OpticalZone(
                        Box.from_edges(left, first_line + top, right, first_line + bottom),
                        brightness[top:bottom],
                        formation[top:bottom],
                        haze_shares[top:bottom],
                        float(sigmas_px[top]),
                    )

    def compute_motion_blur(self, line: int) -> float:
        """Return the distance in pixels that the web moves during the exposure of `line`."""
        rate_hz = self._timeline.get_exposure_rate_hz(line)
        return (
            min(self._settings.camera.exposure_us / 1e6, (1 - _READOUT_FRACTION) / rate_hz)
            * rate_hz
        )

    def compute_encoder_ratio(self, line: int) -> float:
        """Return the fraction of the web's travel that the encoder counts at `line`.

        The image is compressed along the web by the same factor.
        """
        return math.prod([1 - slip.share for lines, slip in self._slips if line in lines])

    def compute_edges(self, lines: Any) -> tuple[Any, Any]:
        """Return the x of the web's outer edges in the view, at one or an array of `lines`."""
        return self.geometry.compute_edges(lines)

    def _evaluate_appearance(self, lines: np.ndarray, lamp: Floats | None = None) -> Appearance:
        if lamp is None:
            lamp = self._lamp_brightness(lines)
        time_s, rate_hz = self._timeline.compute_schedule(lines)
        nominal_s = self._settings.camera.exposure_us / 1e6
        exposure_s = np.minimum(nominal_s, (1 - _READOUT_FRACTION) / rate_hz)
        brightness = self._level(lines) * lamp * exposure_s / nominal_s
        for flicker in self._flickers:
            wave = np.sin(2 * np.pi * flicker.frequency_hz * (time_s - flicker.at_s))
            is_active = (time_s >= flicker.at_s) & (time_s < flicker.at_s + flicker.for_s)
            brightness *= 1 + flicker.depth * wave * is_active
        return Appearance(brightness, self._formation(lines))

    def _evaluate_lens(
        self, lines: np.ndarray, lens_events: Iterable[tuple[range, events.Defocus | events.Haze]]
    ) -> tuple[Floats, Floats]:
        """Return the strongest defocus and the strongest haze in each of `lines`."""
        sigmas_px, haze_shares = np.zeros((2, len(lines)))
        for event_lines, event in lens_events:
            is_active = (lines >= event_lines.start) & (lines < event_lines.stop)
            if isinstance(event, events.Defocus):
                sigmas_px = np.maximum(sigmas_px, event.sigma_px * is_active)
            else:
                ramp = PiecewiseLinear(0, [(event.at_s, event.at_s + event.over_s, event.share)])
                shares = ramp(self._timeline.compute_event_times(lines))
                haze_shares = np.maximum(haze_shares, shares * is_active)
        return sigmas_px, haze_shares

    def _list_cuts(self, sections: Iterable[range]) -> list[int]:
        """Return the ends of the view and of `sections`, sorted and without duplicates."""
        return sorted(
            {x for span in (self._view_columns, *sections) for x in (span.start, span.stop)}
        )

    def _get_lamp_curve(self, column: int) -> PiecewiseLinear:
        """Return the lamp's brightness by scan line at `column`, or at the nearest one in view."""
        cuts = self._lamp_cuts
        index = bisect.bisect(cuts, column, 1, len(cuts) - 1)
        if index not in self._section_lamp_curves:
            columns = range(cuts[index - 1], cuts[index])
            self._section_lamp_curves[index] = self._build_lamp_curve(columns)
        return self._section_lamp_curves[index]

    def _build_lamp_curve(self, columns: range) -> PiecewiseLinear:
        """Return the brightness that the lamp events which cover all of `columns` set."""
        lamps = [
            lamp
            for section, lamp in self._lamps
            if columns[0] in section and columns[-1] in section
        ]
        return self._build_curve(1, lamps, "brightness")

    def _build_curve(
        self, initial_value: float, changes: Iterable[events.Grade | events.Lamp], field: str
    ) -> PiecewiseLinear:
        """Return `field` by scan line, ramped by each event in `changes` that sets it."""
        count_lines_at = self._timeline.count_lines_at
        ramps = [
            (count_lines_at(event.at_s), count_lines_at(event.at_s + event.over_s), target)
            for event in changes
            if (target := getattr(event, field)) is not None
        ]
        return PiecewiseLinear(initial_value, ramps)

    def _locate_events[E: _TemporaryEvent](self, event_type: type[E]) -> list[tuple[range, E]]:
        """Return each event of `event_type` with the scan lines that it covers."""
        return [
            (self._timeline.locate_interval(event.at_s, event.for_s), event)
            for event in select_events(self._settings, event_type)
        ]
