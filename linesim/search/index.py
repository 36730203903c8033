"""Nearest-neighbor search among millions of vectors, under a combined metric.

Each value is quantized to one byte, so a full scan is integer arithmetic on a few hundred
megabytes. The scan selects candidates, which are then ranked by their exact distances.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linesim.descriptors.distances import Block, Metric
from linesim.domain.records import Floats
from linesim.kernels.jit import kernel

Codes = NDArray[np.uint8]

_MIN_CANDIDATES = 200
_MIN_CHUNK_ROWS = 2000
_CLIPPED_FRACTION = 0.001  # of a column's values, at each end of its range


class QuantizedIndex:
    def __init__(self, metric: Metric, calibration_vectors: Floats) -> None:
        """Create an empty index, with quantization ranges taken from `calibration_vectors`."""
        self._metric = metric
        self._block_indexes = [_BlockIndex(block, calibration_vectors) for block in metric.blocks]

    def add_vectors(self, vectors: Floats) -> None:
        for block_index in self._block_indexes:
            block_index.add_vectors(vectors)

    def find_nearest(
        self,
        query: Floats,
        limit: int,
        fetch_vectors: Callable[[Sequence[int]], Floats],
        is_allowed: NDArray[np.bool_] | None = None,
    ) -> list[tuple[int, float]]:
        """Return (row, distance) for the `limit` nearest vectors, nearest first.

        Rows count in insertion order. `fetch_vectors` returns the exact vectors of the given rows.
        The mask `is_allowed` restricts the search to some rows.
        """
        terms = zip(self._block_indexes, self._metric.weights.tolist(), strict=True)
        estimates = np.asarray(
            sum(weight * block_index.estimate_distances(query) for block_index, weight in terms)
        )
        allowed_count = len(estimates)
        if is_allowed is not None:
            estimates[~is_allowed], allowed_count = np.nan, int(is_allowed.sum())  # NaN sorts last
        if not (candidate_count := min(_MIN_CANDIDATES + 2 * limit, allowed_count)):
            return []
        rows = np.sort(np.argpartition(estimates, candidate_count - 1)[:candidate_count]).tolist()
        distances = self._metric(query[None], fetch_vectors(rows))[0]
        return [
            (rows[index], float(distances[index]))
            for index in distances.argsort(kind="stable")[:limit]
        ]


class _BlockIndex:
    """The columns of one descriptor. A block with a custom distance function is not quantized."""

    def __init__(self, block: Block, calibration_vectors: Floats) -> None:
        self._block = block
        self._is_quantized = block.metric in ("cityblock", "euclidean", "jaccard")
        low, high = np.quantile(
            calibration_vectors[:, block.columns],
            [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION],
            axis=0,
        )
        self._offset, self._step = low.astype(np.float32), float((high - low).max() or 1) / 255
        if block.metric == "jaccard":
            self._offset, self._step = np.zeros_like(self._offset), 1.0
        self._chunks: list[np.ndarray] = []
        self._set_sizes: list[Floats] = []
        """The number of ones in each row, for the Jaccard distance."""

    def add_vectors(self, vectors: Floats) -> None:
        _append_chunk(
            self._chunks, rows := self._quantize_vectors(vectors) if self._is_quantized else vectors
        )
        if self._block.metric == "jaccard":
            _append_chunk(self._set_sizes, rows.sum(axis=1, dtype=np.float32))

    def estimate_distances(self, query: Floats) -> Floats:
        if not self._is_quantized:
            return np.concatenate(
                [self._block.compute_distances(query[None], chunk)[0] for chunk in self._chunks]
            )
        code = self._quantize_vectors(query[None])[0]
        squared = self._block.metric == "euclidean"
        sums = np.concatenate([_sum_differences(chunk, code, squared) for chunk in self._chunks])
        if self._block.metric == "jaccard":
            twice_union = np.concatenate(self._set_sizes) + float(code.sum()) + sums
            return np.asarray(2 * sums / np.maximum(twice_union, 1))
        return self._step * (np.sqrt(sums) if squared else sums)

    def _quantize_vectors(self, vectors: Floats) -> Codes:
        levels = (vectors[:, self._block.columns] - self._offset) / self._step + 0.5
        return np.ascontiguousarray(levels.clip(0, 255), np.uint8)


def _append_chunk(chunks: list[NDArray[Any]], rows: NDArray[Any]) -> None:
    """Append `rows`, merging them into a small last chunk: each chunk costs one call per query."""
    should_merge = chunks and len(chunks[-1]) < _MIN_CHUNK_ROWS
    chunks.append(np.concatenate([chunks.pop(), rows]) if should_merge else rows)


@kernel
def _sum_differences(codes: Codes, query: Codes, squared: bool) -> NDArray[np.float32]:
    """Return each row's sum of absolute or `squared` differences from `query`.

    All arithmetic is 32-bit, so that LLVM vectorizes the loop for each value of `squared`.
    """
    sums = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        total = np.int32(0)
        for column in range(len(query)):
            difference = np.int32(np.int32(codes[row, column]) - np.int32(query[column]))
            total = np.int32(total + (difference * difference if squared else abs(difference)))
        sums[row] = total
    return sums
