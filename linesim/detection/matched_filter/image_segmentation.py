"""Segments a single image, for which no stream provides a background estimate."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.blobs import Blob
from linesim.detection.matched_filter.filters import FILTER_COUNT, PIXEL
from linesim.detection.matched_filter.segmentation import segment_window
from linesim.detection.matched_filter.thresholding import apply_hysteresis, compute_fine_response
from linesim.detection.medians import MAD_TO_SIGMA
from linesim.domain.records import Box, Floats, Mask, Pixels

_CROP_THRESHOLD_SIGMA = 5.5  # a crop has few pixels, and is known to contain a defect
_BORDER_PX = 4

_THUMBNAIL_SIDE = 50  # the longer side of the thumbnail on which the illumination is estimated
_MEDIAN_RADIUS_RATIOS = 0.1, 0.44  # of the narrow and the wide median, to that side
_SMOOTHING_SIGMA_PX = 1.5
_GRAIN_LAG_PX, _MOTTLING_LAG_PX = 4, 12
_MAX_MOTTLING_CONTRAST = 0.04  # stronger mottling is not attributed to the material
_GRAIN_CORRECTION = 1.1  # the grain's correlation length slightly exceeds `_GRAIN_LAG_PX`
_MIN_SMOOTHED_NOISE = 0.17  # in gray levels: quantization alone causes steps
_DARK_PRIOR_ODDS = 4
_OUTLINE_SIGMA = 2.5
_MAX_SEED_RATIO = 3  # to the threshold


class _Residual(NamedTuple):
    """An image minus one illumination estimate, signed so that the main defects are positive."""

    smoothed: Floats
    thumbnail: Floats
    median_radius: int


class ImageSegmentation(NamedTuple):
    mask: Mask
    responses: list[tuple[Floats, float]]
    """Each filtered image that `threshold_sigma` was applied to, with its noise."""

    def measure_peak_sigma(self, blob: Blob, image_box: Box) -> float:
        """Return the highest response at the pixels of `blob`, in units of `threshold_sigma`."""
        peak_sigma = max(
            float(np.abs(blob.select_values(response, image_box)).max()) / noise
            for response, noise in self.responses
        )
        return round(peak_sigma, 2)


def segment_image(pixels: Pixels, settings: DetectorSettings) -> Mask:
    """Return the mask of all defects in a small image, which is empty for defect-free web."""
    return compute_segmentation(pixels, settings).mask


def compute_segmentation(pixels: Pixels, settings: DetectorSettings) -> ImageSegmentation:
    """Return the mask of `segment_image`, and the responses that it came from.

    A narrow median follows uneven illumination but absorbs a large defect, and a wide median does
    the opposite, so the image is segmented against both. Defects have edges and illumination has
    none, so the mask with the higher `_score_mask` is chosen.
    """
    image = pixels.astype(np.float32)
    scale = math.ceil(max(pixels.shape) / _THUMBNAIL_SIDE)
    size = [math.ceil(side / scale) for side in pixels.shape[::-1]]
    smoothed: Floats = np.asarray(cv2.GaussianBlur(image, (0, 0), _SMOOTHING_SIGMA_PX))
    thumbnail: Floats = np.asarray(cv2.resize(smoothed, size, interpolation=cv2.INTER_AREA))
    narrow, wide = (
        _subtract_illumination(image, thumbnail, math.ceil(ratio * max(size)))
        for ratio in _MEDIAN_RADIUS_RATIOS
    )
    brightness = float(thumbnail.mean())
    noise = _estimate_noise(narrow.smoothed, brightness)
    min_threshold = settings.min_contrast * brightness
    # The wide median does not follow curved illumination, so its fit error counts as noise.
    fit_error = min(_estimate_sigma(wide.smoothed[::3, ::3]), _MAX_MOTTLING_CONTRAST * brightness)
    candidates = [
        ImageSegmentation(
            _threshold_residual(
                residual, max(settings.threshold_sigma * sigma, min_threshold), noise
            ),
            [(residual.smoothed, sigma)],
        )
        for residual, sigma in ((narrow, noise), (wide, max(noise, fit_error)))
    ]
    areas = max(candidates, key=lambda candidate: _score_mask(candidate.mask, smoothed))
    specks = _find_specks(image - smoothed, settings.threshold_sigma, min_threshold)
    return ImageSegmentation(areas.mask | specks.mask, areas.responses + specks.responses)


def segment_crop_or_image(pixels: Pixels) -> Mask:
    """Return the mask of a crop's defect, or of all defects if the border is not defect-free."""
    mask = segment_crop(pixels)
    inner_area = np.count_nonzero(mask[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX])
    if 0 < inner_area == np.count_nonzero(mask) or min(pixels.shape) < _BORDER_PX:
        return mask
    image_mask = segment_image(pixels, DetectorSettings())
    return image_mask if image_mask.any() else mask


def segment_crop(pixels: Pixels) -> Mask:
    """Return the mask of one defect as the detector would segment it. It may be empty.

    The background level and the noise are estimated from the border of `pixels`.
    """
    border = np.ones(pixels.shape, bool)
    border[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX] = False
    residual = (pixels - np.median(pixels[border])).astype(np.float32)
    # The border is too thin to measure the coarser filters on. They are no noisier than FINE.
    noise = np.full(
        FILTER_COUNT, max(_estimate_sigma(compute_fine_response(residual)[border]), 0.25)
    )
    noise[PIXEL] = max(_estimate_sigma(residual[border]), 0.5)
    box, mask = Box(0, 0, *pixels.shape[::-1]), np.zeros(pixels.shape, bool)
    # The detector reports separate blobs separately, so specks beside the defect are excluded.
    if blobs := segment_window(residual, box, noise, _CROP_THRESHOLD_SIGMA, box):
        max(blobs, key=lambda blob: np.count_nonzero(blob.mask)).draw_into(mask, box)
    return mask


def _subtract_illumination(image: Floats, thumbnail: Floats, radius: int) -> _Residual:
    """Model the illumination as a plane plus a running median, refitted with defects inpainted.

    The third moment determines whether the defects are bright or dark. If it is inconclusive they
    are assumed to be dark, as scale and stains are.
    """
    plane = _fit_ramp(thumbnail)[:, None] + _fit_ramp(thumbnail.T)
    detrended, window = thumbnail - plane, (2 * radius + 1, 2 * radius + 1)
    deviation = detrended - _apply_median_filter(detrended, radius)
    cubes = deviation * deviation * deviation
    sign = 1 if cubes[cubes > 0].sum() > -_DARK_PRIOR_ODDS * cubes[cubes < 0].sum() else -1
    levels = cv2.normalize(
        np.maximum(sign * deviation, 0), detrended.copy(), 0, 255, cv2.NORM_MINMAX
    ).astype(np.uint8)
    _, is_background = cv2.threshold(levels, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    weight = is_background + np.float32(1e-4)
    local_mean = cv2.blur(detrended * weight, window) / cv2.blur(weight, window)
    inpainted = np.where(is_background, detrended, local_mean)
    illumination = plane + cv2.blur(_apply_median_filter(inpainted, radius), (3, 3))
    residual = sign * (image - cv2.resize(illumination, image.shape[::-1]))
    # A reflected border would count the noise of the outermost pixels twice.
    smoothed = cv2.GaussianBlur(
        residual, (0, 0), _SMOOTHING_SIGMA_PX, borderType=cv2.BORDER_CONSTANT
    )
    return _Residual(np.asarray(smoothed), sign * (thumbnail - illumination), radius)


def _fit_ramp(thumbnail: Floats) -> Floats:
    """Return the linear trend down the rows. A median slope is not biased by defect edges."""
    slope = _compute_upper_median(np.diff(thumbnail, axis=0)) if len(thumbnail) > 1 else 0
    return slope * np.arange(len(thumbnail), dtype=np.float32)


def _apply_median_filter(values: Floats, radius: int) -> Floats:
    """Quantize to 256 levels first, because OpenCV has wide median filters only for bytes."""
    minimum, step = values.min(), np.ptp(values) / 255 + np.float32(1e-6)
    levels = ((values - minimum) / step + 0.5).astype(np.uint8)
    return np.asarray(cv2.medianBlur(levels, 2 * radius + 1) * step + minimum)


def _estimate_noise(residual: Floats, brightness: float) -> float:
    """Return the sigma of `residual`, capped by that of its differences, which defects bias less.

    Grain counts in its noisier direction. Mottling counts only in its less noisy direction, because
    scratches and illumination bands vary in one direction only.
    """
    stride = _choose_sampling_stride(residual)

    def estimate_sigmas(lag: int) -> list[float]:
        lag = min(lag, min(residual.shape) // 2)
        return [
            _estimate_sigma(rows[lag::stride, ::stride] - rows[:-lag:stride, ::stride])
            / math.sqrt(2)
            for rows in (residual, residual.T)
        ]

    grain = _GRAIN_CORRECTION * max(estimate_sigmas(_GRAIN_LAG_PX))
    mottling = min(*estimate_sigmas(_MOTTLING_LAG_PX), _MAX_MOTTLING_CONTRAST * brightness)
    noise = min(_estimate_sigma(residual[::stride, ::stride]), max(grain, mottling))
    # The last factor is a margin for the uncertainty of an estimate from few pixels.
    return max(noise, _MIN_SMOOTHED_NOISE) * (1 + 200 / residual.size)


def _threshold_residual(residual: _Residual, threshold: float, noise: float) -> Mask:
    """Return the areas that exceed `threshold`, extended to half of the local peak height.

    The illumination estimate is less accurate near a strong defect, so the seed threshold rises
    with the highest peak, up to `_MAX_SEED_RATIO` times `threshold`.
    """
    smoothed, thumbnail, radius = residual
    mask = np.zeros(smoothed.shape, bool)
    if np.abs(smoothed).max() <= threshold:
        return mask
    heights = cv2.GaussianBlur(np.abs(thumbnail), (0, 0), radius / 10)
    heights = cv2.blur(cv2.dilate(heights, np.ones((2 * radius + 1,) * 2, np.uint8)), (3, 3))
    low = cv2.resize(np.maximum(heights / 2, _OUTLINE_SIGMA * noise), smoothed.shape[::-1])
    peak = float(thumbnail.max())
    for signed, height in ((smoothed, peak / 2), (-smoothed, peak)):
        if signed.max() > (high := min(max(height, threshold), _MAX_SEED_RATIO * threshold)):
            mask |= apply_hysteresis(signed * (signed > low), 0, high)
    return mask


def _score_mask(mask: Mask, smoothed: Floats) -> float:
    """Return the mean gradient on the boundary × area^¼. The area term penalizes specks."""
    if not mask.any():
        return -1
    binary, footprint = mask.view(np.uint8), np.ones((3, 3), np.uint8)
    gradient = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, footprint)
    boundary = binary - cv2.erode(binary, footprint)
    return float(cv2.mean(gradient, boundary)[0] * cv2.countNonZero(binary) ** 0.25)


def _find_specks(
    high_pass: Floats, threshold_sigma: float, min_threshold: float
) -> ImageSegmentation:
    """Return the isolated outlier pixels, which smoothing suppresses."""
    magnitude, stride = np.abs(high_pass), _choose_sampling_stride(high_pass)
    noise = max(_estimate_sigma(high_pass[::stride, ::stride]), 0.5) * (1 + 20 / high_pass.size)
    mask: Mask = magnitude > max(threshold_sigma * noise, min_threshold)
    if mask.any():  # pixels along an edge exceed the threshold too, but have similar neighbors
        mask &= magnitude > threshold_sigma * cv2.blur(magnitude, (7, 7))
    return ImageSegmentation(mask, [(high_pass, noise)])


def _choose_sampling_stride(values: Floats) -> int:
    """Return a stride that leaves at most about 80×80 samples."""
    return 1 + math.isqrt(values.size) // 80


def _estimate_sigma(values: Floats) -> float:
    """Return a robust standard deviation of `values`, which are centered on 0."""
    return MAD_TO_SIGMA * _compute_upper_median(np.abs(values))


def _compute_upper_median(values: Floats) -> float:
    """Return the upper of the two middle values, which is much faster than `np.median`."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])
