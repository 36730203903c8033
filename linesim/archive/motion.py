"""Stores the encoder readings and reel starts that a run's batches report."""

from collections.abc import Sequence

from sqlalchemy import Connection

from linesim.archive import runs
from linesim.config.events import Reel
from linesim.domain.records import Batch, EncoderReading, EncoderReport
from linesim.timeline.measured import MeasuredTimeline, Motion
from linesim.timeline.motion import select_events

_UNTIL_FURTHER_NOTICE_S = 1e10
_INFERRED_MOTION_S = 1.0  # without reports, no stop is reported either


def extend_motion(
    connection: Connection, run: runs.Run, batches: Sequence[Batch], now_s: float
) -> runs.Run:
    """Store the motion in `batches`, and return `run` with it. `now_s` is on the line clock."""
    if not isinstance(run.timeline, MeasuredTimeline):
        return run
    motion = run.timeline.motion
    for batch in batches:
        motion = _apply_batch(motion, run, batch, now_s)
    return runs.store_motion(connection, run, motion)


def _apply_batch(motion: Motion, run: runs.Run, batch: Batch, now_s: float) -> Motion:
    if (report := batch.encoder or _infer_report(run, batch, now_s)) is None:
        return motion
    elapsed_s = now_s - run.clock_start_s
    readings = [  # another host's clock may be ahead
        EncoderReading(min(time_s - run.clock_start_s, elapsed_s), line)
        for time_s, line in report.readings
    ]
    if batch.end:
        readings.append(EncoderReading(batch.end.duration_s, batch.end.line))
    moving_until_s = _UNTIL_FURTHER_NOTICE_S if batch.encoder else elapsed_s + _INFERRED_MOTION_S
    reel_lines: list[int] = []
    for number, first_line in report.reel_starts:
        started_count = 1 + len(motion.reel_lines) + len(reel_lines)
        reel_lines += [first_line] * (min(number, len(run.timeline.reels)) - started_count)
    is_moving = report.moving and not batch.end
    return motion.extend(readings, moving_until_s if is_moving else 0.0, reel_lines)


def _infer_report(run: runs.Run, batch: Batch, now_s: float) -> EncoderReport | None:
    """Return the report for an external detector that sends none, from its coverage."""
    if not batch.stretches:
        return None
    change_count = sum(
        run.clock_start_s + event.at_s <= now_s for event in select_events(run.settings, Reel)
    )
    return EncoderReport(
        readings=(EncoderReading(now_s, batch.stretches[-1].end_line),),
        moving=True,
        reel_starts=((1 + change_count, batch.stretches[0].first_line),),
    )
