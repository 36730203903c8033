"""Opens labeled examples in a directory, an archive or the simulator."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from linesim.config.loading import find_presets, load_offline_settings, load_settings
from linesim.datasets.examples import Example
from linesim.datasets.image_samples import Pictures
from linesim.domain.records import UNCLASSIFIED, UNKNOWN
from linesim.errors import InputError
from linesim.images.annotated import AnnotatedImage, Annotation, read_annotated_images
from linesim.images.annotations.layout import find_images_without_masks
from linesim.images.bit_depth import infer_common_bit_depth
from linesim.images.crops import read_crop_metadata
from linesim.images.labels import extract_matches, infer_labels
from linesim.util.progress import ProgressCallback, ignore_progress

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Options for reading labeled data."""

    pixel_mm: float | None = None
    boxes: bool = False
    """Create one example per annotated defect instead of one per image."""
    label_pattern: str | None = None
    """A regular expression that extracts the class from a path."""
    assignments: Sequence[str] = ()
    """`KEY=VALUE` overrides of the settings. A directory uses `source.*` and `detector.*`."""


@contextlib.contextmanager
def open_examples(
    data: str | Path, reading: Reading | None = None, progress: ProgressCallback = ignore_progress
) -> Iterator[list[Example]]:
    """Open the examples in `data`: a directory, an archive, a preset or a settings file.

    Examples whose class is `unknown` or `unclassified` are excluded.
    """
    path = Path(data)
    reading = reading or Reading()
    # The imports below are deferred, because a directory needs neither the simulator nor SQL.
    with contextlib.ExitStack() as stack:
        if path.is_dir():
            examples = list_labeled_examples(path, reading)
            if (settings := load_settings(assignments=reading.assignments)).detector.model:
                from linesim.datasets.detected import detect_examples

                examples = detect_examples(path, examples, settings, reading.pixel_mm, progress)
        elif path.suffix.lower() == ".toml" or str(data) in find_presets():
            from linesim.datasets.simulated import derive_training_settings, simulate_examples

            settings = derive_training_settings(load_offline_settings(data, reading.assignments))
            examples = simulate_examples(settings, progress)
        elif path.exists() or "://" in str(data):
            from linesim.archive.database import Archive
            from linesim.datasets.archived import iter_archived_examples

            archive = stack.enter_context(Archive(str(data)))
            examples = list(iter_archived_examples(archive, "Listing", progress))
        else:
            raise InputError(
                f"{data} does not exist; specify a directory of images, an archive or a preset"
            )
        examples = [example for example in examples if example.label not in (UNKNOWN, UNCLASSIFIED)]
        if not examples:
            raise InputError(f"no example in {data} has a class; label some defects first")
        yield examples


def list_unlabeled_examples(
    paths: Sequence[Path],
    pixel_mm: float | None = None,
    bit_depth: int = 8,
    assignments: Sequence[str] = (),
) -> list[Example]:
    """Return an example per image in `paths`, which are files or directories. Masks are skipped."""
    files = find_images_without_masks(paths)
    reader = _create_reader(files, pixel_mm, bit_depth, assignments)
    return [Example(str(path), UNCLASSIFIED, partial(reader.read, path)) for path in files]


def list_labeled_examples(directory: Path, reading: Reading) -> list[Example]:
    """Return an example per image or box in `directory`, labeled by its path or annotation."""
    images = read_annotated_images(directory)
    reader = _create_reader(
        [image.path for image in images], reading.pixel_mm, 8, reading.assignments
    )
    if not reading.boxes:
        labels = _label_images(images, directory, reading.label_pattern)
        return [
            Example(
                str(image.path),
                label,
                partial(reader.read_annotated, image),
                _has_drawn_mask(image, image.defects),
            )
            for image, label in zip(images, labels, strict=True)
            if label
        ]
    if not (defective := [image for image in images if image.defects]):
        raise InputError(f"{directory} has no annotated defects; omit the boxes option")
    unlabeled = [image for image in defective for defect in image.defects if not defect.label]
    labels = [None] * len(defective)
    if len(unlabeled) == sum(len(image.defects) for image in defective):
        labels = _label_images(defective, directory, reading.label_pattern)
    elif unlabeled:
        log.warning(
            "skipped %d defect(s) without a class, such as in %s", len(unlabeled), unlabeled[0].path
        )
    return [
        Example(
            f"{image.path}#{number}",
            defect.label or label or UNCLASSIFIED,
            partial(reader.read_defect, image, defect),
            _has_drawn_mask(image, [defect]),
        )
        for image, label in zip(defective, labels, strict=True)
        for number, defect in enumerate(image.defects, 1)
    ]


def _label_images(
    images: list[AnnotatedImage], directory: Path, pattern: str | None
) -> Sequence[str | None]:
    if not pattern:
        return infer_labels(images, directory)
    relative_paths = [image.path.relative_to(directory).as_posix() for image in images]
    return extract_matches(relative_paths, pattern, "label pattern")


def _has_drawn_mask(image: AnnotatedImage, defects: Sequence[Annotation]) -> bool:
    """The masks of crops that linesim wrote come from its own segmentation."""
    return any(defect.mask is not None for defect in defects) and not read_crop_metadata(image.path)


def _create_reader(
    paths: Sequence[Path], pixel_mm: float | None, min_bit_depth: int, assignments: Sequence[str]
) -> Pictures:
    """Return a reader that assigns one bit depth to all 16-bit files in `paths`."""
    source = load_settings(assignments=assignments).source
    if len(paths) > 1 and not source.bit_depth:
        min_bit_depth = infer_common_bit_depth(paths, min_bit_depth) or min_bit_depth
    return Pictures(pixel_mm, min_bit_depth, source)
