"""Estimates how much a soak will archive, and checks that the disk has that much free space."""

import math
import shutil

from linesim.archive.backends import parse_sqlite_path
from linesim.config.events import Storm
from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.domain.records import CROP_MARGIN_PX, MAX_CROP_PX, Box, get_pixel_dtype
from linesim.errors import InputError
from linesim.inference.model_setup import adapt_crop_size, load_configured_model
from linesim.simulator.defect_layout import DefectLayout
from linesim.soak.plan import SoakPlan
from linesim.timeline.motion import select_events
from linesim.training.line_model import resolve_describer

_SAMPLE_DEFECTS = 400
_MAX_SAMPLE_LINES = 2**21
_MAX_SAMPLE_BYTES = 2**27
_PNG_RATIO = 0.85  # of a crop's raw size, mask included: noise is nearly incompressible
_ROW_BYTES = 1500  # per defect, besides crop and vector: rows, indexes, event and unused page space
_RUN_BYTES_PER_S = 3000  # web edges and scores
_FIXED_BYTES = 8e6  # the write-ahead log and the reports


def check_disk_space(plan: SoakPlan) -> float:
    """Return the estimated growth of the archive in bytes.

    Raises `InputError` if the archive is a SQLite file on a disk with less free space than that.
    """
    growth_bytes = _estimate_defect_bytes(plan) + _RUN_BYTES_PER_S * plan.duration_s
    required_bytes = _FIXED_BYTES + min(
        growth_bytes, 1e9 * (plan.settings.archive.max_gb or math.inf)
    )
    if archive_path := parse_sqlite_path(plan.settings.archive.url):
        directory = next(parent for parent in archive_path.absolute().parents if parent.exists())
        if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
            raise InputError(
                f"this soak needs about {required_bytes / 1e9:,.2f} GB and {directory} has "
                f"{free_bytes / 1e9:,.2f} GB free; "
                "change --out, reduce --duration, or set archive.max_gb"
            )
    return required_bytes


def _estimate_defect_bytes(plan: SoakPlan) -> float:
    """Extrapolate from one sample of the web without storms, and one sample per storm."""
    settings = adapt_crop_size(plan.settings, model := load_configured_model(plan.settings))
    overhead_bytes = _ROW_BYTES + 4 * resolve_describer(settings, model).length
    pixel_bytes = get_pixel_dtype(settings.camera.bit_depth).itemsize
    retained_s = min(plan.duration_s, 86_400 * (settings.archive.keep_days or math.inf))

    def estimate_stored_bytes(box: Box) -> float:
        width, height = (max(side, settings.detector.crop_px) for side in box[2:])
        return overhead_bytes + _PNG_RATIO * pixel_bytes * min(width * height, MAX_CROP_PX)

    count_lines_at, total_bytes = plan.timeline.count_lines_at, 0.0
    without_storms = override_settings(settings, {"timeline": []})
    populations = [(without_storms, settings.defects.per_m2, count_lines_at(plan.duration_s))]
    for storm in select_events(settings, Storm):
        first_line, end_line = (
            count_lines_at(min(at_s, plan.duration_s))
            for at_s in (storm.at_s, storm.at_s + storm.for_s)
        )
        endless_storm = storm.model_copy(update={"at_s": 0, "for_s": 1e6})
        overrides = {"timeline": [endless_storm], "defects.per_m2": 0, "line.speed_m_s": 0.1}
        populations.append(
            (override_settings(settings, overrides), storm.per_m2, end_line - first_line)
        )
    for sample_settings, per_m2, line_count in populations:
        boxes, sample_line_count = _sample_crop_boxes(sample_settings, per_m2, line_count)
        total_bytes += (
            sum(map(estimate_stored_bytes, boxes)) * line_count / max(sample_line_count, 1)
        )
    return total_bytes * retained_s / plan.duration_s


def _sample_crop_boxes(settings: Settings, per_m2: float, max_lines: int) -> tuple[list[Box], int]:
    """Return the crop boxes at the start of the web, and the number of scan lines sampled."""
    if settings.simulated:
        per_line = per_m2 * settings.m2_per_line
        line_count = (
            min(math.ceil(_SAMPLE_DEFECTS / per_line), max_lines, _MAX_SAMPLE_LINES)
            if per_line
            else 0
        )
        planted_defects = DefectLayout(settings).iter_defects(0, line_count)
        return [defect.box.expand(CROP_MARGIN_PX) for defect in planted_defects], line_count

    if settings.has_encoder:  # a real web cannot be sampled in advance
        return [], 0

    # These modules import Numba.
    from linesim.acquisition.inspection import inspect_source, merge_revisions
    from linesim.acquisition.sources import open_source

    source = open_source(settings)
    line_count = min(
        _MAX_SAMPLE_BYTES // source.line_bytes, source.end_line or max_lines, max_lines
    )
    defects = merge_revisions(inspect_source(source, settings, line_count).defects)
    return [defect.crop_box for defect in defects], line_count
