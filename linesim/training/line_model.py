"""Selects the model and describer of a line, and caches models trained on simulated web."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

import linesim
from linesim.archive import labels
from linesim.archive.database import Archive
from linesim.classification import storage
from linesim.classification.model import Model
from linesim.config.settings import Settings
from linesim.datasets.simulated import derive_training_settings, simulate_examples
from linesim.descriptors.describer import Describer
from linesim.errors import InputError, LineError
from linesim.inference.class_names import find_class_error
from linesim.inference.model_setup import load_configured_model
from linesim.training.fitting import Framing, train
from linesim.util.caching import find_cache_directory, hash_package
from linesim.util.progress import ProgressCallback, ignore_progress

log = logging.getLogger(__name__)

LOCK_TIMEOUT_S = 540.0
"""The wait for another process to compile and train. A service's start-up timeout is 600 s."""
_PACKAGE_DIRECTORY = Path(linesim.__file__).parent


def load_or_train_model(
    settings: Settings, progress: ProgressCallback = ignore_progress
) -> Model | None:
    """Return the configured model or, for a simulated line, one that is trained and cached.

    Return None for real images without a configured model, where simulated classes do not apply.
    """
    if settings.classifier.model or not settings.simulated:
        return load_configured_model(settings)
    training_settings = derive_training_settings(settings)
    path = _compute_cache_path(training_settings)
    with _lock_cache_entry(path):
        if path:
            with contextlib.suppress(InputError):  # missing or corrupt
                return Model.load(path)
        examples = simulate_examples(training_settings, progress)
        model = train(examples, settings.descriptor.spec, settings.classifier.kind, progress)
        if path:
            try:
                model.save(path)
            except InputError as error:
                log.warning("%s; continuing without caching it", error)
        return model


def map_line_models[T](
    settings: Settings, function: Callable[[Settings], T]
) -> dict[str | None, T]:
    """Call `function` with the settings of each distinct model, and return its results by recipe.

    A recipe that changes only thresholds shares the line's self-trained model.
    """
    results: dict[object, T] = {}

    def call_once(applied: Settings) -> T:
        key = applied.classifier.model or (applied.classifier.kind, applied.detector.model)
        if key not in results:
            results[key] = function(applied)
        return results[key]

    return settings.map_recipes(call_once)


def is_model_missing(settings: Settings) -> bool:
    """Whether the line trains its own model, and has a cache that lacks a valid copy of it."""
    needs_training = settings.simulated and not settings.classifier.model
    if needs_training and (path := _compute_cache_path(derive_training_settings(settings))):
        try:
            storage.MODEL_FORMAT.read_file(path)
        except InputError:
            return True
    return False


def validate_class_settings(settings: Settings, model: Model | None, archive: Archive) -> None:
    """Raise `InputError` if a setting names a class that the line cannot assign.

    Without a `model`, all classes come from labels that may not exist yet, so this only warns.
    """
    with archive.read() as connection:
        classes = [*(model.classes if model else ()), *labels.list_label_names(connection)]
    if message := find_class_error(
        classes, settings.reel_grades, settings.marking, settings.classifier.ignore_classes
    ):
        if model:
            raise InputError(message)
        log.warning("%s", message)


@contextlib.contextmanager
def _lock_cache_entry(path: Path | None) -> Iterator[None]:
    """Lock `path`. This only avoids duplicate training, so an unwritable lock is not an error."""
    with contextlib.ExitStack() as stack:
        try:
            if path:
                stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=LOCK_TIMEOUT_S))
        except Timeout as error:
            raise LineError(
                f"timed out after {LOCK_TIMEOUT_S:g} s waiting for the model cache lock "
                f"{error.lock_file}; stop the linesim process that holds it, "
                "or set classifier.model"
            ) from error
        except OSError as error:
            log.warning("cannot lock model %s: %s; continuing without the lock", path, error)
        yield


def resolve_describer(settings: Settings, model: Model | None) -> Describer:
    """Return the describer of `model`, or without a model one for the detector's crops."""
    framing = Framing(None, settings.camera.pixel_mm, settings.camera.bit_depth)
    return model.describer if model else framing.create_describer(settings.descriptor.spec)


def _compute_cache_path(training_settings: Settings) -> Path | None:
    """Return a path keyed by the settings, the source code, the defect images and the detector.

    Return None if there is no cache directory.
    """
    if not (directory := find_cache_directory()):
        return None
    key_parts = [training_settings.model_dump_json(), hash_package(_PACKAGE_DIRECTORY)]
    if image_directory := training_settings.defects.images:
        key_parts += [
            f"{path} {path.stat().st_mtime_ns}" for path in sorted(image_directory.rglob("*.*"))
        ]
    if detector_path := training_settings.detector.model:
        key_parts.append(hashlib.sha256(detector_path.read_bytes()).hexdigest())
    digest = hashlib.sha256(repr(key_parts).encode()).hexdigest()[:16]
    return directory / f"{digest}.model"
