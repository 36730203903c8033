"""Ablation of `curvature-points` with `lda-mlp`, under the 16-class protocol of pictures.py.

    python benchmarks/curvature_ablation.py MPEG7_FOLDER [--seed 2027]

The defaults were tuned with `--seed 1`. Each variant modifies the defaults or
the published slots. Those on random classes share their class sets and training copies.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from pictures import (
    SEED,
    compute_retrieval_vectors,
    compute_top_9_matches,
    format_mean_and_std,
    iter_16_class_splits,
    load_data_set,
)
from threadpoolctl import threadpool_limits

from linesim.api import Describer
from linesim.classification.examples import Examples
from linesim.classification.lda_mlp import LdaMlp, fit_discriminants
from linesim.cli.output import print_table
from linesim.descriptors import curvature_points as stages
from linesim.descriptors.distances import Block
from linesim.descriptors.sample_cache import SampleCache


def find_aligned_extrema(cache, step, *, axis_source="boundary", pose="sign"):
    """Return the curvature extrema in the frame of the principal axis of `axis_source`.

    `pose` is "image" to point the axis to the image's right, "sign" to point it along the positive
    skew, or "reflection" to also mirror the shape to a positive skew across the axis.
    """
    boundary = stages.smooth_boundary(cache.z_from_farthest)
    points = stages.find_curvature_extrema(boundary, step)
    reference = boundary if axis_source == "boundary" else points
    axis = stages.compute_principal_axis(reference)
    if pose == "image" and axis.real < 0:
        axis = -axis
    points = points * axis.conjugate()
    if pose == "reflection" and (((reference - reference.mean()) / axis).imag ** 3).sum() < 0:
        return points[::-1].conj()
    return points


def describe_slots(cache, axis_source="extrema", pose="sign"):
    points = find_aligned_extrema(cache, stages.PUBLISHED_STEP, axis_source=axis_source, pose=pose)
    return stages.fill_slots(points, sectors=8, slots=4)


def compute_hard_memberships(angles, sectors):
    return np.eye(sectors)[np.floor(angles / (2 * np.pi) * sectors).astype(int) % sectors]


def describe_means(
    cache,
    step=stages.DEFAULT_STEP,
    compute_memberships=stages.compute_soft_memberships,
    **alignment,
):
    samples = stages.sample_chords(find_aligned_extrema(cache, step, **alignment))
    memberships = compute_memberships(samples.angles, stages.DEFAULT_SECTORS)
    return stages.average_in_sectors(samples, memberships)


def describe_spectra(cache, **options):
    return stages.compute_sector_spectra(describe_means(cache, **options))


def embed_with_mlp(examples, vectors, **settings):
    return compute_retrieval_vectors(LdaMlp.fit(examples, **settings), vectors)


def embed_with_generic_settings(examples, vectors, **settings):
    """Pass the quarters as four other descriptors: Ledoit-Wolf shrinkage and a decay of 0.3."""
    width = vectors.shape[1] // 4
    blocks = [Block("quarter", slice(i * width, (i + 1) * width), "euclidean") for i in range(4)]
    return embed_with_mlp(Examples(blocks, examples.vectors, examples.targets), vectors, **settings)


def embed_with_lda(examples, vectors):
    return fit_discriminants(examples)(vectors)


DEFAULT = stages.compute_curvature_points
SLOTS = partial(stages.compute_curvature_points, sectors=8, slots=4)
MAIN_VARIANTS = {
    "Slots, with generic LDA and MLP settings": (SLOTS, embed_with_generic_settings),
    "Defaults": (DEFAULT, embed_with_mlp),
}
VARIANTS = MAIN_VARIANTS | {
    "Slots, with the default LDA and MLP settings": (SLOTS, embed_with_mlp),
    "Slots, axis from the boundary": (
        partial(describe_slots, axis_source="boundary"),
        embed_with_generic_settings,
    ),
    "Slots, axis from the boundary, reflection by skew": (
        partial(describe_slots, axis_source="boundary", pose="reflection"),
        embed_with_generic_settings,
    ),
    "Sector means, sign unresolved": (partial(describe_means, pose="image"), embed_with_mlp),
    "Sector means, sign by skew": (describe_means, embed_with_mlp),
    "Sector means, sign and reflection by skew": (
        partial(describe_means, pose="reflection"),
        embed_with_mlp,
    ),
    "Defaults, hard sectors": (
        partial(describe_spectra, compute_memberships=compute_hard_memberships),
        embed_with_mlp,
    ),
    "Defaults, axis from the extrema": (
        partial(describe_spectra, axis_source="extrema"),
        embed_with_mlp,
    ),
    "Defaults, step s/10": (partial(describe_spectra, step=stages.PUBLISHED_STEP), embed_with_mlp),
    "Defaults, generic LDA and MLP settings": (DEFAULT, embed_with_generic_settings),
    "Defaults, weight decay 0.3": (DEFAULT, partial(embed_with_mlp, weight_decay=0.3)),
    "Defaults, 24 hidden units": (DEFAULT, partial(embed_with_mlp, hidden_units=24)),
    "Defaults, no MLP": (DEFAULT, embed_with_lda),
    "Defaults, no LDA or MLP": (DEFAULT, lambda _, vectors: vectors),
}


def describe_samples(samples, functions):
    """Return the matrix of vectors for each of `functions`, tracing each boundary once."""
    rows = {function: [] for function in functions}
    for cache in map(SampleCache, samples):
        for function, vectors in rows.items():
            vectors.append(function(cache).ravel())
    return {function: np.array(vectors, np.float32) for function, vectors in rows.items()}


def evaluate_variants(variants, splits):
    """Return each variant's top-9 precision on each of `splits`."""
    functions = {describe for describe, _ in variants.values()}
    blocks, rates = [Block("curvature-points", slice(None), "euclidean")], defaultdict(list)
    for training, labels, test, test_classes in splits:
        training_vectors = describe_samples(training, functions)
        test_vectors = describe_samples(test, functions)
        targets = np.unique(labels, return_inverse=True)[1]
        for name, (describe, embed) in variants.items():
            examples = Examples(blocks, training_vectors[describe], targets)
            points = embed(examples, test_vectors[describe])
            rates[name].append(compute_top_9_matches(points, test_classes).mean())
    return rates


def select_easiest_classes(samples, classes):
    """Return the 16 classes that an unrelated descriptor, `contour-fourier`, retrieves best."""
    matches = compute_top_9_matches(Describer("contour-fourier").describe(samples), classes)
    return np.argsort(-np.bincount(classes, matches.sum(axis=1)), kind="stable")[:16]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mpeg7", type=Path)
    parser.add_argument("--seed", type=int, default=SEED)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    _, samples, classes = load_data_set(arguments.mpeg7)
    iter_splits = partial(iter_16_class_splits, samples, classes, arguments.seed)
    with threadpool_limits(1):
        rates = evaluate_variants(VARIANTS, iter_splits())
        easiest_rates = evaluate_variants(
            MAIN_VARIANTS, iter_splits(select_easiest_classes(samples, classes))
        )
    rates |= {f"{name}, 16 easiest classes": values for name, values in easiest_rates.items()}
    print_table(
        {"name": ("Variant", ""), "rate": ("Top 9", "")},
        [{"name": name, "rate": format_mean_and_std(values)} for name, values in rates.items()],
    )


if __name__ == "__main__":
    main()
