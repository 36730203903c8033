import numpy as np
import pytest

from linesim.domain.records import EncoderReading
from linesim.timeline.measured import UNREACHED_LINE, MeasuredTimeline, Motion
from tests.helpers.builders import load_paper_settings

REEL_EVENTS = [{"event": "reel", "at_s": at_s, "reel_id": f"R{at_s}"} for at_s in (2, 1e6)]
SETTINGS = load_paper_settings(transport__outside=["camera"], timeline=REEL_EVENTS)


def create_timeline(readings, moving_until_s=0, reel_lines=()):
    motion = Motion().extend(map(EncoderReading._make, readings), moving_until_s, reel_lines)
    return MeasuredTimeline(SETTINGS, motion)


def test_a_stopped_web_keeps_its_position_and_has_no_speed():
    timeline = create_timeline([(1, 1000), (2, 3000)])
    assert [timeline.count_lines_at(time_s) for time_s in (0.5, 1.5, 99)] == [500, 2000, 3000]
    assert [timeline.get_line_rate_hz(time_s) for time_s in (0.5, 1.5, 99)] == [1000, 2000, 0]
    assert timeline.predict_lines_at(99) == 3000
    assert [timeline.get_line_time_s(line) for line in (999, 1999, 10**9)] == [1, 1.5, 2]


def test_the_speed_after_a_restart_does_not_include_the_stop():
    timeline = create_timeline([(1, 1000), (60, 1000), (60.125, 1500)], moving_until_s=61)
    assert timeline.get_line_rate_hz(30) == 0
    assert timeline.get_line_rate_hz(60.5) == 4000
    assert (timeline.count_lines_at(60.5), timeline.predict_lines_at(60.5)) == (1500, 3000)
    assert timeline.get_line_time_s(1000) == pytest.approx(60, abs=1e-3)


def test_readings_that_go_backward_do_not_move_the_web_backward():
    timeline = create_timeline([(-1, 100), (2, 500), (1, 600), (3, 0)])
    assert timeline.motion.lines == (0, 100, 500, 600, 600)
    assert all(np.diff(timeline.motion.times_s) > 0)


def test_a_reel_starts_only_once_it_is_located_and_never_before_the_reported_web():
    timeline = create_timeline([(1, 1000)])
    assert timeline.reel_start_lines == [0, UNREACHED_LINE, UNREACHED_LINE]
    timeline = MeasuredTimeline(SETTINGS, timeline.motion.extend([], 0, reel_lines=[0]))
    assert timeline.reel_start_lines == [0, 1000, UNREACHED_LINE]
    assert timeline.find_reel(10**12).identifiers["reel_id"] == "R2"


def test_three_weeks_of_stops_and_ramps_stay_bounded_and_keep_each_reels_times():
    rng, motion, time_s, line, reel_times_s = np.random.default_rng(0), Motion(), 0, 0, {}
    for cycle in range(500):  # an hour each: a stop, a ramp, steady web and a ramp
        readings = [EncoderReading(time_s := time_s + int(rng.integers(60, 600)), line)]
        reel_lines = [line] * (cycle % 10 == 5)
        reel_times_s |= dict.fromkeys(reel_lines, time_s)
        for rate_hz, duration_s in [(5000, 9), (15_000, 9), *[(20_000, 400)] * 8, (9000, 9)]:
            time_s, line = time_s + duration_s, line + rate_hz * duration_s
            readings.append(EncoderReading(time_s, line))
        motion = motion.extend(readings, 0, reel_lines)
        assert len(motion.lines) <= 500 + 2 * len(reel_times_s)
    timeline = MeasuredTimeline(SETTINGS, motion)
    assert motion.reel_lines == tuple(reel_times_s)
    for reel_line, start_s in reel_times_s.items():
        assert timeline.get_line_time_s(reel_line) == pytest.approx(start_s, abs=0.01)
    assert [timeline.count_lines_at(item.time_s) for item in readings] == [
        item.line for item in readings
    ]
