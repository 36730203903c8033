import signal

import pytest

from linesim.runtime.heartbeats import FATAL_STATUS, INPUT_ERROR_STATUS
from linesim.supervisor.restart_policy import RestartDecision, ServiceExit, decide_restart

HUNG_TIMEOUT_S = 10


@pytest.mark.parametrize(
    ("service_exit", "expected"),
    [
        (ServiceExit(0, can_finish_run=True), RestartDecision.FINISH_RUN),
        (ServiceExit(1, can_finish_run=True), RestartDecision.RESTART),
        (ServiceExit(0), RestartDecision.RESTART),
        (ServiceExit(INPUT_ERROR_STATUS, was_line_ready=False), RestartDecision.REJECT_INPUT),
        (ServiceExit(INPUT_ERROR_STATUS), RestartDecision.RESTART),
        (ServiceExit(FATAL_STATUS), RestartDecision.ABORT_RUN),
        (ServiceExit(FATAL_STATUS, is_program=True), RestartDecision.RESTART),
        (ServiceExit(FATAL_STATUS, is_required=False), RestartDecision.RESTART),
    ],
)
def test_decision_after_the_first_exit(service_exit, expected):
    assert decide_restart(service_exit, [0], HUNG_TIMEOUT_S) is expected


@pytest.mark.parametrize(
    ("service_exit", "expected"),
    [
        (ServiceExit(1), True),
        (ServiceExit(-signal.SIGSEGV), True),
        (ServiceExit(0), False),
        (ServiceExit(0, is_program=True), True),
        (ServiceExit(-signal.SIGKILL), False),
        (ServiceExit(-signal.SIGKILL, was_ready=False), True),
        (ServiceExit(-signal.SIGKILL, is_hung=True), True),
        (ServiceExit(-signal.SIGKILL, is_hung=True, is_planned=True), False),
    ],
)
def test_only_failures_count_towards_a_crash_loop(service_exit, expected):
    decision = decide_restart(service_exit, [0, 1, 2, 3, 4], HUNG_TIMEOUT_S)
    assert service_exit.is_failure == (decision is RestartDecision.STOP_RESTARTING) == expected


@pytest.mark.parametrize(
    ("failure_times_s", "expected"),
    [
        ([0, 1, 2, 3], RestartDecision.RESTART),
        ([0, 1, 2, 3, 109], RestartDecision.STOP_RESTARTING),
        ([0, 1, 2, 3, 110], RestartDecision.RESTART),
        ([0, 500, 501, 502, 503, 504], RestartDecision.STOP_RESTARTING),
    ],
)
def test_a_crash_loop_is_five_failures_in_a_minute_plus_five_timeouts(failure_times_s, expected):
    assert decide_restart(ServiceExit(1), failure_times_s, HUNG_TIMEOUT_S) is expected
