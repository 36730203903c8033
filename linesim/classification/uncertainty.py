"""The reliability of a prediction: its calibrated confidence, and whether it is `unknown`."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from linesim.classification.examples import Examples, Indices, Projection
from linesim.domain.records import Floats

_MAX_AXES = 128
_MIN_POOLED_WEIGHT = 0.05
_POOLED_PRIOR_COUNT = 10
_FALSE_REJECTION_RATE = 0.008
_SMALL_SET_MARGIN = 10
_MEDIAN_PRIOR_COUNT = 5


def compute_margins(scores: Floats) -> Floats:
    """Return the highest minus the second highest value of each row of `scores`."""
    sorted_scores = np.sort(scores, axis=1)
    return np.asarray(sorted_scores[:, -1] - sorted_scores[:, -2])


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: a logistic function of the margin, fitted to held-out predictions."""

    FILE_KEYS: ClassVar = {"line": "coefficients"}

    coefficients: Floats
    """Slope and intercept of the log odds."""

    @classmethod
    def fit(cls, margins: Floats, is_correct: NDArray[np.bool_]) -> Self:
        """Fit by maximum likelihood to the `margins` of predictions and whether each `is_correct`.

        Two pseudo-observations at margin 0, one correct and one incorrect, determine the curve
        when all predictions are correct.
        """
        from scipy.optimize import minimize

        scale = float(margins.mean()) or 1
        design = np.column_stack([np.append(margins / scale, [0, 0]), np.ones(len(margins) + 2)])
        correct_count = is_correct.sum()
        targets = np.append(is_correct * (correct_count + 1) / (correct_count + 2), [0, 1])

        def compute_loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
            logits = design @ coefficients
            softplus = np.logaddexp(0, logits)
            return (
                float(softplus.sum() - targets @ logits),
                (np.exp(logits - softplus) - targets) @ design,
            )

        result = minimize(
            compute_loss_and_gradient,
            np.array([1.0, 0.0]),
            jac=True,
            bounds=[(0, None), (None, None)],
        )
        return cls(result.x / [scale, 1])

    def __call__(self, margin: float) -> float:
        slope, intercept = self.coefficients.tolist()
        return (1 + math.tanh((slope * margin + intercept) / 2)) / 2


@dataclass(frozen=True)
class ClassGaussians:
    """A Gaussian for each class: its principal axes, blended with the pooled covariance."""

    FILE_KEYS: ClassVar = {
        "whitening": "whitening",
        "means": "means",
        "axes": "axes",
        "floors": "residual_variances",
        "between": "between_class_axes",
    }

    whitening: Projection
    means: Floats
    axes: Floats
    """Classes × dimensions × axes. An axis's squared length is the fraction by which the squared
    distance along it is discounted."""
    residual_variances: Floats
    """Each class's variance in all other directions."""
    between_class_axes: Floats

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        points = examples.whitening(examples.vectors)
        means = examples.compute_class_means(points)
        axes = np.zeros((*means.shape, min(_MAX_AXES, means.shape[1])), np.float32)
        residual_variances = np.empty(len(means), np.float32)
        for target, mean in enumerate(means):
            residuals = points[examples.targets == target] - mean
            count = len(residuals)
            _, singular_values, directions = np.linalg.svd(residuals, full_matrices=False)
            class_weight = (1 - _MIN_POOLED_WEIGHT) * count / (count + _POOLED_PRIOR_COUNT)
            variances = class_weight * singular_values**2 / count
            mean_variance = (np.square(residuals).sum() / len(mean) + _POOLED_PRIOR_COUNT) / (
                count + _POOLED_PRIOR_COUNT
            )
            leading, trailing = variances[:_MAX_AXES], variances[_MAX_AXES:]
            residual_variances[target] = (1 - class_weight) * mean_variance + trailing.sum() / max(
                len(mean) - _MAX_AXES, 1
            )
            discounts = leading / (leading + residual_variances[target])
            axes[target, :, : len(leading)] = directions[:_MAX_AXES].T * np.sqrt(discounts)
        return cls(examples.whitening, means, axes, residual_variances, examples.between_class_axes)

    def compute_novelty(self, vectors: Floats, targets: Indices) -> Floats:
        """Return m²·√(d² + k) for each of `vectors`, relative to its class in `targets`.

        m is the Mahalanobis distance, which detects values that do not occur in the class. d is the
        distance along the k discriminant axes, which detects a vector that lies between classes.
        """
        offsets = self.whitening(vectors) - self.means.take(targets, axis=0)
        in_class = np.array(
            [row @ self.axes[target] for row, target in zip(offsets, targets, strict=True)]
        )
        between_class = offsets @ self.between_class_axes
        squared_mahalanobis = (
            np.vecdot(offsets, offsets) - np.vecdot(in_class, in_class)
        ) / self.residual_variances[targets]
        return np.asarray(
            squared_mahalanobis
            * np.sqrt(np.vecdot(between_class, between_class) + between_class.shape[1])
        )


def fit_novelty_thresholds(novelties: Floats, targets: Indices, class_count: int) -> Floats:
    """Return for each class the novelty that few of the held-out `novelties` exceed.

    `targets` holds their predicted classes. The classes share one tail quantile, which takes many
    examples to estimate, and differ by their median. A small set underestimates the tail, so its
    thresholds are raised.
    """
    logs = np.log(novelties.clip(1e-3))
    overall_median = np.median(logs)
    offsets = np.zeros(class_count)
    for target in np.unique(targets):
        class_logs = logs[targets == target]
        offsets[target] = (
            (np.median(class_logs) - overall_median)
            * len(class_logs)
            / (len(class_logs) + _MEDIAN_PRIOR_COUNT)
        )
    tail = np.quantile(logs - offsets[targets], 1 - _FALSE_REJECTION_RATE, method="higher")
    return np.asarray(np.exp(offsets + tail) * (1 + _SMALL_SET_MARGIN / len(logs)))
