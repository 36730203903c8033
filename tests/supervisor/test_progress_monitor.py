import pytest

from linesim.supervisor.progress_monitor import find_stalled_stages


@pytest.mark.parametrize(
    ("active", "external", "expected"),
    [
        ([], [], ["camera", "detector"]),
        ([], ["camera"], ["camera"]),
        ([], ["classifier"], ["camera", "detector"]),
        (["detector"], [], ["descriptor"]),
        (["detector"], ["classifier"], ["descriptor"]),
        (["detector"], ["descriptor", "classifier"], ["descriptor", "classifier"]),
        (["detector", "descriptor"], ["classifier"], ["classifier"]),
        (["detector", "classifier"], ["descriptor"], ["archive"]),
    ],
)
def test_the_stalled_stages_follow_the_last_active_one(active, external, expected):
    assert find_stalled_stages(active, external) == expected
