import math

import pytest

from linesim.acquisition.pacing import Pacer
from linesim.domain.records import Exposure, GapCause
from tests.helpers.builders import load_paper_settings

EXPOSURE = Exposure(first_line=0, bit_depth=8, pixel_mm=0.5)
LINE_RATE_HZ = 80_000


def create_pacer(stop_s=None, source_lines=None, **overrides):
    return Pacer(load_paper_settings(camera__frame_lines=256, **overrides), source_lines, stop_s)


def iter_frames(pacer):
    """Yield the scan line count and exposure of each frame of a camera that is never late."""
    now_s = 0.0
    while not pacer.is_exhausted(now_s):
        now_s = pacer.compute_due_s()
        if line_count := pacer.count_ready_lines(now_s):
            yield line_count, pacer.advance_frame(EXPOSURE, line_count, 0)


def test_a_minute_at_40_m_s_is_2400_m_in_full_frames():
    assert [line_count for line_count, _ in iter_frames(create_pacer(60))] == [256] * 18_750


def test_a_frame_ends_at_a_reel_change_and_carries_its_recipe():
    timeline = [{"event": "reel", "at_s": 300 / LINE_RATE_HZ, "recipe": "kraft"}]
    pacer = create_pacer(source_lines=600, timeline=timeline, recipes=[{"name": "kraft"}])
    assert [(line_count, exposure.recipe) for line_count, exposure in iter_frames(pacer)] == [
        *[(256, None), (44, None)],
        *[(256, "kraft"), (44, "kraft")],
    ]


def test_frames_are_partial_at_low_speed():
    sizes = [line_count for line_count, _ in iter_frames(create_pacer(1, line__speed_m_s=0.1))]
    assert (sum(sizes), max(sizes)) == (200, 5)


def test_a_late_camera_keeps_the_scheduled_times():
    pacer = create_pacer()
    assert not pacer.shed_late_lines(0.49, GapCause.OVERLOAD)
    exposure = pacer.advance_frame(EXPOSURE, pacer.count_ready_lines(0.49), 100)
    assert exposure.compute_line_time_s(255) == pytest.approx(100.0032)


def test_scan_lines_older_than_the_buffer_become_a_gap_with_its_cause():
    pacer = create_pacer()
    assert pacer.shed_late_lines(2, GapCause.OVERLOAD)
    assert 1.5 * LINE_RATE_HZ <= pacer.next_line < 2 * LINE_RATE_HZ
    causes = [pacer.advance_frame(EXPOSURE, 256, 0).gap_cause for _ in range(2)]
    assert causes == [GapCause.OVERLOAD, GapCause.LOST]


def send_no_frames(_pacer, _time_s):
    pass


def send_one_frame(pacer, _time_s):
    pacer.advance_frame(EXPOSURE, 128, 0)


def send_all_due_frames(pacer, time_s):
    while pacer.compute_due_s() < time_s:
        pacer.advance_frame(EXPOSURE, 128, 0)


@pytest.mark.parametrize(
    ("send_frames", "retained_s"),
    [
        (send_one_frame, [0.4, 0.2, 0.1, 0.05, 0.05]),
        (send_no_frames, [0.4] * 5),
        (send_all_due_frames, [0.4] * 5),
    ],
)
def test_only_a_sustained_overload_sheds_more_each_time(send_frames, retained_s):
    pacer = create_pacer()
    for time_s, expected_s in enumerate(retained_s, 1):
        assert pacer.shed_late_lines(time_s, GapCause.OVERLOAD)
        assert time_s - pacer.next_line / LINE_RATE_HZ == pytest.approx(expected_s, abs=1e-3)
        send_frames(pacer, time_s)
        assert not pacer.shed_late_lines(time_s, GapCause.OVERLOAD)


def test_the_frame_before_a_stop_is_flagged_and_the_web_resumes_afterwards():
    timeline = [
        {"event": "speed", "at_s": 0.01, "speed_m_s": 0},
        {"event": "speed", "at_s": 5, "speed_m_s": 20},
    ]
    frames = list(iter_frames(create_pacer(5.01, timeline=timeline)))
    assert [(line_count, exposure.stopped) for line_count, exposure in frames] == [
        *[(256, False)] * 3,
        (32, True),
        (256, False),
        (144, False),
    ]
    assert frames[4][1].exposed_s == pytest.approx(5 + 1 / 40_000)


def test_no_frame_is_due_at_zero_speed():
    assert create_pacer(line__speed_m_s=0).compute_due_s() == math.inf


def test_the_run_ends_with_its_source():
    pacer = create_pacer(source_lines=600)
    assert sum(line_count for line_count, _ in iter_frames(pacer)) == 600
    assert pacer.compute_end(9) == (600, pytest.approx(600 / LINE_RATE_HZ))
