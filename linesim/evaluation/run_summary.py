"""The figures of a run against its ground truth, from the score that is stored with it."""

from linesim.archive import runs
from linesim.evaluation.scoring import Score


def summarize_score(run: runs.Run) -> dict[str, float | None] | None:
    """Return the figures against the ground truth so far, or None if the run has none."""
    if not run.is_scored:
        return None
    score = Score.from_json(run.score)
    scored_km = run.scored_line * run.settings.camera.pixel_mm / 1e6
    return {
        "planted": score.planted,
        "visible": score.visible,
        "recall": score.recall,
        "recall_all": score.recall_all,
        "false_alarms": score.false_alarms,
        "false_alarms_per_km": score.false_alarms / scored_km if scored_km else None,
        "accuracy": score.accuracy,
        **({} if run.settings.simulated else score.summarize_images()),
    }
