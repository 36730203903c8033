"""Defects at their position on the web, ready to be applied to rendered scan lines."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from linesim.domain.records import Box, Floats

STREAK = "streak"
_LINES_PER_KNOT = 200
_STREAK_MARGIN_PX = 2


@dataclass(frozen=True, slots=True)
class Patch:
    """A defect that is stored as an image."""

    kind: str
    canvas: Box
    gain: Floats
    """The light in each pixel of `canvas`, relative to clean web."""
    mask: np.ndarray

    @property
    def box(self) -> Box:
        return Box(*cv2.boundingRect(self.mask)).translate(self.canvas.x, self.canvas.y)

    @property
    def area_px(self) -> int:
        return cv2.countNonZero(self.mask)

    def intersect(self, region: Box) -> Box:
        """Return the part of `region` in which the defect changes the light."""
        return self.canvas.intersect(region)

    def compute_gain(self, region: Box) -> Floats:
        """Return the light in `region` of the canvas, relative to clean web."""
        return self.gain[region.to_slices(self.canvas)]

    def measure_contrast(self, saturation: float) -> float:
        """Return the mean absolute contrast, with the relative light clipped at `saturation`."""
        return cv2.mean(np.abs(np.minimum(self.gain, saturation) - 1), self.mask)[0]


@dataclass(frozen=True, slots=True)
class Streak:
    """A line along the web, too long to store as an image. Its contrast fades at both ends."""

    box: Box
    peak_contrast: float
    """The contrast at the center, relative to clean web; negative for a dark streak."""
    modulation: Floats
    """Factors on `peak_contrast` at evenly spaced knots along the streak."""

    kind = STREAK

    @classmethod
    def from_box(cls, rng: np.random.Generator, box: Box) -> Streak:
        """Return a streak that fills `box`, with random contrast and modulation."""
        modulation = rng.uniform(0.8, 1.2, box.height // _LINES_PER_KNOT + 2)
        modulation[[0, -1]] = 0.3
        return cls(box, rng.choice([-1, 1]) * rng.uniform(0.15, 0.35), modulation)

    @property
    def canvas(self) -> Box:
        return _add_streak_margin(self.box)

    @property
    def area_px(self) -> int:
        return self.box.area

    def intersect(self, region: Box) -> Box:
        return self.canvas.intersect(region)

    def compute_gain(self, region: Box) -> Floats:
        profile = self.compute_profile(np.arange(region.x, region.right))
        return np.asarray(1 + np.outer(self.compute_peak_contrasts(region), profile))

    def compute_peak_contrasts(self, region: Box) -> Floats:
        """Return the contrast at the center in each scan line of `region`."""
        along = (np.arange(region.y, region.bottom) - self.box.y) / self.box.height
        knots = np.linspace(0, 1, len(self.modulation))
        return np.asarray(self.peak_contrast * np.interp(along, knots, self.modulation))

    def measure_contrast(self, saturation: float) -> float:
        profile = self.compute_profile(np.arange(self.box.x, self.box.right))
        return abs(min(self.peak_contrast, saturation - 1)) * float(
            self.modulation.mean() * profile.mean()
        )

    def compute_profile(self, columns: np.ndarray) -> Floats:
        """Return the contrast in `columns`, relative to that at the center."""
        across = (2 * (columns - self.box.x) + 1) / self.box.width - 1
        return np.asarray(np.exp(-math.log(2) * across**4))


@dataclass(frozen=True, slots=True)
class StreakSegment:
    """A connected part of a streak that follows the web's shifts."""

    streak: Streak
    box: Box
    compute_displacement: Callable[[np.ndarray], Floats]
    """Maps scan lines to the distance in pixels by which `streak` has moved to the right."""

    kind = STREAK

    @property
    def canvas(self) -> Box:
        return _add_streak_margin(self.box)

    @property
    def area_px(self) -> int:
        return self.streak.box.width * self.box.height

    def intersect(self, region: Box) -> Box:
        """The canvas of a slanted segment is wide, so this is narrowed to its path in `region`."""
        if not (overlap := self.canvas.intersect(region)).area:
            return overlap
        displacements = self.compute_displacement(np.arange(overlap.y, overlap.bottom))
        left = self.streak.canvas.x + math.floor(displacements.min())
        right = self.streak.canvas.right + math.ceil(displacements.max())
        return overlap.intersect(Box.from_edges(left, overlap.y, right, overlap.bottom))

    def compute_gain(self, region: Box) -> Floats:
        displacements = self.compute_displacement(np.arange(region.y, region.bottom))
        columns, canvas = (
            np.arange(region.x, region.right) - displacements[:, None],
            self.streak.canvas,
        )
        is_in_canvas = (columns > canvas.x - 1) & (columns < canvas.right)
        profiles = self.streak.compute_profile(columns) * is_in_canvas
        return np.asarray(1 + self.streak.compute_peak_contrasts(region)[:, None] * profiles)

    def measure_contrast(self, saturation: float) -> float:
        return self.streak.measure_contrast(saturation)


def _add_streak_margin(box: Box) -> Box:
    return Box(box.x - _STREAK_MARGIN_PX, box.y, box.width + 2 * _STREAK_MARGIN_PX, box.height)


DefectInstance = Patch | Streak | StreakSegment
