"""Gaussian clusters that substitute for descriptor vectors in tests."""

import numpy as np

from linesim.descriptors.describer import Describer

DESCRIBER = Describer("contour-fourier+simple-shape")
CLASS_NAMES = ("dirt", "hole", "slime", "wrinkle")
_CENTERS = dict(zip(CLASS_NAMES, np.random.default_rng(0).normal(size=(4, 19)), strict=True))


def generate_clusters(count, names=CLASS_NAMES[:3], *, seed=0, sigma=0.25):
    """Return (vectors, labels), with `count` vectors for each class in `names`."""
    labels = np.repeat(names, count)
    noise = np.random.default_rng(seed).normal(0, sigma, (len(labels), DESCRIBER.length))
    return (np.array([_CENTERS[label] for label in labels]) + noise).astype(np.float32), labels


def predict_labels(model, vectors):
    return np.array([prediction.label for prediction in model.predict(vectors)])
