import numpy as np
import pytest
from scipy import ndimage

from linesim.detection.matched_filter.filters import BOX_CELLS, FILTER_COUNT, PIXEL
from linesim.detection.matched_filter.segmentation import _close_and_measure, segment_window
from linesim.detection.matched_filter.thresholding import (
    apply_hysteresis,
    compute_fine_response,
    threshold_filter_responses,
)
from linesim.domain.records import Box

NOISE = np.array([1, 0.2, 0.11, 0.06, 0.03, 0.08, 0.08], np.float32)


def compute_reference_fine(residual):
    taps = np.array([1, 1, 2, 2, 1, 1]) / 8
    return ndimage.correlate(residual, np.outer(taps, taps), mode="constant")


def apply_reference_hysteresis(magnitude, low, high):
    labels, _ = ndimage.label(magnitude > low, np.ones((3, 3)))
    return np.isin(labels, labels[magnitude > high]) & (labels > 0)


def compute_reference_masks(residual, threshold_sigma, flagged):
    mask, weak_mask = np.zeros((2, *residual.shape), bool)
    for index in range(FILTER_COUNT):
        response = residual * ~mask if index == PIXEL else compute_reference_fine(residual * ~mask)
        if index in BOX_CELLS:
            size = 4 * np.array(BOX_CELLS[index])
            response = ndimage.uniform_filter(response, size, mode="constant", origin=-1)
        magnitude, sigma = np.abs(response), NOISE[index]
        peak, seed = magnitude[flagged].max(), 0.9 * threshold_sigma * sigma
        if index != PIXEL and peak > 3 * sigma:
            weak_mask |= magnitude > 3 * sigma
        if peak > seed:
            outline = max(3.5 * sigma, 0 if index == PIXEL else peak / 2)
            mask |= apply_reference_hysteresis(magnitude, min(outline, seed), seed)
    return mask, weak_mask


def create_white_noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (40, 33), (3, 5000)])
def test_fine_response_matches_scipy_reference(shape):
    assert compute_fine_response(create_white_noise(shape)) == pytest.approx(
        compute_reference_fine(create_white_noise(shape)), abs=1e-6
    )


@pytest.mark.parametrize(("low", "high"), [(0.3, 2.5), (-9, 0), (1, 0), (0, 9)])
def test_hysteresis_matches_scipy_reference(low, high):
    field = create_white_noise((50, 37))
    assert np.array_equal(
        apply_hysteresis(field, low, high), apply_reference_hysteresis(field, low, high)
    )


@pytest.mark.parametrize(
    ("defect_box", "contrast"),
    [
        (Box(30, 30, 3, 3), -20),
        (Box(30, 30, 8, 8), 2),
        (Box(20, 20, 16, 16), 0.6),
        (Box(0, 0, 50, 50), -0.3),
        (Box(30, 0, 3, 90), 1),
        (Box(0, 30, 70, 3), 1),
    ],
)
def test_thresholded_masks_match_scipy_reference(defect_box, contrast):
    residual, window, flagged = create_white_noise((90, 70)), Box(0, 0, 70, 90), Box(10, 14, 40, 36)
    residual[defect_box.to_slices(window)] += contrast
    expected = compute_reference_masks(residual, 7, flagged.to_slices(window))
    assert expected[0].any()
    weak_mask = np.zeros(residual.shape, bool)
    mask = threshold_filter_responses(residual, NOISE, 7, flagged, weak_mask)
    assert np.array_equal((mask, weak_mask), expected)
    assert np.array_equal(threshold_filter_responses(residual, NOISE, 7, flagged), mask)


@pytest.mark.parametrize("margin_px", [0, 1, 3])
def test_closed_mask_and_its_measures_match_scipy_reference(margin_px):
    footprint = np.ones((3, 3))
    for speckles in np.random.default_rng(0).random((30, 9, 37)) < 0.15:
        mask = np.pad(speckles, margin_px)
        expected = mask | ndimage.binary_closing(mask, footprint)
        ((rows, columns),) = ndimage.find_objects(expected.astype(int))
        bounds = columns.start, rows.start, columns.stop, rows.stop
        assert _close_and_measure(mask) == (*bounds, ndimage.label(expected, footprint)[1])
        assert np.array_equal(mask, expected)


def test_defect_free_window_has_no_blobs():
    assert (
        segment_window(create_white_noise((60, 60)), Box(0, 0, 60, 60), NOISE, 7, Box(0, 0, 60, 60))
        == []
    )
