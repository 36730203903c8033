"""Builds defect records with their crops, and enlarges the crops to a minimum size."""

import math
from collections.abc import Container
from dataclasses import replace

import cv2
import numpy as np
from msgspec import structs

from linesim.detection.blobs import Blob
from linesim.detection.frame_history import FrameHistory
from linesim.domain.records import CROP_MARGIN_PX, MAX_CROP_PX, Box, Defect, Mask, Pixels, Sample


def create_defect(
    history: FrameHistory,
    blob: Blob,
    pixels: Pixels,
    window: Box,
    web_left_px: int = 0,
    boundary_lines: Container[int] = (),
    score: float | None = None,
) -> Defect:
    """Return the record for `blob`, with a crop copied from `pixels`, which cover `window`.

    The defect is marked as truncated if it begins or ends at one of `boundary_lines`.
    """
    box, mask = blob
    top, bottom = box.y, box.bottom
    crop_box = box.expand(CROP_MARGIN_PX).intersect(window)
    crop = pixels[crop_box.to_slices(window)]
    crop_mask = np.zeros(crop.shape, bool)
    crop_mask[box.to_slices(crop_box)] = mask
    first_x = crop_box.x + crop_mask.tobytes().index(True) % crop_box.width
    area_px, stride = int(np.count_nonzero(crop_mask)), 1
    if crop.size > MAX_CROP_PX:
        crop, crop_mask, stride = _subsample_crop(crop, crop_mask)
    first, last = history.get_exposure(top), history.get_exposure(bottom - 1)
    return Defect(
        id=f"{top}-{first_x}",
        box=box,
        area_px=area_px,
        web_left_px=web_left_px,
        truncated=top in boundary_lines or bottom in boundary_lines,
        score=None if score is None else float(score),  # the wire encodes no NumPy scalar
        sample=Sample(
            crop=crop.copy(),
            mask=crop_mask,
            bit_depth=last.bit_depth,
            pixel_mm=last.pixel_mm * stride,
        ),
        crop_box=crop_box,
        image=first.image,
        image_line=first.image_line,
        exposed_s=last.compute_line_time_s(bottom - 1),
        speed_m_s=last.pixel_mm / 1000 / last.line_period_s if last.line_period_s else 0.0,
    )


def create_revision(previous: Defect, part: Defect) -> Defect:
    """Return `part` as the next revision of `previous`, with their combined box, area and score."""
    return structs.replace(
        part,
        id=previous.id,
        revision=previous.revision + 1,
        box=previous.box.union(part.box),
        area_px=previous.area_px + part.area_px,
        truncated=previous.truncated or part.truncated,
        score=max(previous.score or 0.0, part.score or 0.0),
        image=previous.image,
        image_line=previous.image_line,
    )


class ContextCropQueue:
    """Enlarges crops to `min_side_px`, for models trained on the surface around each defect.

    Defects wait in order until the scan lines below them have arrived.
    """

    def __init__(self, history: FrameHistory, min_side_px: int) -> None:
        self.min_side_px = min_side_px
        self._history = history
        self._pending: list[tuple[Defect, Box]] = []

    @property
    def top_line(self) -> int | None:
        """The first scan line of any pending crop before enlargement, or None if there is none."""
        return min((defect.crop_box.y for defect, _ in self._pending), default=None)

    def add_defects(self, defects: list[Defect], web: Box) -> None:
        """Queue `defects`. Crops extend neither above `web` nor beyond its columns."""
        for defect in defects:
            crop = defect.crop_box
            x, width = _widen_interval(crop.x, crop.width, self.min_side_px, web.x, web.right)
            y, height = _widen_interval(crop.y, crop.height, self.min_side_px, web.y, None)
            self._pending.append((defect, Box(x, y, width, height).union(crop)))

    def release_defects(self, end_line: int, flush: bool) -> list[Defect]:
        """Dequeue the defects whose crops end by `end_line`, or with `flush` all, clipped there."""
        ready = []
        while self._pending and (flush or self._pending[0][1].bottom <= end_line):
            defect, box = self._pending.pop(0)
            box = Box.from_edges(box.x, box.y, box.right, min(box.bottom, end_line))
            if box != defect.crop_box and box.area <= MAX_CROP_PX:
                mask = np.zeros((box.height, box.width), bool)
                mask[defect.crop_box.to_slices(box)] = defect.sample.mask
                crop = self._history.read_window(box).copy()
                defect = structs.replace(
                    defect, sample=replace(defect.sample, crop=crop, mask=mask), crop_box=box
                )
            ready.append(defect)
        return ready


def _subsample_crop(crop: Pixels, mask: Mask) -> tuple[Pixels, Mask, int]:
    """Return a view of `crop` reduced to `MAX_CROP_PX`, its mask, and the sampling stride."""
    stride = math.ceil(math.sqrt(crop.size / MAX_CROP_PX))
    # Dilation keeps a thin mask from falling between the sampled pixels.
    mask = cv2.dilate(mask.view(np.uint8), np.ones((stride, stride), np.uint8), anchor=(0, 0)) > 0
    return crop[::stride, ::stride], mask[::stride, ::stride].copy(), stride


def _widen_interval(
    start: int, size: int, min_size: int, low: int, high: int | None
) -> tuple[int, int]:
    """Return the start and size of the interval widened to `min_size`, shifted into `low:high`."""
    new_size = max(size, min_size if high is None else min(min_size, high - low))
    start = max(start - (new_size - size) // 2, low)
    return (start if high is None else min(start, high - new_size)), new_size
