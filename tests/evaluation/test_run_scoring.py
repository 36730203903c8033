from datetime import UTC, datetime

from linesim.archive import runs, scores
from linesim.archive.database import Archive
from linesim.domain.records import Box, Tag
from linesim.evaluation.run_scoring import create_run_scorer, get_ground_truth
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings, start_run


def test_a_scorer_stores_nothing_after_the_archive_has_lost_its_earlier_scores(tmp_path):
    with Archive(tmp_path / "a.db", create=True) as archive:
        with archive.write() as connection:
            runs.start_run(connection, "r", load_paper_settings(), datetime.now(UTC), 0.0)
            scorer = create_run_scorer(archive, runs.load_run(connection, "r"))
        scorer.score_next_range(1000, ended=True)
        with archive.write() as connection:
            assert scores.read_scored_line(connection, "r") == 1000
            connection.exec_driver_sql("UPDATE runs SET scored_line = 0")
        scorer.score_next_range(2000, ended=True)
        with archive.read() as connection:
            assert scores.read_scored_line(connection, "r") == 0


def score_run(path, ignore_classes, **overrides):
    """Score a run that reports each planted defect with its kind, and one false alarm as `ok`."""
    with Archive(path, create=True) as archive:
        start_run(
            archive,
            "r",
            defects__per_m2=5,
            defects__kinds=["hole", "dirt"],
            classifier__ignore_classes=ignore_classes,
            **overrides,
        )
        with archive.read() as connection:
            run = runs.load_run(connection, "r")
        planted = get_ground_truth(run.settings).list_defects(0, 4000)
        defects = [
            create_defect(index, box=defect.box, tag=Tag(defect.kind))
            for index, defect in enumerate(planted, 1)
        ]
        false_alarm = create_defect(0, box=Box(0, 100, 4, 4), tag=Tag("ok"))
        commit_coverage(archive, "r", end_line=4000, defects=(*defects, false_alarm))
        scorer = create_run_scorer(archive, run)
        scorer.score_next_range(4000, ended=True)
        return scorer.score


def test_an_ignored_class_is_neither_a_false_alarm_nor_a_miss(tmp_path):
    full_score = score_run(tmp_path / "all.db", [])
    score = score_run(tmp_path / "ignoring.db", ["ok", "dirt"])
    assert (full_score.false_alarms, score.false_alarms) == (1, 0)
    assert 0 < score.found == score.planted < full_score.planted


def test_a_recipes_ignored_classes_apply_only_to_its_reels(tmp_path):
    recipes = [{"name": "r", "classifier": {"ignore_classes": ["dirt"]}}]

    def score_with_change(at_s):
        timeline = [{"event": "reel", "at_s": at_s, "recipe": "r"}]
        return score_run(tmp_path / f"{at_s}.db", [], recipes=recipes, timeline=timeline)

    score = score_with_change(0)
    assert score == score_run(tmp_path / "all.db", ["dirt"])
    assert score_with_change(9) == score_run(tmp_path / "none.db", []) != score
