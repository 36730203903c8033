import pytest

from linesim.soak.capacity import create_load_parameter, find_limiting_service, search_capacity
from tests.helpers.builders import load_paper_settings
from tests.helpers.lines import LOW_LOAD_SETTINGS


def create_report(passed, busiest="detector", gaps_m=None, limited_by=None):
    busy_shares = dict.fromkeys(("camera", "detector", "descriptor", "archive"), 0.3) | {
        busiest: 0.9
    }
    return {
        "verdict": "pass" if passed else "fail",
        "gaps_m": gaps_m or {},
        "limited_by": limited_by,
        "processes": {
            name: {"busy_share": share, "simulator_share": 0} for name, share in busy_shares.items()
        },
    }


@pytest.mark.parametrize("limit", [0.3, 4.1, 23])
def test_the_search_converges_to_the_limit(limit):
    trials = list(
        search_capacity(
            create_load_parameter(load_paper_settings(), "width"),
            0.05,
            lambda value: create_report(value <= limit),
        )
    )
    assert limit / 1.05 <= max(trial.value for trial in trials if trial.passed) <= limit
    assert len(trials) <= 9


def test_the_search_stops_at_the_minimum_and_maximum_load():
    parameter = create_load_parameter(load_paper_settings(), "speed")
    assert [
        trial.value for trial in search_capacity(parameter, 0.05, lambda _: create_report(True))
    ] == [
        40,
        80,
        100,
    ]
    assert (
        list(search_capacity(parameter, 0.05, lambda _: create_report(False)))[-1].value == 40 / 64
    )


def test_a_failed_trial_with_no_saturated_service_is_repeated():
    transient_failure = create_report(False) | {
        "processes": {"detector": {"busy_share": 0.2, "simulator_share": 0}}
    }
    reports = iter([transient_failure, *[create_report(True)] * 3])
    trials = search_capacity(
        create_load_parameter(load_paper_settings(), "speed"), 0.05, lambda _: next(reports)
    )
    assert [trial.value for trial in trials] == [40, 40, 80, 100]


@pytest.mark.parametrize("width_m", [0.128, 4.1, 17, 129])
def test_the_pixel_rate_is_proportional_to_the_width(width_m):
    settings = create_load_parameter(load_paper_settings(), "width").build_settings(width_m)
    assert 96 <= settings.camera.view_px - 2000 * width_m <= 96 + 64 * settings.camera.count


@pytest.mark.parametrize(
    ("report_fields", "expected"),
    [
        ({"limited_by": "classifier", "busiest": "camera"}, "classifier"),
        ({"gaps_m": {"flood": 2}, "busiest": "camera"}, "detector"),
        ({"busiest": "descriptor"}, "descriptor"),
    ],
)
def test_the_limiting_service_is_identified(report_fields, expected):
    assert find_limiting_service(create_report(False, **report_fields)) == expected


def test_the_command_runs_real_trials(cli):
    settings = LOW_LOAD_SETTINGS | {
        "camera.max_line_rate_hz": 20_000,
        "soak.thresholds.tagged_p99_ms": "off",
    }
    options = [f"--set={key}={value}" for key, value in settings.items()]
    *trials, result = cli.read_records("capacity", "--vary=speed", "--duration=1s", *options)
    assert [(trial["load"]["speed_m_s"], trial["verdict"]) for trial in trials] == [
        (5, "pass"),
        (10, "pass"),
    ]
    assert (result["value"], result["limited_by"]) == (10, None)
