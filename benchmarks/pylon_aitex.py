"""AITEX strips through pylon's camera emulator and a whole line, compared with `linesim detect`.

The second run fails three buffers, which must give three gaps and change no other strip.
"""

import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import cv2
import tomli_w

from linesim.acquisition.replay import ImageReplay
from linesim.config.loading import load_settings
from linesim.images.annotations.layout import find_images_without_masks

LINESIM = [sys.executable, "-m", "linesim"]
WIDTH_PX, STRIP_LINES = 4096, 256


def write_gray_strips(directory, output_directory):
    """Write the full-size strips as gray images, since the emulator plays one flat directory."""
    paths = []
    for path in find_images_without_masks([directory]):
        pixels = ImageReplay([path], load_settings("fabric")).read_frame(0, 10**6).pixels
        if pixels.shape == (STRIP_LINES, WIDTH_PX):
            cv2.imwrite(output_directory / f"{len(paths):04}.png", pixels)
            paths.append(path)
        else:
            print(f"skipped {path.name}, which is {pixels.shape[1]} x {pixels.shape[0]} px")
    return paths


def detect_boxes(paths):
    """Return the boxes that `detect` finds in the original files, as if they were one web."""
    command = [*LINESIM, "detect", *paths, "--config", "fabric", "--json"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    boxes = set()
    for record in map(json.loads, output.splitlines()):
        x, y, width, height = record["box_px"]
        boxes.add((x, y + STRIP_LINES * paths.index(Path(record["image"])), width, height))
    return boxes


def run_emulator(strip_directory, strip_count, failed_buffers):
    """Return the boxes and the gaps that a line archives."""
    features = {"TestImageSelector": "Off", "ImageFileMode": "On", "AcquisitionFrameRate": 20}
    features |= {"ImageFilename": str(strip_directory), "Width": WIDTH_PX, "Height": STRIP_LINES}
    pylon = {"transport_layer": "BaslerCamEmu", "strips": True, "buffer_count": 1}
    pylon |= {"max_buffers": strip_count, "failed_buffers": failed_buffers, "features": features}
    settings = {"extends": "fabric", "source": {"kind": "pylon", "pylon": pylon}}
    settings |= {"transport": {"buffer_ms": 60_000}, "console": {"enabled": False}}
    with tempfile.TemporaryDirectory() as name:
        config, archive = Path(name, "line.toml"), Path(name, "line.db")
        config.write_text(tomli_w.dumps(settings))
        command = [*LINESIM, "run", config, "--archive", archive, "--json"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        with closing(sqlite3.connect(archive)) as connection:
            boxes = "SELECT x_px, first_line, width_px, end_line - first_line FROM defects"
            gaps = "SELECT first_line, end_line FROM stretches WHERE gap_cause = 'lost' ORDER BY 1"
            return set(connection.execute(boxes)), list(connection.execute(gaps))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains Defect_images and NoDefect_images")
    with tempfile.TemporaryDirectory() as name:
        paths = write_gray_strips(parser.parse_args().directory, Path(name))
        detected = detect_boxes(paths)
        for failed in ([], [len(paths) * quarter // 4 for quarter in (1, 2, 3)]):
            boxes, gaps = run_emulator(Path(name), len(paths), failed)
            expected = {box for box in detected if box[1] // STRIP_LINES not in failed}
            print(
                f"{len(paths)} strips, failed buffers {failed}: {len(expected)} defects expected, "
                f"{len(boxes & expected)} identical, {len(boxes - expected)} other; gaps {gaps}"
            )


if __name__ == "__main__":
    main()
