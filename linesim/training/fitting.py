"""Trains a model so that its vectors have the same meaning on the line as in training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linesim.classification.model import Model, select_training_rows
from linesim.classification.registry import DEFAULT_CLASSIFIER
from linesim.datasets.examples import (
    Example,
    exclude_small_classes,
    group_by_class,
    subsample_examples,
)
from linesim.descriptors.describer import DEFAULT_DEFECT_SPEC, DEFAULT_SURFACE_SPEC, Describer
from linesim.descriptors.geometry import MISSING_PITCH_MESSAGE
from linesim.domain.records import Floats, Sample
from linesim.errors import InputError
from linesim.training.augmentation import augment_examples
from linesim.util.progress import ProgressCallback, ignore_progress, track_progress

_MIN_DEFECT_FRACTION = 0.7  # of a class's images, for it to count as a single-defect class


@dataclass(frozen=True)
class Framing:
    """The kind of image in a dataset, which determines how the line must crop its defects.

    Images of single defects are cropped to their masks, like the detector's crops. Images of a
    surface are used whole, and the detector then produces crops of the same size.
    """

    frame_px: int | None
    """The median side length of surface images, or None for single defects."""
    pixel_mm: float | None
    bit_depth: int

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> Framing:
        """Infer the framing from a subsample of each class."""
        if not examples:
            raise InputError("got no examples; at least one is required")
        groups = [
            [example.load(False) for example in subsample_examples(group)]
            for group in group_by_class(examples)
        ]
        samples = [sample for group in groups for sample in group]
        has_masks = [
            np.mean([sample.mask.any() for sample in group]) >= _MIN_DEFECT_FRACTION
            for group in groups
        ]
        # With masks a majority of classes suffices, because a defect-free class has none.
        is_single_defect = np.mean(has_masks) > 0.5 or all(
            np.mean([_has_defect(sample) for sample in group]) >= _MIN_DEFECT_FRACTION
            for group in groups
        )
        median_area_px = np.median([sample.crop.size for sample in samples])
        pixel_sizes_mm = sorted(sample.pixel_mm or 0 for sample in samples)
        return cls(
            frame_px=None if is_single_defect else round(median_area_px**0.5),
            pixel_mm=pixel_sizes_mm[len(samples) // 2] if pixel_sizes_mm[0] else None,
            bit_depth=max(sample.bit_depth for sample in samples),
        )

    def create_describer(self, spec: str | None = None) -> Describer:
        """Return a describer for `spec`, or the default one for this framing."""
        is_surface = self.frame_px is not None
        default_spec = (
            DEFAULT_SURFACE_SPEC
            if is_surface
            else f"{DEFAULT_DEFECT_SPEC}+size"
            if self.pixel_mm
            else DEFAULT_DEFECT_SPEC
        )
        describer = Describer(spec or default_spec, tight=not is_surface, pixel_mm=self.pixel_mm)
        if not self.pixel_mm and any(part.name == "size" for part in describer.parts):
            raise InputError(MISSING_PITCH_MESSAGE)
        return describer


def describe_examples(
    examples: Sequence[Example], describer: Describer, progress: ProgressCallback = ignore_progress
) -> Floats:
    segment = describer.reads_mask
    return describer.describe(
        example.load(segment) for example in track_progress(examples, "Describing", progress)
    )


def train(
    examples: Sequence[Example],
    descriptor: str | None = None,
    classifier: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Model:
    """Fit a model to `examples`.

    `descriptor` is a descriptor spec, by default chosen from the examples' framing. `classifier`
    is the name of a classifier backend. A class with one example is skipped with a warning.
    """
    examples = exclude_small_classes(examples)
    framing = Framing.from_examples(examples)
    describer = framing.create_describer(descriptor)
    if framing.frame_px is None:
        examples = [*examples, *augment_examples(examples)]
    examples = [
        examples[row]
        for row in select_training_rows(describer, [example.label for example in examples])
    ]
    vectors = describe_examples(examples, describer, progress)
    progress("Fitting", 0)
    model = Model.fit(
        describer,
        vectors,
        [example.label for example in examples],
        classifier or DEFAULT_CLASSIFIER,
        bit_depth=framing.bit_depth,
        frame_px=framing.frame_px,
    )
    progress("Fitting", 1)
    return model


def _has_defect(sample: Sample) -> bool:
    """Return whether `sample` has a mask, or a region that differs from its border.

    `segment_crop_or_image` is unsuitable: it also finds regions in most images of a rough surface.
    """
    if sample.mask.any():
        return True
    # Deferred, because importing Numba is slow.
    from linesim.detection.matched_filter.image_segmentation import segment_crop

    return bool(segment_crop(sample.crop).any())
