import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from linesim.classification.examples import Examples
from linesim.classification.lda_mlp import fit_discriminants
from linesim.classification.model import Model
from linesim.descriptors.describer import Describer
from tests.descriptors.shapes import create_blob_mask, rotate_mask
from tests.helpers.builders import create_sample

DESCRIBER = Describer("curvature-points")


def test_each_quarter_gets_the_shrunk_fisher_axis():
    rng, targets = np.random.default_rng(0), np.repeat([0, 1], 100)
    vectors = (rng.normal(size=(200, 36)) + targets[:, None]) @ rng.normal(size=(36, 36))
    axes = fit_discriminants(Examples(DESCRIBER.blocks, vectors, targets)).axes
    assert axes.shape == (36, 4)
    for axis, columns in zip(axes.T, np.split(np.arange(36), 4), strict=True):
        reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5)
        (expected,) = reference.fit(vectors[:, columns], targets).coef_
        cosine = axis[columns] @ expected / np.linalg.norm(axis) / np.linalg.norm(expected)
        assert abs(cosine) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("spec", ["curvature-points", "curvature-points+simple-shape"])
def test_mirrored_and_rotated_shapes_are_classified_from_unmirrored_examples(spec):
    describer, masks = Describer(spec), [create_blob_mask(seed, 60) for seed in range(6)]
    training = [rotate_mask(mask, degrees) for mask in masks for degrees in (0, 50, 110, 200)]
    queries = [rotate_mask(np.fliplr(mask), 77, 0.8) for mask in masks]
    labels = list("abcdef")
    vectors = describer.describe(map(create_sample, training))
    model = Model.fit(describer, vectors, np.repeat(labels, 4), "lda-mlp")
    predictions = model.predict(describer.describe(map(create_sample, queries)))
    assert [prediction.best_class for prediction in predictions] == labels


def test_duplicate_examples_and_constant_quarters_train_a_model():
    vectors = np.zeros((4, 36))
    vectors[2:, 0] = 1
    model = Model.fit(DESCRIBER, vectors, list("aabb"), "lda-mlp")
    assert [prediction.best_class for prediction in model.predict(vectors)] == list("aabb")
