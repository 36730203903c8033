import itertools
from pathlib import Path

import numpy as np
import pytest

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.domain.records import Box, GapCause, LineRange
from linesim.evaluation.replay_truth import ReplayTruth
from linesim.evaluation.run_scoring import create_run_scorer, get_ground_truth
from linesim.evaluation.run_summary import summarize_score
from linesim.evaluation.scoring import ReportedDefect, Score
from linesim.images.annotated import AnnotatedImage, Annotation
from tests.helpers.annotated import HEIGHT_PX, write_annotated_image, write_mixed_images
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings, start_run

IMAGES = [
    AnnotatedImage(Path("a.png"), Box(0, 0, 500, 100), (Annotation(Box(10, 80, 50, 20), "dent"),)),
    AnnotatedImage(Path("b.png"), Box(0, 0, 500, 50)),
]
TRUTH = ReplayTruth(IMAGES)


def test_the_score_of_several_loops_does_not_depend_on_the_steps():
    reports = [
        ReportedDefect(Box(12, 82, 4, 4), "spot"),
        ReportedDefect(Box(20, 82, 30, 15), "dent"),
        ReportedDefect(Box(300, 110, 4, 4), "spot"),
        ReportedDefect(Box(300, 140, 4, 4), "spot"),
        ReportedDefect(Box(12, 382, 4, 4), "spot"),
    ]
    gaps = [LineRange(200, 260, GapCause.OVERLOAD)]
    expected = TRUTH.compute_score(reports, range(450), True, gaps)
    assert (expected.planted, expected.found, expected.inspected) == (3, 2, 2)
    assert (expected.false_alarms, expected.accuracy) == (2, 0.5)
    assert expected.summarize_images() == pytest.approx(
        {
            "found": 2 / 3,
            "clean_flagged": 1 / 3,
            "clean_passed": 1 / 3,
            "false_alarms_per_clean_image": 2 / 3,
        }
    )
    for step in 1, 7, 150:
        steps = itertools.pairwise([*range(0, 450, step), 450])
        parts = (TRUTH.compute_score(reports, range(*lines), True, gaps) for lines in steps)
        assert sum(parts, Score()) == expected


def test_a_report_that_spans_images_is_a_hit_if_one_part_is():
    reports = [ReportedDefect(Box(20, 90, 4, 30), "dent")]
    score = TRUTH.compute_score(reports, range(100), False)
    score += TRUTH.compute_score(reports, range(100, 150), False)
    assert (score.found, score.false_alarms, score.flagged_images) == (1, 0, 1)
    assert score.accuracy is None


def test_a_source_without_usable_annotations_has_no_truth(tmp_path, caplog):
    write_annotated_image(tmp_path / "clean", "a")
    assert get_ground_truth(load_paper_settings(source__path=tmp_path / "clean")) is None
    assert not caplog.messages
    write_annotated_image(tmp_path / "broken", "a")
    (tmp_path / "broken/images/a.xml").write_text("<annotation><object>")
    assert get_ground_truth(load_paper_settings(source__path=tmp_path / "broken")) is None
    assert "the run is not scored" in caplog.text
    assert "a.xml" in caplog.text


@pytest.mark.parametrize(
    ("subdirectory", "travel", "is_continuous"),
    [(".", "vertical", False), ("images", "horizontal", False), ("images", "vertical", True)],
)
def test_an_archived_run_is_scored_against_its_source(
    tmp_path, subdirectory, travel, is_continuous
):
    write_mixed_images(tmp_path / "data", np.transpose if travel == "horizontal" else np.asarray)
    end_line = 10 * HEIGHT_PX
    lines = 100, 3 * HEIGHT_PX + 20, 6 * HEIGHT_PX + 100
    with Archive(tmp_path / "a.db", create=True) as archive:
        start_run(
            archive,
            "r",
            source__path=tmp_path / "data" / subdirectory,
            source__travel=travel,
            source__continuous=is_continuous,
            source__loop=True,
        )
        commit_coverage(archive, "r", end_line=end_line, defects=tuple(map(create_defect, lines)))
        with archive.read() as connection:
            scorer = create_run_scorer(archive, runs.load_run(connection, "r"))
        scorer.score_next_range(end_line - 1, ended=False)
        assert scorer.scored_line == (0 if is_continuous else 9 * HEIGHT_PX)
        scorer.score_next_range(end_line, ended=True)
        with archive.read() as connection:
            truth = summarize_score(runs.load_run(connection, "r"))
    assert (truth["planted"], truth["recall"], truth["false_alarms"]) == (8, 0.25, 1)
    assert (truth["found"], truth["clean_flagged"], truth["accuracy"]) == (2 / 6, 0.25, None)
