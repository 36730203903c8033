"""The learner follows every change to the archive's labels."""

import numpy as np
import pytest

from linesim.archive import class_editing, labels
from linesim.archive.database import Archive
from linesim.classification.model import Model
from linesim.descriptors.describer import Describer
from linesim.training.line_model import resolve_describer
from linesim.training.online_learning import OnlineLearner
from tests.helpers.builders import (
    commit_coverage,
    create_defect,
    create_noisy_web,
    create_sample,
    load_paper_settings,
    start_run,
)

SAMPLES = [
    create_sample(np.eye(8), create_noisy_web(8, 8, seed, level=60 if seed < 6 else 200, sigma=12))
    for seed in range(12)
]
"""Six dark crops and six bright ones, of the defects d0 to d11."""


@pytest.fixture
def archive(tmp_path):
    defects = tuple(create_defect(line, sample=sample) for line, sample in enumerate(SAMPLES))
    with Archive(tmp_path / "linesim.db", create=True) as archive:
        start_run(archive, "a")
        commit_coverage(archive, "a", defects=defects)
        yield archive


@pytest.fixture(scope="module")
def describer() -> Describer:
    return resolve_describer(load_paper_settings(descriptor__spec="histogram"), None)


def set_labels(archive, defect_ids, label):
    with archive.write() as connection:
        return labels.set_labels(connection, defect_ids.split(), label)


def test_tagging_follows_each_operation(archive, describer):
    vectors = describer.describe(SAMPLES)
    base_model = Model.fit(describer, vectors, ["dark"] * 6 + ["bright"] * 6)
    learner = OnlineLearner(base_model, describer, simulated=True)

    def predict_first():
        learner.learn_labels(archive)
        return learner.model.predict(vectors)[0].label

    change = set_labels(archive, "d0", "bright")
    assert predict_first() == "bright"
    class_editing.undo_change(archive, change)
    assert (predict_first(), learner.model) == ("dark", base_model)

    set_labels(archive, "d0", "tar")
    assert predict_first() == "tar"
    class_editing.rename_class(archive, "tar", "pitch")
    assert (predict_first(), learner.model.classes) == ("pitch", ("bright", "dark", "pitch"))
    change = class_editing.delete_class(archive, "pitch")
    assert (predict_first(), learner.model) == ("dark", base_model)
    class_editing.undo_change(archive, change)
    assert predict_first() == "pitch"
    set_labels(archive, "d0", None)
    assert (predict_first(), learner.model) == ("dark", base_model)


def test_a_line_without_a_model_tags_only_while_it_has_enough_labels(archive, describer):
    learner = OnlineLearner(None, describer, simulated=True)
    for defect_ids, label, is_tagging in (
        ("d0 d1", "dark", False),
        ("d6 d7", "bright", True),
        ("d7", None, False),
        ("d0 d1 d6", None, False),
    ):
        set_labels(archive, defect_ids, label)
        learner.learn_labels(archive)
        assert (learner.model is not None) == is_tagging
