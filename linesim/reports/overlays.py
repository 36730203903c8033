"""Draws annotations and reports over the part of an image around a miss or a false alarm."""

import base64

import cv2
import numpy as np

from linesim.acquisition.replay import ImageReplay
from linesim.config.settings import Settings
from linesim.domain.records import Box, Pixels
from linesim.evaluation.annotation_matching import Outcome
from linesim.images.annotated import Annotation
from linesim.images.masks import trace_outlines
from linesim.inference.threshold_sweep import ErrorExample

COLORS = {
    "annotation": "#ffd60a",
    "hit": "#30d158",
    "false alarm": "#ff453a",
    "ignored": "#64d2ff",
}
_OUTCOME_NAMES = {
    Outcome.HIT: "hit",
    Outcome.FALSE_ALARM: "false alarm",
    Outcome.IGNORED: "ignored",
}
_WIDTH_PX, _HEIGHT_PX = 540, 360
_MAX_SCALE = 2
_CONTEXT_PX = 32
_OUTLINE_MARGIN_PX = 4  # so that a report's rectangle does not hide a small defect
_MIN_LEVEL_RANGE = 0.25  # of the brightest level, which limits the amplification of noise


def render_overlay(example: ErrorExample, settings: Settings) -> str:
    """Return a base64 JPEG in the image's own orientation, with its contrast stretched."""
    image, is_transposed = example.image, settings.source.is_transposed
    size = (_HEIGHT_PX, _WIDTH_PX) if is_transposed else (_WIDTH_PX, _HEIGHT_PX)
    window, scale = _select_window(example.box, image.box, *size)
    frame = ImageReplay([image.path], settings).read_frame(window.y, window.height)
    scaled_size = max(round(scale * window.width), 1), max(round(scale * window.height), 1)
    pixels = cv2.resize(
        frame.pixels[:, window.x : window.right],
        scaled_size,
        interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR,
    )
    canvas = cv2.cvtColor(_stretch_contrast(np.asarray(pixels)), cv2.COLOR_GRAY2BGR)

    def draw_outlines(outlines: list[np.ndarray], name: str) -> None:
        scaled = [((outline - window[:2] + 0.5) * scale).astype(np.int32) for outline in outlines]
        blue_green_red = list(bytes.fromhex(COLORS[name][1:]))[::-1]
        cv2.polylines(canvas, scaled, True, blue_green_red, 2, cv2.LINE_AA)

    for annotations, name in (image.ignored, "ignored"), (image.defects, "annotation"):
        for annotation in annotations:
            draw_outlines(_trace_annotation(annotation), name)
    for box, outcome in example.reports:
        draw_outlines([_list_corners(box.expand(_OUTLINE_MARGIN_PX))], _OUTCOME_NAMES[outcome])
    options = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    _, jpeg = cv2.imencode(
        ".jpg",
        cv2.transpose(canvas) if is_transposed else canvas,
        (cv2.IMWRITE_JPEG_QUALITY, 85, *options),
    )
    return base64.b64encode(jpeg.data).decode()


def _select_window(box: Box, image_box: Box, width_px: int, height_px: int) -> tuple[Box, float]:
    """Return the part of the image around `box`, and the scale at which it fits the given size."""
    needed = box.expand(_CONTEXT_PX).intersect(image_box)
    scale = min(width_px / needed.width, height_px / needed.height, _MAX_SCALE)
    width = min(round(width_px / scale), image_box.width)
    height = min(round(height_px / scale), image_box.height)
    x = min(max(needed.x - (width - needed.width) // 2, 0), image_box.width - width)
    y = min(max(needed.y - (height - needed.height) // 2, 0), image_box.height - height)
    return Box(x, y, width, height), scale


def _stretch_contrast(pixels: Pixels) -> Pixels:
    low, high = float(pixels.min()), float(pixels.max())
    level_range = max(high - low, _MIN_LEVEL_RANGE * high, 1)
    return np.asarray(127.5 + 255 * (pixels - (low + high) / 2) / level_range, np.uint8)


def _trace_annotation(annotation: Annotation) -> list[np.ndarray]:
    if annotation.mask is None:
        return [_list_corners(annotation.box)]
    outlines = trace_outlines(np.ascontiguousarray(annotation.mask))
    return [np.add(outline, annotation.box[:2]) for outline in outlines]


def _list_corners(box: Box) -> np.ndarray:
    right, bottom = box.right - 1, box.bottom - 1
    return np.array([(box.x, box.y), (right, box.y), (right, bottom), (box.x, bottom)])
