"""The invariants of `Detector`, for each implementation."""

import pytest

from linesim.config.inspection import DetectorSettings
from linesim.detection.base import CoverageTracker, DetectionResult
from linesim.detection.mask_detector import MaskDetector
from linesim.detection.registry import create_detector
from linesim.domain.records import Box, Exposure, Frame, GapCause, LineRange
from tests.helpers.builders import create_noisy_web


@pytest.fixture(params=["default", "mask"])
def detector(request):
    if request.param == "mask":
        return MaskDetector(lambda pixels: pixels < 80)
    return create_detector(DetectorSettings())


def create_frame(pixels, first_line, **fields):
    return Frame(Exposure(first_line=first_line, bit_depth=8, pixel_mm=1, **fields), pixels)


def test_coverage_tracker_merges_adjacent_ranges_with_the_same_cause():
    coverage = CoverageTracker()
    for end_line, gap_cause in [(10, None), (20, None), (20, GapCause.LOST), (30, GapCause.FLOOD)]:
        coverage.mark_range(end_line, gap_cause)
    assert coverage.take_result().line_ranges == [LineRange(0, 20), LineRange(20, 30, "flood")]
    assert coverage.take_result() == DetectionResult()
    assert coverage.end_line == 30


def test_ranges_cover_every_scan_line_once_across_gaps(detector):
    pixels, result = create_noisy_web(600, 600), DetectionResult()
    result.extend(detector.feed(create_frame(pixels, 100, gap_cause=GapCause.OVERLOAD)))
    result.extend(detector.finish(800, GapCause.BACKLOG))
    result.extend(detector.feed(create_frame(pixels, 900, gap_cause=GapCause.DROPPED)))
    result.extend(detector.finish())
    assert result.line_ranges == [
        LineRange(0, 100, GapCause.OVERLOAD),
        LineRange(100, 700),
        LineRange(700, 800, GapCause.BACKLOG),
        LineRange(800, 900, GapCause.DROPPED),
        LineRange(900, 1500),
    ]


@pytest.mark.parametrize("line_count", [200, 512, 1000], ids=["small", "largest small", "streamed"])
def test_defect_is_reported_once_and_not_after_its_range(detector, line_count):
    pixels = create_noisy_web(line_count, 200)
    pixels[95:115, 50:70] = 20
    results = [
        detector.feed(create_frame(pixels[line : line + 100], line, new_piece=line == 0))
        for line in range(0, line_count, 100)
    ]
    total = DetectionResult()
    for result in [*results, detector.finish()]:
        total.extend(result)
        assert total.defects or all(line_range.end_line <= 95 for line_range in total.line_ranges)
    assert [defect.box for defect in total.defects] == [pytest.approx(Box(50, 95, 20, 20), abs=2)]
    assert total.line_ranges == [LineRange(0, line_count)]
