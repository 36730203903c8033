"""A trained classifier, with the descriptor settings that it was trained on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from linesim.classification import storage
from linesim.classification.examples import Examples, Indices, select_balanced_rows
from linesim.classification.label_overrides import Anchors, Decision, LabelOverrides
from linesim.classification.registry import CLASSIFIERS, DEFAULT_CLASSIFIER, Classifier
from linesim.classification.uncertainty import (
    Calibration,
    ClassGaussians,
    compute_margins,
    fit_novelty_thresholds,
)
from linesim.descriptors.describer import Describer
from linesim.descriptors.spec import SpecError
from linesim.domain.records import UNCLASSIFIED, UNKNOWN, Floats
from linesim.errors import InputError
from linesim.util.array_files import Arrays, compute_digest

_MAX_EXAMPLES = 20_000
_MAX_TRAINING_VALUES = 2**24  # examples × vector length
_SUFFICIENT_HELD_OUT_COUNT = 3000  # cross-validation skips the remaining folds after this many
_CHUNK_ROWS = 256


class Prediction(NamedTuple):
    label: str
    """`best_class`, or `unknown` if the vector is an outlier of that class."""
    best_class: str
    confidence: float
    """The probability that `best_class` is correct, given that one of the classes is."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model. It is immutable, so threads can share one."""

    FILE_KEYS: ClassVar = {
        "scorer": "_scorer",
        "calibration": "_calibration",
        "spreads": "_gaussians",
        "limits": "_novelty_thresholds",
        "anchors": "_anchors",
        "lessons": "_overrides",
    }

    describer: Describer
    classifier: str
    classes: tuple[str, ...]
    """The trained classes in alphabetical order, then those that `with_labels` added."""
    bit_depth: int | None
    frame_px: int | None
    _scorer: Classifier
    _calibration: Calibration
    _gaussians: ClassGaussians
    _novelty_thresholds: Floats
    _anchors: Anchors
    _overrides: LabelOverrides | None = None

    @classmethod
    def fit(
        cls,
        describer: Describer,
        vectors: Floats,
        labels: Sequence[str],
        classifier: str = DEFAULT_CLASSIFIER,
        *,
        bit_depth: int | None = None,
        frame_px: int | None = None,
    ) -> Model:
        """Train `classifier` on `vectors`, which `describer` computed, and their `labels`.

        The confidence calibration and the thresholds for `unknown` come from cross-validation.
        """
        if classifier not in CLASSIFIERS:
            raise InputError(
                f"unknown classifier {classifier!r}; use one of {', '.join(CLASSIFIERS)}"
            )
        _ = describer.metric  # raises for a descriptor that supports only ranking
        classes = _list_training_classes(labels)
        vectors = _validate_labeled_vectors(describer, vectors, labels)
        examples = Examples(describer.blocks, vectors, np.searchsorted(classes, labels))
        examples = examples.select_rows(select_training_rows(describer, labels))
        calibration, novelty_thresholds = _cross_validate(CLASSIFIERS[classifier], examples)
        return cls(
            describer,
            classifier,
            classes,
            bit_depth,
            frame_px,
            CLASSIFIERS[classifier].fit(examples),
            calibration,
            ClassGaussians.fit(examples),
            novelty_thresholds,
            Anchors.fit(examples),
        )

    @cached_property
    def version(self) -> str:
        """A digest of the model file's contents."""
        return compute_digest(self._header, storage.to_arrays(self))

    def predict(self, vectors: Floats) -> list[Prediction]:
        """Return one prediction for each row of `vectors`."""
        chunks = _split_chunks(_validate_vectors(self.describer, vectors))
        return [prediction for chunk in chunks for prediction in self._predict_chunk(chunk)]

    def with_labels(self, vectors: Floats, labels: Sequence[str]) -> Model:
        """Return a copy in which `labels` override the predictions at and around `vectors`.

        Existing overrides are kept. Of two labels for the same vector, the later one applies.
        """
        if not len(labels):
            return self
        _reject_reserved_names(labels)
        classes = (*self.classes, *sorted(set(map(str, labels)) - set(self.classes)))
        vectors = _validate_labeled_vectors(self.describer, vectors, labels)
        vectors, labels = vectors[::-1], labels[::-1]
        # Row by row, so that equal vectors are rounded identically at any row index.
        points = np.array([self._anchors.embedding(vector) for vector in vectors])
        targets = np.array([classes.index(label) for label in labels])
        base_labels = np.array([p.label for p in replace(self, _overrides=None).predict(vectors)])
        is_conflict = (
            (targets < len(self._novelty_thresholds))
            & (base_labels != UNKNOWN)
            & (base_labels != labels)
        )
        if self._overrides:
            points = np.vstack([points, self._overrides.points.coordinates])
            targets = np.concatenate([targets, self._overrides.targets])
            is_conflict = np.concatenate([is_conflict, self._overrides.is_conflict])
        overrides = LabelOverrides.fit(self._anchors, points, targets, is_conflict, len(classes))
        return replace(self, classes=classes, _overrides=overrides)

    def save(self, path: str | Path) -> None:
        storage.MODEL_FORMAT.write_file(Path(path), self._header, storage.to_arrays(self))

    @classmethod
    def load(cls, path: str | Path) -> Model:
        header, arrays = storage.MODEL_FORMAT.read_file(path := Path(path))
        if header.classifier not in CLASSIFIERS:
            raise storage.MODEL_FORMAT.create_read_error(
                path, f"unknown classifier {header.classifier!r}"
            )
        try:
            model = cls._from_arrays(header, arrays)
            model._check_consistency(path)
        except SpecError as error:
            raise storage.MODEL_FORMAT.create_read_error(path, error.reason) from error
        except (LookupError, ValueError, TypeError) as error:
            raise storage.MODEL_FORMAT.create_read_error(
                path, "its contents are inconsistent"
            ) from error
        return model

    def _predict_chunk(self, vectors: Floats) -> list[Prediction]:
        scores = self._scorer.compute_scores(vectors)
        targets = scores.argmax(axis=1)
        is_known = (
            self._gaussians.compute_novelty(vectors, targets) <= self._novelty_thresholds[targets]
        )
        confidences = map(self._calibration, compute_margins(scores).tolist())
        decisions = list(
            map(Decision, targets.tolist(), confidences, is_known.tolist(), strict=True)
        )
        if self._overrides:
            decisions = self._overrides.override_decisions(
                self._anchors.embedding(vectors), decisions
            )
        return [
            Prediction(self.classes[target] if known else UNKNOWN, self.classes[target], confidence)
            for target, confidence, known in decisions
        ]

    @property
    def _header(self) -> storage.Header:
        return storage.Header(
            descriptors=self.describer.version,
            classifier=self.classifier,
            classes=self.classes,
            bit_depth=self.bit_depth,
            frame_px=self.frame_px,
        )

    @classmethod
    def _from_arrays(cls, header: storage.Header, arrays: Arrays) -> Model:
        describer = Describer.from_version(header.descriptors)
        blocks = describer.blocks
        return cls(
            describer,
            header.classifier,
            header.classes,
            header.bit_depth,
            header.frame_px,
            storage.from_arrays(CLASSIFIERS[header.classifier], arrays, "scorer.", blocks),
            storage.from_arrays(Calibration, arrays, "calibration.", blocks),
            storage.from_arrays(ClassGaussians, arrays, "spreads.", blocks),
            arrays["limits"],
            storage.from_arrays(Anchors, arrays, "anchors.", blocks),
            storage.from_arrays(LabelOverrides, arrays, "lessons.", blocks)
            if "lessons.targets" in arrays
            else None,
        )

    def _check_consistency(self, path: Path) -> None:
        """Fail at load time, not during a run, if the arrays and the header of `path` disagree."""
        probe = self._anchors.embedding.origin[None]
        if probe.shape[1] != self.describer.length:
            raise storage.MODEL_FORMAT.create_read_error(
                path,
                f"it expects {probe.shape[1]} values, "
                f"but its descriptors produce {self.describer.length}",
            )
        trained_count = len(self._novelty_thresholds)
        class_count = (
            self._overrides.regression.coefficients.shape[1] if self._overrides else trained_count
        )
        if (
            self._scorer.compute_scores(probe).shape[1] != trained_count
            or len(self._gaussians.means) != trained_count
            or len(self.classes) != class_count
            or not np.isfinite(self.predict(probe)[0].confidence)
        ):
            raise ValueError("the class counts differ, or the confidence is not finite")


def select_training_rows(describer: Describer, labels: Sequence[str]) -> Indices:
    """Return the indices into `labels` that `Model.fit` uses. The rest need not be described."""
    classes = _list_training_classes(labels)
    limit = max(min(_MAX_EXAMPLES, _MAX_TRAINING_VALUES // describer.length), 2 * len(classes))
    return select_balanced_rows(np.searchsorted(classes, labels), limit)


def _reject_reserved_names(labels: Iterable[str]) -> None:
    if reserved := {UNKNOWN, UNCLASSIFIED}.intersection(labels):
        raise InputError(f"{min(reserved)!r} is a reserved tag and cannot be a class; rename it")


def _list_training_classes(labels: Sequence[str]) -> tuple[str, ...]:
    """Return the sorted class names, or raise `InputError` if `labels` cannot train a model."""
    counts = Counter(map(str, labels))
    _reject_reserved_names(counts)
    if len(counts) < 2:
        actual = f"only one class, {next(iter(counts))!r}" if counts else "no examples"
        raise InputError(f"training needs at least two classes, got {actual}")
    if singletons := sorted(name for name, count in counts.items() if count == 1):
        names = ", ".join(map(repr, singletons[:5])) + (" and others" if singletons[5:] else "")
        raise InputError(f"each class needs at least two examples, got only one example of {names}")
    return tuple(sorted(counts))


def _cross_validate(
    classifier_type: type[Classifier], examples: Examples
) -> tuple[Calibration, Floats]:
    """Return the calibration and the novelty thresholds, fitted to held-out predictions."""
    score_chunks, novelty_chunks, true_targets = [], [], []
    for training, held_out in examples.iter_folds():
        scorer = classifier_type.fit(training)
        score_chunks += [scorer.compute_scores(chunk) for chunk in _split_chunks(held_out.vectors)]
        true_targets += held_out.targets.tolist()
        predicted = np.vstack(score_chunks)[-len(held_out.targets) :].argmax(axis=1)
        novelty_chunks.append(
            ClassGaussians.fit(training).compute_novelty(held_out.vectors, predicted)
        )
        if len(true_targets) >= _SUFFICIENT_HELD_OUT_COUNT:
            break
    scores = np.vstack(score_chunks)
    predicted = scores.argmax(axis=1)
    thresholds = fit_novelty_thresholds(
        np.concatenate(novelty_chunks, dtype=float), predicted, examples.class_count
    )
    return Calibration.fit(compute_margins(scores), predicted == true_targets), thresholds


def _validate_vectors(describer: Describer, vectors: Floats) -> Floats:
    """Return `vectors` as a float32 matrix with `describer.length` columns."""
    matrix = np.asarray(vectors, np.float32)
    if matrix.size and matrix.shape[1:] != (describer.length,):
        raise ValueError(f"vectors must have shape (n, {describer.length}), got {matrix.shape}")
    return matrix.reshape(-1, describer.length)


def _validate_labeled_vectors(
    describer: Describer, vectors: Floats, labels: Sequence[str]
) -> Floats:
    matrix = _validate_vectors(describer, vectors)
    if len(matrix) != len(labels) or not np.isfinite(matrix).all():
        raise ValueError(f"expected {len(labels)} finite vectors, one for each label")
    return matrix


def _split_chunks(vectors: Floats) -> list[Floats]:
    return [vectors[start : start + _CHUNK_ROWS] for start in range(0, len(vectors), _CHUNK_ROWS)]
