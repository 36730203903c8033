"""User labels that override the predictions of a trained classifier without modifying it.

A label acts at two ranges. Within its radius it replaces the prediction. Beyond that it is one vote
in a kernel ridge regression, against anchors: training examples that vote for no change. So one
wrong label has only a local effect, labels spread over a class rename it, and a few labels
generalize widely in a region without anchors.

Conflicting labels have a low weight. Users label the errors and skip the correct predictions, so at
full weight these would shift the decision boundary between two overlapping classes too far.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linesim.classification.examples import Examples, Indices, Projection, select_balanced_rows
from linesim.classification.ridge import Points, Ridge
from linesim.domain.records import Floats

_MAX_ANCHORS = 1500
_MAX_CENTERS = 600
_MAX_VOTING_LABELS = 4000
_CHUNK_ROWS = 1024
_RADIUS_FACTOR = 0.7  # times the distance to the second nearest anchor
_GAMMA = 0.5
_PENALTY = 0.15
_ANCHOR_CLASS_WEIGHT = 1.0  # the total weight of one class's anchors
_UNKNOWN_WEIGHT = 0.4
_CONFLICT_WEIGHT = 0.05
_FULL_WEIGHT_LABEL_COUNT = 4  # the labels of a class with fewer have a proportionally lower weight


class Decision(NamedTuple):
    """A prediction, with its class as an index."""

    target: int
    confidence: float
    is_known: bool


@dataclass(frozen=True)
class Anchors:
    """A class-balanced subset of the training examples, projected by `embedding`."""

    FILE_KEYS: ClassVar = {"space": "embedding", "points": "points", "targets": "targets"}

    embedding: Projection
    points: Points
    targets: Indices

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        subset = examples.select_rows(select_balanced_rows(examples.targets, _MAX_ANCHORS))
        return cls(examples.embedding, Points(examples.embedding(subset.vectors)), subset.targets)

    def compute_squared_radii(self, points: Floats) -> Floats:
        """Return the squared distance within which a label at each of `points` applies directly.

        It derives from the second nearest anchor, since the nearest may be the point itself.
        """
        chunks = np.split(points, range(_CHUNK_ROWS, len(points), _CHUNK_ROWS))
        second_nearest = np.concatenate(
            [
                np.partition(self.points.compute_squared_distances(chunk), 1, axis=1)[:, 1]
                for chunk in chunks
            ]
        )
        rounding_error = 1e-5 * (1 + np.square(points).sum(axis=1))
        return np.asarray(
            _RADIUS_FACTOR**2 * second_nearest.clip(0, 1) + rounding_error, np.float32
        )


@dataclass(frozen=True)
class LabelOverrides:
    FILE_KEYS: ClassVar = {
        "points": "points",
        "targets": "targets",
        "disputes": "is_conflict",
        "reaches": "squared_radii",
        "votes": "regression",
    }

    points: Points
    """The labeled vectors in the anchors' embedding, newest first."""
    targets: Indices
    is_conflict: NDArray[np.bool_]
    """Whether each label moves a known vector from one trained class to another."""
    squared_radii: Floats
    regression: Ridge
    """Maps a point to the vote for each class."""

    @classmethod
    def fit(
        cls,
        anchors: Anchors,
        points: Floats,
        targets: Indices,
        is_conflict: NDArray[np.bool_],
        class_count: int,
    ) -> Self:
        """Fit to `points`, ordered newest first. Of equal points, only the newest is kept."""
        newest_rows = {points[row].tobytes(): row for row in reversed(range(len(points)))}
        rows = sorted(newest_rows.values())
        points, targets, is_conflict = points[rows], targets[rows], is_conflict[rows]
        voting_rows = select_balanced_rows(targets, _MAX_VOTING_LABELS)
        all_points = np.vstack([points[voting_rows], anchors.points.coordinates])
        values = np.zeros((len(all_points), class_count))
        values[np.arange(len(voting_rows)), targets[voting_rows]] = 1
        anchor_weights = 1 / np.bincount(anchors.targets)[anchors.targets]
        support = np.minimum(np.bincount(targets)[targets] / _FULL_WEIGHT_LABEL_COUNT, 1)
        label_weights = (support * np.where(is_conflict, _CONFLICT_WEIGHT, 1))[voting_rows]
        weights = np.concatenate([label_weights, _ANCHOR_CLASS_WEIGHT * anchor_weights])
        groups = np.concatenate([targets[voting_rows], class_count + anchors.targets])
        centers = all_points[select_balanced_rows(groups, _MAX_CENTERS)]
        regression = Ridge.fit(all_points, values, weights, centers, _GAMMA, _PENALTY)
        return cls(
            Points(points), targets, is_conflict, anchors.compute_squared_radii(points), regression
        )

    def override_decisions(self, points: Floats, decisions: list[Decision]) -> list[Decision]:
        """Return the classifier's `decisions` for `points` with the labels applied."""
        squared_distances = self.points.compute_squared_distances(points)
        votes = self.regression(points).clip(0, 1)
        return list(map(self._override_decision, decisions, squared_distances, votes, strict=True))

    def _override_decision(
        self, decision: Decision, squared_distances: Floats, votes: Floats
    ) -> Decision:
        nearest = squared_distances.argmin()
        if squared_distances[nearest] <= self.squared_radii[nearest]:
            target = int(self.targets[nearest])
            penalty = max(float(squared_distances[nearest] / self.squared_radii[nearest]), 0) / 4
            prior_confidence = decision.confidence if target == decision.target else 0
            return Decision(target, max(1 - penalty, prior_confidence), is_known=True)
        prior_vote = max(1 - float(votes.sum()), 0) * (1 if decision.is_known else _UNKNOWN_WEIGHT)
        if decision.is_known:
            votes[decision.target] += prior_vote
        target = int(votes.argmax())
        if not decision.is_known and not votes[target] > prior_vote:
            return decision
        if target == decision.target:
            return decision._replace(is_known=True)
        total = votes.sum() + (0 if decision.is_known else prior_vote)
        return Decision(target, float(votes[target] / total), is_known=True)
