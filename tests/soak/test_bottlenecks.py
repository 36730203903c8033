"""The limiting stage of 40 synthetic seconds, of which seconds 20 and 21 miss a threshold."""

import pytest

from linesim.config.stages import STAGES
from linesim.domain.records import GapCause
from linesim.soak.measurements import SoakMeasurements
from linesim.soak.plan import SoakPlan
from linesim.soak.verdict import ThresholdEvaluator, find_limiting_stage
from linesim.supervisor.processes import Incident, ServiceTimes
from tests.helpers.builders import load_paper_settings
from tests.soak.test_verdict import create_slice

USUAL_SHARES = dict.fromkeys(STAGES, 0.1) | {"camera": 0.7, "detector": 0.5}
LATE = {"tagged_ms": 300}


def find_stage(slice_fields, busy_shares, incident=None):
    settings = load_paper_settings(line__duration_s=40, soak__warm_up_s=10)
    evaluator = ThresholdEvaluator(settings.soak)
    measurements = SoakMeasurements(SoakPlan.from_settings(settings), 0, None)
    if incident:
        measurements.recoveries.add_incident(incident)
    service_times = {name: ServiceTimes() for name in STAGES}
    for index in range(40):
        for name, share in (USUAL_SHARES | (busy_shares if index in (20, 21) else {})).items():
            service_times[name].span_s += 1
            service_times[name].busy_s += share
        measurements.bottlenecks.add_service_times(index + 1, service_times)
    evaluator.add_slices(
        measurements,
        (create_slice(index, **(slice_fields if index in (20, 21) else {})) for index in range(40)),
    )
    return find_limiting_stage(measurements, evaluator.evaluate_checks(measurements))


@pytest.mark.parametrize(
    ("slice_fields", "busy_shares", "expected"),
    [
        (LATE, {"descriptor": 1}, "descriptor"),
        (LATE, {"archive": 1}, "detector"),  # the archive does not delay a tag
        (LATE, {"camera": 1}, "camera"),
        (LATE | {"gap": GapCause.OVERLOAD}, {"descriptor": 1}, "detector"),
        ({"gap": GapCause.BACKLOG}, {"detector": 1, "archive": 0.8}, "archive"),
        ({"gap": GapCause.CAMERA_LATE}, {}, "camera"),
        ({"gap": GapCause.DARK}, {"detector": 1}, None),
        ({}, {"detector": 1}, None),
    ],
)
def test_a_short_overload_is_attributed_to_its_stage(slice_fields, busy_shares, expected):
    stage = find_stage(slice_fields, busy_shares)
    assert (stage and stage.service) == expected


def test_a_stage_with_a_fault_is_named_although_it_reports_little_work():
    stage = find_stage(LATE, {"detector": 1}, Incident("slow", "classifier", 20, 22, planned=True))
    assert stage.explanation == (
        "Limited by the classifier, which had a fault (slow) at 20 s, when defects were late."
    )
