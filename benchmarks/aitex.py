"""The detector on real fabric: AITEX strips (Silvestre-Blanes et al., Autex Res. J., 2019).

`linesim.evaluation.annotation_matching` decides whether a defective strip counts as detected. Every
report on a clean strip is a false alarm. Settings are tuned on the `tune` half, every second strip
by name; `held-out` is the other half.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from linesim.domain.records import Box
from linesim.evaluation.annotation_matching import AnnotationMatcher
from linesim.images.annotated import read_annotated_images

HALVES = {"tune": slice(0, None, 2), "held-out": slice(1, None, 2), "all": slice(None)}


def detect_boxes(directory, options):
    command = [sys.executable, "-m", "linesim", "detect", directory, "--config", "fabric", "--json"]
    output = subprocess.run([*command, *options], stdout=subprocess.PIPE, check=True).stdout
    boxes = defaultdict(list)
    for record in map(json.loads, output.splitlines()):
        boxes[Path(record["image"])].append(Box(*record["box_px"]))
    return [(image, boxes[image.path]) for image in read_annotated_images(directory)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory",
        type=Path,
        help="contains Defect_images, NoDefect_images and masks",
    )
    arguments, options = parser.parse_known_args()
    detected = [
        AnnotationMatcher(image).match_boxes(boxes).is_found
        for image, boxes in detect_boxes(arguments.directory / "Defect_images", options)
    ]
    false_alarm_counts = [
        len(boxes) for _, boxes in detect_boxes(arguments.directory / "NoDefect_images", options)
    ]
    for name, half in HALVES.items():
        print(
            f"{name:8}  found {sum(detected[half])}/{len(detected[half])}"
            f" = {np.mean(detected[half]):.1%}"
            f"  false alarms per defect-free strip {np.mean(false_alarm_counts[half]):.2f}"
        )


if __name__ == "__main__":
    main()
