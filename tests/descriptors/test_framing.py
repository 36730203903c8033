from dataclasses import replace

import numpy as np
import pytest

from linesim.descriptors.describer import crop_to_mask, resample_to_pitch
from linesim.domain.records import CROP_MARGIN_PX, MAX_CROP_PX
from tests.descriptors.shapes import create_random_crop
from tests.helpers.builders import create_sample


def test_padded_sample_is_cropped_to_the_detector_margin():
    mask = np.pad(np.ones((3, 5)), CROP_MARGIN_PX)
    tight = create_sample(mask, create_random_crop(0, mask.shape))
    padding = ((4, 30), (11, 0))
    actual = crop_to_mask(create_sample(np.pad(mask, padding), np.pad(tight.crop, padding)))
    assert np.array_equal(actual.crop, tight.crop)
    assert np.array_equal(actual.mask, tight.mask)


def test_margin_is_clipped_at_the_border_and_empty_mask_is_not_cropped():
    corner = create_sample(np.pad(np.ones((2, 2)), (0, 30)))
    assert crop_to_mask(corner).crop.shape == (2 + CROP_MARGIN_PX,) * 2
    assert crop_to_mask(create_sample(np.zeros((30, 30)))).crop.shape == (30, 30)


@pytest.mark.parametrize("pixel_mm", [0.25, 0.5, 1])
def test_resampling_preserves_physical_area_and_gray_level(pixel_mm):
    mask = np.pad(np.ones((20, 40)), 10)
    actual = resample_to_pitch(create_sample(mask, np.full(mask.shape, 3000, np.uint16)), pixel_mm)
    assert actual.pixel_mm == pixel_mm
    assert actual.mask.sum() * pixel_mm**2 == pytest.approx(200, rel=0.01)
    assert (actual.crop == 3000).all()


def test_unknown_pitch_is_assumed_to_be_the_target_pitch():
    actual = resample_to_pitch(replace(create_sample(np.eye(9)), pixel_mm=None), 2)
    assert (actual.pixel_mm, actual.crop.shape) == (2, (9, 9))


def test_downsampling_keeps_a_single_pixel_and_upsampling_is_bounded():
    single_pixel = create_sample(np.pad([[1]], 10))
    assert resample_to_pitch(single_pixel, 5).mask.any()
    assert resample_to_pitch(single_pixel, 1e-5).crop.size <= MAX_CROP_PX
