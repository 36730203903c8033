"""The classifier service: it classifies each defect, and learns users' labels in the background."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from linesim.archive.classes import list_untrained_names, register_model_classes
from linesim.archive.database import Archive, wait_for_archive
from linesim.classification.model import Model
from linesim.config.recipes import name_recipe_in_errors
from linesim.config.settings import Settings
from linesim.domain.records import Batch, Defect
from linesim.inference.tagging import classify_defects, process_by_recipe
from linesim.runtime.metrics import Metrics
from linesim.services.relay import Relay
from linesim.training.line_model import (
    load_or_train_model,
    map_line_models,
    resolve_describer,
    validate_class_settings,
)
from linesim.training.online_learning import OnlineLearner
from linesim.transport.sockets import PullSocket, PushSocket, SocketSet
from linesim.util.timing import read_clock

log = logging.getLogger(__name__)

_LABEL_POLL_INTERVAL_S = 0.3
_SWITCH_INTERVAL_S = 0.0005  # how long the learning thread may hold the GIL while a batch waits


def create_service(settings: Settings, sockets: SocketSet, metrics: Metrics) -> Relay:
    with contextlib.ExitStack() as stack:
        archive = stack.enter_context(wait_for_archive(settings.archive.url))
        updaters = map_line_models(settings, lambda applied: _ModelUpdater(applied, archive))
        for name, updater in updaters.items():
            with name_recipe_in_errors(name):
                validate_class_settings(settings.apply_recipe(name), updater.base_model, archive)
            _register_classes(archive, updater.base_model.classes if updater.base_model else ())
        stack.pop_all()  # the archive stays open until the process exits
    distinct_updaters = list(dict.fromkeys(updaters.values()))
    processors = {name: updater.classify_defects for name, updater in updaters.items()}
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    threading.Thread(target=_poll_labels, args=[distinct_updaters], daemon=True).start()

    def classify_batch(batch: Batch) -> Batch:
        defects = process_by_recipe("classifier", batch.defects, processors)
        models = filter(None, (updater.model for updater in distinct_updaters))
        classes = dict.fromkeys(name for model in models for name in model.classes)
        return replace(batch, defects=defects, classes=tuple(classes))

    return Relay(PullSocket(sockets), PushSocket(sockets, "archive"), metrics, classify_batch)


class _ModelUpdater:
    """Publishes each new `model` after one prediction, so no defect waits for its lazy setup."""

    def __init__(self, settings: Settings, archive: Archive) -> None:
        self.base_model = load_or_train_model(settings)
        describer = resolve_describer(settings, self.base_model)
        self._learner = OnlineLearner(self.base_model, describer, settings.simulated)
        self._archive = archive
        self._is_failing = False
        self.model: Model | None = None
        self._update_model()

    def classify_defects(self, defects: Sequence[Defect]) -> list[Defect]:
        return classify_defects(defects, self.model, read_clock)

    def learn_labels(self) -> None:
        try:
            self._update_model()
            self._is_failing = False
        except Exception as error:  # classification continues with the previous model
            if not self._is_failing:
                log.warning("the classifier cannot learn the new labels: %r", error)
            self._is_failing = True

    def _update_model(self) -> None:
        self._learner.learn_labels(self._archive)
        if (model := self._learner.model) and model is not self.model:
            _ = model.version, model.predict(np.zeros((1, model.describer.length)))
        self.model = model


def _register_classes(archive: Archive, names: Sequence[str]) -> None:
    """Write only if a class is new, so that a restart does not need the archive's lock."""
    with archive.read() as connection:
        new_names = list_untrained_names(connection, names)
    if new_names:
        with archive.write() as connection:
            register_model_classes(connection, new_names)


def _poll_labels(updaters: Sequence[_ModelUpdater]) -> None:
    while True:
        time.sleep(_LABEL_POLL_INTERVAL_S)
        for updater in updaters:
            updater.learn_labels()
