"""Kernel ridge regression, and the default classifier, which is built on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from linesim.classification.examples import Examples, Projection, select_balanced_rows
from linesim.domain.records import Floats

_MAX_CENTERS = 1200
_GAMMA = 0.7
_PENALTY = 0.02
_MAX_EXPONENT = 30  # larger exponents lead to denormal numbers, which are slow


@dataclass(frozen=True)
class Points:
    FILE_KEYS: ClassVar = {"coordinates": "coordinates"}

    coordinates: Floats

    @cached_property
    def _distance_terms(self) -> tuple[Floats, Floats]:
        squared_norms = np.square(self.coordinates).sum(axis=1)
        return np.ascontiguousarray(-2 * self.coordinates.T), squared_norms

    def compute_squared_distances(self, queries: Floats) -> Floats:
        """Return a `queries` × points matrix. Rounding can make a value slightly negative."""
        cross_factors, squared_norms = self._distance_terms
        distances: Floats = queries @ cross_factors
        distances += squared_norms
        distances += np.vecdot(queries, queries)[:, None]
        return distances


@dataclass(frozen=True)
class Ridge:
    """f(x) = Σ a·exp(−γ|x − center|²), fitted on a subset of centers (the Nyström method)."""

    FILE_KEYS: ClassVar = {
        "centres": "centers",
        "sharpness": "gamma",
        "coefficients": "coefficients",
    }

    centers: Points
    gamma: Floats
    coefficients: Floats

    @classmethod
    def fit(
        cls,
        points: Floats,
        values: Floats,
        weights: Floats,
        centers: Floats,
        gamma: float,
        penalty: float,
    ) -> Self:
        """Minimize Σ weight·|f(point) − value|² + penalty·|f|²."""
        centers64 = Points(centers.astype(np.float64))
        sqrt_weights = np.sqrt(weights)[:, None]
        gamma32 = np.array(gamma, np.float32)
        design = _compute_rbf_kernel(centers64, points, gamma32)
        design *= sqrt_weights
        gram = _compute_rbf_kernel(centers64, centers64.coordinates, gamma32) + 1e-4 * np.eye(
            len(centers)
        )
        solution = np.linalg.solve(
            design.T @ design + penalty * gram, design.T @ (values * sqrt_weights)
        )
        return cls(Points(centers), gamma32, solution.astype(np.float32))

    def __call__(self, points: Floats) -> Floats:
        return _compute_rbf_kernel(self.centers, points, self.gamma) @ self.coefficients


@dataclass(frozen=True)
class KernelClassifier:
    """Kernel ridge regression of each class's indicator in `Examples.embedding`."""

    FILE_KEYS: ClassVar = {"space": "embedding", "ridge": "ridge"}

    embedding: Projection
    ridge: Ridge

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        points, targets = examples.embedding(examples.vectors), examples.targets
        centers = points[select_balanced_rows(targets, _MAX_CENTERS)]
        values, weights = np.eye(examples.class_count)[targets], np.ones(len(points))
        return cls(
            examples.embedding, Ridge.fit(points, values, weights, centers, _GAMMA, _PENALTY)
        )

    def compute_scores(self, vectors: Floats) -> Floats:
        return self.ridge(self.embedding(vectors))


def _compute_rbf_kernel(centers: Points, points: Floats, gamma: Floats) -> Floats:
    exponents = centers.compute_squared_distances(points)
    exponents *= -gamma
    return np.asarray(np.exp(np.maximum(exponents, -_MAX_EXPONENT, out=exponents), out=exponents))
