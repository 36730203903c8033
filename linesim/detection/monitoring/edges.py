"""Decides whether a displaced edge has moved or has a defect.

An edge that moves gradually is followed as far as it stays displaced for `_HOLD_LINES`, unless it
is a notch: a deep excursion that soon returns. One that jumps must last, like any other change.
"""

import numpy as np

from linesim.detection.medians import compute_median
from linesim.detection.monitoring.changes import Relearning, judge_persistence
from linesim.detection.monitoring.chunks import GROUP_LINES, HEALTHY
from linesim.detection.monitoring.model import ViewModel
from linesim.detection.monitoring.segments import MIN_STRIP_PX, WIDE_PX
from linesim.domain.records import Box, Floats

MAX_STEP_PX = 64
"""The farthest that an edge can be followed from one sample to the next."""
_MAX_FIRST_STEP_PX = 12  # a larger one is a jump, unless the edge keeps moving
_HOLD_LINES = 128
_MAX_NOTCH_LINES = 512
_NOTCH_SLOPE = 0.1  # the least depth of a notch, relative to its length
_REMEASURED_PX = 24  # on each side of the columns that an edge has crossed


def judge_edge(model: ViewModel, first_line: int, sample: int, index: int) -> Relearning | None:
    """Follow or ignore edge `index`, which was displaced between `first_line` and `sample`."""
    edge = model.edges[index]
    column = int(edge["column"])
    track = _track_edge(model, index, sample, _HOLD_LINES)
    direction = 1 if track[sample] > column else -1
    distances = [direction * (later - column) for later in track.values()]
    narrowed = index if direction == edge["inward"] else model.twins.get(index)
    is_new_web = narrowed is None or not model.layout.lanes[narrowed // 2].is_web
    is_moving = edge["moved_line"] >= sample - 2 * GROUP_LINES or (
        len(distances) > 2 and 2 * (distances[2] - distances[1]) >= distances[0]
    )
    if distances[0] > (MAX_STEP_PX if is_moving else _MAX_FIRST_STEP_PX):
        return _judge_jump(model, first_line, sample, index, track[sample] - column, is_new_web)

    notch_end = None
    if not is_new_web and max(distances) >= _NOTCH_SLOPE * _HOLD_LINES:
        notch_end = _find_notch_end(model, index, sample, direction)
    edge["ignored_until"], held_px = notch_end or sample + 1, min(distances)
    if notch_end or held_px < edge["tolerance_px"] - 1 or (len(track) < 3 and not is_new_web):
        return None
    if narrowed is not None and model.layout.lanes[narrowed // 2].body_px - held_px < MIN_STRIP_PX:
        return Relearning(first_line)
    moved = column + direction * held_px
    left = max(min(column, moved) - _REMEASURED_PX, 0)
    right = min(max(column, moved) + _REMEASURED_PX, model.layout.view_px)
    box = Box.from_edges(left, sample, right, max(track) + 1)
    levels = _measure_levels(model, box, moved, direction)
    twin = model.twins.get(index)
    if (
        twin is None or not model.layout.lanes[twin // 2].is_web
    ):  # a margin need not follow the gain
        is_outside = edge["inward"] * (np.arange(left, right) + 0.5 - moved) < 0
        levels = np.where(is_outside, edge["level"] + edge["contrast"], levels)
    model.move_edge(index, moved, left, levels)
    edge["moved_line"] = sample
    return None


def _track_edge(model: ViewModel, index: int, sample: int, line_count: int) -> dict[int, int]:
    """Return the edge's column by sample, from `sample` on until it is no longer displaced."""
    start = column = int(model.edges[index]["column"])
    track: dict[int, int] = {}
    for line in model.iter_samples(sample, line_count):
        gain, fault = model.measure_line(line)
        if fault == HEALTHY or line == sample:
            track[line] = column = model.locate_edge(index, line, column, gain)
            if (column - start) * (track[sample] - start) <= 0:
                break
    return track


def _find_notch_end(model: ViewModel, index: int, sample: int, direction: int) -> int | None:
    """Return the scan line at which the edge is back, if it returns too steeply for a wander."""
    start = int(model.edges[index]["column"])
    track = _track_edge(model, index, sample, _MAX_NOTCH_LINES)
    depths, end_line = [direction * (column - start) for column in track.values()], max(track)
    is_back = depths[-1] <= 0 and max(depths) > _NOTCH_SLOPE * (end_line - sample)
    return end_line if is_back else None


def _judge_jump(
    model: ViewModel, first_line: int, sample: int, index: int, step_px: int, is_new_web: bool
) -> Relearning | None:
    edge = model.edges[index]
    column = int(edge["column"])

    def is_displaced(line: int) -> bool:
        gain, fault = model.measure_line(line)
        is_hidden = fault != HEALTHY and line > sample
        return is_hidden or (model.locate_edge(index, line, column, gain) - column) / step_px >= 0.5

    line_count, relearning = judge_persistence(model, is_displaced, first_line, sample, is_new_web)
    edge["ignored_until"] = sample + max(line_count, 1)
    is_large_loss = not is_new_web and abs(step_px) >= WIDE_PX // 2  # which may be a camera's
    return relearning and relearning._replace(is_level_change=is_large_loss)


def _measure_levels(model: ViewModel, box: Box, column: int, direction: int) -> Floats:
    """Return the level of each column of `box`, as its edge passes `column` in `direction`."""
    pixels, gains = model.lookahead.history.read_window(box), model.measure_gains(box.y, box.bottom)
    if not (is_healthy := gains > 0).any():
        return model.profiles.level[box.x : box.right]
    lines = pixels[is_healthy] / gains[is_healthy, None]
    group_count = max(len(lines) // GROUP_LINES, 1)
    groups = lines[: len(lines) // group_count * group_count].reshape(group_count, -1, box.width)
    # The columns that the edge has yet to cross keep their present side.
    is_ahead = direction * (np.arange(box.x, box.right) + 0.5 - column) > 0
    return np.where(is_ahead, lines[0], compute_median(groups.mean(axis=1).T))
