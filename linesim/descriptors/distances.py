"""The distance between vectors that concatenate several descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.spatial.distance import cdist

from linesim.descriptors.registry import DistanceFunction
from linesim.domain.records import Floats

_MAX_SAMPLED_VECTORS = 200


class Block(NamedTuple):
    """One descriptor's columns in a vector, and its metric."""

    name: str
    columns: slice
    metric: str | DistanceFunction

    def compute_distances(self, a: Floats, b: Floats) -> Floats:
        a, b = a[:, self.columns], b[:, self.columns]
        if not isinstance(self.metric, str):
            return self.metric(a, b)
        return np.asarray(cdist(a, b, cast(Any, self.metric)))


@dataclass(frozen=True)
class Metric:
    """The weighted sum of each descriptor's own distance."""

    blocks: Sequence[Block]
    weights: Floats

    @classmethod
    def from_vectors(cls, blocks: Sequence[Block], vectors: Floats) -> Metric:
        """Weight each of `blocks` by its inverse mean distance among `vectors`, to balance them."""
        if len(blocks) == 1:
            return cls(blocks, np.ones(1))
        subset = vectors[:: -(-len(vectors) // _MAX_SAMPLED_VECTORS)]
        return cls(
            blocks,
            np.array(
                [1 / (block.compute_distances(subset, subset).mean() or 1) for block in blocks]
            ),
        )

    def __call__(self, a: Floats, b: Floats) -> Floats:
        """Return the n × m distances between n vectors `a` and m vectors `b`."""
        pairs = zip(self.blocks, self.weights, strict=True)
        return np.asarray(sum(weight * block.compute_distances(a, b) for block, weight in pairs))
