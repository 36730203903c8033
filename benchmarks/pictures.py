"""Descriptors and classifiers on public image data sets.

MPEG-7 CE-Shape-1 part B: Latecki, Lakämper and Eckhardt, CVPR 2000.
NEU surface defects: Song and Yan, Applied Surface Science, 2013.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from linesim.api import Describer, Model, open_examples, train
from linesim.cli.output import print_table
from linesim.descriptors.distances import Metric
from linesim.descriptors.registry import DESCRIPTORS
from linesim.domain.records import UNKNOWN
from linesim.evaluation.retrieval import evaluate_retrieval
from linesim.evaluation.validation import split_folds
from linesim.images.masks import mask_to_image
from linesim.training.comparison import Comparison, ValidationProtocol
from linesim.training.fitting import describe_examples

MULTISCALE = "multiscale-fourier:scales=50/80/110"  # the published setting for MPEG-7
SEED = 2027


def load_data_set(directory):
    with open_examples(directory) as examples:
        classes = np.unique([example.label for example in examples], return_inverse=True)[1]
        return examples, [example.load(True) for example in examples], classes


def score_retrieval(describer, vectors, classes):
    return evaluate_retrieval(vectors, classes, Metric.from_vectors(describer.blocks, vectors))


def print_descriptor_table(mpeg7, neu):
    """Print retrieval scores per descriptor. Mask descriptors do not apply to NEU's textures."""
    rows = []
    for name in [name for name in DESCRIPTORS if name != "size"]:
        row = dict.fromkeys(("neu_nn", "neu_bullseye", "neu_ms"), None) | {"name": f"`{name}`"}
        for key, (_, samples, classes) in (("mpeg7", mpeg7), ("neu", neu)):
            describer = Describer(MULTISCALE if name == "multiscale-fourier" else name)
            if key == "mpeg7" or not describer.reads_mask:
                describer.warm_up()
                start_s = time.perf_counter()
                vectors = describer.describe(samples)
                row[f"{key}_ms"] = 1000 * (time.perf_counter() - start_s) / len(samples)
                result = score_retrieval(describer, vectors, classes)
                row |= {f"{key}_nn": result.leave_one_out, f"{key}_bullseye": result.bullseye}
        rows.append(row | {"length": describer.length})
    columns = {"name": ("Descriptor", ""), "length": ("Length", "")}
    for key, title in (("mpeg7", "MPEG-7"), ("neu", "NEU")):
        columns[f"{key}_nn"] = f"{title} 1-NN", ".1%"
        columns |= {f"{key}_bullseye": ("Bullseye", ".1%"), f"{key}_ms": ("ms", ".2f")}
    print_table(columns, rows)


def format_mean_and_std(rates):
    return f"{np.mean(rates):.1%} ± {100 * np.std(rates):.1f}"


def evaluate_30_classes(samples, classes):
    """Print the 1-NN accuracy on twenty random sets of 30 classes."""
    for spec, published in (("contour-fourier", 93.5), (MULTISCALE, 96.3)):
        describer, rng = Describer(spec), np.random.default_rng(SEED)
        vectors = describer.describe(samples)
        subsets = [np.isin(classes, rng.permutation(70)[:30]) for _ in range(20)]
        rates = [
            score_retrieval(describer, vectors[subset], classes[subset]).leave_one_out
            for subset in subsets
        ]
        print(f"30 classes, {spec}: {format_mean_and_std(rates)}; published {published}%")


def transform_sample(sample, scale, degrees):
    side = int(np.hypot(*sample.mask.shape) * scale) + 4
    center = np.array(sample.mask.shape[::-1]) / 2
    matrix = cv2.getRotationMatrix2D(center, degrees, scale)
    matrix[:, 2] += side / 2 - center
    mask = cv2.warpAffine(mask_to_image(sample.mask), matrix, (side, side)) > 127
    return replace(sample, crop=mask_to_image(mask), mask=mask)


def iter_16_class_splits(samples, classes, seed=SEED, class_pool=range(70)):
    """Yield (training samples, training labels, test samples, test classes) for ten class sets.

    Each set is 16 classes of `class_pool`. Three shapes per class are used for training, at five
    scales and five rotations, and nine for testing. The training samples are a lazy iterator.
    """
    rng = np.random.default_rng(seed)
    for _ in range(10):
        indices = np.array(
            [
                rng.permutation(np.flatnonzero(classes == index))
                for index in rng.permutation(class_pool)[:16]
            ]
        )
        train_indices, test_indices = indices[:, :3].ravel(), indices[:, 3:12].ravel()
        copies = [
            (i, scale, rng.uniform(0, 360))
            for i in train_indices
            for scale in (0.25, 0.5, 1, 2, 4)
            for _ in range(5)
        ]
        yield (
            (transform_sample(samples[i], scale, degrees) for i, scale, degrees in copies),
            [str(classes[i]) for i, _, _ in copies],
            [samples[i] for i in test_indices],
            classes[test_indices],
        )


def compute_top_9_matches(points, classes):
    """Return, which of each point's 9 nearest by L1 distance, itself included, have its class."""
    top = cdist(points, points, "cityblock").argsort(axis=1)[:, :9]
    return classes[top] == classes[:, None]


def compute_retrieval_vectors(network, vectors):
    return network.compute_activations(vectors) / network.hidden_std


def evaluate_16_classes(samples, classes):
    """Print the precision of a shape's top 9, itself included, on ten sets of 16 classes."""
    describer = Describer("curvature-points")
    rates = {"lda-mlp": [], "raw vectors": []}
    for training, labels, test, test_classes in iter_16_class_splits(samples, classes):
        model = Model.fit(describer, describer.describe(training), labels, "lda-mlp")
        raw = describer.describe(test)
        hidden = compute_retrieval_vectors(model._scorer, raw)
        for name, points in (("lda-mlp", hidden), ("raw vectors", raw)):
            rates[name].append(compute_top_9_matches(points, test_classes).mean())
    for name, values in rates.items():
        print(f"16 classes, curvature points, {name}: {format_mean_and_std(values)}")
    print("16 classes, published: 91.7% with LDA and MLP, 84.7% without the MLP")


def evaluate_steel(examples, samples, classes):
    results = Comparison(examples, ValidationProtocol(seed=SEED)).evaluate_candidates(
        [], ["kernel", "knn", "lda-mlp"]
    )
    for result in results:
        print(f"NEU {result.classifier}: 5-fold {result.k_fold:.2%}, 10-shot {result.few_shot:.2%}")
        print(f"    {result.unknown:.2%} tagged unknown")
    confidences, is_correct = np.array(
        [
            (prediction.confidence, prediction.best_class == example.label)
            for prediction, example in zip(results[0].predictions, examples, strict=True)
        ]
    ).T
    bins = np.minimum(confidences * 10, 9).astype(int)
    calibration_error = np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(bins)
    print(f"calibration error {calibration_error:.2%}")

    model = train(examples)
    start_s = time.perf_counter()
    for sample in samples:
        model.predict(model.describer.describe([sample]))
    print(f"describe and predict: {1000 * (time.perf_counter() - start_s) / len(samples):.2f} ms")

    vectors = describe_examples(examples, model.describer)
    labels = np.array([example.label for example in examples])
    train_indices, test_indices = split_folds(classes, 5, None, SEED)[0]
    full_model = Model.fit(model.describer, vectors[train_indices], labels[train_indices].tolist())
    for name in model.classes:
        other_indices = train_indices[labels[train_indices] != name]
        reduced_model = Model.fit(
            model.describer, vectors[other_indices], labels[other_indices].tolist()
        )
        unknown = np.array(
            [prediction.label == UNKNOWN for prediction in reduced_model.predict(vectors)]
        )
        new_rate = unknown[labels == name].mean()
        known_rate = unknown[test_indices[labels[test_indices] != name]].mean()
        class_indices = train_indices[labels[train_indices] == name]
        test_vectors = vectors[test_indices[labels[test_indices] == name]]
        extended_model = reduced_model.with_labels(vectors[class_indices[::48]], [name] * 5)
        relabeled_model = full_model.with_labels(vectors[class_indices[::24]], ["new"] * 10)
        added_rate, relabeled_rate = (
            np.mean(
                [prediction.label == label for prediction in updated_model.predict(test_vectors)]
            )
            for updated_model, label in ((extended_model, name), (relabeled_model, "new"))
        )
        print(
            f"without {name}: unknown rate {new_rate:.1%}, in other classes {known_rate:.1%}; "
            f"accuracy after 5 labels {added_rate:.0%}, "
            f"after 10 relabels {relabeled_rate:.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mpeg7", type=Path)
    parser.add_argument("neu", type=Path)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    mpeg7, neu = load_data_set(arguments.mpeg7), load_data_set(arguments.neu)
    with threadpool_limits(1):
        evaluate_steel(*neu)
        print_descriptor_table(mpeg7, neu)
        evaluate_30_classes(*mpeg7[1:])
        evaluate_16_classes(*mpeg7[1:])


if __name__ == "__main__":
    main()
