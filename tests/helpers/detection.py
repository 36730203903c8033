"""Runs a detector on an array."""

import itertools

from msgspec.structs import replace

from linesim.acquisition.inspection import merge_revisions
from linesim.config.inspection import DetectorSettings
from linesim.detection.base import DetectionResult
from linesim.detection.matched_filter.detector import MatchedFilterDetector
from linesim.detection.registry import create_detector
from linesim.domain.records import Exposure, Frame


def create_frame(pixels, first_line=0, **fields):
    exposure = Exposure(first_line=first_line, bit_depth=8 * pixels.itemsize, pixel_mm=0.5)
    return Frame(replace(exposure, **fields), pixels)


def run_detector(pixels, heights=(256,), lifetime_frames=1, bit_depth=None, **settings):
    """Feed `pixels` as frames, overwriting each after `lifetime_frames` more, as a ring does."""
    detector, result = create_detector(DetectorSettings(**settings)), DetectionResult()
    line, in_flight = 0, []
    for height in itertools.cycle(heights):
        if line >= len(pixels):
            break
        in_flight.append(pixels[line : line + height].copy())
        exposure = create_frame(pixels, line, bit_depth=bit_depth or 8 * pixels.itemsize).exposure
        result.extend(detector.feed(Frame(exposure, in_flight[-1], lifetime_frames)))
        line += height
        if len(in_flight) > lifetime_frames:
            in_flight.pop(0)[:] = 0
    result.extend(detector.finish())
    return result


def compute_fingerprint(result):
    """Return all that must not depend on the frames. Lanes report their defects in any order."""
    defects = [
        (d.id, d.revision, d.box, d.score, d.sample.crop.tobytes(), d.sample.mask.tobytes())
        for d in result.defects
    ]
    return sorted(defects), result.line_ranges, set(result.alarms)


def list_boxes(result):
    return [defect.box for defect in merge_revisions(result.defects)]


def list_gaps(result):
    return [(r.first_line, r.end_line, r.gap_cause) for r in result.line_ranges if r.gap_cause]


def find_edges(pixels):
    detector = MatchedFilterDetector(DetectorSettings())
    detector.feed(create_frame(pixels))
    detector.finish()
    return detector.view[1:]
