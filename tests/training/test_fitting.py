from functools import partial

import numpy as np

from linesim import api
from linesim.classification import model
from tests.helpers.builders import create_noisy_web, create_sample


def test_training_loads_a_subsample_and_fits_the_same_model_as_with_all_examples(monkeypatch):
    def load_sample(index, _segment):
        loaded_indices.add(index)
        return create_sample(
            np.ones((8, 8)), create_noisy_web(8, 8, index, level=60 + 90 * (index < 5))
        )

    monkeypatch.setattr(model, "_MAX_EXAMPLES", 30)
    loaded_indices, labels = set(), ["rare"] * 5 + ["typical"] * 295
    examples = [
        api.Example("", label, partial(load_sample, index)) for index, label in enumerate(labels)
    ]
    trained = api.train(examples, "histogram")
    assert set(range(5)) < loaded_indices
    assert len(loaded_indices) < 60
    vectors = trained.describer.describe(example.load(True) for example in examples)
    assert trained.version == api.Model.fit(trained.describer, vectors, labels, bit_depth=8).version
