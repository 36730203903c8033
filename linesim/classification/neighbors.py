"""k-nearest-neighbor classifiers that use each descriptor's own metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from linesim.classification.examples import Examples, Indices
from linesim.descriptors.distances import Block, Metric
from linesim.domain.records import Floats


@dataclass(frozen=True)
class FiveNearestNeighbors:
    """Majority vote. The publication does not specify ties; here the nearest example decides."""

    FILE_KEYS: ClassVar = {"weights": "weights", "vectors": "vectors", "targets": "targets"}
    neighbor_count: ClassVar[int] = 5

    blocks: Sequence[Block]
    weights: Floats
    vectors: Floats
    targets: Indices
    """In ascending order."""

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        sorted_examples = examples.select_rows(np.argsort(examples.targets, kind="stable"))
        weights = Metric.from_vectors(sorted_examples.blocks, sorted_examples.vectors).weights
        return cls(
            sorted_examples.blocks, weights, sorted_examples.vectors, sorted_examples.targets
        )

    @cached_property
    def _class_starts(self) -> Indices:
        return np.flatnonzero(np.diff(self.targets, prepend=-1))

    def compute_scores(self, vectors: Floats) -> Floats:
        """Return each class's votes beyond the first, plus a tie-breaker below 1 for proximity."""
        distances = Metric(self.blocks, self.weights)(vectors, self.vectors)
        neighbor_count = min(self.neighbor_count, len(self.targets))
        neighbor_targets = self.targets[
            np.argpartition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
        ]
        votes = (neighbor_targets[:, :, None] == np.arange(len(self._class_starts))).sum(axis=1)
        min_distances = np.minimum.reduceat(distances, self._class_starts, axis=1) + 1e-12
        return np.asarray(
            (votes - 1).clip(0) + 0.99 * min_distances.min(axis=1, keepdims=True) / min_distances
        )


class NearestNeighbor(FiveNearestNeighbors):
    neighbor_count = 1
