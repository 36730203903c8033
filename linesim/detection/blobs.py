"""Masks cropped to their bounding boxes, because one window may contain thousands of them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from linesim.domain.records import Box, Mask


class Blob(NamedTuple):
    """A set of pixels, which need not be connected."""

    box: Box
    """The tight bounding box."""
    mask: Mask
    """Covers `box`."""

    @staticmethod
    def from_mask(mask: Mask, mask_box: Box) -> Blob:
        """Crop `mask`, which covers `mask_box`, to a view. An empty mask yields an empty box."""
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        box = Box(mask_box.x + x, mask_box.y + y, width, height)
        return Blob(box, mask[y : y + height, x : x + width])

    def draw_into(self, mask: Mask, mask_box: Box) -> None:
        """Set the blob's pixels in `mask`, which covers `mask_box`."""
        if (overlap := self.box.intersect(mask_box)).area:
            mask[overlap.to_slices(mask_box)] |= self.mask[overlap.to_slices(self.box)]

    def has_pixel_in(self, box: Box) -> bool:
        if box.contains(self.box):
            return self.box.area > 0
        overlap = self.box.intersect(box)
        return overlap.area > 0 and bool(self.mask[overlap.to_slices(self.box)].any())

    def select_values(self, values: np.ndarray, values_box: Box) -> np.ndarray:
        """Return the elements of `values` at the blob's pixels. `values` covers `values_box`."""
        return np.asarray(values[self.box.to_slices(values_box)][self.mask])


def merge_blobs(blobs: Sequence[Blob]) -> Blob:
    if len(blobs) == 1:
        return blobs[0]
    box = functools.reduce(Box.union, (blob.box for blob in blobs))
    mask = np.zeros((box.height, box.width), bool)
    for blob in blobs:
        blob.draw_into(mask, box)
    return Blob(box, mask)
