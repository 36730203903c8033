"""Trains the detector's network, and sets its threshold on images that it did not fit."""

from collections.abc import Sequence

import numpy as np

from linesim.detection.trained.network import Weights
from linesim.domain.records import Floats
from linesim.training.detector.batches import BatchSampler
from linesim.training.detector.calibration import choose_threshold, measure_clean_peak, split_images
from linesim.training.detector.images import TrainingImage
from linesim.training.detector.network import NetworkTrainer
from linesim.util.progress import ProgressCallback, track_progress

_WHITENING_BATCH_COUNT = 8


def fit_detector(
    images: Sequence[TrainingImage],
    clean_flagged: float,
    step_count: int,
    seed: int,
    progress: ProgressCallback,
) -> tuple[Weights[Floats], int]:
    """Return weights whose logit is 0 at the threshold, and the number of images that set it."""
    rng = np.random.default_rng(seed)
    fitted, held_out = split_images(images, rng)
    weights = fit_network(fitted, step_count, rng, progress)
    clean_peaks = np.array([measure_clean_peak(weights, image) for image in held_out])
    weights.output_layer[-1] -= choose_threshold(clean_peaks, clean_flagged)
    return weights, len(held_out)


def fit_network(
    images: Sequence[TrainingImage],
    step_count: int,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> Weights[Floats]:
    """Each batch is drawn while JAX computes the step of the previous one, on another core."""
    sampler = BatchSampler(images, rng)
    sample = np.stack([sampler.draw_batch()[0].features for _ in range(_WHITENING_BATCH_COUNT)])
    trainer = NetworkTrainer(sample, step_count, rng)
    batch, regions = sampler.draw_batch()
    for _ in track_progress(range(step_count), "Training", progress):
        clean_losses, trained_regions = trainer.start_step(batch), regions
        batch, regions = sampler.draw_batch()
        sampler.update_priorities(trained_regions, np.asarray(clean_losses))
    return trainer.export_weights()
