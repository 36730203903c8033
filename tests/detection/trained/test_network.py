"""The kernels against plain NumPy, and against the form of the network that is trained."""

import numpy as np
import pytest
from scipy import ndimage

from linesim.detection.trained.features import compute_features
from linesim.detection.trained.network import WEIGHT_SHAPES, NetworkStream, Weights
from linesim.training.detector.network import compute_logits


def approximate_log(values):
    mantissas, exponents = np.frexp(values)
    return exponents + 2 * mantissas - 2


def compute_reference_features(pixels, bit_depth):
    padding = [(8, 8 + -side % 8) for side in pixels.shape]
    samples = np.pad(pixels.astype(int) << 10 >> bit_depth, padding, "symmetric")
    contrasts, extrema = [], []
    for level in range(4):
        side = 8 >> level

        def reduce_cells(values, function, side=side):
            cells = values.reshape(len(values) // side, side, -1, side)
            return function(cells, axis=(1, 3))[1:-1, 1:-1]

        for step in np.array([(0, 1), (1, 0), (1, 1), (1, -1)]):
            before, after = (np.roll(samples, sign * step, (0, 1)) for sign in (1, -1))
            responses = (
                abs(samples - before),
                samples - np.maximum(before, after),
                np.minimum(before, after) - samples,
            )
            contrasts += [reduce_cells(response.clip(0), np.sum) for response in responses]
        binomial = np.outer([1, 2, 1], [1, 2, 1])
        smoothed = ndimage.convolve(samples >> 2 * level - 2, binomial) if level else 64 * samples
        extrema.append((reduce_cells(smoothed, np.max), reduce_cells(smoothed, np.min)))
        if level < 3:
            samples = samples.reshape(len(samples) // 2, 2, -1, 2).sum(axis=(1, 3))
    surround, _ = extrema.pop()
    for maximum, minimum in extrema:
        contrasts += [(maximum - surround).clip(0), (surround - minimum).clip(0)]
    reference = surround + 48 * 64.0
    ratios = approximate_log(contrasts + 0.004 * reference) - approximate_log(reference)
    return np.stack([*ratios, approximate_log(reference) + 127], axis=1)


def create_pixels(shape, bit_depth=8):
    pixels = np.random.default_rng(0).integers(0, 2**bit_depth, shape)
    pixels[:24, :24] = 2**bit_depth - 1  # the largest sums
    return pixels.astype(np.uint8 if bit_depth == 8 else np.uint16)


def create_weights():
    rng = np.random.default_rng(0)
    weights = Weights(*(rng.normal(0, 0.2, shape).astype(np.float32) for shape in WEIGHT_SHAPES))
    weights.cell_layer[-2] /= 100  # the logarithm of the surround is about 140
    return weights


@pytest.mark.parametrize("shape", [(32, 32), (45, 77), (40, 530)])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
def test_features_equal_their_definition(shape, bit_depth):
    pixels = create_pixels(shape, bit_depth)
    expected = compute_reference_features(pixels, bit_depth)
    np.testing.assert_allclose(compute_features(pixels, bit_depth), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(16, 16), (48, 96), (256, 272)])
def test_streamed_network_equals_the_trained_one(shape):
    pixels, weights = create_pixels(shape), create_weights()
    expected = compute_logits(weights, compute_features(pixels, 8).swapaxes(1, 2)[None])[0]
    network = NetworkStream(weights, shape[1])
    for _ in range(2):  # the second image must not see the first
        np.testing.assert_allclose(network.evaluate_image(pixels, 8), expected, atol=1e-3)


def test_rows_added_one_at_a_time_give_the_logits_of_the_whole_image():
    pixels, network = create_pixels((320, 100)), NetworkStream(create_weights(), 100)
    parts = [network.add_lines(pixels, 8, 16 * row, 1, is_final=row == 19) for row in range(20)]
    np.testing.assert_array_equal(np.vstack(parts)[:, :13], network.evaluate_image(pixels, 8))
