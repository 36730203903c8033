"""Examples from simulated web, cropped by the line's detector."""

from collections.abc import Callable

from linesim.config.camera import CameraSettings
from linesim.config.events import Storm
from linesim.config.line import LineSettings
from linesim.config.settings import Settings
from linesim.datasets.examples import Example
from linesim.domain.records import Box, Frame
from linesim.errors import InputError
from linesim.evaluation.scoring import match_boxes
from linesim.util.progress import ProgressCallback

_TRAINING_SEED = 2**32  # one more than the largest seed of a run
_WIDTH_PX = 4096
_LINE_COUNT = 400_000
_DEFECT_COUNT = 4000
_STREAK_COUNT = 80
_STREAK_LINES = 8000

# Most misclassified defects are small, and those cost a quarter of the mean to simulate. So a
# second web, of small defects only, replaces part of the first.
_SHORTENED_LINE_COUNT = 240_000
_SMALL_WEB_LINE_COUNT = 200_000
_SMALL_LENGTH_RANGE_PX = 6, 40
_SMALL_DEFECT_COUNT = 7000  # with the lengths of their kinds, up to the end of that range
_RESIZED_DEFECT_COUNT = 2000  # with any length in that range, as in a storm with `size_mm`


def derive_training_settings(settings: Settings) -> Settings:
    """Return settings for a short web with a high defect density and a reserved seed.

    The material, optics and detector are those of `settings`.
    """
    camera = settings.camera
    default_timing = CameraSettings().model_dump(
        include={"frame_lines", "frame_wait_ms", "max_line_rate_hz", "threads"}
    )
    area_m2 = _WIDTH_PX * _LINE_COUNT * camera.pixel_mm**2 / 1e6
    length_km = _LINE_COUNT * camera.pixel_mm / 1e6
    defect_rates = {
        "per_m2": _DEFECT_COUNT / area_m2,
        "streaks_per_km": _STREAK_COUNT / length_km if settings.defects.streaks_per_km else 0,
        "streak_length_m": camera.lines_to_m(_STREAK_LINES),
        "repeats_per_km": 0,
    }
    return Settings.model_construct(
        line=LineSettings.model_construct(seed=_TRAINING_SEED),
        camera=camera.model_copy(update=default_timing | {"width_px": _WIDTH_PX, "count": 1}),
        web=settings.web,
        defects=settings.defects.model_copy(update=defect_rates),
        detector=settings.detector.model_copy(update={"threads": None}),
        descriptor=settings.descriptor.model_copy(update={"workers": 1}),
        classifier=settings.classifier.model_copy(update={"workers": 1, "ignore_classes": ()}),
    )


def simulate_examples(settings: Settings, progress: ProgressCallback) -> list[Example]:
    """Return each detected defect that matches a planted one, labeled with the planted kind."""
    progress(task := "Simulating training defects", 0)
    if small_web := _derive_small_defect_settings(settings):
        examples = [
            *_detect_examples(
                settings, _SHORTENED_LINE_COUNT, "", lambda done: progress(task, 0.7 * done)
            ),
            *_detect_examples(
                small_web,
                _SMALL_WEB_LINE_COUNT,
                "small-",
                lambda done: progress(task, 0.7 + 0.3 * done),
            ),
        ]
    else:
        examples = _detect_examples(settings, _LINE_COUNT, "", lambda done: progress(task, done))
    if not examples:
        raise InputError(
            "the detector finds no simulated defect to train on; "
            "lower detector.threshold_sigma or detector.min_area_px, or set classifier.model"
        )
    return examples


def _derive_small_defect_settings(settings: Settings) -> Settings | None:
    """Return settings for a web of the kinds that can be small, or None if there is no such kind.

    The defects of `defects.images` cannot be resized, so they yield None too.
    """
    from linesim.simulator.materials import MATERIALS  # deferred, because importing Numba is slow

    pixel_mm, defects = settings.camera.pixel_mm, settings.defects
    min_length_mm, max_length_mm = (length * pixel_mm for length in _SMALL_LENGTH_RANGE_PX)
    kinds = tuple(
        name
        for name, kind in MATERIALS[settings.web.material].kinds.items()
        if name in (defects.kinds or [name])
        and kind.min_length_mm < max_length_mm
        and not kind.at_edge
    )
    if defects.images or not kinds:
        return None
    area_m2 = _WIDTH_PX * _SMALL_WEB_LINE_COUNT * pixel_mm**2 / 1e6
    small_defects = {
        "kinds": kinds,
        "max_size_mm": min(max_length_mm, defects.max_size_mm),
        "per_m2": _SMALL_DEFECT_COUNT / area_m2,
        "streaks_per_km": 0,
    }
    storm = Storm.model_construct(
        at_s=0,
        for_s=settings.camera.lines_to_m(_SMALL_WEB_LINE_COUNT) / settings.line.speed_m_s,
        per_m2=_RESIZED_DEFECT_COUNT / area_m2,
        size_mm=(min_length_mm, max_length_mm),
    )
    return settings.model_copy(
        update={
            "line": settings.line.model_copy(update={"seed": settings.line.seed + 1}),
            "defects": defects.model_copy(update=small_defects),
            "timeline": (storm,),
        }
    )


def _detect_examples(
    settings: Settings, line_count: int, name_prefix: str, progress: Callable[[float], None]
) -> list[Example]:
    """Return the examples in the first `line_count` scan lines. `progress` takes a fraction."""
    # Deferred, because importing Numba is slow.
    from linesim.acquisition.inspection import inspect_source, merge_revisions
    from linesim.simulator.web import SimulatedWeb

    planted: list[tuple[str, Box]] = []

    class RecordingWeb(SimulatedWeb):
        """Lists each defect while the layout has it cached, so that it is drawn only once."""

        def read_frame(
            self, first_line: int, line_count: int, memory: memoryview | None = None
        ) -> Frame:
            defects = self.layout.iter_defects(first_line, first_line + line_count)
            planted.extend((item.kind, item.box) for item in defects if item.canvas.y >= first_line)
            return super().read_frame(first_line, line_count, memory)

    result = inspect_source(RecordingWeb(settings), settings, line_count, progress)
    detected = merge_revisions(result.defects)
    matches = match_boxes([box for _, box in planted], [defect.box for defect in detected])
    return [
        Example.from_sample(
            name_prefix + detected[index].id, planted[planted_index][0], detected[index].sample
        )
        for planted_index, index in sorted(matches.items())
    ]
