from linesim.simulator.truth import GroundTruth
from tests.helpers.builders import load_paper_settings


def test_ground_truth_is_independent_of_query_order_and_range():
    lamp = {"event": "lamp", "at_s": 0.01, "over_s": 0.03, "brightness": 0.3}
    truth = GroundTruth(load_paper_settings(defects__per_m2=8, timeline=[lamp]))
    expected = truth.list_defects(0, 5000)
    truth.list_defects(90_000, 90_100)
    chunked = [
        defect
        for first_line in range(0, 5000, 100)
        for defect in truth.list_defects(first_line, first_line + 100)
    ]
    assert len(expected) > 50
    assert set(chunked) == set(expected)
