import functools

import pytest

from linesim.runtime.run_phase import RunEvent, RunPhase, advance_phase


@pytest.mark.parametrize(
    ("event_names", "expected"),
    [
        ("START", RunPhase.RUNNING),
        ("STOP", RunPhase.FINISHED),
        ("ARCHIVED", RunPhase.FINISHED),
        ("START STOP", RunPhase.STOPPING),
        ("START STOP START", RunPhase.STOPPING),
        ("START STOP END_OF_WEB", RunPhase.DRAINING),
        ("START END_OF_WEB STOP", RunPhase.DRAINING),
        ("START ARCHIVED", RunPhase.RUNNING),
        ("START END_OF_WEB ARCHIVED", RunPhase.FINISHED),
        ("START END_OF_WEB ARCHIVED START", RunPhase.FINISHED),
        ("START END_OF_WEB ARCHIVED RESET", RunPhase.WAITING),
    ],
)
def test_events_lead_to_the_expected_phase(event_names, expected):
    events = [RunEvent[name] for name in event_names.split()]
    assert functools.reduce(advance_phase, events, RunPhase.WAITING) is expected


@pytest.mark.parametrize("event", RunEvent)
@pytest.mark.parametrize("phase", RunPhase)
def test_a_repeated_event_has_no_further_effect(phase, event):
    next_phase = advance_phase(phase, event)
    assert advance_phase(next_phase, event) is next_phase
