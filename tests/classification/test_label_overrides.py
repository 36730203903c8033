import numpy as np
import pytest

from linesim.classification.model import Model
from linesim.errors import InputError
from tests.classification.clusters import DESCRIBER, generate_clusters, predict_labels

VECTORS, LABELS = generate_clusters(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return Model.fit(DESCRIBER, *generate_clusters(100))


@pytest.mark.parametrize("label", ["hole", "mold"])
def test_single_label_has_only_a_local_effect(model, label):
    updated = model.with_labels(VECTORS[:1], [label])
    assert list(predict_labels(updated, VECTORS[0] + [[0], [0.03]])) == [label, label]
    assert (predict_labels(updated, VECTORS) != predict_labels(model, VECTORS)).mean() < 0.02
    assert predict_labels(model, VECTORS[:1]) == "dirt"
    assert updated.version != model.version


def test_five_labels_add_a_new_class(model):
    updated = model.with_labels(*generate_clusters(5, ["wrinkle"]))
    assert updated.classes == (*model.classes, "wrinkle")
    assert (
        predict_labels(updated, generate_clusters(100, ["wrinkle"], seed=1)[0]) == "wrinkle"
    ).mean() > 0.95
    assert (predict_labels(updated, VECTORS) == LABELS).mean() > 0.97


def test_ten_labels_rename_a_class_despite_one_wrong_label(model):
    vectors = np.vstack(
        [generate_clusters(10, ["slime"], seed=2)[0], generate_clusters(1, ["hole"], seed=2)[0]]
    )
    updated = model.with_labels(vectors, ["mold"] * 11)
    assert (
        predict_labels(updated, VECTORS) == np.where(LABELS == "slime", "mold", LABELS)
    ).mean() > 0.9


def test_labeling_only_errors_of_overlapping_classes_preserves_accuracy():
    model = Model.fit(DESCRIBER, *generate_clusters(200, sigma=1.5))
    (reviewed, true_labels), (vectors, labels) = (
        generate_clusters(400, seed=s, sigma=1.5) for s in (1, 2)
    )
    is_error = predict_labels(model, reviewed) != true_labels
    updated = model.with_labels(reviewed[is_error], true_labels[is_error])
    assert (predict_labels(updated, reviewed[is_error]) == true_labels[is_error]).all()
    assert (predict_labels(updated, vectors) == labels).mean() > (
        predict_labels(model, vectors) == labels
    ).mean() - 0.02


def test_later_label_takes_precedence_and_other_overrides_persist(model):
    updated = model.with_labels(VECTORS[[0, 1, 0]], ["a", "b", "c"])
    assert list(predict_labels(updated, VECTORS[:2])) == ["c", "b"]
    assert list(predict_labels(updated.with_labels(VECTORS[:1], ["d"]), VECTORS[:2])) == ["d", "b"]


def test_reserved_tag_is_rejected_as_a_label(model):
    with pytest.raises(InputError, match="cannot be a class"):
        model.with_labels(VECTORS[:1], ["unknown"])
