"""Reads mask images: two-level, soft-edged, class-index, palette or color."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from linesim.domain.records import Box, Ints, Mask, Pixels
from linesim.errors import InputError
from linesim.images.annotations.class_names import ClassNames
from linesim.images.annotations.documents import report_format_errors
from linesim.images.annotations.records import Annotation
from linesim.images.color import convert_to_gray
from linesim.images.decoding import decode_image, decode_palette_image
from linesim.images.stored import ImageHeader

_CLASS_INDEX_LIMIT = 32  # lower levels are class indices, unless they belong to soft edges
_IGNORE_INDEX = 255
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


class Region(NamedTuple):
    """A connected component of one class."""

    class_index: int | None
    """None in a mask with soft edges or arbitrary levels."""
    annotation: Annotation


def has_mask_levels(path: Path) -> bool:
    """Whether the image is mostly two-level, or has few levels on a black background.

    The name alone is not sufficient, because a class may be named `solder_mask` or `torn label`.
    """
    return _are_mask_levels(_reduce_channels(decode_image(path).pixels))


def read_regions(
    path: Path, image_path: Path, header: ImageHeader, classes: ClassNames | None
) -> list[Region]:
    """Return the components of the mask at `path`, whose image has `header`."""
    levels, holds_indices = _read_levels(path, classes)
    if levels.shape != header[:2]:
        if header.orientation.orient_size(*levels.shape) != header[:2]:
            raise InputError(
                f"the mask {path} is not the size of {image_path}: expected shape {header[:2]}, "
                f"got {levels.shape}; correct or remove it"
            )
        levels = header.orientation.orient_pixels(levels)
    window = Box(*cv2.boundingRect((levels > 0).view(np.uint8)))
    levels = levels[window.to_slices(Box(0, 0, header.width, header.height))]
    regions = []
    for level in np.flatnonzero(np.bincount(levels.ravel())[1:]) + 1:
        index = int(level) if holds_indices else None
        with report_format_errors(path, "a mask of the listed classes"):
            label = (
                classes.get_name(index) if classes and index and index != _IGNORE_INDEX else None
            )
        regions += [
            Region(index, Annotation(box, label, mask))
            for box, mask in iter_components(levels == level, window)
        ]
    return regions


def interpret_regions(
    regions_by_image: Sequence[list[Region]],
) -> list[tuple[list[Annotation], list[Annotation]]]:
    """Return the defects and the ignored regions of each image in a data set.

    Level 255 means "ignore" if some image has it together with a class index. An index without a
    name is its own label, unless it is the only one in the data set.
    """
    index_sets = [{region.class_index for region in group} - {None} for group in regions_by_image]
    uses_ignore = any(_IGNORE_INDEX in indices and len(indices) > 1 for indices in index_sets)
    has_classes = len(set().union(*index_sets) - {_IGNORE_INDEX}) > 1
    results = []
    for regions in regions_by_image:
        defects, ignored = [], []
        for index, annotation in regions:
            if index == _IGNORE_INDEX and uses_ignore:
                ignored.append(annotation)
            elif index not in (None, _IGNORE_INDEX) and has_classes:
                defects.append(replace(annotation, label=annotation.label or str(index)))
            else:
                defects.append(annotation)
        results.append((defects, ignored))
    return results


def iter_components(mask: Mask, window: Box) -> Iterator[tuple[Box, Mask]]:
    """Yield the box and pixels of each 8-connected component of `mask`, which covers `window`."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label in range(1, count):
        box = Box(*stats[label, :4].tolist()).translate(window.x, window.y)
        yield box, labels[box.to_slices(window)] == label


def _read_levels(path: Path, classes: ClassNames | None) -> tuple[Pixels, bool]:
    """Return class indices and True, or a foreground of 0 and 1 and False."""
    if (indexed := decode_palette_image(path)) and _is_class_palette(*indexed):
        return indexed[0], True
    pixels = decode_image(path).pixels
    levels = _reduce_channels(pixels)
    max_level = int(levels.max())
    is_lossy = path.suffix.lower() in _JPEG_SUFFIXES
    if classes and (indices := _look_up_colors(pixels, classes)) is not None:
        return indices, True
    if not is_lossy and _holds_class_indices(levels):
        return levels, True
    if not _are_mask_levels(levels):
        raise InputError(
            f"{path} is not a mask: expected light regions or class indices on a black "
            "background; correct or remove it"
        )
    if not is_lossy or max_level < _CLASS_INDEX_LIMIT:
        return (levels > max_level // 8).view(np.uint8), False
    # JPEG stores color at half the resolution, so only the luminance locates an edge exactly.
    luminance = convert_to_gray(pixels)
    is_inside = luminance > cv2.dilate(luminance, _NEIGHBORHOOD) // 2
    return (is_inside & (levels > max_level // 3)).view(np.uint8), False


def _reduce_channels(pixels: Pixels) -> Pixels:
    """Return the maximum over the channels, so that a blue region counts like a white one."""
    return functools.reduce(np.maximum, pixels.transpose(2, 0, 1)) if pixels.ndim == 3 else pixels


def _count_levels(levels: Pixels) -> Ints:
    """Return the histogram up to the highest level. OpenCV's is faster than `np.bincount`."""
    bin_count = int(levels.max()) + 1
    return cv2.calcHist([levels], [0], None, [bin_count], [0, bin_count]).ravel()


def _are_mask_levels(levels: Pixels) -> bool:
    fractions = _count_levels(levels) / levels.size
    margin = (len(fractions) - 1) // 32 + 1
    black, white = fractions[:margin].sum(), fractions[-margin:].sum()
    level_count = np.count_nonzero(fractions)
    return bool(black + white > 0.8 or (level_count <= _CLASS_INDEX_LIMIT and black > 0.1))


def _holds_class_indices(levels: Pixels) -> bool:
    """Whether all levels are low or 255, and the low ones are not just the soft edge of 255."""
    present = set(np.flatnonzero(_count_levels(levels)).tolist()) - {0}
    if max(present - {_IGNORE_INDEX}, default=0) >= _CLASS_INDEX_LIMIT:
        return False
    if _IGNORE_INDEX not in present or len(present) == 1:
        return True
    is_edge = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, _NEIGHBORHOOD) == _IGNORE_INDEX
    return not is_edge[(levels > 0) & (levels < _IGNORE_INDEX)].all()


def _is_class_palette(indices: Pixels, palette: Pixels) -> bool:
    """Whether `indices` are classes, as opposed to gray levels or the shades of a soft edge."""
    used = np.flatnonzero(_count_levels(indices)[: len(palette)])
    colors = palette[used[used > 0]].astype(float)
    if palette[0].any() or (colors == colors[:, :1]).all():
        return False
    directions = colors / np.linalg.norm(colors, axis=1, keepdims=True).clip(1)
    return len(colors) < 3 or bool((directions @ directions.T).min() < 0.95)


def _look_up_colors(pixels: Pixels, classes: ClassNames) -> Pixels | None:
    """Return the class index of each pixel, or None if some color is not listed."""
    if pixels.ndim != 3:
        return None
    indices, is_listed = np.zeros(pixels.shape[:2], np.uint16), np.zeros(pixels.shape[:2], bool)
    for index, color in classes.colors.items():
        has_color = cv2.inRange(pixels, np.array(color), np.array(color)) > 0
        indices[has_color], is_listed[has_color] = index, True
    return indices if is_listed.all() else None
