"""Trains and scores a detector on each real material, through the commands, with default settings.

DATA holds `materials/NAME/{train,test}/{images,masks}`, and `aitex`, whose two halves (every second
strip by name) each train a detector for the other. `NAME:clean` trains on the clean images alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from linesim.images.annotated import read_annotated_images

MATERIALS = "severstal", "kolektor", "dagm-1", "dagm-2", "dagm-3"
CASES = *MATERIALS, *(f"{name}:clean" for name in MATERIALS[1:]), "aitex:0", "aitex:1"
COLUMNS = "Case", "Found", "Clean flagged", "False alarms per clean image", "Training s", "GB"


def run_command(*arguments):
    """Return the last JSON record, the duration in seconds and the peak memory in GB."""
    command = [sys.executable, "-m", "linesim", *map(str, arguments), "--json"]
    start_s = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return json.loads(output.splitlines()[-1]), time.perf_counter() - start_s, usage.ru_maxrss / 1e6


def link_files(paths, directory):
    directory.mkdir(parents=True)
    for path in paths:
        (directory / path.name).symlink_to(path.resolve())


def prepare_splits(data, case, directory):
    """Return the directories to train on and to test on."""
    name, _, variant = case.partition(":")
    train, test = directory / "train", directory / "test"
    if name == "aitex":
        images = read_annotated_images(data / name)
        images.sort(key=lambda image: not image.defects)
        masks = list((data / name).glob("Mask*/*.png"))
        for half, split in (int(variant), train), (1 - int(variant), test):
            paths = [image.path for image in images[half::2]]
            link_files(paths, split / "images")
            stems = tuple(path.stem for path in paths)
            link_files([mask for mask in masks if mask.name.startswith(stems)], split / "masks")
        return train, test
    material = data / "materials" / name
    if variant != "clean":
        return material / "train", material / "test"
    images = read_annotated_images(material / "train")
    link_files([image.path for image in images if not image.defects], train)
    return train, material / "test"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--out", type=Path, help="keeps the detectors and their pages")
    arguments, training_options = parser.parse_known_args()
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as directory:
            train, test = prepare_splits(arguments.data, case, Path(directory))
            output_directory = (arguments.out or Path(directory)) / case.replace(":", "-")
            detector = output_directory / "detector"
            options = "--out", detector, "--clean-flagged", 0.1, *training_options
            _, training_s, peak_gb = run_command("train-detector", train, *options)
            options = "--detector", detector, "--out", output_directory
            score, *_ = run_command("evaluate-detector", test, *options)
        print(
            f"| {case} | {score['found']:.1%} | {score['clean_flagged']:.1%} "
            f"| {score['false_alarms_per_clean_image']:.2f} | {training_s:.0f} | {peak_gb:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
