import numpy as np
import pytest
from scipy.spatial.distance import cdist

from linesim.descriptors.distances import Block, Metric
from linesim.search.index import QuantizedIndex


@pytest.mark.parametrize(
    "metrics",
    [["euclidean"], ["cityblock"], ["jaccard"], [cdist], ["jaccard", "euclidean", "cityblock"]],
    ids=lambda metrics: "+".join(getattr(metric, "__name__", metric) for metric in metrics),
)
def test_quantized_index_returns_the_exact_nearest_neighbors(metrics):
    rng = np.random.default_rng(0)
    vectors = rng.lognormal(size=(6000, 70 * len(metrics))).astype(np.float32)
    if metrics[0] == "jaccard":
        vectors[:, :70] = vectors[:, :70] > 2
    blocks = [Block("", slice(70 * i, 70 * i + 70), metric) for i, metric in enumerate(metrics)]
    metric = Metric.from_vectors(blocks, vectors)
    index = QuantizedIndex(metric, vectors[::6])
    for chunk in np.array_split(vectors, 5):
        index.add_vectors(chunk)
    for query in vectors[:10]:
        expected = metric(query[None], vectors)[0]
        rows, distances = zip(*index.find_nearest(query, 10, vectors.__getitem__), strict=True)
        np.testing.assert_allclose(distances, np.sort(expected)[:10])
        np.testing.assert_allclose(distances, expected[list(rows)])
