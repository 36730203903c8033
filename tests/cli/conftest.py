import cv2
import numpy as np
import pytest

from linesim.domain.records import Box
from linesim.simulator.truth import GroundTruth
from linesim.simulator.web import SimulatedWeb
from tests.helpers.builders import load_paper_settings


def write_crops(output_directory, seed, margin_px):
    """Write loose crops of simulated defects to a subdirectory per class, as a user would."""
    settings = load_paper_settings(line__seed=seed, camera__width_px=2048, defects__per_m2=10)
    frame = SimulatedWeb(settings).read_frame(0, 40_000)
    web_interior = Box(70, 0, 1900, 40_000)
    for index, defect in enumerate(GroundTruth(settings).list_defects(100, 39_500)):
        box = defect.box.expand(margin_px)
        if defect.kind in ("hole", "scrap", "water_drop") and box == box.intersect(web_interior):
            class_directory = output_directory / defect.kind
            class_directory.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(class_directory / f"{index}.png", frame.pixels[box.to_slices(frame.box)])
    return output_directory


@pytest.fixture(scope="session")
def loose_crops(tmp_path_factory):
    return write_crops(tmp_path_factory.mktemp("loose_crops"), seed=1, margin_px=30)


@pytest.fixture(scope="session")
def tight_crops(tmp_path_factory):
    return write_crops(tmp_path_factory.mktemp("tight_crops"), seed=2, margin_px=8)


@pytest.fixture(scope="session")
def surfaces(tmp_path_factory):
    """A directory of three texture classes with no single defect. Files are named coilC-N.png."""
    directory = tmp_path_factory.mktemp("surfaces")
    rng = np.random.default_rng(0)
    for label, kernel_size in {"along": (1, 9), "across": (9, 1), "even": (3, 3)}.items():
        (directory / label).mkdir()
        for index in range(12):
            texture = cv2.blur(rng.normal(130, 30, (96, 96)), kernel_size).astype(np.uint8)
            cv2.imwrite(directory / label / f"coil{index % 4}-{index}.png", texture)
    return directory
