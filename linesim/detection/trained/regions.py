"""Converts rows of logits to defects, so that frame boundaries have no effect.

A *region* is a connected set of cells whose logits are nearly at the threshold. It is a defect if
one of them reaches it. A long region is split at fixed rows and reported in parts.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.crops import ContextCropQueue, create_defect, create_revision
from linesim.detection.frame_history import FrameHistory
from linesim.detection.trained.features import CELL_PX
from linesim.detection.trained.masks import refine_blob, upsample_region
from linesim.domain.records import CROP_MARGIN_PX, Box, Defect, Floats

EXCLUDED_LOGIT = -50
_HYSTERESIS = 2  # how far a region's logits may be below the threshold
_PART_ROWS = 128
_MIN_PART_ROWS = _PART_ROWS // 2


class RegionExtractor:
    """For one sequence, which begins with the scan line and has the columns of `web`."""

    def __init__(
        self,
        history: FrameHistory,
        web: Box,
        settings: DetectorSettings,
        get_web_left_px: Callable[[int], int],
    ) -> None:
        """`get_web_left_px` returns the web's left edge on a scan line."""
        self._history, self._web, self._get_web_left_px = history, web, get_web_left_px
        self._min_area_px = settings.min_area_px
        self._threshold = math.log(settings.threshold_score / (1 - settings.threshold_score))
        self._floor = self._threshold - _HYSTERESIS
        self._logits = np.empty((0, -(-web.width // CELL_PX)), np.float32)
        """The rows of the open regions, and one row before them."""
        self._first_row = 0
        self._context_crops = ContextCropQueue(history, settings.crop_px)
        self._split_defects: list[tuple[Box, Defect]] = []
        """For each defect that may continue: the cells of its last part, and its last revision."""

    @property
    def completed_line(self) -> int:
        """No unreported defect or its crop begins before this scan line."""
        line = self._web.y + max(CELL_PX * self._first_row - CROP_MARGIN_PX, 0)
        return line if (top := self._context_crops.top_line) is None else min(line, top)

    def add_logits(self, logits: Floats, end_line: int, is_final: bool) -> list[Defect]:
        """Return the completed defects. The scan lines before `end_line` can be read."""
        self._web = self._web._replace(height=end_line - self._web.y)
        end_row = self._first_row + len(self._logits)
        defects = []
        for split in range(
            _PART_ROWS - end_row % _PART_ROWS, len(logits) + 1 - is_final, _PART_ROWS
        ):
            self._append_rows(logits[self._first_row + len(self._logits) - end_row : split])
            defects += self._extract_defects(_MIN_PART_ROWS)
        self._append_rows(logits[self._first_row + len(self._logits) - end_row :])
        defects += self._extract_defects(0 if is_final else math.inf, is_final)
        return self._enlarge_crops(defects, is_final)

    def flush_defects(self) -> list[Defect]:
        """Return the open regions' defects when the web stops. Later parts may extend them."""
        return self._enlarge_crops(self._extract_defects(0), flush=True)

    def _append_rows(self, logits: Floats) -> None:
        self._logits = np.concatenate([self._logits, logits[:, : self._logits.shape[1]]])

    def _enlarge_crops(self, defects: list[Defect], flush: bool) -> list[Defect]:
        if not self._context_crops.min_side_px:
            return defects
        self._context_crops.add_defects(defects, self._web)
        return self._context_crops.release_defects(self._web.bottom, flush)

    def _extract_defects(self, split_rows: float, is_final: bool = False) -> list[Defect]:
        """Remove the closed regions, and the open ones that have `split_rows` or more."""
        logits, defects = self._logits, []
        top, grid = len(logits), Box(0, 0, *logits.shape[::-1])
        if logits.size and logits.max() > (self._threshold if is_final else self._floor):
            is_above = (logits > self._floor).view(np.uint8)
            bounds = Box(*cv2.boundingRect(is_above)).expand(1).intersect(grid)
            values = logits[(slices := bounds.to_slices(grid))]
            _, labels, stats, _ = cv2.connectedComponentsWithStats(is_above[slices])
            tops, heights = bounds.y + stats[:, cv2.CC_STAT_TOP], stats[:, cv2.CC_STAT_HEIGHT]
            is_due = (tops + heights < len(logits)) | (heights >= split_rows)
            for label in sorted(set(labels[values > self._threshold].tolist())):
                if is_due[label]:
                    cells = Box(*stats[label, :4].tolist()).translate(bounds.x, bounds.y)
                    context = cells.expand(1).intersect(grid)
                    other_labels = labels[context.to_slices(bounds)]
                    is_other = (other_labels != label) & (other_labels != 0)
                    region = np.where(is_other, self._floor - 1, logits[context.to_slices(grid)])
                    if defect := self._create_defect(region, context, is_final):
                        defects.append(self._link_parts(cells, defect))
            if is_final:
                return defects
            is_due[0] = False  # the background
            values[is_due.take(np.asarray(labels, np.int32))] = self._floor - 1
            top = int(tops[1:][~is_due[1:]].min(initial=top))
        self._first_row += (discarded := max(top - 1, 0))
        self._logits = logits[discarded:]
        return defects

    def _create_defect(self, logits: Floats, context: Box, is_final: bool) -> Defect | None:
        """Return the defect of one region in `logits`, which cover the cells `context`."""
        x, y, width, height = (CELL_PX * value for value in context.translate(0, self._first_row))
        context_px = Box(x, y, width, height).translate(self._web.x, self._web.y)
        blob = upsample_region(logits, context_px, context_px.intersect(self._web), self._floor)
        if not blob.box.area:  # the region lies in the padding of a partial cell
            return None
        window = blob.box.expand(CROP_MARGIN_PX).intersect(self._web)
        pixels = self._history.read_window(window)
        if np.count_nonzero((blob := refine_blob(blob, pixels, window)).mask) < self._min_area_px:
            return None
        return create_defect(
            self._history,
            blob,
            pixels,
            window,
            self._get_web_left_px(blob.box.y),
            boundary_lines=(self._web.y, self._web.bottom) if is_final else (self._web.y,),
            score=1 / (1 + math.exp(-logits.max())),
        )

    def _link_parts(self, cells: Box, defect: Defect) -> Defect:
        """Return `defect` as the next revision of the split defect that it continues, if any."""
        cells = cells.translate(0, self._first_row)
        for index, (previous_cells, previous) in enumerate(self._split_defects):
            if previous_cells.bottom == cells.y and previous_cells.expand(1).intersect(cells).area:
                del self._split_defects[index]
                defect = create_revision(previous, defect)
                break
        if cells.bottom == self._first_row + len(self._logits):
            recent = [part for part in self._split_defects if part[0].bottom >= self._first_row]
            self._split_defects = [*recent, (cells, defect)]
        return defect
