"""Labeled vectors, and the linear projections that several model components derive from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from linesim.descriptors.distances import Block
from linesim.domain.records import Floats

Indices = NDArray[np.intp]

_FOLD_COUNT = 5
_MAX_WHITENING_AXES = 256
_EMBEDDING_PRINCIPAL_AXES = 64
_MIN_SHRINKAGE = 0.05


@dataclass(frozen=True)
class Projection:
    FILE_KEYS: ClassVar = {"origin": "origin", "axes": "axes"}

    origin: Floats
    axes: Floats

    def __call__(self, vectors: Floats) -> Floats:
        return (vectors - self.origin) @ self.axes


@dataclass(frozen=True)
class Examples:
    blocks: Sequence[Block]
    vectors: Floats
    targets: Indices
    """Each vector's zero-based class index. Every class has at least one example."""

    @cached_property
    def class_count(self) -> int:
        return int(self.targets.max()) + 1

    def select_rows(self, rows: Indices) -> Examples:
        return replace(self, vectors=self.vectors[rows], targets=self.targets[rows])

    def compute_class_means(self, points: Floats) -> Floats:
        return np.array(
            [points[self.targets == target].mean(axis=0) for target in range(self.class_count)]
        )

    def iter_folds(self) -> Iterator[tuple[Examples, Examples]]:
        """Yield stratified (training, held-out) pairs. Duplicate vectors share a fold."""
        fold_indices, fold_offset, rng = np.full(len(self.targets), -1), 0, np.random.default_rng(0)
        for target in range(self.class_count):
            rows = np.flatnonzero(self.targets == target)
            group_ids: dict[bytes, int] = {}
            groups = [
                group_ids.setdefault(self.vectors[row].tobytes(), len(group_ids)) for row in rows
            ]
            positions = (
                rng.permutation(len(group_ids))[groups]
                if len(group_ids) > 1
                else np.arange(len(rows))
            )
            fold_indices[rows] = (fold_offset + positions) % _FOLD_COUNT
            fold_offset += int(positions.max()) + 1
        for is_held_out in (fold_indices == index for index in np.unique(fold_indices)):
            yield (
                self.select_rows(np.flatnonzero(~is_held_out)),
                self.select_rows(np.flatnonzero(is_held_out)),
            )

    @cached_property
    def whitening(self) -> Projection:
        """The projection that whitens the pooled covariance, after Ledoit-Wolf shrinkage."""
        from sklearn.covariance import ledoit_wolf_shrinkage

        residuals = self.vectors - self.compute_class_means(self.vectors)[self.targets]
        scale = np.sqrt(residuals.var(axis=0) + self._variances / 100)
        basis = (
            _compute_principal_axes(self._centered / scale, _MAX_WHITENING_AXES) / scale[:, None]
        )
        residuals = (residuals @ basis).astype(np.float64)
        covariance = residuals.T @ residuals / len(residuals)
        mean_variance = max(float(np.trace(covariance)) / len(covariance), 0.01)
        shrinkage = np.clip(ledoit_wolf_shrinkage(residuals, True), _MIN_SHRINKAGE, 1)
        variances, axes = np.linalg.eigh(covariance)
        axes = basis @ axes / np.sqrt((1 - shrinkage) * variances + shrinkage * mean_variance)
        return Projection(self._mean, axes.astype(np.float32))

    @cached_property
    def discriminant(self) -> Projection:
        """Fisher's linear discriminant axes, best first; at most `class_count` − 1."""
        return Projection(self._mean, self.whitening.axes @ self.between_class_axes)

    @cached_property
    def between_class_axes(self) -> Floats:
        """Orthonormal columns that span the class means after whitening."""
        means = self.compute_class_means(self.whitening(self.vectors))
        axes = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2]
        return np.ascontiguousarray(axes[: self.class_count - 1].T)

    @cached_property
    def embedding(self) -> Projection:
        """Discriminant axes followed by principal axes, each group with a total variance of ½.

        The discriminant axes separate the class means. The principal axes preserve the remaining
        structure: variation within a class, and classes that are added later.
        """
        scale = np.sqrt(self._variances)
        principal = (
            _compute_principal_axes(self._centered / scale, _EMBEDDING_PRINCIPAL_AXES)
            / scale[:, None]
        )
        axis_groups = [
            axes / (np.sqrt(2 * (self._centered @ axes).var(axis=0).sum()) or 1)
            for axes in (self.discriminant.axes, principal)
        ]
        return Projection(self._mean, np.hstack(axis_groups).astype(np.float32))

    @cached_property
    def _mean(self) -> Floats:
        return np.asarray(self.vectors.mean(axis=0, dtype=np.float64), np.float32)

    @property
    def _centered(self) -> Floats:
        return self.vectors - self._mean

    @cached_property
    def _variances(self) -> Floats:
        """Column variances, with a floor per descriptor so that rare values are not amplified."""
        variances: Floats = np.square(self._centered).mean(axis=0)
        for block in self.blocks:
            variances[block.columns] += variances[block.columns].mean() / 1000 or 1
        return variances


def select_balanced_rows(targets: Indices, limit: int) -> Indices:
    """Return at most `limit` sorted row indices, subsampling the largest classes first.

    The selection is pseudorandom, with a fixed seed.

    >>> targets = np.array([0, 0, 0, 0, 0, 1, 1])
    >>> targets[select_balanced_rows(targets, 4)].tolist()
    [0, 0, 1, 1]
    """
    shuffled = np.random.default_rng(0).permutation(len(targets))
    by_class = shuffled[np.argsort(targets[shuffled], kind="stable")]
    rank_in_class = np.arange(len(targets)) - np.searchsorted(targets[by_class], targets[by_class])
    return np.sort(by_class[np.argsort(rank_in_class, kind="stable")[:limit]])


def _compute_principal_axes(centered: Floats, limit: int) -> Floats:
    """Return at most `limit` orthonormal columns that retain the most variance of `centered`."""
    if centered.shape[1] <= limit:
        return np.eye(centered.shape[1], dtype=np.float32)
    from sklearn.utils.extmath import randomized_svd

    return np.asarray(randomized_svd(centered, limit, n_iter=2, random_state=0)[2].T)
