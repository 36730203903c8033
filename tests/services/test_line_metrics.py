"""The labels that come from users' text: their values, and the number of their series."""

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from linesim.archive.database import Archive
from linesim.archive.writer import CommitResult
from linesim.domain.records import Tag
from linesim.runtime.metrics import Metrics
from linesim.services.line_metrics import MAX_CLASS_COUNT, OTHER_CLASS, LineMetrics
from tests.helpers.builders import commit_coverage, create_defect, start_run


def read_samples(metrics):
    families = text_string_to_metric_families(generate_latest(metrics.registry).decode())
    return [sample for family in families for sample in family.samples]


def test_only_the_current_reel_has_a_series_and_its_identifiers_stay_text(tmp_path):
    reel_id = 'a"},x="\\ü'
    change = {"event": "reel", "at_s": 1, "reel_id": reel_id}
    line_metrics = LineMetrics(metrics := Metrics("archive"))
    with Archive(str(tmp_path / "a.db"), create=True) as archive:
        start_run(archive, "a", line__reel_id="R1", line__order_id="007", timeline=[change])
        for end_line, number, expected_id in ((100, 1, "R1"), (100_000, 2, reel_id)):
            line_metrics.record_commit(commit_coverage(archive, "a", end_line=end_line))
            samples = read_samples(metrics)
            assert [sample.labels for sample in samples if "reel_id" in sample.labels] == [
                {"service": "archive", "reel_id": expected_id, "order_id": "007", "recipe": ""}
            ]
            values = {sample.name: sample.value for sample in samples}
            assert values["linesim_reel_number"] == number


def test_classes_beyond_the_limit_share_a_series_and_declared_ones_start_at_0():
    line_metrics = LineMetrics(metrics := Metrics("archive"))
    line_metrics.declare_classes(["hole", "unseen"])
    labels = [*(f"class {index}" for index in range(3 * MAX_CLASS_COUNT)), "hole"]
    defects = [create_defect(0, tag=Tag(label, 1.0)) for label in labels]
    line_metrics.record_commit(CommitResult(defects=defects))
    counts = {
        sample.labels["class"]: sample.value
        for sample in read_samples(metrics)
        if sample.name == "linesim_defects_total"
    }
    assert len(counts) == MAX_CLASS_COUNT + 1
    assert (counts["hole"], counts["unseen"], sum(counts.values())) == (1, 0, len(labels))
    assert counts[OTHER_CLASS] == 2 * MAX_CLASS_COUNT + 2
