import numpy as np
import pytest

from linesim.detection.base import DetectionResult
from linesim.detection.mask_detector import MaskDetector
from linesim.domain.records import Exposure, Frame, GapCause, LineRange


@pytest.mark.parametrize("frame_lines", [1, 7, 100])
def test_components_do_not_depend_on_frame_height(frame_lines):
    pixels = np.zeros((100, 40), np.uint8)
    pixels[0:3, 0:2] = pixels[20:60, 10:12] = pixels[30:33, 20:25] = pixels[98:, 38:] = 200
    detector, result = MaskDetector(lambda frame: frame > 0), DetectionResult()
    for top in range(0, 100, frame_lines):
        exposure = Exposure(
            first_line=50 + top, bit_depth=8, pixel_mm=1, gap_cause=GapCause.OVERLOAD
        )
        result.extend(detector.feed(Frame(exposure, pixels[top : top + frame_lines])))
    result.extend(detector.finish(160))
    boxes = sorted(defect.box for defect in result.defects)
    assert boxes == [(0, 50, 2, 3), (10, 70, 2, 40), (20, 80, 5, 3), (38, 148, 2, 2)]
    assert all((defect.sample.crop[defect.sample.mask] == 200).all() for defect in result.defects)
    assert result.line_ranges == [
        LineRange(0, 50, "overload"),
        LineRange(50, 150),
        LineRange(150, 160, "lost"),
    ]
