import subprocess
import sys

import numpy as np
import pytest

from linesim.classification import storage
from linesim.classification.model import Model
from linesim.classification.registry import CLASSIFIERS
from linesim.errors import InputError
from tests.classification.clusters import CLASS_NAMES, DESCRIBER, generate_clusters

# The keys and dtypes of released model files, in file order.
KNN_DTYPES = {"scorer.weights": "<f8", "scorer.vectors": "<f4", "scorer.targets": "<i8"}
SCORER_DTYPES = {
    "kernel": {
        "scorer.space.origin": "<f4",
        "scorer.space.axes": "<f4",
        "scorer.ridge.centres.coordinates": "<f4",
        "scorer.ridge.sharpness": "<f4",
        "scorer.ridge.coefficients": "<f4",
    },
    "knn": KNN_DTYPES,
    "knn-1": KNN_DTYPES,
    "lda-mlp": {
        "scorer.inputs.origin": "<f4",
        "scorer.inputs.axes": "<f8",
        "scorer.hidden_bias": "<f8",
        "scorer.hidden_sigma": "<f8",
        "scorer.outputs": "<f8",
        "scorer.output_bias": "<f8",
    },
}
COMMON_DTYPES = {
    "calibration.line": "<f8",
    "spreads.whitening.origin": "<f4",
    "spreads.whitening.axes": "<f4",
    "spreads.means": "<f4",
    "spreads.axes": "<f4",
    "spreads.floors": "<f4",
    "spreads.between": "<f4",
    "limits": "<f8",
    "anchors.space.origin": "<f4",
    "anchors.space.axes": "<f4",
    "anchors.points.coordinates": "<f4",
    "anchors.targets": "<i8",
}
OVERRIDE_DTYPES = {
    "lessons.points.coordinates": "<f4",
    "lessons.targets": "<i8",
    "lessons.disputes": "|b1",
    "lessons.reaches": "<f4",
    "lessons.votes.centres.coordinates": "<f4",
    "lessons.votes.sharpness": "<f4",
    "lessons.votes.coefficients": "<f4",
}


@pytest.fixture
def model_path(tmp_path):
    Model.fit(DESCRIBER, *generate_clusters(5)).save(tmp_path / "paper.model")
    return tmp_path / "paper.model"


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_save_and_load_round_trip(tmp_path, classifier):
    base = Model.fit(DESCRIBER, *generate_clusters(10), classifier, bit_depth=12, frame_px=200)
    vectors, _ = generate_clusters(10, CLASS_NAMES, seed=1)
    for model in (base, base.with_labels(*generate_clusters(3, ["wrinkle"]))):
        model.save(tmp_path / "m")
        loaded = Model.load(tmp_path / "m")
        assert loaded.predict(vectors) == model.predict(vectors)
        assert (loaded.version, loaded.describer) == (model.version, DESCRIBER)
        assert (loaded.classifier, loaded.bit_depth, loaded.frame_px) == (classifier, 12, 200)
    assert [file.name for file in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_file_has_the_released_keys_and_dtypes(tmp_path, classifier):
    def save_and_list_dtypes(model):
        model.save(tmp_path / "m")
        _, arrays = storage.MODEL_FORMAT.read_file(tmp_path / "m")
        return [(key, array.dtype.str) for key, array in arrays.items()]

    model = Model.fit(DESCRIBER, *generate_clusters(5), classifier)
    updated = model.with_labels(*generate_clusters(3, ["wrinkle"]))
    expected = SCORER_DTYPES[classifier] | COMMON_DTYPES
    assert save_and_list_dtypes(model) == list(expected.items())
    assert save_and_list_dtypes(updated) == list((expected | OVERRIDE_DTYPES).items())


def test_using_a_model_does_not_import_scikit_learn(model_path):
    code = f"""
import pathlib, sys
from linesim.classification.model import Model
rows = [[0.0] * {DESCRIBER.length}]
Model.load(pathlib.Path(sys.argv[1])).with_labels(rows, ["new"]).predict(rows)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, model_path], check=True)


@pytest.mark.parametrize(
    ("corrupt_bytes", "cause"),
    [
        (lambda data: data[: len(data) // 2], "corrupt"),
        (lambda data: data[:3000] + bytes(200) + data[3200:], "corrupt"),
        (lambda data: b"", "not a linesim model"),
        (lambda data: b"\x80\x04pickle", "not a linesim model"),
    ],
)
def test_corrupt_file_is_rejected(model_path, corrupt_bytes, cause):
    model_path.write_bytes(corrupt_bytes(model_path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        Model.load(model_path)


@pytest.mark.parametrize(
    ("header_update", "cause"),
    [
        ({"format": storage.FORMAT_VERSION + 1}, "newer linesim"),
        ({"kind": "other"}, "not a linesim model"),
        ({"classifier": "svm"}, "unknown classifier 'svm'"),
        ({"descriptors": "simple-shape whole"}, "descriptors produce 5"),
        ({"descriptors": "zernike whole"}, "unknown descriptor 'zernike'; retrain"),
        ({"classes": ("a", "b")}, "inconsistent"),
    ],
)
def test_incompatible_header_is_rejected(model_path, header_update, cause):
    header, arrays = storage.MODEL_FORMAT.read_file(model_path)
    storage.MODEL_FORMAT.write_file(model_path, header.model_copy(update=header_update), arrays)
    with pytest.raises(InputError, match=cause):
        Model.load(model_path)


def test_edited_array_is_rejected(model_path):
    with np.load(model_path) as stored:
        entries = dict(stored)
    with model_path.open("wb") as file:
        np.savez(file, **entries | {"limits": 2 * entries["limits"]})
    with pytest.raises(InputError, match="edited"):
        Model.load(model_path)


def test_missing_file_or_directory_is_reported(model_path):
    with pytest.raises(InputError, match="No such file"):
        Model.load(model_path.with_name("other"))
    with pytest.raises(InputError, match="cannot write"):
        Model.load(model_path).save(model_path.parent / "absent" / "m")
