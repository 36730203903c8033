import numpy as np
import pytest
from scipy.spatial.distance import cdist

from linesim.evaluation.retrieval import evaluate_retrieval
from linesim.evaluation.validation import draw_few_shot_splits, split_folds


def test_metrics_match_a_hand_computed_example():
    points, classes = np.array([[0], [1], [30], [10], [11], [13]]), np.array([0, 0, 1, 1, 2, 2])
    result = evaluate_retrieval(points, classes, cdist, k=2)
    assert result.nearest_classes.tolist() == [0, 0, 2, 2, 1, 2]
    # The other example of each query's class is at ranks 1, 1, 3, 5, 2 and 1.
    assert (result.leave_one_out, result.top_k, result.bullseye) == pytest.approx(
        (3 / 6, 2 / 6, 5.5 / 6)
    )
    assert result.precision == pytest.approx(np.mean(1 / np.array([1, 1, 3, 5, 2, 1])))


def test_constant_descriptor_scores_at_chance_level():
    assert evaluate_retrieval(np.zeros((200, 1)), np.arange(200) // 50, cdist).leave_one_out <= 0.26


def test_no_group_is_in_both_the_training_and_the_test_set():
    classes, groups = np.arange(120) % 3, np.arange(120) // 12
    splits = [*split_folds(classes, 5, groups, 0), *draw_few_shot_splits(classes, 6, groups, 0)]
    assert len(splits) == 15
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in splits)
    duplicates = np.repeat(np.arange(6.0) ** 2, 2)[:, None], np.arange(12) // 2 % 2
    assert evaluate_retrieval(*duplicates, cdist).leave_one_out == 1
    assert evaluate_retrieval(*duplicates, cdist, np.arange(12) // 2).leave_one_out == 0
