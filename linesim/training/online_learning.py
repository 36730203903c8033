"""Updates a model with the archive's manual labels."""

from collections import Counter
from collections.abc import Mapping
from itertools import compress

import numpy as np

from linesim.archive import changes, labels, samples
from linesim.archive.database import Archive
from linesim.classification.model import Model
from linesim.descriptors.describer import Describer
from linesim.domain.records import Vector

MAX_LABELS = 3000
"""Only the newest labels are learned online. `linesim train` has no such limit."""
_MIN_CLASS_COUNT = 2
_MIN_CLASS_SIZE = 2


def count_missing_labels(class_sizes: Mapping[str, int]) -> int:
    """Return how many more labels a line without a model needs, at least, before it can tag.

    >>> count_missing_labels({"hole": 5, "tar": 1})
    1
    """
    largest_sizes = sorted(class_sizes.values(), reverse=True)[:_MIN_CLASS_COUNT]
    usable_count = sum(min(size, _MIN_CLASS_SIZE) for size in largest_sizes)
    return _MIN_CLASS_COUNT * _MIN_CLASS_SIZE - usable_count


class OnlineLearner:
    """Derives a model from `base_model` and the archive's labels, so a restart reproduces it.

    Only labels from runs whose source matches `simulated` are used: labels on simulated defects
    never affect a line of real images, and vice versa.
    """

    def __init__(self, base_model: Model | None, describer: Describer, simulated: bool) -> None:
        self.model = base_model
        """Replaced atomically, so another thread can read it during an update."""
        self._base_model = base_model
        self._describer = describer
        self._simulated = simulated
        self._last_change: int | None = None
        self._labels: list[tuple[str, str]] = []
        self._vectors: dict[str, Vector] = {}
        """By defect ID, in the order of `_labels`."""

    def learn_labels(self, archive: Archive) -> None:
        """Rebuild `model` if a label was added, changed or removed since the last call."""
        with archive.read() as connection:
            if (last_change := changes.read_last_number(connection)) == self._last_change:
                return
            current_labels = labels.read_labels(connection, self._simulated)[-MAX_LABELS:]
            new_ids = [key for key, _ in current_labels if key not in self._vectors]
            new_vectors = self._describer.describe(
                samples.load_sample(connection, key) for key in new_ids
            )
        vectors = self._vectors | dict(zip(new_ids, new_vectors, strict=True))
        self._vectors = {key: vectors[key] for key, _ in current_labels}
        if current_labels != self._labels:
            self.model = self._build_model([label for _, label in current_labels])
        self._last_change, self._labels = last_change, current_labels

    def _build_model(self, classes: list[str]) -> Model | None:
        """Return None if there is no base model and labels are missing."""
        vectors = np.array(list(self._vectors.values()))
        if self._base_model:
            return self._base_model.with_labels(vectors, classes)
        class_sizes = Counter(classes)
        if count_missing_labels(class_sizes):
            return None
        is_fittable = np.array([class_sizes[label] >= _MIN_CLASS_SIZE for label in classes])
        model = Model.fit(
            self._describer, vectors[is_fittable], list(compress(classes, is_fittable))
        )
        return model.with_labels(vectors[~is_fittable], list(compress(classes, ~is_fittable)))
