"""A detector's results at one threshold, and the choice among thresholds."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.stats import fisher_exact

from linesim.evaluation.scoring import Score

_MAX_P_VALUE = 0.01  # lower than usual, because the best of many thresholds is tested
_CLEAR_ADVANTAGE = 0.5


@dataclass(frozen=True, slots=True)
class OperatingPoint:
    threshold: float
    score: Score
    gap_lines: Counter[str]
    """The number of uninspected scan lines by cause."""
    hit_count: int = 0
    """The reports that hit an annotation."""
    line_count: int = 0
    degraded_line_count: int = 0
    gap_image_count: int = 0
    flooded_count: int = 0
    """The part of `score.unverified_images` with a flood, as from too low a threshold."""

    @property
    def box_precision(self) -> float | None:
        report_count = self.hit_count + self.score.false_alarms
        return self.hit_count / report_count if report_count else None

    @property
    def rejected_count(self) -> int:
        """The clean images that this threshold flags or floods."""
        return self.score.flagged_images + self.flooded_count

    @property
    def advantage(self) -> float:
        """Youden's J: the share found, less the share of clean images flagged or flooded."""
        return (self.score.found_share or 0) - self.rejected_count / (self.score.clean_images or 1)

    def to_record(self) -> dict[str, float | None]:
        score = self.score
        return {
            **score.summarize_images(),
            "box_precision": self.box_precision,
            "box_recall": score.recall,
            "uninspected_share": self.gap_lines.total() / self.line_count,
        }


class Assessment(NamedTuple):
    best: OperatingPoint | None
    """None if no threshold is worth using."""
    is_better_than_chance: bool | None
    """None if the images cannot show it."""
    reason: str


def assess_points(points: Sequence[OperatingPoint]) -> Assessment:
    """Choose among `points`, which are in ascending order of threshold."""
    score = points[0].score
    if not score.defective_images:
        noisy_count = max(
            (i + 1 for i, item in enumerate(points) if item.rejected_count), default=0
        )
        if noisy_count == len(points):
            return Assessment(None, None, "Every threshold flags a clean image.")
        reason = "It is the lowest that flags no clean image. No annotation shows what it finds."
        return Assessment(points[noisy_count], None, reason)
    if not any(point.score.found_images for point in points):
        return Assessment(None, False, "No threshold does better than chance: none finds a defect.")
    if not score.clean_images:
        reason = "It has the best F1 score of the boxes. Add clean images to measure false alarms."
        return Assessment(_select_best(points, _compute_f1_score), None, reason)
    best = _select_best(points, lambda point: point.advantage)
    reason = "It has the largest difference between found and clean flagged."
    if _compute_p_value(best) <= _MAX_P_VALUE:
        return Assessment(best, True, reason)
    if best.advantage >= _CLEAR_ADVANTAGE:
        return Assessment(best, None, f"{reason} There are too few images to rule out chance.")
    reason = (
        "No threshold does better than chance: "
        "none finds significantly more of the defective images than it flags of the clean ones."
    )
    return Assessment(None, False, reason)


def _select_best(
    points: Sequence[OperatingPoint], compute_merit: Callable[[OperatingPoint], float]
) -> OperatingPoint:
    """Return the middle one of the best points, which leaves a margin on both sides."""
    max_merit = max(map(compute_merit, points))
    best_points = [point for point in points if compute_merit(point) > max_merit - 1e-9]
    return best_points[len(best_points) // 2]


def _compute_f1_score(point: OperatingPoint) -> float:
    precision, recall = point.box_precision, point.score.recall
    return 2 * precision * recall / (precision + recall) if precision and recall else 0


def _compute_p_value(point: OperatingPoint) -> float:
    """Return the one-sided p-value of Fisher's exact test of found against clean flagged."""
    score = point.score
    table = [
        [score.found_images, score.defective_images - score.found_images],
        [point.rejected_count, score.clean_images - point.rejected_count],
    ]
    return float(fisher_exact(table, alternative="greater").pvalue)
