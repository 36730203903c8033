"""Generates single defects: samples the kind, size and position, and applies blur and noise."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from linesim.config.events import PlantDefect, Storm
from linesim.config.settings import Settings
from linesim.domain.records import Box, Floats
from linesim.errors import InputError
from linesim.kernels.jit import unmanaged_kernel
from linesim.simulator.blur import blur_image
from linesim.simulator.canvas import DefectKind, DefectTemplate
from linesim.simulator.conditions import Conditions
from linesim.simulator.defect_instances import Patch
from linesim.simulator.materials import MATERIALS
from linesim.simulator.paper_kinds import draw_hole, draw_scrap

_NOISE_BANK = np.random.default_rng(0).standard_normal(2**17, np.float32)
# The logarithm of a length is interpolated by u ** exponent, for u uniform in [0, 1).
_SIZE_EXPONENT = 1.6  # favors short defects
_PLANT_EVENT_SIZE_EXPONENT = 0.3  # favors long ones, so that a requested defect is visible


class DefectGenerator:
    """Generates the defects of `event`, or the baseline defects if `event` is None."""

    def __init__(
        self,
        settings: Settings,
        conditions: Conditions,
        kinds: Mapping[str, DefectKind],
        event: Storm | PlantDefect | None = None,
    ) -> None:
        self._settings = settings
        self._conditions = conditions
        self._material = MATERIALS[settings.web.material]
        self._kinds = _select_kinds(kinds, settings.defects.kinds, "defects.kinds")
        self._size_exponent = _SIZE_EXPONENT
        self._cd_mm = event.cd_mm if isinstance(event, PlantDefect) else None
        if event:
            self._apply_event(event, kinds)
        self.kind_names = list(self._kinds)
        self._repeating_kinds = [
            name for name in self._material.repeating_kinds if name in self._kinds
        ]
        max_length_mm = max(kind.max_length_mm for kind in self._kinds.values())
        self._max_length_px = min(max_length_mm / settings.camera.pixel_mm, settings.max_defect_px)
        # The bound that `DefectKind.draw_template` guarantees.
        self.max_height_px = math.ceil(1.3 * self._max_length_px) + 32

    def generate_patch(self, rng: np.random.Generator, top: int, repeating: bool = False) -> Patch:
        """Return a random defect whose canvas starts at scan line `top`.

        If `repeating`, prefer the kinds that a roll can print.
        """
        names = (repeating and self._repeating_kinds) or self.kind_names
        kind = self._kinds[name := names[rng.integers(len(names))]]
        pixel_mm = self._settings.camera.pixel_mm
        max_length_px = min(kind.max_length_mm / pixel_mm, self._max_length_px)
        min_length_px = min(kind.min_length_mm / pixel_mm, max_length_px)
        length_px = min_length_px * (max_length_px / min_length_px) ** (
            rng.random() ** self._size_exponent
        )
        template = kind.draw_template(rng, length_px)
        gain, mask = self._apply_optics(template, top)
        # Read at a random offset: generating the noise would dominate the cost of a large defect.
        noise = _NOISE_BANK[rng.integers(len(_NOISE_BANK) // 2) :]

        height, width = mask.shape
        left, right = self._conditions.compute_edges(top)
        x = left + rng.random() * (right - left - width)
        if self._cd_mm is not None:
            x = min(max(left + self._cd_mm / pixel_mm - width / 2, left), right - width)
        is_mirrored = False
        if kind.at_edge:
            margin_px = cv2.boundingRect(mask)[0]
            x, center_mm = left - margin_px, (right - left) * pixel_mm / 2
            if (rng.random() < 0.5) if self._cd_mm is None else self._cd_mm > center_mm:
                x, is_mirrored = right + margin_px - width, True
        canvas = Box(round(x), top, width, height)
        brightness = self._conditions.compute_local_brightness(canvas)
        _add_shot_noise(
            gain.ravel(), noise, max(brightness * self._settings.camera.full_well_e, 1.0)
        )
        if is_mirrored:
            gain, mask = gain[:, ::-1].copy(), mask[:, ::-1].copy()
        return Patch(name, canvas, gain, mask)

    def warm_up(self) -> None:
        """Load or compile the kernels by drawing two kinds that together use all of them."""
        for draw_template in (draw_hole, draw_scrap):
            gain, _ = self._apply_optics(draw_template(np.random.default_rng(0), 8), 0)
            _add_shot_noise(gain.ravel(), _NOISE_BANK, 1.0)

    def _apply_event(self, event: Storm | PlantDefect, kinds: Mapping[str, DefectKind]) -> None:
        """Override the kinds and sizes with those that `event` specifies."""
        if isinstance(event, PlantDefect):
            self._kinds = _select_kinds(kinds, [event.kind], "a plant event")
            size_mm = (event.size_mm, event.size_mm) if event.size_mm else None
            self._size_exponent = _PLANT_EVENT_SIZE_EXPONENT
        else:
            if event.kinds:
                self._kinds = _select_kinds(kinds, event.kinds, f"the storm at {event.at_s:g} s")
            size_mm = event.size_mm
        if size_mm:
            if self._settings.defects.images:
                raise InputError(
                    "size_mm cannot resize the defects of defects.images; unset size_mm"
                )
            self._kinds, self._size_exponent = _override_lengths(self._kinds, *size_mm), 1

    def _apply_optics(self, template: DefectTemplate, top: int) -> tuple[Floats, np.ndarray]:
        """Return the gain and mask of `template` after encoder slip and blur."""
        camera = self._settings.camera
        gain, opening, mask = template.transmission, template.opening, template.mask.view(np.uint8)
        if opening is not None:
            gain = gain + opening * (self._material.background - gain)
        if (encoder_ratio := self._conditions.compute_encoder_ratio(top)) < 1:
            size = gain.shape[1], max(round(gain.shape[0] * encoder_ratio), 1)
            gain = np.asarray(cv2.resize(gain, size, interpolation=cv2.INTER_AREA))
            mask = (cv2.resize(mask * 255, size, interpolation=cv2.INTER_AREA) > 0).view(np.uint8)
        motion_blur_px = self._conditions.compute_motion_blur(top)
        md_blur_px = math.hypot(camera.blur_px, round(10 * motion_blur_px) / 10 / math.sqrt(12))
        return blur_image(gain, camera.blur_px, md_blur_px), mask


@unmanaged_kernel
def _add_shot_noise(gain: Floats, noise: Floats, electrons: float) -> None:
    """Add the shot noise that multiplying rendered pixels by `gain` omits.

    The multiplication scales a pixel's noise by `gain`, whereas physically it scales by √gain.
    `noise` repeats if it is shorter than `gain`. It is read in chunks, so that the inner loop
    vectorizes.
    """
    for start in range(0, len(gain), len(noise)):
        chunk = gain[start : start + len(noise)]
        for i in range(len(chunk)):
            chunk[i] += math.sqrt(max(chunk[i] * (1 - chunk[i]), 0) / electrons) * noise[i]


def load_defect_kinds(settings: Settings) -> Mapping[str, DefectKind]:
    """Return the kinds in `defects.images` if it is set, else those of `web.material`."""
    if settings.defects.images:
        from linesim.simulator.cutouts import load_cutout_kinds  # imports image codecs

        return load_cutout_kinds(settings.defects.images, settings.camera.pixel_mm)
    return MATERIALS[settings.web.material].kinds


def _select_kinds(
    kinds: Mapping[str, DefectKind], names: Sequence[str], setting_name: str
) -> dict[str, DefectKind]:
    """Return the kinds in `names`, or all if it is empty. Errors cite `setting_name`."""
    if unknown := sorted(set(names) - set(kinds)):
        raise InputError(
            f"{setting_name} has unknown kind {unknown[0]}; choose from {', '.join(kinds)}"
        )
    return {name: kinds[name] for name in names or kinds}


def _override_lengths(
    kinds: Mapping[str, DefectKind], min_length_mm: float, max_length_mm: float
) -> dict[str, DefectKind]:
    if min_length_mm > max_length_mm:
        raise InputError(
            f"a storm's size_mm must be in ascending order, "
            f"got [{min_length_mm:g}, {max_length_mm:g}]"
        )
    return {
        name: kind._replace(min_length_mm=min_length_mm, max_length_mm=max_length_mm)
        for name, kind in kinds.items()
    }
