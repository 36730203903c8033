"""The built-in detector, which needs no training.

Each lane that the monitor finds is inspected on its own. A piece that is too small for a background
estimate, such as 200×200 px, is segmented as a whole.
"""

import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.crops import ContextCropQueue, create_defect
from linesim.detection.matched_filter.image_segmentation import compute_segmentation
from linesim.detection.matched_filter.lanes import LaneInspector
from linesim.detection.matched_filter.segmentation import group_components
from linesim.detection.monitored_detector import MonitoredDetector
from linesim.detection.monitoring.sections import Section
from linesim.detection.monitoring.segments import WIDE_PX
from linesim.domain.records import Box, View


class MatchedFilterDetector(MonitoredDetector):
    MAX_SMALL_PIECE = Box(0, 0, 512, 512)

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self._lanes: list[LaneInspector] = []

    def _inspect_small_piece(self, piece: Box, view: View) -> bool:
        if piece.width - (view.right_px - view.left_px) >= WIDE_PX:
            return False
        history, settings = self._history, self._settings
        pixels = history.read_window(piece)
        segmentation = compute_segmentation(pixels, settings)
        defects = [
            create_defect(
                history,
                blob,
                pixels,
                piece,
                boundary_lines=(piece.y, piece.bottom),
                score=segmentation.measure_peak_sigma(blob, piece),
            )
            for blob in group_components(segmentation.mask, piece)
            if np.count_nonzero(blob.mask) >= settings.min_area_px
        ]
        context_crops = ContextCropQueue(history, settings.crop_px)
        context_crops.add_defects(defects, piece)
        self._add_results(context_crops.release_defects(piece.bottom, flush=True), [])
        self.view = View(piece.width, 0, piece.width)
        return True

    def _add_section(self, section: Section) -> None:
        if section.is_new_layout:
            self._finish_sections()
            self._lanes = [
                LaneInspector(self._history, section, index, self._settings)
                for index in range(len(section.lanes))
            ]
        else:
            for lane in self._lanes:
                lane.add_section(section)

    def _inspect_sections(self, flush: bool) -> int:
        end_line = self._monitor.checked_line
        for lane in self._lanes:
            self._add_results(*lane.inspect_sections(flush))
            end_line = min(end_line, lane.completed_line)
        return end_line

    def _flush_defects(self) -> None:
        for lane in self._lanes:
            self._add_results(lane.flush_defects(), [])

    def _finish_sections(self) -> None:
        for lane in self._lanes:
            self._add_results(*lane.finish())
        self._lanes = []
