"""Draws batches of augmented windows, half of them on a defect."""

from collections.abc import Sequence

import cv2
import numpy as np

from linesim.detection.trained.features import BIT_DEPTH, compute_features
from linesim.detection.trained.network import TILE_PX
from linesim.domain.records import Box, Floats, Mask
from linesim.training.detector.conditions import draw_obstruction, vary_illumination
from linesim.training.detector.images import TrainingImage, measure_coverage
from linesim.training.detector.network import Batch
from linesim.training.detector.synthetic import draw_defect

_WINDOW_COUNT = 12
_MAX_WINDOW_PX = 256
_REGION_PX = 192
_MIN_PRIORITY, _MAX_PRIORITY = 0.03, 2.0
_RESCALE_PROBABILITY, _MAX_SCALE_RATIO = 0.5, 1.3
_SYNTHETIC_IMAGE_COUNT = 25  # with this many annotated images, half of the defects are synthetic
_UNCERTAIN_CELLS = 1  # around an annotation, which may be loosely drawn
_BACKGROUND_WEIGHT = 0.25  # of the rest of an annotated image, which may have unmarked defects
_FULL_COVERAGE = 0.25  # a cell with this fraction of its pixels in a defect is wholly defective


class BatchSampler:
    """Clean windows come from *regions*, in proportion to the loss that each last caused."""

    def __init__(self, images: Sequence[TrainingImage], rng: np.random.Generator) -> None:
        self._rng = rng
        self._defective_images = [image for image in images if image.defect_boxes]
        sides = np.median([image.pixels.shape for image in images], axis=0).astype(int)
        self._shape = tuple(np.clip(sides - sides % TILE_PX, 2 * TILE_PX, _MAX_WINDOW_PX).tolist())
        self._regions = [(image, box) for image in images for box in _list_regions(image)]
        self._priorities = np.full(len(self._regions), _MAX_PRIORITY / 2)
        self._synthetic_probability = 1 / (
            1 + (len(self._defective_images) / _SYNTHETIC_IMAGE_COUNT) ** 2
        )

    def draw_batch(self) -> tuple[Batch, list[int]]:
        """Return a batch, and the region of each of its first windows, which are the clean ones."""
        rng, count = self._rng, _WINDOW_COUNT // 2
        probabilities = self._priorities / self._priorities.sum()
        region_indices = rng.choice(len(self._regions), count, p=probabilities).tolist()
        windows = [self._draw_window(*self._regions[index]) for index in region_indices]
        for _ in range(count):
            if rng.random() < self._synthetic_probability:
                image, box = self._regions[rng.integers(len(self._regions))]
                windows.append(self._draw_window(image, box, is_synthetic=True))
            else:
                image = self._defective_images[rng.integers(len(self._defective_images))]
                box = image.defect_boxes[rng.integers(len(image.defect_boxes))]
                windows.append(self._draw_window(image, box))
        return Batch(*map(np.stack, zip(*windows, strict=True))), region_indices

    def update_priorities(self, region_indices: list[int], clean_losses: Floats) -> None:
        losses = np.minimum(clean_losses[: len(region_indices)] + _MIN_PRIORITY, _MAX_PRIORITY)
        self._priorities[region_indices] = (self._priorities[region_indices] + losses) / 2

    def _draw_window(
        self, image: TrainingImage, box: Box, is_synthetic: bool = False
    ) -> tuple[Floats, Floats, Floats]:
        """Return the fields of `Batch` for one window that contains a point of `box`."""
        rng = self._rng
        pixels, defects, ignored = self._crop_window(image, box)
        for _ in range(is_synthetic * rng.integers(1, 3)):
            defects |= draw_defect(pixels, rng)
        if (is_obstructed := draw_obstruction(pixels, rng)) is not None:
            ignored |= defects & is_obstructed
            defects &= ~is_obstructed
        levels = cv2.multiply(pixels, 2**BIT_DEPTH - 1, dtype=cv2.CV_16U)
        features = compute_features(np.asarray(levels, np.uint16), BIT_DEPTH).swapaxes(1, 2)
        coverage = measure_coverage(defects, features.shape[:2])
        side = 2 * _UNCERTAIN_CELLS + 1
        uncertain = cv2.dilate(
            coverage + measure_coverage(ignored, features.shape[:2]), np.ones((side, side))
        )
        # The smallest defect still has one cell of full weight.
        coverage /= np.clip(coverage.max(), 1e-6, _FULL_COVERAGE)
        clean_weight = _BACKGROUND_WEIGHT if image.defect_boxes else 1
        return features, np.minimum(coverage, 1), (uncertain == 0) * np.float32(clean_weight)

    def _crop_window(self, image: TrainingImage, box: Box) -> tuple[Floats, Mask, Mask]:
        """Return the pixels from 0 to 1 and both masks, at a random scale, flip and gain."""
        rng, shape = self._rng, np.array(self._shape)
        size = shape
        if rng.random() < _RESCALE_PROBABILITY:
            size = (shape * _MAX_SCALE_RATIO ** rng.uniform(-1, 1, 2)).astype(int)
        size = np.minimum(size, image.pixels.shape)
        point = rng.uniform((box.y, box.x), (box.bottom, box.right))
        top, left = np.clip(point - size * rng.uniform(0.1, 0.9, 2), 0, image.pixels.shape - size)
        slices = slice(int(top), int(top) + size[0]), slice(int(left), int(left) + size[1])
        flip_code = int(rng.integers(-1, 3))

        def transform(values: np.ndarray, interpolation: int) -> np.ndarray:
            values = cv2.resize(values[slices], self._shape[::-1], interpolation=interpolation)
            return values if flip_code == 2 else cv2.flip(values, flip_code)

        def transform_mask(mask: Mask | None) -> Mask:
            if mask is None or not mask[slices].any():
                return np.zeros(self._shape, bool)
            return transform(mask.view(np.uint8), cv2.INTER_NEAREST_EXACT).view(bool)

        pixels = vary_illumination(transform(image.pixels, cv2.INTER_LINEAR), image.bit_depth, rng)
        return pixels, transform_mask(image.defect_mask), transform_mask(image.ignored_mask)


def _list_regions(image: TrainingImage) -> list[Box]:
    height, width = image.pixels.shape
    row_count, column_count = max(height // _REGION_PX, 1), max(width // _REGION_PX, 1)
    height, width = height // row_count, width // column_count
    return [
        Box(x * width, y * height, width, height) for y, x in np.ndindex(row_count, column_count)
    ]
