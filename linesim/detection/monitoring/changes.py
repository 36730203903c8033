"""Decides by its duration whether a change in part of the view is a defect or a new layout."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linesim.detection.monitoring import checks
from linesim.detection.monitoring.chunks import BLACK, FROZEN, GROUP_LINES, HEALTHY, MISSING
from linesim.detection.monitoring.learning import LEARNING_LINES
from linesim.detection.monitoring.lookahead import PERSISTENCE_LINES
from linesim.detection.monitoring.model import ViewModel
from linesim.domain.records import Ints

_APPEARANCE_LINES = 3 * GROUP_LINES  # new web is inspected as soon as it can be learned
_MAX_DEFECT_FRACTION = 0.2  # of the web's width


class Relearning(NamedTuple):
    """The view is to be learned from the scan lines [`line`, `line` + `line_count`)."""

    line: int
    line_count: int = LEARNING_LINES
    is_level_change: bool = False
    is_margin_change: bool = False


def judge_change(
    model: ViewModel, first_line: int, sample: int, first_chunk: int
) -> Relearning | None:
    """Judge the run of chunks from `first_chunk`, which `model.measurement` shows as changed.

    It changed between `first_line` and `sample`. The checks ignore it while the verdict holds.
    """
    reference, measurement = model.reference, model.measurement
    is_judged = (reference.roles != checks.IGNORED) & (reference.ignored_until <= sample)
    chunks = np.flatnonzero(is_judged[first_chunk:]) + first_chunk
    chunks = chunks[np.logical_and.accumulate(measurement.is_changed[chunks])]
    is_gap = model.measure_line(sample)[1] != HEALTHY
    states, roles = measurement.states[chunks], reference.roles[chunks]
    is_web = reference.roles == checks.WEB
    is_appearing = ~is_web[chunks] & ((states == HEALTHY) | (states == MISSING))
    watched = chunks[is_appearing] if (has_appeared := bool(is_appearing.any())) else chunks
    is_wide = len(chunks) >= reference.min_change_chunks and not has_appeared

    def is_changed(line: int) -> bool:
        gain, _ = model.measure_line(line, is_corrected=is_wide)
        is_different = measurement.is_changed
        if not has_appeared:  # web that appears later is judged on its own
            is_different = is_different & (is_web | (measurement.states != HEALTHY))
        if 2 * np.count_nonzero(is_different[watched]) >= len(watched):
            return True
        # If most of the web has changed, the gain follows it, and the rest differs.
        return is_wide and bool(
            2 * np.count_nonzero(is_different & is_judged) >= reference.min_change_chunks
            or not model.gain.range.low <= gain <= model.gain.range.high
        )

    line_count, relearning = judge_persistence(model, is_changed, first_line, sample, has_appeared)
    reference.ignored_until[chunks] = sample + max(line_count, 1)
    if relearning is None:
        return None
    if has_appeared:
        return relearning._replace(is_margin_change=checks.WEB not in roles)
    is_signal_lost = FROZEN in states or (BLACK in states and model.layout.margin_level != 0)
    if not is_signal_lost and not is_gap and _is_narrow_interior(reference, chunks):
        # It is reported as a defect first, because it may be a long stain or a tear.
        return Relearning(sample + 1 + line_count - GROUP_LINES, is_level_change=True)
    return relearning._replace(is_level_change=bool((roles == checks.WEB).any()))


def judge_persistence(
    model: ViewModel,
    is_changed: Callable[[int], bool],
    first_line: int,
    sample: int,
    is_new_web: bool,
) -> tuple[int, Relearning | None]:
    """Return how long a change that `sample` shows lasts, and where to relearn if long enough."""
    limit = LEARNING_LINES if is_new_web else PERSISTENCE_LINES

    def is_lasting(line: int) -> bool:  # scan lines that are lost in step with the samples are not
        return is_changed(line) and (line == sample or is_changed(line - 1))

    line_count, is_unfinished = model.count_lines_while(is_lasting, sample, limit)
    if is_new_web:
        is_persistent = line_count >= _APPEARANCE_LINES
    else:  # the piece may end first
        is_persistent = is_unfinished and line_count >= PERSISTENCE_LINES // 2
    if not is_persistent:
        return line_count, None
    onset = sample
    while onset > first_line and is_changed(onset - 1):
        onset -= 1
    return line_count, Relearning(onset, min(line_count, LEARNING_LINES))


def _is_narrow_interior(reference: checks.Reference, chunks: Ints) -> bool:
    roles, first, last = reference.roles, chunks[0], chunks[-1]
    return bool(
        len(chunks) < _MAX_DEFECT_FRACTION * len(reference.web_chunks)
        and first > 0
        and last + 1 < len(roles)
        and (roles[first - 1 : last + 2] == checks.WEB).all()
    )
