"""Directories of images with masks or boxes, and a detector that stands in for a trained one."""

import numpy as np

from linesim.detection.mask_detector import MaskDetector
from linesim.images.files import write_image
from tests.helpers.builders import create_noisy_web

LEVEL = 150
HEIGHT_PX, WIDTH_PX = 300, 640


def write_annotated_image(directory, name, spots=(), annotations=(), transform=np.asarray, seed=0):
    """Write an image with `spots`, each (box, level), and a mask of the boxes in `annotations`."""
    pixels = create_noisy_web(HEIGHT_PX, WIDTH_PX, seed, LEVEL)
    mask = np.zeros_like(pixels)
    for (x, y, width, height), level in spots:
        pixels[y : y + height, x : x + width] = level
    for x, y, width, height in annotations:
        mask[y : y + height, x : x + width] = 255
    write_image(directory / "images" / f"{name}.png", transform(pixels))
    if annotations:
        write_image(directory / "masks" / f"{name}.png", transform(mask))


def write_mixed_images(directory, transform=np.asarray):
    """Write 3 defective and 2 clean images.

    A detector finds 2 of the images and 2 of the 4 annotations, with 3 of its 6 reports. It flags 1
    clean image, with 2 reports.
    """
    first, second, far = (100, 100, 8, 8), (180, 130, 8, 8), (500, 220, 8, 8)
    contents = {
        "1-loose": ([first, second], [(80, 80, 120, 80)]),
        "2-partly": ([first], [first, far]),
        "3-missed": ([far], [first]),
        "4-flagged": ([first, far], []),
        "5-clean": ([], []),
    }
    for seed, (name, (spots, annotations)) in enumerate(contents.items()):
        spots = [(box, 30) for box in spots]
        write_annotated_image(directory, name, spots, annotations, transform, seed)
    return directory


def write_voc(path, objects):
    """Write `objects`, each (label, box), as Pascal VOC."""
    elements = (
        f"<object><name>{label}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>"
        for label, (x, y, width, height) in objects
    )
    path.write_text(f"<annotation>{''.join(elements)}</annotation>")


def create_contrast_detector(settings):
    """Return a detector whose score is a pixel's difference from `LEVEL`, as a fraction of it."""
    assert settings.model

    def compute_scores(pixels):
        scores = np.abs(pixels / LEVEL - 1)
        return scores * (scores >= max(settings.threshold_score, 0.2))

    return MaskDetector(compute_scores)
