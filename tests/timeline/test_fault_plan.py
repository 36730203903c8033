from itertools import islice

from linesim.timeline.fault_plan import get_target_service, iter_faults
from tests.helpers.builders import load_paper_settings

TIMELINE = [
    {"event": "kill", "service": "archive", "at_s": 7},
    {"event": "random_faults", "at_s": 2, "every_s": 4},
]


def list_faults(**overrides):
    return list(islice(iter_faults(load_paper_settings(timeline=TIMELINE, **overrides)), 100))


def test_random_faults_depend_on_the_seed_and_merge_in_time_order():
    faults = list_faults()
    assert faults == list_faults() != list_faults(line__seed=1)
    assert [fault.at_s for fault in faults] == sorted(fault.at_s for fault in faults)
    assert 7 in [fault.at_s for fault in faults]
    assert len({(fault.event, get_target_service(fault)) for fault in faults}) == 10
