"""Describes and tags archived crops with a new model."""

import itertools
from collections.abc import Iterator

from linesim.archive import classes, labels, runs
from linesim.archive.database import Archive
from linesim.classification.model import Model, Prediction
from linesim.datasets.archived import iter_archived_examples
from linesim.domain.records import Tag
from linesim.inference.model_setup import check_pixel_size
from linesim.training.fitting import describe_examples
from linesim.util.progress import ProgressCallback, ignore_progress

_DEFECTS_PER_COMMIT = 500


def retag_archive(
    archive: Archive,
    model: Model,
    run_id: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[tuple[str, Prediction]]:
    """Replace the vectors and tags of `run_id`, or of all runs, yielding (defect ID, prediction).

    Manual labels are not changed.
    """
    with archive.read() as connection:
        for pixel_mm in runs.list_pixel_sizes_mm(connection, run_id):
            check_pixel_size(model, pixel_mm)
    with archive.write() as connection:
        classes.register_model_classes(connection, model.classes)
    examples = iter_archived_examples(archive, "Tagging", progress, run_id)
    for batch in itertools.batched(examples, _DEFECTS_PER_COMMIT, strict=False):
        vectors = describe_examples(batch, model.describer)
        predictions = model.predict(vectors)
        updates = [
            labels.Retag(
                example.name, Tag(prediction.label, prediction.confidence, model.version), vector
            )
            for example, prediction, vector in zip(batch, predictions, vectors, strict=True)
        ]
        with archive.write() as connection:
            labels.retag_defects(connection, updates, model.describer.version)
        yield from zip((example.name for example in batch), predictions, strict=True)
