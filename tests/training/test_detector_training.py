"""The parts of `train-detector` that need no trained network."""

import numpy as np
import pytest

from linesim.domain.records import Box
from linesim.training.detector.batches import BatchSampler
from linesim.training.detector.calibration import choose_threshold, split_images
from linesim.training.detector.images import TrainingImage
from tests.helpers.builders import create_noisy_web


def create_images(clean_count, annotated_count=0, side=32):
    pixels, mask = create_noisy_web(side, side), np.eye(side, dtype=bool)
    annotated = TrainingImage(pixels, 8, (Box(0, 0, side, side),), mask)
    return [TrainingImage(pixels, 8)] * clean_count + [annotated] * annotated_count


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((150, 150), (50, 0)), ((6, 0), (3, 0)), ((0, 300), (0, 20)), ((2, 12), (1, 2))],
)
def test_annotated_images_are_held_out_only_for_lack_of_clean_ones(counts, expected):
    fitted, held_out = split_images(create_images(*counts), np.random.default_rng(0))
    annotated_count = sum(bool(image.defect_boxes) for image in held_out)
    assert (len(held_out) - annotated_count, annotated_count) == expected
    assert len(fitted) + len(held_out) == sum(counts)


@pytest.mark.parametrize("count", [7, 20, 100])
def test_the_threshold_keeps_the_rate_on_new_images(count):
    rng = np.random.default_rng(0)
    thresholds = [choose_threshold(rng.gumbel(0, 1.5, count), 0.1) for _ in range(100)]
    rates = (rng.gumbel(0, 1.5, (5000, 1)) > thresholds).mean(axis=0)
    assert 0.02 < rates.mean() < 0.1


def test_one_unmarked_defect_does_not_set_the_threshold():
    assert choose_threshold(np.array([*np.linspace(-2, 2, 16), 30]), 0.05) < 9


def test_synthetic_defects_may_cover_the_smallest_images():
    sampler = BatchSampler(create_images(4), np.random.default_rng(0))
    batches = [sampler.draw_batch()[0] for _ in range(20)]
    assert all(np.isfinite(batch.features).all() for batch in batches)
    assert any(batch.defect_weights.min(axis=(1, 2)).max() > 0.9 for batch in batches)
