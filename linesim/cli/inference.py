"""The commands that apply one stage offline: `detect`, `describe` and `classify`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from linesim.cli import options, output
from linesim.errors import InputError
from linesim.util.progress import track_progress

log = logging.getLogger(__name__)


class AnnotationFormat(StrEnum):
    COCO = "coco"
    YOLO = "yolo"


def detect_defects(
    images: options.Images,
    config: options.ConfigOption = "paper",
    model_path: options.ModelFile = None,
    detector_path: options.DetectorFile = None,
    mask_directory: Annotated[
        Path | None,
        Option("--masks", help="Write each image's mask to DIR/<stem>.png.", metavar="DIR"),
    ] = None,
    with_coverage: Annotated[
        bool,
        Option("--coverage", help="Also print each image's coverage, with all gaps and alarms."),
    ] = False,
    annotation_format: Annotated[
        AnnotationFormat | None, Option("--format", help="Also write annotations to --out.")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--out", help="New COCO file or YOLO directory.", metavar="PATH")
    ] = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Detect defects in image files, processing each file independently."""
    from linesim.acquisition.replay import assign_image_settings
    from linesim.cli.coverage import print_coverage
    from linesim.config.loading import load_offline_settings
    from linesim.images.annotations.layout import find_images_without_masks
    from linesim.images.annotations.writing import AnnotationWriter
    from linesim.images.files import read_image_size, write_image
    from linesim.images.masks import mask_to_image
    from linesim.inference.model_setup import load_configured_model
    from linesim.inference.offline import Detection

    settings = load_offline_settings(
        config, assignments or (), {"classifier.model": model_path, "detector.model": detector_path}
    )
    model = load_configured_model(settings)
    image_paths = find_images_without_masks(images)
    if output_path and not annotation_format:
        raise InputError("--out requires --format coco or --format yolo")
    writer = annotation_format and AnnotationWriter(annotation_format, output_path, image_paths)
    annotated_images = []
    if settings.classifier.ignore_classes and not model:
        log.warning("classifier.ignore_classes is set, but without --model no class is known")
    for path in image_paths:
        read_image_size(path)  # reject an unreadable file before printing any result
    mask_paths = _assign_mask_paths(image_paths, mask_directory) if mask_directory else {}
    image_settings = assign_image_settings(images, settings)
    with output.show_progress() as progress:
        for path in track_progress(image_paths, "Detecting", progress):
            detection = Detection(path, image_settings[path], model)
            if mask_directory:
                write_image(mask_paths[path], mask_to_image(detection.mask()))
            output.print_defects(detection.records(), as_json)
            print_coverage(detection.build_coverage_record(), as_json, with_coverage)
            if writer:
                annotated_images.append(detection.build_annotated_image())
    if writer:
        writer.write_images(annotated_images, model.classes if model else ())


def _assign_mask_paths(image_paths: list[Path], mask_directory: Path) -> dict[Path, Path]:
    """Return each image's mask path. Raise `InputError` if one collides with an image or a mask."""
    mask_paths = {path: mask_directory / f"{path.stem}.png" for path in image_paths}
    used_paths = {path.resolve(): str(path) for path in image_paths}
    for image_path, mask_path in mask_paths.items():
        if (resolved := mask_path.resolve()) in used_paths:
            raise InputError(
                f"the mask of {image_path} would overwrite {used_paths[resolved]}; "
                "use another --masks directory, or images with distinct names"
            )
        used_paths[resolved] = f"the mask of {image_path}"
    return mask_paths


def describe_images(
    images: options.Images,
    descriptors: options.Descriptors = None,
    pixel_mm: options.PixelMm = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Print a feature vector for each image."""
    from linesim.datasets.loading import list_unlabeled_examples
    from linesim.descriptors.describer import DEFAULT_DEFECT_SPEC, Describer

    describer = Describer("+".join(descriptors or [DEFAULT_DEFECT_SPEC]))
    metric = describer.metric
    with output.show_progress() as progress:
        for example in track_progress(
            list_unlabeled_examples(images, pixel_mm, assignments=assignments or ()),
            "Describing",
            progress,
        ):
            vector = describer.describe([example.load(describer.reads_mask)])[0].tolist()
            output.print_record(
                {"image": example.name, "vector": vector, "metric": metric},
                as_json,
                " ".join([example.name, *(f"{value:.5g}" for value in vector)]),
            )


def classify_images(
    model_path: Annotated[Path, Option("--model", help="Model file.", metavar="MODEL")],
    images: Annotated[
        list[Path] | None, Argument(help="Image files and directories.", metavar="IMAGE")
    ] = None,
    archive_url: Annotated[
        str | None,
        Option("--archive", help="Reclassify the crops in this archive.", metavar="PATH_OR_URL"),
    ] = None,
    run_id: options.RunId = None,
    pixel_mm: options.PixelMm = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the class of each image, or reclassify an archive's defects."""
    from linesim.classification.model import Model, Prediction

    def print_prediction(name_key: str, name: str, prediction: Prediction) -> None:
        note = (
            ""
            if prediction.label == prediction.best_class
            else f" (most like {prediction.best_class})"
        )
        output.print_record(
            {
                name_key: name,
                "class": prediction.label,
                "best_class": prediction.best_class,
                "confidence": prediction.confidence,
            },
            as_json,
            f"{name}  {prediction.label}{note}  {prediction.confidence:.2f}",
        )

    if bool(images) == bool(archive_url):
        raise InputError("specify either images or --archive")
    model = Model.load(model_path)
    with output.show_progress() as progress:
        if archive_url:
            from linesim.training.retagging import retag_archive

            with options.open_archive(archive_url) as archive:
                for defect_id, prediction in retag_archive(archive, model, run_id, progress):
                    print_prediction("id", defect_id, prediction)
        else:
            from linesim.datasets.loading import list_unlabeled_examples
            from linesim.training.fitting import describe_examples

            examples = list_unlabeled_examples(
                images or (), pixel_mm, model.bit_depth or 8, assignments or ()
            )
            for example in track_progress(examples, "Classifying", progress):
                (prediction,) = model.predict(describe_examples([example], model.describer))
                print_prediction("image", example.name, prediction)
