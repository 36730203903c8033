"""Loads annotated images as the detector sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from linesim.acquisition.replay import ImageReplay, apply_common_bit_depth
from linesim.config.settings import Settings
from linesim.detection.trained.features import BIT_DEPTH
from linesim.domain.records import Box, Floats, Mask, Pixels
from linesim.errors import InputError
from linesim.images.annotated import AnnotatedImage
from linesim.util.progress import ProgressCallback, track_progress

MAX_TOTAL_PX = 750_000_000
MIN_SIDE_PX = 32


class TrainingImage(NamedTuple):
    """Rows are scan lines."""

    pixels: Pixels
    bit_depth: int
    defect_boxes: tuple[Box, ...] = ()
    defect_mask: Mask | None = None
    ignored_mask: Mask | None = None


def load_images(
    images: Sequence[AnnotatedImage], settings: Settings, progress: ProgressCallback
) -> list[TrainingImage]:
    """Decode `images` with the channel, bit depth and direction of travel of `settings.source`."""
    if (total_px := sum(image.box.area for image in images)) > MAX_TOTAL_PX:
        raise InputError(
            f"the images have {total_px / 1e6:,.0f} million pixels, and train-detector takes at "
            f"most {MAX_TOTAL_PX / 1e6:,.0f} million; use fewer of them"
        )
    settings = apply_common_bit_depth([image.path for image in images], settings)
    return [_load_image(image, settings) for image in track_progress(images, "Reading", progress)]


def _load_image(image: AnnotatedImage, settings: Settings) -> TrainingImage:
    if min(image.box.width, image.box.height) < MIN_SIDE_PX:
        raise InputError(
            f"{image.path} has {image.box.width}×{image.box.height} px, and train-detector needs "
            f"{MIN_SIDE_PX} px on each side; remove it"
        )
    source = ImageReplay([image.path], settings)
    frame = source.read_frame(0, source.line_count)
    image = image.transpose() if settings.source.is_transposed else image
    excess_bits = max(frame.exposure.bit_depth - BIT_DEPTH, 0)
    return TrainingImage(
        np.asarray(frame.pixels >> excess_bits, frame.pixels.dtype),
        frame.exposure.bit_depth - excess_bits,
        tuple(defect.box for defect in image.defects),
        image.draw_mask(image.defects) if image.defects else None,
        image.draw_mask(image.ignored) if image.ignored else None,
    )


def measure_coverage(mask: Mask | None, cells_shape: tuple[int, ...]) -> Floats:
    """Return the fraction of each cell that is in `mask`."""
    if mask is None or not mask.any():
        return np.zeros(cells_shape, np.float32)
    size = cells_shape[::-1]
    return np.asarray(cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA))
