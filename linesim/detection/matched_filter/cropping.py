"""Converts regions to defect records: reads the window, segments it, and links multipart defects.

A long defect is reported in parts. After each part, its *continuation box* is where the next part
must have a pixel in order to become a revision of the same defect.
"""

import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.blobs import Blob, merge_blobs
from linesim.detection.crops import create_defect, create_revision
from linesim.detection.matched_filter.filters import PIXEL
from linesim.detection.matched_filter.fragments import merge_fragments
from linesim.detection.matched_filter.regions import Region
from linesim.detection.matched_filter.residuals import ResidualReader
from linesim.detection.matched_filter.segmentation import segment_window
from linesim.detection.matched_filter.streaks import MIN_STREAK_LINES, STREAK_ASPECT, split_streaks
from linesim.detection.matched_filter.thresholding import measure_peak_sigma
from linesim.detection.matched_filter.tiles import CELL_PX
from linesim.domain.records import Box, Defect, Floats, Mask

WINDOW_MARGIN_PX = 24
"""The window extends this far beyond a region's hits."""
_CONTINUATION_MARGIN_PX = 16
_STRIP_AREA_PX = 2**20
_MAX_STREAK_GAP_LINES = 4000
_HIT_TOLERANCE_PX = 6  # the maximum distance between a filter's peak and the cell of its hit


class DefectExtractor:
    """Extracts the defects of one contiguous range of web, which begins at `first_line`."""

    def __init__(
        self, residuals: ResidualReader, settings: DetectorSettings, first_line: int
    ) -> None:
        self._residuals, self._history = residuals, residuals.reader.history
        self._settings, self._first_line = settings, first_line
        self._reported: list[Blob] = []
        self._continuations: list[tuple[Box, Defect]] = []

    def extract_defects(self, region: Region, readable: Box, is_final: bool) -> list[Defect]:
        """Return the defects in `region`, reading pixels only within `readable`.

        `is_final` means that no scan line follows `readable`. To bound memory, a large region is
        processed in vertical strips, and a defect that crosses strips has a part in each.
        """
        box, defects = region.box, []
        if box.area <= 4 * _STRIP_AREA_PX:
            return self._extract_strip(region, readable, is_final)
        width = CELL_PX * max(_STRIP_AREA_PX // box.height // CELL_PX, 1)
        for x in range(box.x, box.right, width):
            strip = box.intersect(box._replace(x=x, width=width))
            defects += self._extract_strip(Region(strip, region.is_partial), readable, is_final)
        return defects

    def discard_before(self, line: int) -> None:
        """Drop the reported blobs and continuation boxes that end at or before `line`."""
        self._reported = [blob for blob in self._reported if blob.box.bottom > line]
        self._continuations = [entry for entry in self._continuations if entry[0].bottom > line]

    def _extract_strip(self, region: Region, readable: Box, is_final: bool) -> list[Defect]:
        hits = region.box.translate(0, self._first_line)
        window = self._residuals.clip_window(hits.expand(WINDOW_MARGIN_PX).intersect(readable))
        inner = hits.expand(_HIT_TOLERANCE_PX)
        if not (flagged := inner.intersect(window)).area:
            return []
        pixels = self._history.read_window(window)
        residual = self._residuals.compute_residual(pixels, window)
        noise = self._residuals.compute_min_noise(flagged)
        nearby = [entry for entry in self._continuations if entry[0].overlaps(window)]
        streak_boxes = [box for box, previous in nearby if _is_streak(previous)]
        blobs = self._find_blobs(residual, noise, window, flagged, streak_boxes, region.is_partial)
        # A defect may continue past a split, or past the window where it is too faint for a hit.
        if region.is_partial:
            bottom = hits.bottom - _CONTINUATION_MARGIN_PX
            inner = Box.from_edges(inner.x, inner.y, inner.right, bottom)
        defects, boundaries = [], (readable.y, readable.bottom if is_final else readable.y)
        web_left_px = self._residuals.reader.get_section(flagged.y).view.left_px
        pairs = self._match_continuations(blobs) if nearby else [(blob, None) for blob in blobs]
        scores = _score_blobs([blob for blob, _ in pairs], residual, noise, window)
        for (blob, previous), score in zip(pairs, scores, strict=True):
            self._reported.append(blob)
            part = create_defect(
                self._history, blob, pixels, window, web_left_px, boundaries, score
            )
            defect = create_revision(previous, part) if previous else part
            if defect.area_px >= self._settings.min_area_px:
                defects.append(defect)
                if box := _find_streak_continuation(defect.box) or _find_continuation(blob, inner):
                    self._continuations.append((box, defect))
        return defects

    def _match_continuations(self, blobs: list[Blob]) -> list[tuple[Blob, Defect | None]]:
        """Pair each blob with the defect that it continues. Blobs that share one are merged."""
        pairs: list[tuple[Blob, Defect | None]] = []
        candidates, self._continuations = self._continuations, []
        for box, previous in sorted(candidates, key=lambda entry: -entry[1].box.height):
            matches = [blob for blob in blobs if blob.has_pixel_in(box)]
            if len(matches) > 1 and _is_streak(previous):
                # Only the most elongated blob continues a streak. The others are defects on it.
                matches = [max(matches, key=_compute_elongation)]
            if matches:
                pairs.append((merge_blobs(matches), previous))
                blobs = [blob for blob in blobs if all(blob is not match for match in matches)]
            else:
                self._continuations.append((box, previous))
        return pairs + [(blob, None) for blob in blobs]

    def _build_reported_mask(self, window: Box) -> Mask | None:
        """Return the reported pixels in `window`, if any. Windows overlap, but defects must not."""
        mask, left, right = None, window.x, window.right
        for blob in self._reported:
            x, _, width, _ = blob.box
            if left - width < x < right and blob.box.overlaps(window):
                mask = np.zeros((window.height, window.width), bool) if mask is None else mask
                blob.draw_into(mask, window)
        return mask

    def _find_blobs(
        self,
        residual: Floats,
        noise: Floats,
        window: Box,
        flagged: Box,
        streak_boxes: list[Box],
        is_partial: bool,
    ) -> list[Blob]:
        """Return one blob for each unreported defect in `window` that has a pixel in `flagged`.

        `streak_boxes` are where known streaks enter `window`. The pixels that were already reported
        are zeroed in `residual`.
        """
        if (reported := self._build_reported_mask(window)) is not None:
            residual[reported] = 0
        threshold_sigma = self._settings.threshold_sigma
        blobs = segment_window(residual, window, noise, threshold_sigma, flagged)
        if reported is not None:
            unreported = (
                Blob.from_mask(mask & ~reported[box.to_slices(window)], box) for box, mask in blobs
            )
            blobs = [blob for blob in unreported if blob.box.area]
        if len(blobs) < 2 and not is_partial and not streak_boxes:
            return blobs
        contrast = np.abs(residual)
        streaks, blobs = split_streaks(blobs, contrast, window, streak_boxes, is_partial)
        return streaks + merge_fragments(blobs, contrast, window, threshold_sigma * noise[PIXEL])


def _score_blobs(blobs: list[Blob], residual: Floats, noise: Floats, window: Box) -> list[float]:
    """Return each blob's peak in sigmas, with the other blobs removed from `residual` in place."""
    boxes = [blob.box.translate(-window.x, -window.y) for blob in blobs]
    if len(blobs) == 1:
        return [round(measure_peak_sigma(residual, noise, boxes[0]), 2)]
    regions = [residual[blob.box.to_slices(window)] for blob in blobs]
    values = [region[blob.mask] for region, blob in zip(regions, blobs, strict=True)]
    for region, blob in zip(regions, blobs, strict=True):
        region[blob.mask] = 0
    scores = []
    for region, blob, box, blob_values in zip(regions, blobs, boxes, values, strict=True):
        region[blob.mask] = blob_values
        scores.append(round(measure_peak_sigma(residual, noise, box), 2))
        region[blob.mask] = 0
    return scores


def _find_streak_continuation(box: Box) -> Box | None:
    """Return the continuation box of a defect that is elongated along the web, else None.

    Such a defect may fade and reappear, so the box allows a gap proportional to its length.
    """
    if box.height < STREAK_ASPECT * box.width:
        return None
    margin = _CONTINUATION_MARGIN_PX
    gap_lines = min(max(box.height // 2, 3 * margin), _MAX_STREAK_GAP_LINES)
    return Box(box.x, box.bottom - margin, box.width, margin + gap_lines)


def _find_continuation(blob: Blob, inner: Box) -> Box | None:
    """Return a continuation box around the pixels of `blob` outside `inner`, if there are any."""
    if inner.contains(blob.box):
        return None
    outside = blob.mask.copy()
    outside[blob.box.intersect(inner).to_slices(blob.box)] = False
    return Blob.from_mask(outside, blob.box).box.expand(_CONTINUATION_MARGIN_PX)


def _is_streak(defect: Defect) -> bool:
    return defect.box.height >= max(MIN_STREAK_LINES, STREAK_ASPECT * defect.box.width)


def _compute_elongation(blob: Blob) -> float:
    """Return the number of occupied rows per occupied column."""
    return np.count_nonzero(blob.mask.any(axis=1)) / np.count_nonzero(blob.mask.any(axis=0))
