import numpy as np

from linesim.domain.records import ScheduledReel
from linesim.timeline.encoder import EncoderTracker
from tests.helpers.detection import create_frame

SCHEDULE = [ScheduledReel(1, 0, "thin"), ScheduledReel(2, 10, "thick")]


def feed_frame(tracker, first_line, exposed_s, line_period_s=1 / 128, **fields):
    """Feed 100 scan lines as they complete. Return the scan lines and the recipe of each part."""
    pixels = np.zeros((100, 4), np.uint8)
    frame = create_frame(
        pixels, first_line, exposed_s=exposed_s, line_period_s=line_period_s, **fields
    )
    return [
        (part.exposure.first_line, part.end_line, part.exposure.recipe)
        for part in tracker.split_frame(frame, frame.delivered_s)
    ]


def create_tracker(schedule=SCHEDULE):
    tracker = EncoderTracker("thin", now_s=0)
    tracker.set_schedule(schedule)
    return tracker


def test_a_frame_is_cut_at_the_first_scan_line_after_a_reel_change():
    tracker = create_tracker()
    assert feed_frame(tracker, 0, 9) == [(0, 100, "thin")]
    assert feed_frame(tracker, 100, 9 + 100 / 128) == [(100, 129, "thin"), (129, 200, "thick")]
    report = tracker.take_report()
    assert report.reel_starts == ((2, 129),)
    assert report.readings[-2:] == ((10, 129), (9 + 199 / 128, 200))


def test_a_reel_change_during_a_stop_is_at_the_next_scan_line():
    tracker = create_tracker()
    feed_frame(tracker, 0, 1)
    assert [tracker.detect_stop(now_s) for now_s in (1.8, 5, 6)] == [False, True, False]
    report = tracker.take_report()
    assert (report.moving, report.reel_starts, tracker.has_changed) == (False, (), False)
    tracker.detect_stop(10)
    assert tracker.take_report().reel_starts == ((2, 100),)
    assert feed_frame(tracker, 100, 60) == [(100, 200, "thick")]
    assert tracker.take_report().readings[0] == (60 - 1 / 128, 100)


def test_a_reel_change_in_a_gap_is_placed_by_the_speed_after_it():
    tracker = create_tracker()
    feed_frame(tracker, 0, 1)
    assert feed_frame(tracker, 2000, 11) == [(2000, 2100, "thick")]
    assert tracker.take_report().reel_starts == ((2, 2000 - 127),)


def test_a_late_schedule_never_moves_a_reel_into_inspected_web_or_repeats_it():
    tracker = EncoderTracker("thin", now_s=0)
    assert feed_frame(tracker, 0, 20) == [(0, 100, "thin")]
    for first_line in (100, 200):
        tracker.set_schedule(SCHEDULE)
        assert feed_frame(tracker, first_line, 21) == [(first_line, first_line + 100, "thick")]
        assert tracker.take_report().reel_starts == ((2, 100),)


def test_a_restarted_detector_continues_with_the_archived_reel():
    tracker = create_tracker(SCHEDULE[1:])
    assert feed_frame(tracker, 5000, 20) == [(5000, 5100, "thick")]
    assert tracker.take_report().reel_starts == ()


def test_a_slow_web_is_not_a_stop():
    tracker = create_tracker(SCHEDULE[:1])
    for index in range(3):
        feed_frame(tracker, 100 * index, 4 * index, line_period_s=0.04)
    assert not tracker.detect_stop(12 + 6)
    assert tracker.detect_stop(12 + 13)
