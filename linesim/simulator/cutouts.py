"""Real defects, cut out of a user's labeled images so that they can be planted on any web."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from linesim.domain.records import UNCLASSIFIED, Box, Floats, Mask, Pixels
from linesim.errors import InputError
from linesim.images.annotated import read_annotated_images
from linesim.images.components import count_components
from linesim.images.crops import read_crop_metadata
from linesim.images.files import read_image
from linesim.images.labels import infer_labels, is_clean_class
from linesim.simulator.canvas import DefectKind, DefectTemplate

MAX_TOTAL_PX = 50_000_000
"""The limit on the total area of all cutouts, which take 3 bytes per pixel."""

_FEATHER_PX = 5
_MARGIN_PX = _FEATHER_PX + 2  # includes a border for the lens blur
_CONTEXT_PX = 24  # the border around a defect from which its background is estimated
_BACKGROUND_WINDOWS_PX = 129, 49, 17
_MAX_COMPONENTS = 12  # a box with more connected components contains a texture
_MAX_NARROW_BOX_PX = 48  # a box this narrow may fit tightly around a scratch
_MERGE_KERNEL = np.ones((9, 9), np.uint8)  # joins components into one defect, as the detector does


class Cutout(NamedTuple):
    """One defect, with a margin in which it fades to clean web."""

    light: Floats
    """The light relative to the surrounding clean web."""
    mask: Mask

    @property
    def length_px(self) -> int:
        return int(max(self.mask.shape)) - 2 * _MARGIN_PX

    def flip_randomly(self, rng: np.random.Generator) -> Cutout:
        """Return a randomly flipped copy. It is never rotated, because MD and CD differ."""
        row_step, column_step = rng.choice([-1, 1], 2)
        return Cutout(
            self.light[::row_step, ::column_step].astype(np.float32, order="C"),
            self.mask[::row_step, ::column_step].copy(),
        )


def load_cutout_kinds(directory: Path, pixel_mm: float) -> dict[str, DefectKind]:
    """Return one defect kind per class in `directory`.

    Only crops that record their pixel pitch are rescaled to `pixel_mm`.
    """
    cutouts, total_px = defaultdict(list), 0
    for label, cutout in _read_labeled_cutouts(directory, pixel_mm):
        cutouts[label].append(cutout)
        if (total_px := total_px + cutout.mask.size) > MAX_TOTAL_PX:
            raise InputError(
                f"the defects in {directory} exceed the limit of {MAX_TOTAL_PX:,} px; "
                "use fewer images"
            )
    if not cutouts:
        raise InputError(f"the masks and boxes in {directory} mark no defect; use other images")
    kinds = {}
    for label, group in sorted(cutouts.items()):
        group.sort(key=lambda cutout: cutout.length_px)
        # With equal bounds, `draw_template` always receives the maximum length that fits the web.
        max_length_mm = group[-1].length_px * pixel_mm
        kinds[label] = DefectKind(partial(_draw_cutout, label, group), max_length_mm, max_length_mm)
    return kinds


def extract_cutouts(pixels: Pixels, mask: Mask) -> Iterator[Cutout]:
    """Return a cutout of `pixels` for each separate defect in `mask`."""
    return (cutout for _, cutout in _extract_by_mask(pixels, mask))


def _draw_cutout(
    label: str, cutouts: list[Cutout], rng: np.random.Generator, max_length_px: float
) -> DefectTemplate:
    """Return a random cutout of at most `max_length_px`. `cutouts` is sorted by length."""
    candidate_count = bisect.bisect(
        cutouts, max_length_px + 0.5, key=lambda cutout: cutout.length_px
    )
    if not candidate_count:
        raise InputError(
            f"every {label} in defects.images is longer than {max_length_px:.0f} px; raise "
            "defects.max_size_mm, widen the web, or exclude it with defects.kinds"
        )
    light, mask = cutouts[rng.integers(candidate_count)].flip_randomly(rng)
    return DefectTemplate(transmission=light, opening=None, mask=mask)


def _read_labeled_cutouts(directory: Path, pixel_mm: float) -> Iterator[tuple[str, Cutout]]:
    """Yield the label and cutout of each defect in `directory`.

    The label is that of the defect's box if the boxes have several labels, else that of its image.
    """
    images = read_annotated_images(directory)
    names = {defect.label for image in images for defect in image.defects if defect.label}
    for image, label in zip(images, infer_labels(images, directory), strict=True):
        path, mask = image.path, image.draw_known_mask()
        if mask is None and not image.defects and label and not is_clean_class(label):
            raise InputError(
                f"{path} has no mask or other annotation; add one, or remove the image"
            )
        if not image.defects:
            continue
        pixels, metadata = read_image(path), read_crop_metadata(path)
        boxes = [defect.box for defect in image.defects if defect.mask is None]
        located_cutouts = itertools.chain(
            () if mask is None else _extract_by_mask(pixels, mask), _extract_by_boxes(pixels, boxes)
        )
        for defect_box, cutout in located_cutouts:
            overlaps = [
                (_compute_iou(defect.box, defect_box), defect.label or "")
                for defect in image.defects
                if len(names) > 1 and (label in names or not all(map(str.isdigit, names)))
            ]
            iou, name = max(overlaps, default=(0, ""))
            if metadata and metadata[0] != pixel_mm:
                cutout = _rescale_cutout(cutout, metadata[0] / pixel_mm, path)
            yield (iou and name) or label or UNCLASSIFIED, cutout


def _compute_iou(first: Box, second: Box) -> float:
    return first.intersect(second).area / first.union(second).area


def _extract_by_mask(pixels: Pixels, mask: Mask) -> Iterator[tuple[Box, Cutout]]:
    merged = cv2.dilate(mask.astype(np.uint8), _MERGE_KERNEL)
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats(merged)
    image_box = Box(0, 0, *pixels.shape[::-1])
    for label in range(1, label_count):
        defect_box = Box(*stats[label, :4].tolist())
        window = defect_box.expand(_CONTEXT_PX).intersect(image_box).to_slices(image_box)
        light = _divide_by_background(pixels[window], merged[window] == 0, mask[window])
        yield defect_box, _feather_edges(light, mask[window] & (labels[window] == label))


def _extract_by_boxes(pixels: Pixels, boxes: list[Box]) -> Iterator[tuple[Box, Cutout]]:
    """Yield each box with its defect, segmented by Otsu's threshold on the absolute contrast."""
    image_box, annotated = Box(0, 0, *pixels.shape[::-1]), np.zeros(pixels.shape, bool)
    for box in boxes:
        annotated[box.to_slices(image_box)] = True
    for box in boxes:
        window = box.expand(_CONTEXT_PX).intersect(image_box)
        window_slices, box_slices = window.to_slices(image_box), box.to_slices(window)
        light = _divide_by_background(
            pixels[window_slices], ~annotated[window_slices], annotated[window_slices]
        )
        contrast = np.abs(cv2.GaussianBlur(light - 1, (0, 0), 1.5))
        levels = (contrast[box_slices] * (255 / (contrast[box_slices].max() + 1e-6))).astype(
            np.uint8
        )
        threshold, _ = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)
        mask = np.zeros(light.shape, bool)
        mask[box_slices] = levels >= min(threshold + 1, levels.max())
        touches_corner = mask[box_slices][[0, 0, -1, -1], [0, -1, 0, -1]].any()
        is_wide = min(box.width, box.height) > _MAX_NARROW_BOX_PX and mask[box_slices].mean() > 0.2
        if count_components(mask) > _MAX_COMPONENTS or (touches_corner and is_wide):
            light, mask = _fade_to_ellipse(light, box.translate(-window.x, -window.y))
        yield box, _feather_edges(light, mask)


def _fade_to_ellipse(light: Floats, box: Box) -> tuple[Floats, Mask]:
    """Fade a defect that fills `box`, such as crazing, to an ellipse that hides the corners."""
    y, x = np.indices(light.shape, np.float32) + 0.5
    radius = np.hypot(2 * (x - box.x) / box.width - 1, 2 * (y - box.y) / box.height - 1)
    return 1 + (light - 1) * np.clip(2.5 * (1.1 - radius), 0, 1), radius < 0.95


def _divide_by_background(pixels: Pixels, clean: Mask, annotated: Mask) -> Floats:
    """Return `pixels` divided by the local mean of the `clean` pixels.

    Where a window contains few clean pixels, the mean of the next larger window dominates.
    """
    image = pixels.astype(np.float32)
    if not clean.any():
        clean = annotated if annotated.all() else ~annotated
    weight = clean.astype(np.float32)
    background = np.full_like(image, image[clean].mean())
    for window_px in _BACKGROUND_WINDOWS_PX:
        weighted_sum, weight_sum = (
            cv2.blur(cv2.blur(layer, (window_px, window_px)), (window_px, window_px))
            for layer in (image * weight, weight)
        )
        background = (weighted_sum + 0.02 * background) / (weight_sum + 0.02)
    return (image + 1) / (background + 1)  # the offset avoids division by zero


def _feather_edges(light: Floats, mask: Mask) -> Cutout:
    """Crop to `mask` plus a margin in which `light` fades to 1.

    Where the image border truncates the defect, the margin is filled by reflection.
    """
    light, mask = np.pad(light, _MARGIN_PX, "symmetric"), np.pad(mask, _MARGIN_PX)
    box = Box(*cv2.boundingRect(mask.view(np.uint8))).expand(_MARGIN_PX)
    canvas = box.to_slices(Box(0, 0, *mask.shape[::-1]))
    light, mask = light[canvas], mask[canvas].copy()
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    opacity = np.cos(np.minimum(distance / _FEATHER_PX, 1) * (np.pi / 2)) ** 2
    return Cutout((1 + opacity * (light - 1)).astype(np.float16), mask)


def _rescale_cutout(cutout: Cutout, scale: float, path: Path) -> Cutout:
    if cutout.mask.size * scale**2 > MAX_TOTAL_PX:
        raise InputError(
            f"{path} would exceed the limit of {MAX_TOTAL_PX:,} px when rescaled to "
            "camera.pixel_mm; remove the image"
        )
    size = [max(round(side * scale), 1) for side in cutout.mask.shape[::-1]]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    light, mask = (
        cv2.resize(layer.astype(np.float32), size, interpolation=interpolation) for layer in cutout
    )
    return _feather_edges(np.asarray(light), mask > mask.max() / 2)
