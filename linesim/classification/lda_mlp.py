"""Linear discriminant analysis, then a small perceptron, as published with `curvature-points`."""

import warnings
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from linesim.classification.examples import Examples, Projection
from linesim.domain.records import Floats

_MAX_AXES_PER_GROUP = 20
_HIDDEN_UNITS = 12
_WEIGHT_DECAY = 0.3
_CURVATURE_POINTS = "curvature-points"
_CURVATURE_SHRINKAGE = 0.5
_CURVATURE_DECAY_PER_EXAMPLE = 0.0025


@dataclass(frozen=True)
class LdaMlp:
    """Up to 20 discriminant axes for each feature group feed 12 hidden units.

    The groups are the quarters of `curvature-points`, and otherwise the descriptors. Choices that
    the publication does not specify: the covariance is shrunk, the activation is tanh, and training
    uses L-BFGS with weight decay. The loss is cross-entropy, not the published squared error.
    """

    FILE_KEYS: ClassVar = {
        "inputs": "hidden_projection",
        "hidden_bias": "hidden_bias",
        "hidden_sigma": "hidden_std",
        "outputs": "output_weights",
        "output_bias": "output_bias",
    }

    hidden_projection: Projection
    """The discriminant axes multiplied by the hidden layer's weights."""
    hidden_bias: Floats
    hidden_std: Floats
    """Each hidden unit's standard deviation in training. Stored, but not used for scores."""
    output_weights: Floats
    output_bias: Floats

    @classmethod
    def fit(
        cls,
        examples: Examples,
        *,
        hidden_units: int = _HIDDEN_UNITS,
        weight_decay: float | None = None,
    ) -> Self:
        """Train on `examples`. Models use the defaults, and the ablation benchmark varies them."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        if weight_decay is None:
            weight_decay = _select_weight_decay(examples)
        lda = fit_discriminants(examples)
        points = lda(examples.vectors).astype(np.float64)
        network = MLPClassifier(
            (hidden_units,),
            "tanh",
            solver="lbfgs",
            alpha=weight_decay,
            max_iter=200,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(points, examples.targets)
        hidden_weights, output_weights = network.coefs_
        hidden_bias, output_bias = network.intercepts_
        if examples.class_count == 2:  # one output, for the second class against the first
            output_weights, output_bias = output_weights * [0, 1], output_bias * [0, 1]
        hidden_std = np.tanh(points @ hidden_weights + hidden_bias).std(axis=0).clip(1e-6)
        hidden_projection = Projection(lda.origin, lda.axes @ hidden_weights)
        return cls(hidden_projection, hidden_bias, hidden_std, output_weights, output_bias)

    def compute_scores(self, vectors: Floats) -> Floats:
        return np.asarray(
            self.compute_activations(vectors) @ self.output_weights + self.output_bias
        )

    def compute_activations(self, vectors: Floats) -> Floats:
        """Return the hidden units' outputs, which are the publication's retrieval vectors."""
        return np.asarray(np.tanh(self.hidden_projection(vectors) + self.hidden_bias))


def fit_discriminants(examples: Examples) -> Projection:
    """Return the concatenated axes of all feature groups, scaled to a mean variance of 1."""
    from scipy.linalg import block_diag

    groups = []
    for block in examples.blocks:
        is_quartered = block.name == _CURVATURE_POINTS
        for values in np.split(
            examples.vectors[:, block.columns], 4 if is_quartered else 1, axis=1
        ):
            group = Examples([block._replace(columns=slice(None))], values, examples.targets)
            groups.append(_fit_shrunk_discriminant(group) if is_quartered else group.discriminant)
    origin = np.concatenate([group.origin for group in groups])
    axes = block_diag(*(group.axes[:, :_MAX_AXES_PER_GROUP] for group in groups))
    return Projection(origin, axes / (((examples.vectors - origin) @ axes).std() or 1))


def _fit_shrunk_discriminant(examples: Examples) -> Projection:
    """Return Fisher's axes, best first, with the pooled covariance shrunk toward a scaled identity.

    The columns share a unit, so they are not standardized, which would amplify the noisy ones.
    The shrinkage is fixed because the published training set consists of transformed copies, which
    a Ledoit-Wolf estimate would count as independent examples.
    """
    from scipy.linalg import eigh
    from sklearn.covariance import shrunk_covariance

    origin = examples.vectors.mean(axis=0)
    centered = (examples.vectors - origin).astype(np.float64)
    means = examples.compute_class_means(centered)
    residuals = centered - means[examples.targets]
    within = shrunk_covariance(residuals.T @ residuals / len(residuals), _CURVATURE_SHRINKAGE)
    within += np.eye(len(within)) * (centered.var() / 1000 or 1)  # the residuals may all be 0
    means -= means.mean(axis=0)
    axes = eigh(means.T @ means, within)[1]
    return Projection(origin, axes[:, ::-1][:, : examples.class_count - 1])


def _select_weight_decay(examples: Examples) -> float:
    """Return the L2 penalty on the summed loss, which transformed copies must not weaken."""
    if any(block.name == _CURVATURE_POINTS for block in examples.blocks):
        return _CURVATURE_DECAY_PER_EXAMPLE * len(examples.targets)
    return _WEIGHT_DECAY
