"""The differentiable form of `detection.trained.network`, its loss and its optimizer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from linesim.detection.trained.network import DILATIONS, WEIGHT_SHAPES, Weights
from linesim.domain.records import Floats

_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.2
_WARM_UP_FRACTION = 0.05
_INITIAL_LOGIT = -3
_INITIAL_GAINS = Weights(2.0, 2.0, 1.0, 1.0, 0.05)
_WHITENING_RIDGE = 0.05
_PEAK_OFFSET = 2  # a soft maximum over a window's cells exceeds the true maximum by about this
_DEFECT_CELL_WEIGHT = 0.35  # much of a loosely drawn annotation is clean web
_EXCLUDED_LOGIT = -30.0


class Batch(NamedTuple):
    features: Floats
    """By window, cell row, cell and feature."""
    defect_weights: Floats
    """By window, cell row and cell: 1 in a defect, and less at its border."""
    clean_weights: Floats
    """The same for clean web, and 0 next to a defect."""


class NetworkTrainer:
    def __init__(self, features: Floats, step_count: int, rng: np.random.Generator) -> None:
        """`features` is a sample of the training data, with the features on its last axis."""
        self._whitening = _compute_whitening(features.reshape(-1, features.shape[-1]))
        self._parameters = _initialize_parameters(rng)
        schedule = optax.warmup_cosine_decay_schedule(
            0, _LEARNING_RATE, int(_WARM_UP_FRACTION * step_count), step_count
        )
        matrix = optax.contrib.MuonDimensionNumbers(-2, -1)
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(1),
            optax.contrib.muon(
                schedule,
                weight_decay=_WEIGHT_DECAY,
                muon_weight_dimension_numbers=Weights(matrix, matrix, None, matrix, None),
            ),
        )
        self._state = self._optimizer.init(self._parameters)
        self._compiled_step = jax.jit(self._compute_step)

    def start_step(self, batch: Batch) -> jax.Array:
        """Return each window's loss on its clean cells. The step runs until that is read."""
        clean_losses: jax.Array
        self._parameters, self._state, clean_losses = self._compiled_step(
            self._parameters, self._state, batch
        )
        return clean_losses

    def export_weights(self) -> Weights[Floats]:
        return Weights(*map(np.array, self._fold_whitening(self._parameters)))

    def _fold_whitening(self, parameters: Weights[jax.Array]) -> Weights[jax.Array]:
        return parameters._replace(cell_layer=self._whitening @ parameters.cell_layer)

    def _compute_step(self, parameters: Weights[jax.Array], state: Any, batch: Batch) -> Any:
        def compute_loss(parameters: Weights[jax.Array]) -> tuple[jax.Array, jax.Array]:
            logits = compute_logits(self._fold_whitening(parameters), jnp.asarray(batch.features))
            return _compute_loss(logits, batch)

        gradients, clean_losses = jax.grad(compute_loss, has_aux=True)(parameters)
        updates, state = self._optimizer.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state, clean_losses


def compute_logits(weights: Weights[jax.Array], features: jax.Array) -> jax.Array:
    """Return the logits by window, cell row and cell."""
    cells = jax.nn.relu(_apply_layer(features, weights.cell_layer))
    window_count, row_count, column_count = len(cells), cells.shape[1] // 2, cells.shape[2] // 2
    tiles = cells.reshape(window_count, row_count, 2, column_count, -1).swapaxes(2, 3)
    tiles = jax.nn.relu(_apply_layer(tiles.reshape(*tiles.shape[:3], -1), weights.tile_layer))
    for block, dilation in enumerate(DILATIONS):
        filtered = _filter_tiles(tiles, weights.block_filters[block], dilation)
        tiles += jax.nn.relu(_apply_layer(filtered, weights.block_layers[block]))
    logits = _apply_layer(tiles, weights.output_layer).reshape(*tiles.shape[:3], 2, 2)
    return logits.swapaxes(2, 3).reshape(cells.shape[:3])


def _apply_layer(inputs: jax.Array, layer: jax.Array) -> jax.Array:
    outputs = inputs.reshape(-1, inputs.shape[-1]) @ layer[:-1] + layer[-1]
    return outputs.reshape(*inputs.shape[:-1], -1)


def _filter_tiles(tiles: jax.Array, filters: jax.Array, dilation: int) -> jax.Array:
    """Sum shifted copies, because XLA differentiates a depthwise convolution slowly on a CPU."""
    _, height, width, _ = tiles.shape
    padded = jnp.pad(tiles, ((0, 0), (dilation, dilation), (dilation, dilation), (0, 0)))
    taps = (
        padded[:, dilation * y :, dilation * x :][:, :height, :width] * filters[y, x]
        for y, x in np.ndindex(3, 3)
    )
    return sum(taps, jnp.zeros(()))


def _compute_loss(logits: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Return the cross-entropy of the cells plus that of each window's peaks, and the clean peaks'.

    One cell decides whether a defect is found or a clean image is flagged, hence the peaks.
    """

    def compute_peaks(is_included: jax.Array) -> jax.Array:
        included = jnp.where(is_included, logits, _EXCLUDED_LOGIT)
        return jax.nn.logsumexp(included, axis=1) - _PEAK_OFFSET

    logits, defect, clean = (
        jnp.reshape(array, (len(logits), -1))
        for array in (logits, batch.defect_weights, batch.clean_weights)
    )
    # Every window weighs about the same, whatever the size of its defects.
    defect_losses = (defect * jax.nn.softplus(-logits)).sum(axis=1) / (defect.sum(axis=1) + 4)
    cell_loss = (
        2 * (clean * jax.nn.softplus(logits)).mean() + _DEFECT_CELL_WEIGHT * defect_losses.mean()
    )
    clean_losses = jax.nn.softplus(compute_peaks(clean > 0)) * clean.max(axis=1)
    miss_losses = jax.nn.softplus(-compute_peaks(defect > 0.5)) * (defect > 0.5).any(axis=1)
    return cell_loss + (clean_losses + miss_losses).mean() / 2, clean_losses


def _compute_whitening(features: Floats) -> jax.Array:
    """Return the matrix that converts a layer on decorrelated features to one on raw features."""
    mean, deviation = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float) + 0.01
    standardized = (features - mean) / deviation
    variances, axes = np.linalg.eigh(standardized.T @ standardized / len(standardized))
    whitening = axes / np.sqrt(variances + _WHITENING_RIDGE) @ axes.T / deviation[:, None]
    return jnp.asarray(
        np.block([[whitening, np.zeros((len(mean), 1))], [-mean @ whitening, np.ones(1)]])
    )


def _initialize_parameters(rng: np.random.Generator) -> Weights[jax.Array]:
    parameters = Weights(*(rng.normal(size=shape) for shape in WEIGHT_SHAPES))
    for values, gain in zip(parameters, _INITIAL_GAINS, strict=True):
        if values is parameters.block_filters:
            values *= np.sqrt(gain / 9)
        else:
            values *= np.sqrt(gain / values.shape[-2])
            values[..., -1, :] = 0
    parameters.output_layer[-1] = _INITIAL_LOGIT
    return Weights(*map(jnp.asarray, parameters))
