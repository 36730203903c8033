"""The `evaluate-detector` command."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from linesim.cli import options, output
from linesim.errors import InputError
from linesim.util.writing import replace_unprintable, write_atomically

if TYPE_CHECKING:
    from linesim.evaluation.operating_points import Assessment
    from linesim.inference.threshold_sweep import SweepResult

log = logging.getLogger(__name__)

_PAGE_NAME = "detector.html"


def evaluate_detector(
    data: Annotated[Path, Argument(help="Directory of annotated images.", metavar="DATA")],
    detector_path: options.DetectorFile = None,
    config: options.ConfigOption = "paper",
    model_path: options.ModelFile = None,
    output_directory: Annotated[
        Path, Option("--out", help=f"Directory for {_PAGE_NAME}.", metavar="DIRECTORY")
    ] = Path("evaluation"),
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Score the detector against annotated images, at all thresholds."""
    from linesim.acquisition.replay import apply_common_bit_depth
    from linesim.config.loading import load_offline_settings
    from linesim.evaluation.annotation_matching import collect_classes, remove_ignored_classes
    from linesim.evaluation.operating_points import assess_points
    from linesim.images.annotated import read_annotated_images
    from linesim.images.files import format_path
    from linesim.inference.model_setup import load_configured_model
    from linesim.inference.threshold_sweep import sweep_thresholds
    from linesim.reports.detector import render_detector_page

    settings = load_offline_settings(
        config, assignments or (), {"classifier.model": model_path, "detector.model": detector_path}
    )
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--out {output_directory} is a file; specify a directory")
    model, images = load_configured_model(settings), read_annotated_images(data)
    images = remove_ignored_classes(images, settings.classifier)
    if not any(image.defects for image in images):
        log.warning("%s has no annotated defect, so all its images count as clean", data)
    elif model and collect_classes(images).isdisjoint(model.classes):
        log.warning("no annotation has one of the model's classes, so classes are not scored")
    settings = apply_common_bit_depth([image.path for image in images], settings)
    page_path = output_directory / _PAGE_NAME
    # Opened first, so that an unwritable path is reported before the long part.
    with write_atomically(page_path) as page, output.show_progress() as progress:
        result = sweep_thresholds(images, settings, model, progress)
        assessment = assess_points(result.points)
        page.write(render_detector_page(data, result, assessment, settings))
    if as_json:
        _print_records(result, assessment, format_path(page_path))
    else:
        _print_text(result, assessment, format_path(page_path))


def _print_records(result: SweepResult, assessment: Assessment, page_path: str) -> None:
    for point in result.points:
        output.print_json(
            {"event": "threshold", result.setting: point.threshold, **point.to_record()}
        )
    point, score, best = result.configured, result.configured.score, assessment.best
    output.print_json(
        {
            "event": "summary",
            result.setting: point.threshold,
            **point.to_record(),
            "defective_images": score.defective_images,
            "clean_images": score.clean_images,
            "annotations": score.planted,
            "class_accuracy": score.accuracy,
            "confusion": score.list_confusion_records(),
            "images_with_gaps": point.gap_image_count,
            "gap_lines": dict(point.gap_lines),
            "degraded_share": point.degraded_line_count / point.line_count,
            "better_than_chance": assessment.is_better_than_chance,
            "recommended_threshold_sigma": (
                best.threshold if best and not result.is_trained else None
            ),
            "report": page_path,
        }
    )


def _print_text(result: SweepResult, assessment: Assessment, page_path: str) -> None:
    from linesim.reports import detector

    columns = {"threshold": (result.setting, "g")} | {
        key: (title, ".1%" if unit == "%" else ".2f")
        for key, (title, unit) in detector.COLUMNS.items()
    }
    output.print_table(
        columns, ({"threshold": point.threshold, **point.to_record()} for point in result.points)
    )
    print(f"\nAt detector.{result.setting} = {result.configured.threshold:g}:")
    for title, value, detail in detector.list_figures(result.configured):
        print(f"  {title:<30}{value:>7}  {detail}")
    print()
    for text in (
        detector.describe_gaps(result.configured),
        detector.format_advice(result, assessment),
    ):
        if text:
            print(text)
    print("Report:", replace_unprintable(page_path))
