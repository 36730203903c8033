import pytest

from linesim.services.batch_delay import AdaptiveBatchDelay

FRAME_PERIOD_S = 0.002


def record_frames(frames, batch_delay=None, start_s=0):
    """Record `frames`, each a duration in seconds and a defect count."""
    batch_delay = batch_delay or AdaptiveBatchDelay()
    for index, (duration_s, defect_count) in enumerate(frames):
        batch_delay.record_frame(start_s + index * FRAME_PERIOD_S, duration_s, defect_count)
    return batch_delay


def test_batch_delay_is_zero_at_low_cpu_load_after_one_large_defect():
    assert record_frames([(0.15 * FRAME_PERIOD_S, 0)] * 1000 + [(0.01, 1)]).delay_s == 0


def test_batch_delay_grows_with_cpu_load():
    batch_delay = record_frames([(0.7 * FRAME_PERIOD_S, 0)] * 1000)
    assert batch_delay.delay_s == pytest.approx(0.02, abs=0.001)


def test_batch_delay_is_maximal_only_while_the_defect_rate_is_high():
    batch_delay = record_frames([(0.2 * FRAME_PERIOD_S, 4)] * 1000)
    assert batch_delay.delay_s == 0.04
    assert record_frames([(0.15 * FRAME_PERIOD_S, 0)] * 500, batch_delay, start_s=2).delay_s == 0
