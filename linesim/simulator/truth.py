"""The ground truth for any range of a simulated web, computed without rendering that range."""

import copy
import functools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from linesim.config.settings import Settings
from linesim.domain.records import Floats, PlantedDefect
from linesim.simulator.defect_instances import DefectInstance
from linesim.simulator.defect_layout import DefectLayout
from linesim.simulator.sensor import Sensor

# The texture's noise is measured on one rendered sample of clean web.
_SAMPLE_LINES, _SAMPLE_WIDTH_PX = 2048, 1024
_SAMPLE_BIT_DEPTH = 12
_SAMPLE_LEVEL = 0.5
_SAMPLE_FORMATION = 0.1
_GRID_PX = 16  # the spacing of the positions at which a footprint is evaluated on the sample


class GroundTruth:
    """The planted defects, each with its contrast in standard deviations of clean web."""

    def __init__(self, settings: Settings) -> None:
        self._camera = settings.camera
        self.layout = DefectLayout(settings)
        self.layout.warm_up()
        sample_camera = self._camera.model_copy(
            update={
                "count": 1,
                "width_px": _SAMPLE_WIDTH_PX,
                "bit_depth": _SAMPLE_BIT_DEPTH,
                "dead_share": 0,
                "vignetting": 0,
            }
        )
        self._sensor = Sensor(settings.model_copy(update={"camera": sample_camera}))
        integral, offsets = self._compute_texture_integral(), range(_GRID_PX)
        self._integrals = [
            [integral[y::_GRID_PX, x::_GRID_PX].copy() for x in offsets] for y in offsets
        ]
        """The integral image on the grid at each offset [y][x], contiguous for fast reads."""
        self._cache: dict[int, tuple[DefectInstance, PlantedDefect]] = {}
        """The last query's results by `id` of the instance, since queries often overlap."""
        self._get_texture_sigma = functools.lru_cache(maxsize=4096)(self._measure_texture_sigma)

    def extend_timeline(self, settings: Settings) -> GroundTruth:
        """Return the truth for `settings`, which differ only by additional timeline events."""
        truth = copy.copy(self)
        truth.layout = self.layout.extend_timeline(settings)
        return truth

    def list_defects(self, first_line: int, end_line: int) -> list[PlantedDefect]:
        """Return the defects whose box overlaps scan lines [`first_line`, `end_line`)."""
        instances = list(self.layout.iter_defects(first_line, end_line))
        uncached = [instance for instance in instances if id(instance) not in self._cache]
        entries = self._cache | {
            id(instance): (instance, defect)
            for instance, defect in zip(uncached, self._measure_defects(uncached), strict=True)
        }
        self._cache = {id(instance): entries[id(instance)] for instance in instances}
        return [
            defect
            for _, defect in self._cache.values()
            if defect.box.y < end_line and defect.box.bottom > first_line
        ]

    def _measure_defects(self, instances: list[DefectInstance]) -> Iterator[PlantedDefect]:
        """Yield each instance with its contrast over the noise of clean web in its footprint.

        The footprint is the rectangle with the defect's area and its box's longer side. Camera
        faults are ignored, so that a defect which one of them hides lowers the recall.
        """
        if not instances:
            return
        boxes = [instance.box for instance in instances]
        brightness, formations = self.layout.conditions.compute_local_appearance(boxes)
        levels = np.maximum(brightness, 1e-6)
        quantization_noise = 2.0**-self._camera.bit_depth / math.sqrt(12)
        pixel_sigmas = (
            np.hypot(self._sensor.compute_temporal_noise(brightness), quantization_noise) / levels
        )
        rows = np.column_stack([formations, pixel_sigmas, np.maximum(1 / levels, 1)]).tolist()
        for instance, box, (formation, pixel_sigma, saturation) in zip(
            instances, boxes, rows, strict=True
        ):
            area, length = max(instance.area_px, 1), max(box.width, box.height, 1)
            footprint = (length, round(area / length))[:: 1 if length == box.height else -1]
            texture_sigma = formation * self._get_texture_sigma(*footprint)
            sigma = math.hypot(texture_sigma, pixel_sigma / math.sqrt(area))
            yield PlantedDefect(
                instance.kind, box, area, instance.measure_contrast(saturation) / sigma
            )

    def _measure_texture_sigma(self, height_px: int, width_px: int) -> float:
        """Return the standard deviation of the unit texture's mean over a rectangle."""
        height_px = min(max(height_px, 1), _SAMPLE_LINES // 4)
        width_px = min(max(width_px, 1), _SAMPLE_WIDTH_PX // 4)
        (row, y), (column, x) = divmod(height_px, _GRID_PX), divmod(width_px, _GRID_PX)
        bottom_right = self._integrals[y][x][row:, column:]
        row_count, column_count = bottom_right.shape
        sums = bottom_right - self._integrals[0][x][:row_count, column:]
        sums -= self._integrals[y][0][row:, :column_count]
        sums += self._integrals[0][0][:row_count, :column_count]
        return float(cv2.meanStdDev(sums)[1].item()) / (height_px * width_px)

    def _compute_texture_integral(self) -> Floats:
        """Return the integral image of the unit texture: a sample minus one with no formation."""
        samples = np.empty((2, _SAMPLE_LINES, _SAMPLE_WIDTH_PX), np.uint16)
        for sample, formation in zip(samples, (_SAMPLE_FORMATION, 0.0), strict=True):
            self._sensor.render_lines(
                0, np.full(_SAMPLE_LINES, _SAMPLE_LEVEL), np.full(_SAMPLE_LINES, formation), sample
            )
        texture = (samples[0].astype(np.float32) - samples[1]) / (
            2**_SAMPLE_BIT_DEPTH * _SAMPLE_LEVEL * _SAMPLE_FORMATION
        )
        return np.asarray(cv2.integral(texture, sdepth=cv2.CV_64F))
