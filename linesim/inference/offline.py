"""Detects and classifies defects in image files."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from linesim.acquisition.inspection import inspect_source, merge_revisions
from linesim.acquisition.replay import ImageReplay
from linesim.classification.model import Model
from linesim.config.settings import Settings
from linesim.domain.records import Box, Defect, Mask, measure_defect
from linesim.errors import InputError
from linesim.images.annotations.records import AnnotatedImage, Annotation, draw_annotations
from linesim.images.files import format_path, read_image_size
from linesim.images.masks import trace_boundary
from linesim.inference.class_names import find_class_error
from linesim.inference.coverage import CoverageRecord, build_coverage_record
from linesim.inference.model_setup import adapt_crop_size
from linesim.inference.tagging import classify_defects, describe_defects


class Detection:
    """The defects, gaps and alarms that the line would archive for the image at `path` alone.

    Defects of `classifier.ignore_classes` are omitted. `line.recipe` applies.
    """

    def __init__(
        self,
        path: str | Path,
        settings: Settings,
        model: Model | None = None,
        *,
        source: ImageReplay | None = None,
    ) -> None:
        """Detections that share a `source`, the replay of `path`, decode the file only once."""
        settings = settings.apply_recipe(settings.line.recipe or None)
        classifier = settings.classifier
        if model and (
            message := find_class_error(model.classes, ignore_classes=classifier.ignore_classes)
        ):
            raise InputError(message)
        self._path = Path(path)
        self._pixel_mm = settings.camera.pixel_mm
        self._shape = read_image_size(self._path)
        settings = adapt_crop_size(settings, model)
        self._is_transposed = settings.source.is_transposed
        source = source or ImageReplay([self._path], settings)
        result = inspect_source(source, settings, source.line_count)
        self.gaps = [line_range for line_range in result.line_ranges if line_range.gap_cause]
        self.alarms = result.alarms
        self._line_count = max((item.end_line for item in result.line_ranges), default=0)
        defects = merge_revisions(result.defects)
        if model:
            defects = classify_defects(describe_defects(defects, model.describer), model)
        self.defects = [defect for defect in defects if not classifier.is_ignored(defect.tag.label)]
        self.ignored_count = len(defects) - len(self.defects)
        defect_ids = {defect.id for defect in self.defects}
        self._revisions = [revision for revision in result.defects if revision.id in defect_ids]

    def records(self) -> list[dict[str, object]]:
        """Return one record per defect, as `linesim detect --json` prints it."""
        return [
            {
                "id": f"{self._path.stem}-{defect.id}",
                "image": format_path(self._path),
                "class": defect.tag.label,
                "confidence": defect.tag.confidence,
                "score": defect.score,
                "box_px": list(self._to_image_box(defect.box)),
                **measure_defect(defect.box, defect.area_px, defect.web_left_px, self._pixel_mm),
                "truncated": defect.truncated,
                "boundary_px": (
                    trace_boundary(self._to_image_mask(defect))
                    + self._to_image_box(defect.crop_box)[:2]
                ).tolist(),
            }
            for defect in self.defects
        ]

    def build_coverage_record(self) -> CoverageRecord:
        """Return the gaps and alarms, as `linesim detect --json --coverage` prints them."""
        return build_coverage_record(
            format_path(self._path), self._line_count, self.gaps, self.alarms
        )

    def mask(self) -> Mask:
        """Return the union of all defect masks, in the shape of the image."""
        crops = tuple(map(self._to_crop_annotation, self._revisions))
        return draw_annotations(crops, Box(0, 0, *self._shape[::-1]))

    def build_annotated_image(self) -> AnnotatedImage:
        """Return the defects as annotations, each with the masks of all of its revisions."""
        crops = defaultdict(list)
        for revision in self._revisions:
            crops[revision.id].append(self._to_crop_annotation(revision))
        annotations = []
        for defect in self.defects:
            box = self._to_image_box(defect.box)
            mask = draw_annotations(tuple(crops[defect.id]), box)
            annotations.append(Annotation(box, defect.tag.label, mask, defect.score))
        return AnnotatedImage(self._path, Box(0, 0, *self._shape[::-1]), tuple(annotations))

    def _to_crop_annotation(self, defect: Defect) -> Annotation:
        return Annotation(self._to_image_box(defect.crop_box), mask=self._to_image_mask(defect))

    def _to_image_box(self, web_box: Box) -> Box:
        return web_box.transpose() if self._is_transposed else web_box

    def _to_image_mask(self, defect: Defect) -> Mask:
        mask = _upsample_mask(defect)
        return np.ascontiguousarray(mask.T) if self._is_transposed else mask


def _upsample_mask(defect: Defect) -> Mask:
    """Return the mask at the size of `defect.crop_box`. Large crops are stored downsampled."""
    size = defect.crop_box.width, defect.crop_box.height
    return cv2.resize(defect.sample.mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
