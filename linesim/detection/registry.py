"""Selects the detector implementation for the line and for the offline commands.

To add a detector, implement `Detector` in a new module and return it from `create_detector`.
"""

from collections.abc import Iterable

import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.base import Detector
from linesim.detection.blobs import Blob
from linesim.detection.matched_filter.detector import MatchedFilterDetector
from linesim.detection.trained.detector import TrainedDetector
from linesim.detection.trained.masks import refine_blob
from linesim.detection.trained.storage import load_detector
from linesim.domain.records import Box, Exposure, Frame, Pixels, get_pixel_dtype


def create_detector(settings: DetectorSettings) -> Detector:
    """Return a new detector for one run."""
    if settings.model:
        return TrainedDetector(load_detector(settings.model), settings)
    return MatchedFilterDetector(settings)


def warm_up_detector(
    settings: DetectorSettings, bit_depths: Iterable[int], small_images: bool
) -> None:
    """Load or compile the kernels for `bit_depths`, so that no frame has to wait for them.

    If `small_images` is true, include the kernels that inspect a small image as a whole.
    """
    settings = DetectorSettings(model=settings.model)
    for bit_depth in bit_depths:
        pixels = np.full((1024, 1024), 100 << bit_depth - 8, get_pixel_dtype(bit_depth))
        # Two defects in one window also exercise the kernels that separate them.
        pixels[100:110, 100:110] = pixels[100:110, 122:132] = 0
        exposure = Exposure(first_line=0, bit_depth=bit_depth, pixel_mm=1, new_piece=True)
        create_detector(settings).feed(Frame(exposure, pixels))
        detector = create_detector(settings)
        detector.feed(Frame(exposure, _draw_disturbed_web(bit_depth)))
        detector.finish()
        if settings.model:  # it may not take these for defects
            window = Box(0, 0, 128, 128)
            refine_blob(Blob.from_mask(pixels[:128, :128] == 0, window), pixels[:128, :128], window)
        if small_images:
            detector = create_detector(settings)
            detector.feed(Frame(exposure, pixels[:200, :200].copy()))
            detector.finish()


def _draw_disturbed_web(bit_depth: int) -> Pixels:
    """Return web with an edge that moves, flicker, and a signal fault."""
    levels = np.random.default_rng(0).normal(100, 2, (1536, 512))
    levels[768:] *= 1 + 0.2 * np.sin(np.arange(768) / 10)[:, None]
    levels[:400, :64] = levels[400:, :96] = 255
    levels[600:620] = 0
    return np.asarray(levels * 2 ** (bit_depth - 8), get_pixel_dtype(bit_depth))
