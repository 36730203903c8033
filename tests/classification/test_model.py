import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from linesim.classification.model import Model
from linesim.classification.registry import CLASSIFIERS
from linesim.classification.ridge import Ridge
from linesim.descriptors.describer import Describer
from linesim.descriptors.distances import Metric
from linesim.errors import InputError
from tests.classification.clusters import CLASS_NAMES, DESCRIBER, generate_clusters, predict_labels

parametrize_classifiers = pytest.mark.parametrize("classifier", CLASSIFIERS)


@parametrize_classifiers
def test_predicts_trained_classes_and_rejects_a_novel_class(classifier):
    model = Model.fit(DESCRIBER, *generate_clusters(100), classifier)
    vectors, labels = generate_clusters(200, seed=1)
    assert (predict_labels(model, vectors) == labels).mean() > 0.97
    assert (predict_labels(model, generate_clusters(100, ["wrinkle"])[0]) == "unknown").all()
    assert model.version == Model.fit(DESCRIBER, *generate_clusters(100), classifier).version
    assert model.predict(vectors[:0]) == []


@parametrize_classifiers
def test_confidence_matches_accuracy(classifier):
    model = Model.fit(DESCRIBER, *generate_clusters(200, sigma=2.2), classifier)
    vectors, labels = generate_clusters(1000, seed=1, sigma=2.2)
    _, best, confidence = map(np.array, zip(*model.predict(vectors), strict=True))
    low_confidence, high_confidence = np.split(np.argsort(confidence), 2)
    is_correct = best == labels
    assert is_correct[low_confidence].mean() < is_correct[high_confidence].mean() - 0.1
    for half in (low_confidence, high_confidence):
        assert confidence[half].mean() == pytest.approx(is_correct[half].mean(), abs=0.07)


@parametrize_classifiers
def test_two_examples_per_class_are_sufficient(classifier):
    model = Model.fit(DESCRIBER, *generate_clusters(2, CLASS_NAMES[:2]), classifier)
    vectors, labels = generate_clusters(50, CLASS_NAMES[:2], seed=1)
    assert (predict_labels(model, vectors) == labels).mean() > 0.75


@parametrize_classifiers
def test_identical_vectors_yield_chance_level_confidence(classifier):
    vectors = np.ones((6, DESCRIBER.length))
    model = Model.fit(DESCRIBER, vectors, list("aaabbb"), classifier)
    assert 0.2 < model.predict(vectors)[0].confidence < 0.7


def test_duplicate_examples_do_not_inflate_the_unknown_rate():
    vectors, labels = generate_clusters(15)
    model = Model.fit(DESCRIBER, np.tile(vectors, (4, 1)), np.tile(labels, 4))
    assert (predict_labels(model, generate_clusters(100, seed=1)[0]) == "unknown").mean() < 0.1


def test_default_classifier_learns_nonlinear_boundaries():
    positions = np.repeat([-1, 0, 1], 200)
    vectors = np.random.default_rng(0).normal(positions[:, None], 0.25, (600, DESCRIBER.length))
    labels = np.where(positions, "ends", "middle")
    model = Model.fit(DESCRIBER, vectors[::2], labels[::2])
    assert (predict_labels(model, vectors[1::2]) == labels[1::2]).mean() > 0.95


def test_ridge_with_all_points_as_centers_matches_scikit_learn():
    points, values, queries = np.random.default_rng(0).normal(size=(3, 30, 4))
    weights = np.linspace(0.5, 2, 30)
    expected = KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(points, values, weights)
    ridge = Ridge.fit(points, values, weights, points, 0.5, 0.1)
    np.testing.assert_allclose(ridge(queries), expected.predict(queries), atol=5e-3)


@pytest.mark.parametrize(("classifier", "neighbor_count"), [("knn-1", 1), ("knn", 5)])
def test_knn_votes_by_the_descriptor_metric(classifier, neighbor_count):
    (training_vectors, labels), (vectors, _) = (
        generate_clusters(40, CLASS_NAMES[:2], seed=s, sigma=3) for s in (0, 1)
    )
    nearest = Metric.from_vectors(DESCRIBER.blocks, training_vectors)(
        vectors, training_vectors
    ).argsort()[:, :neighbor_count]
    expected = np.where((labels[nearest] == "dirt").mean(axis=1) > 0.5, "dirt", "hole")
    model = Model.fit(DESCRIBER, training_vectors, labels, classifier)
    assert [prediction.best_class for prediction in model.predict(vectors)] == list(expected)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["a"] * 4, "only one class, 'a'"),
        (["a", "a", "a", "b"], "only one example of 'b'"),
        (["a", "a", "unknown", "unknown"], "'unknown' is a reserved tag"),
        (["a", "a", "unclassified", "unclassified"], "'unclassified' is a reserved tag"),
        ([], "no examples"),
    ],
)
def test_invalid_labels_are_rejected(labels, cause):
    with pytest.raises(InputError, match=cause):
        Model.fit(DESCRIBER, np.zeros((len(labels), DESCRIBER.length)), labels)


def test_ranking_descriptor_and_unknown_classifier_are_rejected():
    with pytest.raises(InputError, match="supports only ranking"):
        Model.fit(Describer("css"), *generate_clusters(2))
    with pytest.raises(InputError, match="unknown classifier 'svm'"):
        Model.fit(DESCRIBER, *generate_clusters(2), "svm")
