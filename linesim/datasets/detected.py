"""Examples that a trained detector crops from labeled images, as it will on the line."""

import logging
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from linesim.acquisition.inspection import inspect_source, merge_revisions
from linesim.acquisition.replay import ImageReplay, apply_common_bit_depth
from linesim.config.settings import Settings
from linesim.datasets.examples import Example
from linesim.errors import InputError
from linesim.evaluation.annotation_matching import AnnotationMatcher
from linesim.images.annotated import read_annotated_images
from linesim.util.progress import ProgressCallback, track_progress

log = logging.getLogger(__name__)

_MIN_CLASS_SIZE = 2


def detect_examples(
    directory: Path,
    labeled: Sequence[Example],
    settings: Settings,
    pixel_mm: float | None,
    progress: ProgressCallback,
) -> list[Example]:
    """Return the detections in the images under `directory`, with the classes of `labeled`.

    `labeled` has an example for each image, named by its path, or for each annotation, named
    `path#number`. In an image with annotations, only a detection that hits one is used.
    """
    labels = {example.name: example.label for example in labeled}
    images = read_annotated_images(directory)
    settings = apply_common_bit_depth([image.path for image in images], settings)
    images = [image for image in images if image.defects or str(image.path) in labels]
    examples = []
    for image in track_progress(images, "Detecting", progress):
        matcher = AnnotationMatcher(image, settings.source.is_transposed)
        source = ImageReplay([image.path], settings)
        for defect in merge_revisions(inspect_source(source, settings, source.line_count).defects):
            label = labels.get(str(image.path))
            if (index := matcher.find_annotation(defect.box)) is not None:
                label = label or labels.get(f"{image.path}#{index + 1}")
            if label and (index is not None or not image.defects):
                stride = (defect.sample.pixel_mm or 0) / settings.camera.pixel_mm
                sample = replace(defect.sample, pixel_mm=pixel_mm and pixel_mm * stride)
                examples.append(Example.from_sample(f"{image.path}#{defect.id}", label, sample))
    if not examples:
        raise InputError(
            f"{settings.detector.model} finds no labeled defect in {directory}; "
            "lower detector.threshold_score, or omit --detector"
        )
    return _complete_classes(examples, labeled, {str(image.path) for image in images})


def _complete_classes(
    detected: list[Example], labeled: Sequence[Example], image_names: Container[str]
) -> list[Example]:
    """Return `detected`, plus the annotated defects of each class that has too few detections.

    A detector is trained to miss `classifier.ignore_classes`, yet the model must have them. A whole
    image, which is one of `image_names`, cannot replace a detector's crop.
    """
    class_sizes = Counter(example.label for example in detected)
    missed = [example for example in labeled if class_sizes[example.label] < _MIN_CLASS_SIZE]
    annotated = [example for example in missed if example.name not in image_names]
    if missed:
        log.warning(
            "the detector finds fewer than %d defects of the class(es) %s; %s",
            _MIN_CLASS_SIZE,
            ", ".join(sorted({example.label for example in missed})),
            "their annotated boxes are used" if annotated else "they are not learned",
        )
    return detected + [Example.from_sample(e.name, e.label, e.load(True)) for e in annotated]
