"""Leave-one-out retrieval metrics of a distance function, with each example as a query."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linesim.domain.records import Floats

Integers = NDArray[np.intp]

RECALL_STEPS = np.linspace(0.05, 1, 20)
MAX_QUERIES = 3000
_QUERIES_PER_CHUNK = 200


@dataclass(frozen=True)
class RetrievalMetrics:
    nearest_classes: Integers
    """For each query, the class of its nearest neighbor."""
    query_indices: Integers
    leave_one_out: float
    """The accuracy of `nearest_classes`."""
    top_k: float
    """The mean precision among the k nearest neighbors."""
    bullseye: float
    """The mean recall among twice as many results as the class has examples, query included."""
    precision: Floats
    """The mean precision at each of `RECALL_STEPS`."""


def evaluate_retrieval(
    vectors: Floats,
    classes: Integers,
    compute_distances: Callable[[Floats, Floats], Floats],
    groups: Integers | None = None,
    k: int = 10,
) -> RetrievalMetrics:
    """Rank `vectors` for each query by `compute_distances`, excluding the query's own group.

    `classes` and `groups` hold an index per vector. At most `MAX_QUERIES` evenly spaced vectors
    are used as queries.
    """
    groups = np.arange(len(classes)) if groups is None else groups
    queries = np.arange(0, len(classes), -(-len(classes) // MAX_QUERIES))
    # Shuffle, so that ties are not broken by file order, which is sorted by class.
    shuffled = np.random.default_rng(0).permutation(len(classes))
    candidates = vectors[shuffled]
    nearest, top_k, bullseye, precision = [], [], [], []
    for chunk in np.array_split(queries, -(-len(queries) // _QUERIES_PER_CHUNK)):
        for query, distances in zip(
            chunk, compute_distances(vectors[chunk], candidates), strict=True
        ):
            order = shuffled[distances.argsort(kind="stable")]
            ranked_classes = classes[order[groups[order] != groups[query]]]
            ranks = 1 + np.flatnonzero(ranked_classes == classes[query])
            class_size = len(ranks) + 1
            nearest.append(ranked_classes[0])
            top_k.append(np.mean(ranked_classes[:k] == classes[query]))
            bullseye.append((1 + np.count_nonzero(ranks < 2 * class_size)) / class_size)
            hit_counts = np.ceil(RECALL_STEPS * len(ranks) - 1e-9).astype(int)
            precision.append(hit_counts / ranks[hit_counts - 1] if len(ranks) else 0 * RECALL_STEPS)
    return RetrievalMetrics(
        np.array(nearest),
        queries,
        float(np.mean(nearest == classes[queries])),
        float(np.mean(top_k)),
        float(np.mean(bullseye)),
        np.mean(precision, axis=0),
    )
