"""Simulated web with its ground truth: as one image, a contact sheet or a training set."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from linesim.config.settings import Settings
from linesim.datasets.simulated import derive_training_settings
from linesim.detection.columns import ColumnMap
from linesim.domain.records import MAX_SIDE_PX, Box, Frame, Pixels, Sample, measure_defect
from linesim.errors import InputError
from linesim.images.contact_sheets import render_contact_sheet
from linesim.images.crops import require_empty_directory, write_sample
from linesim.images.labels import escape_directory_name
from linesim.images.stored import MAX_IMAGE_PX
from linesim.simulator.defect_instances import DefectInstance, Patch
from linesim.simulator.truth import GroundTruth
from linesim.simulator.web import SimulatedWeb
from linesim.util.progress import ProgressCallback
from linesim.util.writing import Record

_FRAME_LINES = 8192
_CROP_MARGIN_PX = 12
_MIN_CROP_SIDE_PX = 80
_STREAK_CROP_LINES = 160
_SHEET_SAMPLE_COUNT = 1500
_SHEET_AREA_QUANTILES = (0.2, 0.45, 0.7, 0.95)


def render_web(
    settings: Settings, from_m: float, length_m: float, cd_mm: float | None = None
) -> tuple[Pixels, list[Record]]:
    """Return an image of the web from `from_m`, and its planted defects in image coordinates.

    With `cd_mm`, the image is a square of side `length_m` centered on that CD position.
    """
    camera = settings.camera
    first_line, line_count = (
        round(meters * 1000 / camera.pixel_mm) for meters in (from_m, length_m)
    )
    max_line_count = min(MAX_IMAGE_PX // camera.view_px, MAX_SIDE_PX)
    if not 1 <= line_count <= max_line_count:
        raise InputError(
            f"cannot render {length_m:g} m; the length must be between "
            f"{camera.lines_to_m(1):g} and {camera.lines_to_m(max_line_count):g} m"
        )
    frame = SimulatedWeb(settings).read_frame(first_line, line_count)
    truth = GroundTruth(settings)
    compute_edges = truth.layout.conditions.compute_edges
    view = Box(0, first_line, frame.view_px, line_count)
    if cd_mm is not None:
        center_px = float(compute_edges(first_line)[0]) + cd_mm / camera.pixel_mm
        if not center_px < view.width:
            raise InputError(f"CD position {cd_mm:g} mm is outside the field of view; lower it")
        view = view.intersect(
            Box(round(center_px) - line_count // 2, first_line, line_count, line_count)
        )
    defects = truth.list_defects(first_line, first_line + line_count)
    records: list[Record] = [
        {
            "id": f"{box.y}-{box.x}",
            "class": defect.kind,
            "confidence": 1.0,
            "box_px": list(box.intersect(view).translate(-view.x, -first_line)),
            **measure_defect(box, defect.area_px, float(compute_edges(box.y)[0]), camera.pixel_mm),
            "truncated": box.intersect(view) != box,
            "visible": defect.visible,
            "contrast_sigma": round(defect.contrast_sigma, 1),
        }
        for defect in sorted(defects, key=lambda defect: defect.box.y)
        if (box := defect.box).intersect(view).area
    ]
    return ColumnMap.from_frame(frame).read_columns(frame.pixels, view.x, view.right), records


def render_kind_sheet(settings: Settings) -> Pixels:
    """Return a contact sheet with defects of every kind, at fixed quantiles of its area."""
    samples_by_kind = defaultdict(list)
    for kind, sample in itertools.islice(_generate_samples(settings), _SHEET_SAMPLE_COUNT):
        samples_by_kind[kind].append(sample)
    tiles = []
    for kind, samples in sorted(samples_by_kind.items()):
        samples.sort(key=lambda sample: np.count_nonzero(sample.mask))
        for quantile in _SHEET_AREA_QUANTILES:
            sample = samples[int(quantile * len(samples))]
            caption = f"{kind}\n{len(sample.crop) * settings.camera.pixel_mm:.0f} mm shown"
            tiles.append((sample.crop, sample.bit_depth, caption))
    return render_contact_sheet(tiles, columns=2 * len(_SHEET_AREA_QUANTILES))


def write_training_set(
    settings: Settings, output_directory: Path, example_count: int, progress: ProgressCallback
) -> Iterator[tuple[str, Path]]:
    """Write crops and true masks to a subdirectory per kind, yielding each kind and path."""
    require_empty_directory(output_directory)
    samples = itertools.islice(_generate_samples(settings), example_count)
    for number, (kind, sample) in enumerate(samples, 1):
        path = output_directory / escape_directory_name(kind) / f"{number}.png"
        write_sample(path, sample)
        progress("Rendering", number / example_count)
        yield kind, path


def _generate_samples(settings: Settings) -> Iterator[tuple[str, Sample]]:
    """Yield an infinite sequence of (kind, sample). No crop contains a second defect."""
    training_settings = derive_training_settings(settings)
    overrides = {
        "line": training_settings.line.model_copy(update={"seed": settings.line.seed}),
        # The detector's crops contain no dead pixels either.
        "camera": training_settings.camera.model_copy(update={"dead_share": 0}),
    }
    web = SimulatedWeb(training_settings.model_copy(update=overrides))
    for first_line in itertools.count(0, _FRAME_LINES):
        frame = web.read_frame(first_line, _FRAME_LINES)
        defects = list(web.layout.iter_defects(first_line, frame.end_line))
        for defect in defects:
            crop_box = _compute_crop_box(defect, frame.box)
            if crop_box and not any(
                other is not defect and other.box.intersect(crop_box).area for other in defects
            ):
                yield defect.kind, _extract_sample(defect, crop_box, frame)


def _compute_crop_box(defect: DefectInstance, frame_box: Box) -> Box | None:
    """Return a square around `defect`, or around a streak's middle section.

    Return None if the defect or that section is not entirely inside `frame_box`.
    """
    box = defect.box
    if not isinstance(defect, Patch):
        box = Box(box.x, box.y + box.height // 2, box.width, _STREAK_CROP_LINES)
    side = max(max(box.width, box.height) + 2 * _CROP_MARGIN_PX, _MIN_CROP_SIDE_PX)
    square = Box(box.x - (side - box.width) // 2, box.y - (side - box.height) // 2, side, side)
    return square.intersect(frame_box) if box.intersect(frame_box) == box else None


def _extract_sample(defect: DefectInstance, crop_box: Box, frame: Frame) -> Sample:
    mask = np.zeros((crop_box.height, crop_box.width), bool)
    overlap = defect.box.intersect(crop_box)
    mask[overlap.to_slices(crop_box)] = (
        defect.mask[overlap.to_slices(defect.canvas)] if isinstance(defect, Patch) else True
    )
    return Sample(
        crop=frame.pixels[crop_box.to_slices(frame.box)].copy(),
        mask=mask,
        bit_depth=frame.exposure.bit_depth,
        pixel_mm=frame.exposure.pixel_mm,
    )
