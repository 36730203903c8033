"""Real steel images: segmentation quality, and classification accuracy on a running line.

    python benchmarks/steel.py SD_SALIENCY [--speed 5] [--duration 20s] [--swap]

SD-saliency is by Song, Song and Yan, 2020. The first half is every second image in name order,
starting with the first. The segmenter's constants were tuned on it, and the model is trained on it.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from linesim.domain.records import Mask
from linesim.images.annotated import read_annotated_images
from linesim.images.files import read_image, write_image
from linesim.images.labels import infer_labels
from linesim.images.masks import mask_to_image

HALVES = "first", "second"


def run_linesim(*arguments: object) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "linesim", *map(str, arguments), "--json"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def read_true_masks(directory: Path) -> dict[Path, Mask]:
    masks = {}
    for image in read_annotated_images(directory):
        if (mask := image.draw_known_mask()) is None:
            sys.exit(f"{image.path} has no mask; pass the directory that contains images and masks")
        masks[image.path] = mask
    return masks


def print_iou(masks: dict[Path, Mask], work_directory: Path) -> None:
    run_linesim("detect", *masks, "--config", "steel", "--masks", work_directory / "predicted")
    scores = []
    for path, expected in masks.items():
        predicted = read_image(work_directory / "predicted" / f"{path.stem}.png") > 0
        scores.append((predicted & expected).sum() / (predicted | expected).sum())
    for name, part in zip((*HALVES, "all"), (scores[::2], scores[1::2], scores), strict=True):
        print(f"mean IoU, {name} ({len(part)} images): {np.mean(part):.3f}")


def print_accuracy(
    masks: dict[Path, Mask], work_directory: Path, options: argparse.Namespace
) -> None:
    classes = infer_labels(read_annotated_images(options.directory), options.directory)
    labels = {path.name: label for path, label in zip(masks, classes, strict=True)}
    for index, (path, mask) in enumerate(masks.items()):
        half = work_directory / HALVES[index % 2]
        write_image(half / f"{path.stem}_mask.png", mask_to_image(mask))
        shutil.copy(path, half)
    train_directory, test_directory = (
        work_directory / half for half in HALVES[:: -1 if options.swap else 1]
    )
    model = work_directory / "steel.model"
    run_linesim("train", train_directory, "--out", model)
    tags = run_linesim("classify", test_directory, "--model", model)
    offline_accuracy = np.mean([tag["class"] == labels[Path(tag["image"]).name] for tag in tags])
    print(f"classify, {test_directory.name} half with its masks: {offline_accuracy:.1%}")

    overrides = [
        f"defects.images={test_directory}",
        f"defects.per_m2={options.per_m2}",
        "defects.streaks_per_km=0",
        "defects.repeats_per_km=0",
        "transport.buffer_ms=20000",
    ]
    summary = run_linesim(
        *("run", "steel", "--model", model, "--archive", work_directory / "line.db"),
        *("--speed", options.speed, "--duration", options.duration, "--seed", options.seed),
        *(argument for override in overrides for argument in ("--set", override)),
    )[-1]
    truth, length_m = summary["truth"], summary["length_m"]
    print(f"line, the same half: {truth['accuracy']:.1%}")
    print(f"line minus classify: {100 * (truth['accuracy'] - offline_accuracy):+.1f} points")
    print(
        f"{truth['planted']} planted on {length_m['produced']:.0f} m with {length_m['gaps']:.0f} m "
        f"of gaps: recall {truth['recall']:.1%} of visible and {truth['recall_all']:.1%} of all, "
        f"{truth['false_alarms_per_km']:.0f} false alarms per km"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--speed", default="5")
    parser.add_argument("--duration", default="20s")
    parser.add_argument("--per-m2", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--swap", action="store_true", help="train on the second half")
    options = parser.parse_args()
    masks = read_true_masks(options.directory)
    with tempfile.TemporaryDirectory() as work_directory:
        print_iou(masks, Path(work_directory))
        print_accuracy(masks, Path(work_directory), options)


if __name__ == "__main__":
    main()
