"""Precision-recall curves and confusion matrices as image files."""

import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from linesim.domain.records import Floats
from linesim.evaluation.retrieval import RECALL_STEPS

_MAX_ANNOTATED_CLASSES = 25  # a larger matrix has no space for counts in its cells


def plot_precision_recall(curves: Mapping[str, Floats], path: Path) -> None:
    figure = Figure((8.5, 5), layout="constrained")
    axes = figure.subplots()
    for index, (name, precision) in enumerate(curves.items()):
        line_style = ("-", "--", ":")[index // 10 % 3]
        axes.plot(RECALL_STEPS, precision, line_style, label=textwrap.fill(name, 32))
    axes.set(xlabel="Recall", ylabel="Mean precision", xlim=(0, 1), ylim=(0, 1.01))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    figure.savefig(path, dpi=120)


def plot_confusion_matrix(
    counts: np.ndarray, classes: Sequence[str], title: str, path: Path
) -> None:
    """Write `counts` to `path`. Rows are true classes, and cells are shaded by row fraction."""
    row_fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side_inches = min(4 + 0.3 * len(classes), 16)
    # Class names are user input: do not parse them as formulas, and ignore missing glyphs.
    with (
        matplotlib.rc_context({"text.parse_math": False}),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        figure = Figure((side_inches, side_inches), layout="constrained")
        axes = figure.subplots()
        axes.imshow(np.sqrt(row_fractions), cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(classes)), classes, rotation=90)
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlabel="Predicted class", ylabel="True class", title=textwrap.fill(title, 60))
        for row, column in np.argwhere(counts) if len(classes) <= _MAX_ANNOTATED_CLASSES else ():
            color = "white" if row_fractions[row, column] > 0.4 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color)
        figure.savefig(path, dpi=120)
