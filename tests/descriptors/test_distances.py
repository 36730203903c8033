import numpy as np
import pytest

from linesim.descriptors.distances import Block, Metric

BLOCKS = [Block("a", slice(0, 2), "euclidean"), Block("b", slice(2, 5), "jaccard")]


def test_each_block_uses_its_own_columns_and_metric():
    a, b = np.array([[0.0, 0, 1, 1, 0]]), np.array([[3.0, 4, 0, 1, 1], [0, 0, 1, 1, 0]])
    assert Metric(BLOCKS, np.array([1, 3]))(a, b).tolist() == [[5 + 3 * 2 / 3, 0]]
    custom = Block("c", slice(1, 2), lambda a, b: a - b.T)
    assert custom.compute_distances(a, b).tolist() == [[-4, 0]]


def test_blocks_contribute_equally_regardless_of_scale():
    rng = np.random.default_rng(0)
    vectors = np.hstack([rng.random((500, 2)), rng.integers(0, 2, (500, 3))])
    scaled = vectors * [1000, 1000, 1, 1, 1]
    actual, expected = (Metric.from_vectors(BLOCKS, v)(v, v) for v in (scaled, vectors))
    assert np.allclose(actual, expected)
    assert actual.mean() == pytest.approx(2, rel=0.05)


def test_constant_block_contributes_zero_distance():
    vectors = np.ones((3, 5))
    assert not Metric.from_vectors(BLOCKS, vectors)(vectors, vectors).any()
