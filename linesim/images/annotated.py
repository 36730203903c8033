"""Images with their annotated defects, whichever tool exported them."""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from linesim.domain.records import Box, Mask
from linesim.errors import InputError
from linesim.images.annotations import mask_files
from linesim.images.annotations.class_names import ClassNames, find_mask_classes
from linesim.images.annotations.documents import rasterize_document
from linesim.images.annotations.layout import AnnotationFinder
from linesim.images.annotations.matching import ImageFiles, match_annotations
from linesim.images.annotations.records import (
    AnnotatedImage,
    Annotation,
    crop_to_annotation,
    draw_annotations,
)
from linesim.images.decoding import read_header
from linesim.images.stored import ImageHeader

__all__ = ["AnnotatedImage", "Annotation", "read_annotated_images", "read_image_mask"]

log = logging.getLogger(__name__)

_MAX_DISAGREEMENT_PX = 2  # formats round differently, and VOC's origin is 0 in some tools


def read_annotated_images(directory: Path) -> list[AnnotatedImage]:
    """Return every image under `directory` that is not a mask, in natural order.

    If `directory` is an image file, return only that, with the annotations that are named after it.
    """
    return _read_images(match_annotations(directory), functools.cache(find_mask_classes))


def read_image_mask(path: Path, finder: AnnotationFinder) -> Mask | None:
    """Return the defect pixels in the mask files of the image at `path`, or None if it has none."""
    if not (masks := finder.find_masks(path)):
        return None
    return _read_images([ImageFiles(path, masks)], lambda _directory: None)[0].draw_known_mask()


def _read_images(
    matches: list[ImageFiles], find_classes: Callable[[Path], ClassNames | None]
) -> list[AnnotatedImage]:
    headers = [read_header(files.path) for files in matches]
    regions = [
        [
            region
            for mask in files.masks
            for region in mask_files.read_regions(
                mask, files.path, header, find_classes(mask.parent)
            )
        ]
        for files, header in zip(matches, headers, strict=True)
    ]
    images, resized = [], []
    for files, header, (components, ignored_components) in zip(
        matches, headers, mask_files.interpret_regions(regions), strict=True
    ):
        defects, ignored = _rasterize_documents(files, header)
        defects, outside = _merge_components(defects, components)
        image_box = Box(0, 0, header.width, header.height)
        all_ignored = (*ignored, *ignored_components, *outside)
        images.append(
            AnnotatedImage(files.path, image_box, tuple(defects), all_ignored, bool(files.masks))
        )
        resized += [files.path for item in files.documents[:1] if item.is_resized(header)]
    if resized:
        log.warning(
            "%d image(s), such as %s, differ from the size that their annotations state; "
            "the annotations are scaled to fit",
            len(resized),
            resized[0],
        )
    return images


def _rasterize_documents(
    files: ImageFiles, header: ImageHeader
) -> tuple[list[Annotation], list[Annotation]]:
    """Return the defects and ignored regions. Several documents must have the same defects."""
    results = [rasterize_document(document, files.path, header) for document in files.documents]
    for document, (defects, _) in zip(files.documents[1:], results[1:], strict=True):
        if not _have_same_boxes(results[0][0], defects):
            raise InputError(
                f"{files.documents[0].path} and {document.path} annotate {files.path} "
                "differently; remove one of them"
            )
    return max(results, key=_rank_detail, default=([], []))


def _have_same_boxes(first: list[Annotation], second: list[Annotation]) -> bool:
    if len(first) != len(second) or not first:
        return len(first) == len(second)
    boxes = [np.array([defect.box for defect in defects]) for defects in (first, second)]
    is_close = np.abs(boxes[0][:, None] - boxes[1]).max(axis=2) <= _MAX_DISAGREEMENT_PX
    return bool(is_close.any(axis=0).all() and is_close.any(axis=1).all())


def _rank_detail(result: tuple[list[Annotation], list[Annotation]]) -> tuple[bool, bool]:
    """Prefer class names to indices, and then outlines to boxes."""
    defects, _ = result
    return (
        any(defect.label and not defect.label.isdigit() for defect in defects),
        any(defect.mask is not None for defect in defects),
    )


def _merge_components(
    defects: list[Annotation], components: list[Annotation]
) -> tuple[list[Annotation], list[Annotation]]:
    """Combine a document's `defects` with the `components` of mask files.

    A box gets the mask pixels inside it, and a component that no defect touches is a further
    defect. Return the defects, and the parts of the other components that are outside all of them.
    """
    if not (defects and components):
        return defects or components, []
    merged, outside = [], []
    for defect in defects:
        mask = draw_annotations(tuple(components), defect.box)
        merged.append(replace(defect, mask=mask) if defect.mask is None and mask.any() else defect)
    for component in components:
        covered = draw_annotations(tuple(defects), component.box)
        pixels = draw_annotations((component,), component.box)
        if not (pixels & covered).any():
            merged.append(component)
        elif (remainder := pixels & ~covered).any():
            outside.append(crop_to_annotation(remainder, component.box))
    return merged, outside
