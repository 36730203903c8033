"""Cross-validation: k-fold and few-shot splits, and out-of-fold predictions."""

import warnings
from collections.abc import Iterator

import numpy as np

from linesim.classification.model import Model, Prediction
from linesim.domain.records import Floats
from linesim.evaluation.retrieval import Integers

Split = tuple[Integers, Integers]
"""The training indices and the test indices."""

_FEW_SHOT_SPLIT_COUNT = 10


def split_folds(
    classes: Integers, fold_count: int, groups: Integers | None, seed: int
) -> list[Split]:
    """Return stratified folds. No group is in both the training set and the test set."""
    # Deferred, because importing scikit-learn is slow.
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter_type = StratifiedKFold if groups is None else StratifiedGroupKFold
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about small classes
        splits = splitter_type(fold_count, shuffle=True, random_state=seed).split(
            classes, classes, groups
        )
        return [(train, test) for train, test in splits if len(test)]


def predict_out_of_fold(
    models: list[Model], vectors: Floats, splits: list[Split]
) -> list[Prediction]:
    """Return a prediction for each vector from the split that has it in the test set.

    Each of `models` was fitted, including scaling and feature selection, to its training set.
    """
    predictions: dict[int, Prediction] = {}
    for model, (_, test) in zip(models, splits, strict=True):
        predictions.update(zip(test.tolist(), model.predict(vectors[test]), strict=True))
    return [predictions[index] for index in range(len(vectors))]


def draw_few_shot_splits(
    classes: Integers, shot_count: int, groups: Integers | None, seed: int
) -> Iterator[Split]:
    """Yield splits that train on `shot_count` examples per class and test on all unused groups."""
    rng = np.random.default_rng(seed)
    groups = np.arange(len(classes)) if groups is None else groups
    for _ in range(_FEW_SHOT_SPLIT_COUNT):
        # Draw group by group, to leave as many groups as possible for the test set.
        order = np.lexsort((rng.random(len(classes)), rng.permutation(groups.max() + 1)[groups]))
        train = np.concatenate(
            [order[classes[order] == index][:shot_count] for index in np.unique(classes)]
        )
        if len(test := np.flatnonzero(~np.isin(groups, groups[train]))):
            yield train, test
