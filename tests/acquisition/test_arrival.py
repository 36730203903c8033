import numpy as np
import pytest

from linesim.acquisition.arrival import ArrivalClock, Fetch

LINES, NOMINAL_S = 256, 0.0256
READ_AHEAD_COUNT = 5


def run_clock(ready_times_s, decode_s=0.0, is_paced=True):
    """Simulate a reader of buffers that are ready at `ready_times_s`, and return their times."""
    clock = ArrivalClock(NOMINAL_S / LINES, LINES, is_paced)
    end_times_s, now_s = [], 0.0
    for ready_s in ready_times_s:
        requested_s = max([now_s, *end_times_s[-READ_AHEAD_COUNT - 1 : -READ_AHEAD_COUNT]])
        now_s = max(ready_s, requested_s) + decode_s
        fetch = Fetch(now_s, now_s - requested_s, now_s - requested_s - decode_s)
        end_times_s.append(clock.record_buffer(LINES, fetch))
    return np.array(end_times_s), clock


@pytest.mark.parametrize("decode_s", [0, 0.015])
def test_a_recording_is_paced_at_the_nominal_speed(decode_s):
    end_times_s, clock = run_clock([0] * 100, decode_s)
    np.testing.assert_allclose(np.diff(end_times_s), NOMINAL_S)
    assert clock.line_period_s == pytest.approx(NOMINAL_S / LINES)


def test_a_recording_is_paced_again_after_a_pause():
    end_times_s, clock = run_clock([0] * 20 + [5] * 20)
    assert end_times_s[20] == 5
    np.testing.assert_allclose(np.diff(end_times_s[20:]), NOMINAL_S)
    assert clock.line_period_s == pytest.approx(NOMINAL_S / LINES)


def test_a_recording_in_one_array_is_paced():
    clock = ArrivalClock(NOMINAL_S / LINES, LINES, is_paced=True)
    assert clock.record_buffer(101 * LINES, Fetch(7, 0, 0)) == pytest.approx(7 + 100 * NOMINAL_S)


@pytest.mark.parametrize(
    ("speed_ratio", "is_paced"), [(0.01, True), (0.5, True), (1.1, True), (3, True), (9, False)]
)
def test_a_camera_is_followed_at_its_own_speed(speed_ratio, is_paced):
    ready_times_s = np.arange(1, 400) * NOMINAL_S / speed_ratio
    end_times_s, clock = run_clock(ready_times_s, is_paced=is_paced)
    np.testing.assert_allclose(end_times_s[5:], ready_times_s[5:])
    assert clock.line_period_s == pytest.approx(NOMINAL_S / LINES / speed_ratio)


def test_a_stop_does_not_change_the_measured_speed():
    ready_times_s = np.arange(1, 42) * 0.1
    ready_times_s[-1] += 3600
    assert run_clock(ready_times_s)[1].line_period_s == pytest.approx(0.1 / LINES)


def test_a_backlog_keeps_the_times_at_which_the_web_passed():
    clock = ArrivalClock(0, LINES, is_paced=False)
    for index in range(10):
        clock.record_buffer(LINES, Fetch(index / 10, 0.1, 0.1))
    end_times_s = [clock.record_buffer(LINES, Fetch(5, 1e-5, 0)) for _ in range(3)]
    assert end_times_s == pytest.approx([1, 1.1, 1.2])
