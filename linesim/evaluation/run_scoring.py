"""Scores an archived run against its ground truth, trailing the committed line."""

import functools
import logging
from pathlib import Path
from typing import Literal

from linesim.acquisition.replay import ImageReplay
from linesim.acquisition.sources import create_source
from linesim.archive import coverage, queries, runs, scores
from linesim.archive.database import Archive
from linesim.config.camera import SourceSettings
from linesim.config.events import Storm
from linesim.config.inspection import ClassifierSettings
from linesim.config.settings import Settings
from linesim.domain.records import PlantedDefect
from linesim.errors import InputError
from linesim.evaluation.annotation_matching import remove_ignored_classes
from linesim.evaluation.replay_truth import MAX_REVISION_DELAY_LINES, ReplayTruth
from linesim.evaluation.scoring import ReportedDefect, Score, compute_score
from linesim.images.annotated import read_annotated_images
from linesim.simulator.defect_instances import STREAK
from linesim.simulator.truth import GroundTruth
from linesim.timeline.motion import select_events
from linesim.timeline.reels import split_by_reel

log = logging.getLogger(__name__)

_DEFECTS_PER_STEP = 512  # a smaller step costs more commits; a larger one blocks the archive longer
_MAX_STEP_LINES = 100_000


def get_ground_truth(
    settings: Settings, recipe: str | None = None
) -> GroundTruth | ReplayTruth | None:
    """Return the ground truth of a run, if it has one: planted defects, or annotations.

    Annotations of the classes that `recipe` ignores are omitted. Only the first call is slow, so
    call it before the run.
    """
    if path := settings.source.path:
        classifiers = settings.map_recipes(lambda applied: applied.classifier)
        truths = _read_replay_truths(
            path.absolute(), settings.source.travel, frozenset(classifiers.values())
        )
        return truths.get(classifiers[recipe])
    if not settings.simulated:
        return None
    settings_json = settings.model_dump_json(include={"line", "rolls", "camera", "web", "defects"})
    return _create_base_truth(settings_json).extend_timeline(settings)


@functools.lru_cache(maxsize=1)
def _create_base_truth(settings_json: str) -> GroundTruth:
    return GroundTruth(Settings.model_validate_json(settings_json))


@functools.lru_cache(maxsize=1)
def _read_replay_truths(
    path: Path,
    travel: Literal["vertical", "horizontal"],
    classifiers: frozenset[ClassifierSettings],
) -> dict[ClassifierSettings, ReplayTruth]:
    """Return none without an annotated defect. Inspection needs none, so an error only warns."""
    settings = Settings(source=SourceSettings(path=path, travel=travel))
    try:
        if not isinstance(source := create_source(settings), ImageReplay):
            return {}
        images = read_annotated_images(path)
    except (InputError, OSError) as error:
        log.warning("the run is not scored: %s", error)
        return {}
    selections = {item: remove_ignored_classes(images, item) for item in classifiers}
    if not any(image.defects for selection in selections.values() for image in selection):
        return {}
    if [image.path for image in images] != list(source.paths):
        log.warning(
            "the run is not scored: not every image in %s was read as annotated or clean", path
        )
        return {}
    is_transposed = settings.source.is_transposed
    return {item: ReplayTruth(selection, is_transposed) for item, selection in selections.items()}


def create_run_scorer(archive: Archive, run: runs.Run) -> RunScorer | None:
    """Return None if `run` has no ground truth."""
    truth = get_ground_truth(run.settings)
    return RunScorer(archive, run, truth) if truth else None


class RunScorer:
    """Scores a run incrementally. The score is stored with the run, so it survives a restart."""

    def __init__(self, archive: Archive, run: runs.Run, truth: GroundTruth | ReplayTruth) -> None:
        self._archive = archive
        self._run_id = run.id
        self._truth = truth
        self._is_continuous = run.settings.source.continuous
        self._settings, self._timeline = run.settings, run.timeline
        self._classifiers = run.settings.map_recipes(lambda applied: applied.classifier)
        self.scored_line = run.scored_line
        self.score = Score.from_json(run.score)
        if isinstance(truth, ReplayTruth):
            self._margin_lines = MAX_REVISION_DELAY_LINES
            defects_per_line = truth.annotations_per_line
        else:
            self._margin_lines = truth.layout.max_defect_lines
            storm_per_m2 = max(
                (storm.per_m2 for storm in select_events(run.settings, Storm)), default=0
            )
            defects_per_line = (
                run.settings.defects.per_m2 + storm_per_m2
            ) * run.settings.m2_per_line
        self._step_lines = (
            int(min(_DEFECTS_PER_STEP / (defects_per_line or 1e-9), _MAX_STEP_LINES)) + 1
        )

    def score_next_range(self, committed_line: int, ended: bool) -> bool:
        """Score the next range of scan lines, and return whether another can be scored now.

        Unless the run has `ended`, scoring stays behind the defects that may still be extended.
        """
        truth, first_line = self._truth, self.scored_line
        limit_line = committed_line if ended else self._find_final_line(committed_line)
        end_line = min(first_line + self._step_lines, limit_line)
        if end_line <= first_line:
            return False
        if isinstance(truth, ReplayTruth):
            reel, lines = next(split_by_reel(self._timeline.reels, range(first_line, end_line)))
            reel_truth = get_ground_truth(self._settings, reel.identifiers["recipe"])
            assert isinstance(reel_truth, ReplayTruth)
            increment = self._score_annotations(reel_truth, lines, committed_line)
            end_line = lines.stop
        else:
            increment = self._score_planted(truth, first_line, end_line)
        total = self.score + increment
        with self._archive.write() as connection:
            if scores.read_scored_line(connection, self._run_id) != first_line:
                return False  # the archive was restored from a backup, so `self.score` is stale
            scores.add_score(
                connection, self._run_id, end_line, increment.to_json(), total.to_counts()
            )
        self.scored_line, self.score = end_line, total
        return end_line < limit_line

    def _find_final_line(self, committed_line: int) -> int:
        """Return the scan line before which no report will change."""
        line = committed_line - self._margin_lines
        if isinstance(self._truth, ReplayTruth) and not self._is_continuous:
            current_image = self._truth.expand_to_images(range(committed_line, committed_line + 1))
            return max(line, current_image.start)  # no report continues into the next image
        return line

    def _score_annotations(self, truth: ReplayTruth, lines: range, committed_line: int) -> Score:
        image_lines = truth.expand_to_images(lines)
        max_line = image_lines.stop
        if self._is_continuous:  # a report may end anywhere after its first image
            max_line = max(max_line, committed_line) + self._margin_lines
        with self._archive.read() as connection:
            reported_lines = range(image_lines.start, min(image_lines.stop, committed_line))
            gaps, alarms = coverage.read_gaps_and_alarms(connection, self._run_id, reported_lines)
            rows = queries.read_defect_boxes(
                connection, self._run_id, image_lines.start + 1, max_line, image_lines.stop
            )
            has_classes = not truth.classes.isdisjoint(
                runs.read_run_classes(connection, self._run_id)
            )
        reports = [ReportedDefect(*row) for row in rows]
        return truth.compute_score(reports, lines, has_classes, gaps, alarms)

    def _is_ignored(self, defect: PlantedDefect) -> bool:
        recipe = self._timeline.find_reel(defect.box.center_line).identifiers["recipe"]
        return self._classifiers[recipe].is_ignored(defect.kind)

    def _score_planted(self, truth: GroundTruth, first_line: int, end_line: int) -> Score:
        margin = self._margin_lines
        planted_classes = set(truth.layout.classes) - {STREAK}
        planted = truth.list_defects(first_line - margin, end_line + margin)
        planted = [defect for defect in planted if not self._is_ignored(defect)]
        top_line = min(
            (defect.box.y for defect in planted if first_line < defect.box.bottom <= end_line),
            default=first_line,
        )
        with self._archive.read() as connection:
            gaps, alarms = coverage.read_gaps_and_alarms(
                connection, self._run_id, range(top_line, end_line)
            )
            rows = queries.read_defect_boxes(
                connection, self._run_id, first_line - margin, end_line + 2 * margin
            )
            model_classes = runs.read_run_classes(connection, self._run_id)
        return compute_score(
            planted,
            [ReportedDefect(*row) for row in rows],
            range(first_line, end_line),
            score_classes=not planted_classes.isdisjoint(model_classes),
            gaps=gaps,
            alarms=alarms,
        )
