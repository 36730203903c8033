"""The simulated web: renders clean sheet, defects, edges and dust for any range of scan lines."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from linesim.config.settings import Settings
from linesim.domain.records import Box, Exposure, Floats, Frame, Pixels, get_pixel_dtype
from linesim.kernels.jit import inline, kernel
from linesim.simulator.conditions import OpticalZone
from linesim.simulator.defect_instances import DefectInstance
from linesim.simulator.defect_layout import DefectLayout
from linesim.simulator.materials import MATERIALS
from linesim.simulator.optics import compute_blur_radius, iter_optical_images, warm_up_optics
from linesim.simulator.readout import Readout
from linesim.simulator.sensor import MAX_BLURRED_TEXTURES, Sensor

_ZONE_LINES = 256  # bounds the size of an optical image, which has 4 bytes per pixel


class SimulatedWeb:
    """A frame source whose pixels depend only on the settings and the scan line number."""

    end_line = None

    def __init__(self, settings: Settings) -> None:
        self._camera = camera = settings.camera
        self._background = MATERIALS[settings.web.material].background
        self._settings = settings
        self.layout = DefectLayout(settings)
        self._readout = Readout(camera, settings.line.seed)
        self._gray_range = camera.black_level * 2**camera.bit_depth, 2.0**camera.bit_depth - 1
        self.line_bytes = camera.frame_px * get_pixel_dtype(camera.bit_depth).itemsize

    @cached_property
    def _sensor(self) -> Sensor:
        """Created on first use, so that validating a source does not compute the texture."""
        return Sensor(self._settings)

    def read_frame(
        self, first_line: int, line_count: int, memory: memoryview | None = None
    ) -> Frame:
        """Render `line_count` scan lines from `first_line`, into `memory` if it is not None."""
        camera, conditions = self._camera, self.layout.conditions
        pixels = self._render_lines(range(first_line, first_line + line_count), memory)
        if conditions.freezes or conditions.blackouts:
            self._readout.apply_faults(pixels, first_line, conditions, self._render_lines)
        exposure = Exposure(
            first_line=first_line,
            bit_depth=camera.bit_depth,
            pixel_mm=camera.pixel_mm,
            new_piece=first_line == 0,
            cameras=camera.count,
            overlap_px=camera.overlap_px,
        )
        return Frame(exposure, pixels)

    def warm_up(self) -> None:
        """Load or compile the kernels, so that the first frame is not delayed."""
        self.layout.warm_up()
        self._readout.warm_up()
        warm_up_optics()
        # Any command can require any kernel, so all of them are run.
        pixels, box, ones = self.read_frame(0, 1).pixels, Box(0, 0, 1, 1), np.ones(1)
        self._render_view(range(1), [], pixels)
        self._apply_gain(pixels, box, np.ones((1, 1)))
        zone = OpticalZone(box, ones, ones, ones, 0)
        self._sensor.render_zone(zone, [(box, np.ones((1, 1), np.float32))], pixels)
        self.prepare_textures()

    def prepare_textures(self) -> None:
        """Blur the texture for the timeline's last defocus events, which would delay a frame."""
        for _, defocus in self.layout.conditions.defocuses[-MAX_BLURRED_TEXTURES:]:
            self._sensor.get_blurred_texture(defocus.sigma_px)

    def _render_lines(self, lines: range, memory: memoryview | None = None) -> Pixels:
        """Return `lines` as the sensors deliver them, without readout faults."""
        camera, conditions = self._camera, self.layout.conditions
        pixels: Pixels = np.ndarray(
            (len(lines), camera.frame_px), get_pixel_dtype(camera.bit_depth), memory
        )
        if not conditions.has_optical_zones:
            self._render_view(
                lines, list(self.layout.iter_defects(lines.start, lines.stop)), pixels
            )
            return pixels
        # One query serves the optical zones too, because the layout caches only the last one.
        margin = compute_blur_radius(conditions.max_defocus_px)
        defects = list(self.layout.iter_defects(lines.start - margin, lines.stop + margin))
        zones = [
            zone
            for top in lines[::_ZONE_LINES]
            for zone in conditions.iter_optical_zones(top, min(top + _ZONE_LINES, lines.stop))
        ]
        if sum(zone.region.area for zone in zones) < len(lines) * camera.view_px:
            self._render_view(lines, defects, pixels)
        for zone in zones:
            rows = slice(zone.region.y - lines.start, zone.region.bottom - lines.start)
            self._render_zone(zone, defects, pixels[rows])
        return pixels

    def _render_view(self, lines: range, defects: list[DefectInstance], pixels: Pixels) -> None:
        """Fill `pixels` with `lines` as if there were no optical zone."""
        camera, conditions = self._camera, self.layout.conditions
        first_line, line_numbers = lines.start, np.arange(lines.start, lines.stop)
        self._sensor.render_lines(first_line, *conditions.compute_appearance(line_numbers), pixels)
        boundaries = conditions.geometry.compute_boundaries(line_numbers)
        for index, left_px in enumerate(self._sensor.camera_offsets_px):
            view = Box(left_px, first_line, camera.width_px, len(lines))
            column = index * camera.width_px
            for defect in defects:
                if (region := defect.intersect(view)).area:
                    self._apply_gain(
                        pixels,
                        region.translate(column - left_px, -first_line),
                        defect.compute_gain(region),
                    )
            _render_background(
                pixels,
                column,
                camera.width_px,
                boundaries - left_px if left_px else boundaries,
                self._background,
                *self._gray_range,
            )
            for region, shadow in self._iter_dust_shadows(view):
                self._apply_gain(pixels, region.translate(column - left_px, -first_line), shadow)

    def _render_zone(self, zone: OpticalZone, defects: list[DefectInstance], out: Pixels) -> None:
        shadows = list(self._iter_dust_shadows(zone.region))
        geometry = self.layout.conditions.geometry
        images = iter_optical_images(
            zone.region, zone.sigma_px, defects, shadows, geometry, self._background
        )
        self._sensor.render_zone(zone, images, out)

    def _apply_gain(self, pixels: Pixels, box: Box, gain: Floats) -> None:
        _scale_region(
            pixels, box.x, box.y, np.ascontiguousarray(gain, np.float32), *self._gray_range
        )

    def _iter_dust_shadows(self, view: Box) -> Iterator[tuple[Box, Floats]]:
        """Yield the region and gain of each dust shadow in `view`. Defocus makes it Gaussian."""
        for lines, dust in self.layout.conditions.dust:
            center = (
                float(self.layout.conditions.compute_edges(lines.start)[0])
                + dust.cd_mm / self._camera.pixel_mm
            )
            width = dust.width_mm / self._camera.pixel_mm
            shadow_box = Box.from_edges(
                int(center - 2 * width), lines.start, int(center + 2 * width) + 1, lines.stop
            )
            if (region := shadow_box.intersect(view)).area:
                across = (np.arange(region.x, region.right) - center) / width
                shadow = 1 - dust.depth * 0.5 ** (4 * across**2)
                yield region, np.tile(shadow, (region.height, 1))


@kernel
def _scale_region(
    pixels: Pixels, left: int, top: int, gain: Floats, black_level: float, max_gray: float
) -> None:
    for row in range(gain.shape[0]):
        line = pixels[top + row, left:]
        for x in range(gain.shape[1]):
            line[x] = _scale_pixel(line[x], gain[row, x], black_level, max_gray)


@kernel
def _render_background(
    pixels: Pixels,
    column: int,
    width: int,
    boundaries: Floats,
    background: float,
    black_level: float,
    max_gray: float,
) -> None:
    """Render the background beside and between the webs that `boundaries` delimit.

    A pixel on a boundary blends web and background by coverage.
    """
    boundary_count = len(boundaries)
    for row in range(len(pixels)):
        line = pixels[row, column : column + width]
        for index in range(0, boundary_count + 1, 2):
            start = math.ceil(boundaries[index - 1, row]) if index else 0
            stop = math.floor(boundaries[index, row]) if index < boundary_count else width
            outside = line[max(start, 0) : max(stop, 0)]
            for x in range(len(outside)):  # must vectorize: it spans the view during a break
                outside[x] = _scale_pixel(outside[x], background, black_level, max_gray)
        last_x = -1
        for index in range(boundary_count):
            x = math.floor(boundaries[index, row])
            if last_x < x < min(boundaries[index, row], width):
                last_x, coverage = x, 0.0
                for web in range(0, boundary_count, 2):
                    left, right = boundaries[web, row], boundaries[web + 1, row]
                    coverage += max(min(x + 1, right) - max(x, left), 0)
                line[x] = _scale_pixel(
                    line[x], background + coverage * (1 - background), black_level, max_gray
                )


@inline
def _scale_pixel(gray: int, gain: float, black_level: float, max_gray: float) -> np.int32:
    """Multiply `gray` by `gain` about the black level, then round and clip it."""
    offset = np.float32(black_level)
    scaled = (np.float32(gray) - offset) * np.float32(gain) + offset + np.float32(0.5)
    return np.int32(min(max(scaled, np.float32(0)), np.float32(max_gray)))
