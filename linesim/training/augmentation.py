"""Augments masked images from another camera so that they resemble the line's crops."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from linesim.datasets.examples import Example, group_by_class, subsample_examples
from linesim.descriptors.describer import crop_to_mask
from linesim.domain.records import Floats, Mask, Sample
from linesim.images.masks import extract_silhouette

_MAX_VARIANTS = 3000
_MAX_VARIANTS_PER_CLASS = 500
_MAX_VARIANTS_PER_DEFECT = 12
_MAX_CUTOUT_AREA_PX = 2**18
_PADDING_PX = 12

# Each variant draws its parameters uniformly from these ranges.
_LOG2_SCALE_RANGE = (-2, 0.3)
_GRAIN_CD_SIGMA_RANGE_PX = (0.5, 2)
_GRAIN_CONTRAST_RANGE = (0.005, 0.04)  # standard deviation, relative to the brightness
_NOISE_CONTRAST_RANGE = (0.005, 0.025)  # likewise
_LENS_SIGMA_RANGE_PX = (0.3, 0.8)
_BRIGHTNESS_RANGE = (0.25, 0.7)  # fraction of full scale
_MAX_GRAIN_ELONGATION = 8  # MD sigma / CD sigma, drawn log-uniformly from 1 to this value


def augment_examples(examples: Sequence[Example]) -> Iterator[Example]:
    """Yield synthetic variants of the defects in masked image files. Other examples yield none.

    Such an image may contain several defects, with its own lighting and a hand-drawn mask, whereas
    the line crops and segments each defect separately. Each defect is therefore extracted,
    composited onto backgrounds of random brightness and grain, and segmented as the detector does.
    """
    groups = group_by_class(examples)
    if any(len(group) < 2 for group in groups):  # variants must not hide a lack of examples
        return
    has_masks = [any(map(_load_masked_image, subsample_examples(group))) for group in groups]
    if np.mean(has_masks) <= 0.5:  # a majority suffices, as a defect-free class has no masks
        return
    from linesim.simulator.cutouts import extract_cutouts  # deferred: the simulator imports slowly

    rng = np.random.default_rng(0)
    class_quota = min(_MAX_VARIANTS_PER_CLASS, _MAX_VARIANTS // len(groups) + 1)
    for group in groups:
        sources = subsample_examples(group, class_quota)
        for example in sources:
            if (sample := _load_masked_image(example)) is None:
                continue
            cutouts = list(extract_cutouts(sample.crop, sample.mask))
            variant_count = min(
                class_quota // len(sources), _MAX_VARIANTS_PER_DEFECT * len(cutouts)
            )
            for index in np.resize(rng.permutation(len(cutouts)), variant_count):
                if variant := _render_variant(sample, *cutouts[index].flip_randomly(rng), rng):
                    yield Example.from_sample(example.name, example.label, variant)


def _load_masked_image(example: Example) -> Sample | None:
    """Return the sample of a masked image file, or None for a silhouette or a tight crop."""
    if not Path(example.name).is_file():
        return None
    sample = example.load(False)
    is_loose = crop_to_mask(sample) is not sample
    return sample if is_loose and extract_silhouette(sample.crop) is None else None


def _render_variant(
    source: Sample, gain: Floats, defect_mask: Mask, rng: np.random.Generator
) -> Sample | None:
    """Composite a defect onto a random background, and return it segmented and cropped.

    `gain` is the defect's brightness relative to clean web. Return None if the defect is too large,
    or if segmentation misses it on this background.
    """
    # Deferred, because importing Numba is slow.
    from linesim.detection.matched_filter.image_segmentation import segment_crop

    if defect_mask.size > _MAX_CUTOUT_AREA_PX:
        return None
    # If the source's pixel size is unknown, so is the defect's size in the line's pixels.
    scale = 1 if source.pixel_mm else 2 ** rng.uniform(*_LOG2_SCALE_RANGE)
    contrast, coverage = (
        np.pad(cv2.resize(plane, None, None, scale, scale, cv2.INTER_AREA), _PADDING_PX)
        for plane in (gain - 1, defect_mask.astype(np.float32))
    )
    noise = rng.standard_normal(coverage.shape, np.float32)
    cd_sigma_px = rng.uniform(*_GRAIN_CD_SIGMA_RANGE_PX)
    grain = cv2.GaussianBlur(
        noise[::-1], (0, 0), cd_sigma_px, None, cd_sigma_px * _MAX_GRAIN_ELONGATION ** rng.random()
    )
    texture = (
        rng.uniform(*_GRAIN_CONTRAST_RANGE) / grain.std() * grain
        + rng.uniform(*_NOISE_CONTRAST_RANGE) * noise
    )
    blurred_gain = cv2.GaussianBlur(1 + contrast, (0, 0), rng.uniform(*_LENS_SIGMA_RANGE_PX))
    intensity = np.clip(rng.uniform(*_BRIGHTNESS_RANGE) * blurred_gain * (1 + texture), 0, 1)
    pixels = np.round(intensity * (2**source.bit_depth - 1)).astype(source.crop.dtype)
    mask = segment_crop(pixels)
    is_detected = mask[coverage > 0].any()
    return crop_to_mask(replace(source, crop=pixels, mask=mask)) if is_detected else None
