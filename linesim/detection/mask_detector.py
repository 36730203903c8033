"""A detector built from a function that returns the mask of a frame's defective pixels."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from linesim.detection.base import CoverageTracker, DetectionResult
from linesim.detection.blobs import Blob
from linesim.detection.columns import ColumnMap
from linesim.detection.crops import create_defect
from linesim.detection.frame_history import FrameHistory
from linesim.domain.records import CROP_MARGIN_PX, Box, Floats, Frame, GapCause, Mask, Pixels, View

_MAX_COMPONENT_LINES = 2048  # a longer component is split into defects of about this length
_FLOOD_COMPONENT_COUNT = 1000


class MaskDetector:
    """A `Detector` that reports each connected component of `compute_mask(pixels)` as a defect.

    A component that reaches the end of a frame stays pending and continues in the next frame.
    The mask may be numeric, with 0 for clean web. A defect's score is its highest value, so 1 for a
    Boolean mask.
    """

    def __init__(self, compute_mask: Callable[[Pixels], Mask | Floats]) -> None:
        self.view: View | None = None
        self._compute_mask = compute_mask
        self._coverage = CoverageTracker()
        self._history: FrameHistory | None = None
        self._mask: np.ndarray = np.zeros((0, 0), bool)
        self._mask_top = 0
        """The mask values that are not reported yet, and the scan line at which they begin."""

    def feed(self, frame: Frame) -> DetectionResult:
        exposure = frame.exposure
        if (
            self._history is None
            or exposure.new_piece
            or exposure.first_line != self._mask_top + len(self._mask)
            or frame.view_px != self._mask.shape[1]
        ):
            self._end_sequence(exposure.first_line, exposure.gap_cause)
            self._history = FrameHistory(ColumnMap.from_frame(frame))
            self._mask, self._mask_top = np.zeros((0, frame.view_px), bool), exposure.first_line
            self.view = View(frame.view_px, 0, frame.view_px)
        if len(frame.pixels):
            self._history.append(frame)
            pixels = self._history.columns.read_columns(frame.pixels, 0, frame.view_px)
            self._mask = np.concatenate([self._mask, self._compute_mask(pixels)])
        self._report_components(self._history, flush=exposure.stopped)
        self._history.retain_from(self._mask_top)
        return self._coverage.take_result()

    def finish(self, end_line: int = 0, gap_cause: GapCause = GapCause.LOST) -> DetectionResult:
        self._end_sequence(end_line, gap_cause)
        return self._coverage.take_result()

    def _end_sequence(self, end_line: int, gap_cause: GapCause) -> None:
        """Report all pending components, then a gap up to `end_line`."""
        if self._history:
            self._report_components(self._history, flush=True)
        self._history = None
        self._coverage.mark_range(end_line, gap_cause)

    def _report_components(self, history: FrameHistory, flush: bool) -> None:
        """Report the components whose crops are complete, or with `flush` all of them."""
        values, mask_box = self._mask, Box(0, self._mask_top, *self._mask.shape[::-1])
        mask = values.astype(bool, copy=False)
        completed_line, gap_cause = mask_box.bottom, None
        if (bounds := Blob.from_mask(mask, mask_box).box).area:
            region = bounds.expand(CROP_MARGIN_PX).intersect(mask_box)
            label_count, labels, stats, _ = cv2.connectedComponentsWithStats(
                mask[region.to_slices(mask_box)].astype(np.uint8)
            )
            if label_count > _FLOOD_COMPONENT_COUNT:
                values[:], gap_cause, label_count = 0, GapCause.FLOOD, 0
            for label in range(1, label_count):
                box = Box(*stats[label, :4].tolist()).translate(region.x, region.y)
                window = box.expand(CROP_MARGIN_PX).intersect(mask_box)
                if (
                    flush
                    or box.bottom + CROP_MARGIN_PX <= mask_box.bottom
                    or box.height > _MAX_COMPONENT_LINES
                ):
                    component = labels[window.to_slices(region)] == label
                    blob, pixels = Blob.from_mask(component, window), history.read_window(window)
                    score = float(blob.select_values(values, mask_box).max())
                    defect = create_defect(
                        history, blob, pixels, window, score=score if math.isfinite(score) else None
                    )
                    self._coverage.add_defects([defect])
                    values[window.to_slices(mask_box)][component] = 0
                else:
                    completed_line = min(completed_line, box.y)
        self._coverage.mark_range(completed_line, gap_cause)
        top = max(completed_line - CROP_MARGIN_PX, self._mask_top)
        self._mask, self._mask_top = values[top - self._mask_top :], top
