"""Compares descriptors and classifiers on a dataset, and finds duplicates and suspect labels."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from linesim.classification.model import Model, Prediction
from linesim.classification.registry import DEFAULT_CLASSIFIER
from linesim.datasets.examples import Example
from linesim.datasets.image_samples import sample_of
from linesim.descriptors.describer import Describer
from linesim.descriptors.distances import Metric
from linesim.domain.records import UNKNOWN, Floats
from linesim.errors import InputError
from linesim.evaluation import repeated_views, validation
from linesim.evaluation.retrieval import Integers, RetrievalMetrics, evaluate_retrieval
from linesim.training.fitting import Framing
from linesim.util.progress import ProgressCallback, ignore_progress, track_progress

log = logging.getLogger(__name__)

MIN_EXAMPLES_PER_CLASS = 4
_MIN_REPEATED_FRACTION = 0.05  # fewer repeated views hardly change the accuracy
_MIN_SUSPECT_CONFIDENCE = 0.9
_TIMED_PREDICTION_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class ValidationProtocol:
    fold_count: int = 5
    shot_count: int = 10
    groups: Sequence[str] | None = None
    """The group of each example. No group is in both the training set and the test set."""
    seed: int = 0


@dataclass(frozen=True)
class ComparisonResult:
    """The metrics of one descriptor and one classifier, or none if the descriptor only ranks."""

    descriptor: str
    length: int
    describe_ms: float
    retrieval: RetrievalMetrics
    classifier: str | None = None
    predictions: list[Prediction] = field(default_factory=list)
    """The out-of-fold prediction for each example."""
    k_fold: float | None = None
    """The accuracy of `predictions`."""
    k_fold_segmented: float | None = None
    """The same with the test images segmented automatically. None if they have no drawn masks."""
    unknown: float | None = None
    """The fraction of `predictions` that are rejected as unknown."""
    few_shot: float | None = None
    """The mean accuracy after training on `shot_count` examples per class."""
    predict_ms: float | None = None


class Comparison:
    def __init__(
        self,
        examples: Sequence[Example],
        protocol: ValidationProtocol,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._examples = examples
        self._protocol = protocol
        self._progress = progress
        self._labels = np.array([example.label for example in examples])
        class_names, self._class_indices = np.unique(self._labels, return_inverse=True)
        self.classes: list[str] = class_names.tolist()
        self._group_indices = (
            None if protocol.groups is None else np.unique(protocol.groups, return_inverse=True)[1]
        )
        self._validate_examples()
        self._framing = Framing.from_examples(examples)
        self.duplicates: list[list[str]] = []
        """The names in each set of examples with identical pixels. Set by `evaluate_candidates`."""

    def evaluate_candidates(
        self, descriptors: Sequence[str], classifiers: Sequence[str]
    ) -> list[ComparisonResult]:
        """Evaluate every combination. An empty sequence selects the default of `train`."""
        describers = [self._framing.create_describer(spec) for spec in descriptors or [""]]
        names = descriptors or ["+".join(part.name for part in describers[0].parts)]
        candidates = list(zip(names, describers, *self._describe_examples(describers), strict=True))
        results = []
        for name, describer, vectors, duration_s in track_progress(
            candidates, "Evaluating", self._progress
        ):
            metric = Metric.from_vectors(describer.blocks, vectors)
            result = ComparisonResult(
                descriptor=name,
                length=describer.length,
                describe_ms=1000 * duration_s / len(vectors),
                retrieval=evaluate_retrieval(
                    vectors, self._class_indices, metric, self._group_indices
                ),
            )
            if all(isinstance(block.metric, str) for block in describer.blocks):
                segmented = self._describe_segmented(describer, vectors)
                results += [
                    self._evaluate_classifier(result, describer, vectors, segmented, classifier)
                    for classifier in classifiers or [DEFAULT_CLASSIFIER]
                ]
            else:
                results.append(result)
        return results

    def compute_confusion_matrix(self, result: ComparisonResult) -> np.ndarray:
        """Return counts with a row per true class and a column per predicted class.

        A result without a classifier uses the class of each query's nearest neighbor.
        """
        if result.predictions:
            best_classes = [prediction.best_class for prediction in result.predictions]
            cells = self._class_indices, np.searchsorted(self.classes, best_classes)
        else:
            cells = (
                self._class_indices[result.retrieval.query_indices],
                result.retrieval.nearest_classes,
            )
        counts = np.zeros((len(self.classes),) * 2, int)
        np.add.at(counts, cells, 1)
        return counts

    def build_record(self, result: ComparisonResult) -> dict[str, object]:
        """Return `result` as `linesim evaluate --json` prints it."""
        confusion = self.compute_confusion_matrix(result)
        class_recalls = confusion.diagonal() / confusion.sum(axis=1).clip(1)
        return {
            "event": "result",
            "descriptor": result.descriptor,
            "length": result.length,
            "describe_ms": result.describe_ms,
            "leave_one_out": result.retrieval.leave_one_out,
            "top_10": result.retrieval.top_k,
            "bullseye": result.retrieval.bullseye,
            "classifier": result.classifier,
            "k_fold": result.k_fold,
            "k_fold_segmented": result.k_fold_segmented,
            "few_shot": result.few_shot,
            "unknown": result.unknown,
            "predict_ms": result.predict_ms,
            "by_class": dict(zip(self.classes, class_recalls.tolist(), strict=True)),
        }

    def find_suspect_labels(self, result: ComparisonResult) -> list[tuple[Example, Prediction]]:
        """Return the examples confidently predicted as another class, most confident first."""
        suspects = [
            (example, prediction)
            for example, prediction in zip(self._examples, result.predictions, strict=False)
            if prediction.label not in (example.label, UNKNOWN)
            and prediction.confidence >= _MIN_SUSPECT_CONFIDENCE
        ]
        return sorted(suspects, key=lambda pair: -pair[1].confidence)

    def _validate_examples(self) -> None:
        if len(self.classes) < 2:
            raise InputError(f"the only class is {self.classes[0]}; at least 2 are required")
        for name, count in Counter(self._labels.tolist()).items():
            if count < MIN_EXAMPLES_PER_CLASS:
                raise InputError(
                    f"cross-validation requires {MIN_EXAMPLES_PER_CLASS} examples per class, "
                    f"got {count} for class {name}; add examples or remove the class"
                )
        if self._group_indices is None:
            return
        if not self._group_indices.any():
            raise InputError("all examples are in one group; change the group pattern")
        for index, name in enumerate(self.classes):
            if len(set(self._group_indices[self._class_indices == index])) == 1:
                raise InputError(
                    f"all examples of class {name} are in one group; "
                    "add examples from other groups, or change the group pattern"
                )

    def _describe_examples(self, describers: list[Describer]) -> tuple[list[Floats], list[float]]:
        """Return each describer's vectors and its duration in seconds, and set `duplicates`.

        Each example is loaded once. The durations exclude loading and compilation.
        """
        segment = any(describer.reads_mask for describer in describers)
        vectors: list[list[Floats]] = [[] for _ in describers]
        durations_s = [0.0] * len(describers)
        names_by_digest, fingerprints = defaultdict(list), []
        for describer in describers:
            describer.warm_up()
        for example in track_progress(self._examples, "Describing", self._progress):
            sample = example.load(segment)
            digest = hashlib.sha1(sample.crop.tobytes()).digest()
            names_by_digest[sample.crop.shape, digest].append(example.name)
            fingerprints.append(repeated_views.compute_fingerprint(sample))
            for index, describer in enumerate(describers):
                started_s = time.perf_counter()
                vectors[index].append(describer.describe([sample]))
                durations_s[index] += time.perf_counter() - started_s
        self.duplicates = [names for names in names_by_digest.values() if len(names) > 1]
        self._group_repeated_views(np.array(fingerprints))
        return [np.concatenate(rows) for rows in vectors], durations_s

    def _group_repeated_views(self, fingerprints: Integers) -> None:
        """Merge the groups of examples that show the same material, if there are many."""
        classes = self._class_indices
        groups = np.arange(len(classes)) if self._group_indices is None else self._group_indices
        pairs = repeated_views.find_repeated_views(fingerprints, classes)
        pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
        if (count := len(np.unique(pairs))) < _MIN_REPEATED_FRACTION * len(classes):
            return
        merged = repeated_views.merge_groups(groups, pairs)
        if can_split := all(np.ptp(merged[classes == index]) for index in np.unique(classes)):
            self._group_indices = merged
        log.warning(
            "%d examples show the same material as another, such as %s and %s; %s",
            count,
            *(self._examples[index].name for index in pairs[0]),
            "each such set is kept in one fold, and --groups names any others"
            if can_split
            else "a class has no other material, so the accuracy is overestimated",
        )

    def _describe_segmented(self, describer: Describer, vectors: Floats) -> Floats | None:
        """Return `vectors` as they would be without the drawn masks, or None if the same."""
        rows = [row for row, example in enumerate(self._examples) if example.has_drawn_mask]
        if not (rows and describer.reads_mask):
            return None
        segmented = vectors.copy()
        for row in track_progress(rows, "Segmenting", self._progress):
            drawn = self._examples[row].load(False)
            sample = sample_of(drawn.crop, pixel_mm=drawn.pixel_mm, bit_depth=drawn.bit_depth)
            segmented[row] = describer.describe([sample])[0]
        return segmented

    def _evaluate_classifier(
        self,
        result: ComparisonResult,
        describer: Describer,
        vectors: Floats,
        segmented: Floats | None,
        classifier: str,
    ) -> ComparisonResult:
        """Return `result` with the metrics of `classifier` added. See `_describe_segmented`."""
        protocol, classes, groups = self._protocol, self._class_indices, self._group_indices

        def fit_model(rows: Integers) -> Model:
            # A grouped split can leave a class with one example, which cannot be fitted.
            rows = rows[np.bincount(classes[rows])[classes[rows]] > 1]
            return Model.fit(describer, vectors[rows], self._labels[rows].tolist(), classifier)

        class_sizes = np.bincount(classes)
        group_count = len(classes) if groups is None else int(groups.max()) + 1
        fold_count = min(protocol.fold_count, int(class_sizes.max()), group_count)
        folds = validation.split_folds(classes, fold_count, groups, protocol.seed)
        models = [fit_model(train) for train, _ in folds]
        predictions = validation.predict_out_of_fold(models, vectors, folds)
        splits = validation.draw_few_shot_splits(
            classes, protocol.shot_count, groups, protocol.seed
        )
        few_shot_accuracies = [
            _compute_accuracy(fit_model(train).predict(vectors[test]), self._labels[test])
            for train, test in (splits if class_sizes.min() > protocol.shot_count else ())
        ]
        model, timed_vectors = models[0], vectors[:_TIMED_PREDICTION_COUNT, None]
        started_s = time.perf_counter()
        for vector in timed_vectors:
            model.predict(vector)
        return replace(
            result,
            predict_ms=1000 * (time.perf_counter() - started_s) / len(timed_vectors),
            classifier=classifier,
            predictions=predictions,
            k_fold=_compute_accuracy(predictions, self._labels),
            k_fold_segmented=None
            if segmented is None
            else _compute_accuracy(
                validation.predict_out_of_fold(models, segmented, folds), self._labels
            ),
            unknown=float(np.mean([prediction.label == UNKNOWN for prediction in predictions])),
            few_shot=float(np.mean(few_shot_accuracies)) if few_shot_accuracies else None,
        )


def _compute_accuracy(predictions: list[Prediction], labels: np.ndarray) -> float:
    return float(np.mean(labels == [prediction.best_class for prediction in predictions]))
