"""The `train-detector` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from linesim.cli import options, output
from linesim.errors import InputError, require_extra


def train_detector(
    data: Annotated[
        Path, Argument(help="Directory of images, annotated or all clean.", metavar="DATA")
    ],
    output_path: Annotated[Path, Option("--out", help="Detector file to write.", metavar="FILE")],
    config: options.ConfigOption = "paper",
    clean_flagged: Annotated[
        float,
        Option(help="Fraction of clean images that may have a detection.", metavar="FRACTION"),
    ] = 0.05,
    step_count: Annotated[
        int, Option("--steps", min=20, help="Number of training steps.", metavar="N")
    ] = 6000,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, help="Random seed of the training.", metavar="N")
    ] = 0,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a detector on images of your material."""
    from linesim.config.loading import load_offline_settings
    from linesim.detection.trained.storage import DetectorHeader, save_detector
    from linesim.evaluation.annotation_matching import remove_ignored_classes
    from linesim.images.annotated import read_annotated_images
    from linesim.images.files import format_path
    from linesim.training.detector.images import load_images

    if not 0 < clean_flagged < 1:
        raise InputError(
            f"--clean-flagged must be between 0 and 1, such as 0.05, got {clean_flagged}"
        )
    with require_extra("train"):
        from linesim.training.detector.fitting import fit_detector
    settings = load_offline_settings(config, assignments or ())
    output.check_trained_output_path(output_path, "detector")
    annotated_images = remove_ignored_classes(read_annotated_images(data), settings.classifier)
    with output.show_progress() as progress:
        images = load_images(annotated_images, settings, progress)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        weights, held_out_count = fit_detector(images, clean_flagged, step_count, seed, progress)
    annotated_count = sum(bool(image.defect_boxes) for image in images)
    clean_count = len(images) - annotated_count
    record = {
        "detector": format_path(output_path),
        "version": save_detector(output_path, DetectorHeader(clean_flagged=clean_flagged), weights),
        "annotated_images": annotated_count,
        "clean_images": clean_count,
        "held_out_images": held_out_count,
        "clean_flagged": clean_flagged,
    }
    output.print_record(
        record,
        as_json,
        f"{output_path}: trained on {annotated_count} annotated and {clean_count} clean images, "
        f"with the threshold for {100 * clean_flagged:g}% flagged set on {held_out_count} of them",
    )
