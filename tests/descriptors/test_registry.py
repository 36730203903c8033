"""The contract of every descriptor, and the invariances that the publications claim."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings

from linesim.descriptors.describer import Describer
from linesim.descriptors.distances import Metric
from linesim.descriptors.registry import DESCRIPTORS
from tests.descriptors.shapes import (
    create_blob_mask,
    create_cache,
    create_lobed_mask,
    create_random_crop,
    rotate_mask,
    seeds,
)
from tests.helpers.builders import create_sample

SCALE_INVARIANT = [
    "contour-fourier",
    "radius-fourier",
    "area-fourier",
    "simple-shape",
    "css",
    "curvature-points",
]
GRAY_LEVEL = ["binary-cooccurrence", "correlogram", "autocorrelogram", "histogram", "haralick"]
ROTATION_INVARIANT = [
    *SCALE_INVARIANT,
    *GRAY_LEVEL,
    "multiscale-fourier",
    "wavelet-fourier",
    "boundary-scale-fourier",
    "padded-fourier",
    "color-area-fourier",
]
MIRROR_INVARIANT = [
    *SCALE_INVARIANT,
    *GRAY_LEVEL,
    "boundary-scale-fourier",
    "multiscale-fourier",
    "wavelet-fourier",
]


def compute_distances(name, *samples):
    """Return the distances from the first of `samples` to the others, by descriptor `name`."""
    describer = Describer(name)
    vectors = describer.describe(samples)
    return describer.blocks[0].compute_distances(vectors[:1], vectors[1:])[0]


def create_random_sample(seed, radius=12):
    mask = create_blob_mask(seed, radius)
    return create_sample(mask, create_random_crop(seed, mask.shape))


def transform_sample(sample, transform):
    return replace(sample, crop=transform(sample.crop), mask=transform(sample.mask))


@pytest.fixture(scope="module")
def degenerate_samples():
    ring = np.pad(np.zeros((7, 7)), 1, constant_values=1)
    read_only = transform_sample(create_random_sample(0), lambda array: array[::-1, ::2])
    read_only.crop.flags.writeable = read_only.mask.flags.writeable = False
    high_bit_depth = create_sample(ring, create_random_crop(0, ring.shape, 2**16))
    comb = np.zeros((2000, 2000), bool)
    comb[0] = comb[:, ::100] = True
    masks = [[[0]], [[1]], [[1, 1]], np.zeros((9, 9)), np.pad([[1]], 6), np.ones((1, 40))]
    masks += [
        np.ones((40, 1)),
        np.eye(30),
        np.pad(ring, 3),
        create_blob_mask(0)[50:, 50:],
        np.ones((20, 20)),
    ]
    masks += [create_random_crop(0, (40, 40), 2), comb, create_blob_mask(0, 500)]
    uniform = [create_sample(ring, np.full(ring.shape, level, np.uint8)) for level in (0, 255)]
    return [
        *map(create_sample, masks),
        *uniform,
        read_only,
        high_bit_depth,
        replace(high_bit_depth, bit_depth=12),
    ]


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_degenerate_samples_yield_finite_vectors_and_distances(name, degenerate_samples):
    describer = Describer(name)
    vectors = describer.describe(degenerate_samples)
    assert vectors.shape == (len(degenerate_samples), describer.length)
    assert np.isfinite(vectors).all()
    assert np.isfinite(Metric.from_vectors(describer.blocks, vectors)(vectors, vectors)).all()


def test_descriptors_do_not_modify_the_shared_cache():
    names, samples = list(DESCRIPTORS), [create_random_sample(0)]
    for order in (names, names[::-1]):
        separate = np.hstack([Describer(name).describe(samples) for name in order])
        assert np.array_equal(Describer("+".join(order)).describe(samples), separate)


@pytest.mark.parametrize("name", [name for name in DESCRIPTORS if not DESCRIPTORS[name].reads_mask])
def test_mask_is_ignored_if_reads_mask_is_false(name):
    sample = create_random_sample(0)
    assert compute_distances(name, sample, replace(sample, mask=~sample.mask)) == 0


@pytest.mark.parametrize(
    ("name", "transform"),
    [(name, np.rot90) for name in ROTATION_INVARIANT]
    + [(name, np.fliplr) for name in MIRROR_INVARIANT],
)
@settings(max_examples=10)
@given(seed=seeds)
def test_invariant_to_90_degree_rotation_and_mirroring(name, transform, seed):
    sample = create_random_sample(seed)
    second, first = np.sort(np.abs(create_cache(sample.mask).z))[-2:]
    assume(first - second > 1e-6)  # the farthest point, where some descriptors start, is unique
    tolerance = 0.01 if name == "color-area-fourier" else 1e-5  # ties between nearest pixels
    assert compute_distances(name, sample, transform_sample(sample, transform)) < tolerance


@pytest.mark.parametrize(
    "name", [*sorted({*ROTATION_INVARIANT} - {*GRAY_LEVEL}), "chain-code-histogram"]
)
@settings(max_examples=10)
@given(seed=seeds)
def test_invariant_to_translation(name, seed):
    sample = create_random_sample(seed)
    second, first = np.sort(np.abs(create_cache(sample.mask).z))[-2:]
    assume(first - second > 1e-6)
    translated = transform_sample(sample, lambda array: np.pad(array, ((3, 0), (17, 2))))
    assert compute_distances(name, sample, translated) < (
        0.01 if name == "color-area-fourier" else 1e-5
    )


@pytest.mark.parametrize(
    ("name", "degrees", "scale"),
    [(name, 37, 0.6) for name in SCALE_INVARIANT]
    + [("multiscale-fourier", 37, 1), ("wavelet-fourier", 37, 1), ("chain-code-histogram", 0, 0.6)],
)
def test_rasterized_transform_is_closer_than_a_different_shape(name, degrees, scale):
    """The distance is not 0, because a diagonal pixel step is longer than a straight one."""
    other, rows = create_sample(create_lobed_mask(4, radius=80)), []
    for mask in (create_blob_mask(seed, 80) for seed in range(9)):
        rows.append(
            compute_distances(
                name, create_sample(mask), create_sample(rotate_mask(mask, degrees, scale)), other
            )
        )
    same_shape, other_shape = np.transpose(rows)
    assert np.median(same_shape) < np.median(other_shape) / 2


@pytest.mark.parametrize("name", [*GRAY_LEVEL, "color-area-fourier"])
@pytest.mark.parametrize("bits", [12, 16])
def test_invariant_to_bit_depth(name, bits):
    sample = create_random_sample(0)
    high_bit_depth = replace(sample, crop=sample.crop.astype(np.uint16) << bits - 8, bit_depth=bits)
    assert compute_distances(name, sample, high_bit_depth) == 0
