"""Chooses the threshold from the highest logit of each image that the network was not fitted to."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy import stats

from linesim.detection.trained.network import NetworkStream, Weights
from linesim.domain.records import Floats
from linesim.errors import InputError
from linesim.training.detector.images import TrainingImage, measure_coverage

MIN_HELD_OUT_COUNT = 3
_HELD_OUT_FRACTION = 1 / 3
_MAX_SUBSTITUTE_COUNT = 20
_MAX_OUTLIER_DEVIATIONS = 4
_CONFIDENCE = 0.85
_PRIOR_DEVIATION, _PRIOR_COUNT = 2.0, 2  # of the peaks on most materials, and its weight in images
_ANNOTATION_MARGIN_CELLS = 4


def split_images(
    images: Sequence[TrainingImage], rng: np.random.Generator
) -> tuple[list[TrainingImage], list[TrainingImage]]:
    """Return the images to fit, and those that set the threshold.

    Annotated images are scarce, so they are held out only if there are too few clean ones.
    """
    if len(images) < 2 * MIN_HELD_OUT_COUNT:
        raise InputError(
            f"train-detector needs at least {2 * MIN_HELD_OUT_COUNT} images, got {len(images)}; "
            "add more, or cut long images into parts"
        )
    shuffled = [images[index] for index in rng.permutation(len(images))]
    clean = [image for image in shuffled if not image.defect_boxes]
    annotated = [image for image in shuffled if image.defect_boxes]
    clean_count, annotated_count = round(_HELD_OUT_FRACTION * len(clean)), 0
    if not annotated:
        clean_count = max(clean_count, MIN_HELD_OUT_COUNT)
    elif clean_count < MIN_HELD_OUT_COUNT:
        total_count = min(max(len(images) // 6, MIN_HELD_OUT_COUNT), _MAX_SUBSTITUTE_COUNT)
        annotated_count = min(total_count - clean_count, len(annotated) - 1)
        clean_count = total_count - annotated_count
    fitted = clean[clean_count:] + annotated[annotated_count:]
    return fitted, clean[:clean_count] + annotated[:annotated_count]


def choose_threshold(clean_peaks: Floats, clean_flagged: float) -> float:
    """Return a logit that at most the fraction `clean_flagged` of new clean images exceeds.

    It is the higher of two one-sided tolerance limits. That from the peaks' ranks holds for any
    distribution, but needs many peaks. That of a normal distribution has a prior on the deviation.

    >>> peaks = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    >>> round(float(stats.norm.sf(choose_threshold(peaks, 0.1))), 2)
    0.1
    >>> choose_threshold(np.array([0.0, 0.1, 0.2]), 0.1) > 3
    True
    """
    count, clean_peaks = len(clean_peaks), np.sort(clean_peaks)
    # One image with an unmarked defect must not set the threshold.
    outlier_limit = np.median(clean_peaks) + _MAX_OUTLIER_DEVIATIONS * _PRIOR_DEVIATION
    clean_peaks[-1] = np.clip(outlier_limit, clean_peaks[-2], clean_peaks[-1])
    quantile = np.quantile(clean_peaks, 1 - clean_flagged, method="weibull")
    peaks = np.minimum(clean_peaks, quantile)
    square_sum = count * float(peaks.var()) + _PRIOR_COUNT * _PRIOR_DEVIATION**2
    deviation = math.sqrt(square_sum / (count - 1 + _PRIOR_COUNT))
    noncentrality = stats.norm.isf(clean_flagged) * math.sqrt(count)
    factor = stats.nct.ppf(_CONFIDENCE, count - 1, noncentrality) / math.sqrt(count)
    rank = int(stats.binom.ppf(1 - _CONFIDENCE, count, clean_flagged))
    rank_limit = clean_peaks[-rank] if rank > 1 else quantile
    return float(max(quantile, rank_limit, peaks.mean() + factor * deviation))


def measure_clean_peak(weights: Weights[Floats], image: TrainingImage) -> float:
    """Return the highest logit away from all annotations."""
    network = NetworkStream(weights, image.pixels.shape[1])
    logits = network.evaluate_image(image.pixels, image.bit_depth)
    defects, ignored = (
        measure_coverage(mask, logits.shape) for mask in (image.defect_mask, image.ignored_mask)
    )
    side = 2 * _ANNOTATION_MARGIN_CELLS + 1
    is_clean = cv2.dilate(defects + ignored, np.ones((side, side))) == 0
    return float(logits[is_clean].max(initial=logits.min()))
