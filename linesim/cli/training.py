"""The commands that fit models to labeled data: `train` and `evaluate`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from linesim.cli import options, output

_EVALUATION_COLUMNS = {
    "descriptor": ("Descriptor", ""),
    "length": ("Length", ""),
    "describe_ms": ("ms", ".2f"),
    "leave_one_out": ("1-NN", ".1%"),
    "top_10": ("Top 10", ".1%"),
    "bullseye": ("Bullseye", ".1%"),
    "classifier": ("Classifier", ""),
    "k_fold": ("K-fold", ".1%"),
    "k_fold_segmented": ("Segmented", ".1%"),
    "few_shot": ("Few-shot", ".1%"),
    "unknown": ("Unknown", ".1%"),
    "predict_ms": ("ms", ".2f"),
}


def train_model(
    data: options.Dataset,
    output_path: Annotated[Path, Option("--out", help="Model file to write.", metavar="MODEL")],
    descriptors: options.Descriptors = None,
    classifier: Annotated[str | None, Option(help=options.CLASSIFIER_HELP, metavar="NAME")] = None,
    pixel_mm: options.PixelMm = None,
    boxes: options.Boxes = False,
    label_pattern: options.LabelPattern = None,
    detector_path: options.DetectorFile = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a model on labeled images, an archive or a preset."""
    from linesim.training.fitting import train

    output.check_trained_output_path(output_path, "model")
    if detector_path:
        quoted_path = json.dumps(str(detector_path), ensure_ascii=False)  # also a TOML string
        assignments = [*(assignments or ()), f"detector.model={quoted_path}"]
    with (
        output.show_progress() as progress,
        options.open_dataset(
            data, pixel_mm, boxes, label_pattern, assignments, progress
        ) as examples,
    ):
        model = train(examples, "+".join(descriptors or ()), classifier, progress)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    model.save(output_path)
    class_sizes = Counter(example.label for example in examples if example.label in model.classes)
    record = {
        "model": str(output_path),
        "version": model.version,
        "examples": class_sizes.total(),
        "classes": dict(class_sizes),
        "descriptor": model.describer.spec,
        "classifier": model.classifier,
        "pixel_mm": model.describer.pixel_mm,
        "bit_depth": model.bit_depth,
        "frame_px": model.frame_px,
    }
    framing = f"surfaces of about {model.frame_px} px" if model.frame_px else "single defects"
    counts = ", ".join(f"{name} {count}" for name, count in class_sizes.items())
    output.print_record(
        record,
        as_json,
        f"{output_path}: {model.classifier} on {class_sizes.total()} {framing} ({counts})",
    )


def evaluate_models(
    data: options.Dataset,
    descriptors: Annotated[
        list[str] | None,
        Option(
            "--descriptor",
            help="A name, a+b to combine, or `all`. Repeat to compare.",
            metavar="NAME",
        ),
    ] = None,
    classifiers: Annotated[
        list[str] | None, Option("--classifier", help=options.CLASSIFIER_HELP, metavar="NAME")
    ] = None,
    fold_count: Annotated[
        int, Option("--folds", min=2, help="Number of cross-validation folds.", metavar="K")
    ] = 5,
    shot_count: Annotated[
        int, Option("--shots", min=2, help="Examples per class for few-shot training.", metavar="N")
    ] = 10,
    group_pattern: Annotated[
        str | None,
        Option(
            "--groups",
            help="Pattern that extracts a group, such as a coil, from a path. "
            "A group is never split between folds.",
            metavar="REGEX",
        ),
    ] = None,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, help="Random seed of the splits.", metavar="N")
    ] = 0,
    output_directory: Annotated[
        Path, Option("--out", help="Directory for the plots.", metavar="DIR")
    ] = Path("evaluation"),
    pixel_mm: options.PixelMm = None,
    boxes: options.Boxes = False,
    label_pattern: options.LabelPattern = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare descriptors and classifiers on labeled data."""
    from linesim.datasets.examples import exclude_small_classes
    from linesim.descriptors.registry import DESCRIPTORS
    from linesim.evaluation.plots import plot_confusion_matrix, plot_precision_recall
    from linesim.images.labels import extract_matches
    from linesim.training.comparison import MIN_EXAMPLES_PER_CLASS, Comparison, ValidationProtocol

    if descriptors == ["all"]:
        descriptors = [name for name in DESCRIPTORS if name != "size"]
    # By default the boxes of one image, named `path#number`, form a group.
    group_pattern = group_pattern or ("^(.*)#" if boxes else None)
    with (
        output.show_progress() as progress,
        options.open_dataset(
            data, pixel_mm, boxes, label_pattern, assignments, progress
        ) as all_examples,
    ):
        examples = exclude_small_classes(all_examples, MIN_EXAMPLES_PER_CLASS)
        names = [example.name.removeprefix(f"{Path(data)}/") for example in examples]
        protocol = ValidationProtocol(
            fold_count=fold_count,
            shot_count=shot_count,
            groups=extract_matches(names, group_pattern, "--groups") if group_pattern else None,
            seed=seed,
        )
        comparison = Comparison(examples, protocol, progress)
        results = comparison.evaluate_candidates(descriptors or (), classifiers or ())

    if as_json:
        for result in results:
            output.print_json(comparison.build_record(result))
    else:
        output.print_table(_EVALUATION_COLUMNS, map(comparison.build_record, results))
    best = max(results, key=lambda result: result.k_fold or result.retrieval.leave_one_out)
    if best.k_fold_segmented is not None and not as_json:
        print("K-fold uses the annotated masks, which a line does not have. Segmented does not.")
    for names in comparison.duplicates:
        output.print_record(
            {"event": "duplicates", "images": names}, as_json, f"Duplicates: {', '.join(names)}"
        )
    for example, prediction in comparison.find_suspect_labels(best):
        output.print_record(
            {
                "event": "suspect",
                "image": example.name,
                "label": example.label,
                "best_class": prediction.best_class,
                "confidence": prediction.confidence,
            },
            as_json,
            f"Suspect label: {example.name} is labeled {example.label}, "
            f"but predicted as {prediction.best_class}",
        )

    output_directory.mkdir(parents=True, exist_ok=True)
    curves_path = output_directory / "precision-recall.png"
    matrix_path = output_directory / "confusion.png"
    plot_precision_recall(
        {result.descriptor: result.retrieval.precision for result in results}, curves_path
    )
    plot_confusion_matrix(
        comparison.compute_confusion_matrix(best),
        comparison.classes,
        title=f"{best.descriptor}, {best.classifier or 'nearest neighbor'}",
        path=matrix_path,
    )
    output.print_record(
        {"event": "plots", "files": [str(curves_path), str(matrix_path)]},
        as_json,
        f"Plots: {curves_path}, {matrix_path}",
    )
