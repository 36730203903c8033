"""An image and its defects, independent of the annotation format."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from linesim.domain.records import Box, Mask


@dataclass(frozen=True, slots=True)
class Annotation:
    """A defect, in the coordinates of the decoded image."""

    box: Box
    label: str | None = None
    mask: Mask | None = None
    """Covers `box`. None if only the box is known."""
    score: float | None = None
    """The detector's score, for writing detections. The readers do not set it."""

    def transpose(self) -> Annotation:
        mask = None if self.mask is None else np.ascontiguousarray(self.mask.T)
        return replace(self, box=self.box.transpose(), mask=mask)


@dataclass(frozen=True, slots=True)
class AnnotatedImage:
    path: Path
    box: Box
    """The extent of the decoded image."""
    defects: tuple[Annotation, ...] = ()
    """Empty if the image is clean."""
    ignored: tuple[Annotation, ...] = ()
    """Regions that count neither as defective nor as clean."""
    has_mask_file: bool = False

    def transpose(self) -> AnnotatedImage:
        """Return the annotations of the transposed image."""
        return replace(
            self,
            box=self.box.transpose(),
            defects=tuple(defect.transpose() for defect in self.defects),
            ignored=tuple(region.transpose() for region in self.ignored),
        )

    def draw_mask(self, annotations: tuple[Annotation, ...]) -> Mask:
        """Return the union of `annotations` in the shape of the image. Boxes are filled."""
        return draw_annotations(annotations, self.box)

    def draw_known_mask(self) -> Mask | None:
        """Return the union of the defects' masks, or None if the annotations give no pixels."""
        masked = tuple(defect for defect in self.defects if defect.mask is not None)
        return self.draw_mask(masked) if masked or self.has_mask_file else None


def draw_annotations(annotations: tuple[Annotation, ...], window: Box) -> Mask:
    """Return the union of `annotations` within `window`. Boxes are filled."""
    mask = np.zeros((window.height, window.width), bool)
    for annotation in annotations:
        if (overlap := annotation.box.intersect(window)).area:
            mask[overlap.to_slices(window)] |= (
                True
                if annotation.mask is None
                else annotation.mask[overlap.to_slices(annotation.box)]
            )
    return mask


def crop_to_annotation(mask: Mask, window: Box) -> Annotation:
    """Return the set pixels of `mask`, which covers `window`. The box is empty if it has none."""
    box = Box(*cv2.boundingRect(mask.astype(np.uint8))).translate(window.x, window.y)
    return Annotation(box, mask=mask[box.to_slices(window)].copy())
