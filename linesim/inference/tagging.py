"""The descriptor and classifier stages. A defect that raises is forwarded with `error` set."""

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from linesim.classification.model import Model
from linesim.descriptors.describer import Describer
from linesim.domain.records import Defect, Tag

log = logging.getLogger(__name__)


def describe_defects(defects: Sequence[Defect], describer: Describer) -> list[Defect]:
    """Return copies of `defects` with `vector` and `descriptor` set."""

    def describe_batch(batch: Sequence[Defect]) -> list[Defect]:
        vectors = describer.describe(defect.sample for defect in batch)
        return [
            replace(defect, vector=vector, descriptor=describer.version)
            for defect, vector in zip(batch, vectors, strict=True)
        ]

    return apply_isolating_errors("descriptor", defects, describe_batch)


def classify_defects(
    defects: Sequence[Defect], model: Model | None, clock: Callable[[], float | None] = lambda: None
) -> list[Defect]:
    """Return copies of `defects` with `tag` predicted by `model`.

    `tagged_s` is set from `clock`, also if `model` is None or classification fails.
    """
    if model is None:
        return [replace(defect, tagged_s=clock()) for defect in defects]

    def classify_batch(batch: Sequence[Defect]) -> list[Defect]:
        version = model.describer.version
        vectors = [
            defect.vector
            for defect in batch
            if defect.vector is not None and defect.descriptor == version
        ]
        if len(vectors) < len(batch):
            raise ValueError(f"the model requires vectors of descriptor version {version}")
        predictions, now_s = model.predict(np.array(vectors)), clock()
        return [
            replace(
                defect,
                tag=Tag(prediction.label, prediction.confidence, model.version),
                tagged_s=now_s,
            )
            for defect, prediction in zip(batch, predictions, strict=True)
        ]

    return [
        replace(defect, tagged_s=clock()) if defect.error else defect
        for defect in apply_isolating_errors("classifier", defects, classify_batch)
    ]


def process_by_recipe(
    stage: str,
    defects: Sequence[Defect],
    processors: Mapping[str | None, Callable[[Sequence[Defect]], list[Defect]]],
) -> tuple[Defect, ...]:
    """Apply to each of `defects` the processor of its recipe, or set `error` if there is none."""
    results: list[Defect] = []
    for recipe, group in itertools.groupby(defects, key=attrgetter("recipe")):
        if process_batch := processors.get(recipe):
            results += process_batch(list(group))
        else:
            error = f"{stage}: unknown recipe {recipe!r}; give all stages the same settings"
            results += [replace(defect, error=defect.error or error) for defect in group]
    return tuple(results)


def apply_isolating_errors(
    stage: str, defects: Sequence[Defect], process_batch: Callable[[Sequence[Defect]], list[Defect]]
) -> list[Defect]:
    """Apply `process_batch` to all `defects`, and if it raises, to each defect separately.

    A defect that still raises is returned with `error` set, prefixed with `stage`.
    """
    try:
        return process_batch(defects) if defects else []
    except Exception as error:  # a retransmission would fail again and block the line indefinitely
        if len(defects) > 1:
            return [
                result
                for defect in defects
                for result in apply_isolating_errors(stage, [defect], process_batch)
            ]
        (defect,) = defects
        log.warning("the %s failed on defect %s: %r", stage, defect.id, error)
        return [replace(defect, error=defect.error or f"{stage}: {error!r}")]
