import numpy as np
import pytest

from linesim.acquisition.inspection import merge_revisions
from linesim.config.inspection import DetectorSettings
from linesim.detection.blobs import Blob
from linesim.detection.mask_detector import MaskDetector
from linesim.detection.matched_filter.cropping import _score_blobs
from linesim.detection.matched_filter.detector import MatchedFilterDetector
from linesim.detection.matched_filter.filters import FILTER_COUNT, FINE, PIXEL, XLARGE
from linesim.detection.matched_filter.thresholding import measure_peak_sigma
from linesim.domain.records import Box
from tests.helpers.builders import create_noisy_web
from tests.helpers.detection import create_frame, run_detector


def detect_scores(pixels, threshold_sigma=7.25):
    """Return the scores from left to right."""
    detector = MatchedFilterDetector(
        DetectorSettings(threshold_sigma=threshold_sigma, min_contrast=0)
    )
    result = detector.feed(create_frame(pixels, new_piece=True))
    result.extend(detector.finish())
    return [defect.score for defect in sorted(result.defects, key=lambda defect: defect.box.x)]


@pytest.mark.parametrize(("index", "expected"), [(PIXEL, 8), (FINE, 8), (XLARGE, 8 * 64 / 1024)])
def test_the_peak_is_that_of_the_most_significant_filter(index, expected):
    residual, noise = np.zeros((100, 100)), np.full(FILTER_COUNT, 1000.0)
    residual[46:54, 46:54], noise[index] = -8, 1
    assert measure_peak_sigma(residual, noise, Box(46, 46, 8, 8)) == pytest.approx(expected)


@pytest.mark.parametrize("side_px", [200, 800], ids=["small image", "streamed"])
def test_the_score_is_near_the_threshold_at_which_a_defect_disappears(side_px):
    pixels = create_noisy_web(side_px, side_px)
    pixels[100:108, 100:108] -= 25
    (score,) = detect_scores(pixels)
    assert detect_scores(pixels, 0.7 * score) == [pytest.approx(score, rel=0.1)]
    assert detect_scores(pixels, 1.2 * score) == []


def test_a_defect_does_not_get_the_score_of_a_neighbor_in_its_box():
    residual, window = np.zeros((60, 60), np.float32), Box(100, 200, 60, 60)
    residual[5:55, 5:9] = residual[51:55, 5:55] = 10
    residual[10:18, 40:48] = -90
    blobs = [Blob.from_mask(mask, window) for mask in (residual > 0, residual < 0)]
    assert _score_blobs(blobs, residual, np.ones(FILTER_COUNT), window) == [10, 90]


def test_a_long_defect_keeps_its_highest_score():
    pixels = create_noisy_web(5000, 800)
    pixels[600:4500, 400:404] = 110
    pixels[2200:2500, 400:404] = 95
    revisions = run_detector(pixels).defects
    (defect,) = merge_revisions(revisions)
    scores = [revision.score for revision in revisions]
    assert scores == sorted(scores)
    assert defect.score == scores[-1] > 1.2 * scores[0]


@pytest.mark.parametrize(
    ("compute_mask", "expected"),
    [(lambda pixels: pixels > 0, [1, 1]), (lambda pixels: pixels / np.float32(200), [0.25, 0.75])],
)
def test_a_mask_detector_scores_a_component_by_its_highest_value(compute_mask, expected):
    pixels = np.zeros((60, 40), np.uint8)
    pixels[2:5, 2:5], pixels[15:40, 20:22], pixels[16, 20] = 50, 100, 150
    detector = MaskDetector(compute_mask)
    results = [detector.feed(create_frame(pixels[top : top + 20], top)) for top in (0, 20, 40)]
    scores = [defect.score for result in results for defect in result.defects]
    assert scores == expected
    assert {type(score) for score in scores} == {float}
