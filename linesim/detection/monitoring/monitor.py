"""Runs the checks over the arriving scan lines, and acts on their events.

Every decision is made at a scan line that depends only on the pixels, from a fixed range of later
scan lines. Until those arrive, the monitor waits. So frame boundaries have no effect.
"""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from linesim.detection.columns import ColumnMap
from linesim.detection.frame_history import FrameHistory
from linesim.detection.monitoring import checks
from linesim.detection.monitoring.changes import Relearning, judge_change
from linesim.detection.monitoring.chunks import GAP_CAUSES, GROUP_LINES, HEALTHY, locate_chunks
from linesim.detection.monitoring.edges import judge_edge
from linesim.detection.monitoring.focus import FocusMonitor
from linesim.detection.monitoring.gain import BLOCK_LINES
from linesim.detection.monitoring.layout import Layout
from linesim.detection.monitoring.learning import LearnedBlock, learn_block, refine_levels
from linesim.detection.monitoring.lookahead import PERSISTENCE_LINES, LinesPendingError, Lookahead
from linesim.detection.monitoring.model import ViewModel
from linesim.detection.monitoring.pieces import screen_piece
from linesim.detection.monitoring.probes import ProbeRecorder
from linesim.detection.monitoring.sections import Section
from linesim.domain.records import Alarm, AlarmCause, Box, Frame, Ints, LineRange, View

_FOCUS_INTERVAL_LINES = 4 * BLOCK_LINES
_MIN_LEARNING_LINES = 3
_SHORT_LEARNING_LINES = 3 * GROUP_LINES  # for a layout that does not last for a whole block
_DIM_RATIO = 0.3  # of the web's highest gray level


class SignalMonitor:
    """Remembers the margins and the texture of a piece across its gaps."""

    def __init__(self, edge_margin_px: int, report_alarm: Callable[[Alarm], None]) -> None:
        self._edge_margin_px, self._report_alarm = edge_margin_px, report_alarm
        self._geometry: tuple[int, ...] = ()
        self._model: ViewModel | None = None
        self.checked_line = 0
        """The end of the last section."""

    def start_sequence(self, history: FrameHistory, frame: Frame) -> None:
        """Start at `frame`, which does not continue an earlier frame."""
        geometry = frame.pixels.shape[1], frame.view_px, frame.exposure.bit_depth
        if geometry != self._geometry:
            self._columns, self._view_px = ColumnMap.from_frame(frame), frame.view_px
            starts = self._columns.frame_columns[locate_chunks(frame.view_px)]
            self._probes = ProbeRecorder(starts, frame)
            self._results = checks.LineResults.allocate(BLOCK_LINES, len(starts))
        if geometry != self._geometry or frame.exposure.new_piece:
            self._focus = FocusMonitor()
            self._last_layout: Layout | None = None  # the last one that had a lane
            self._peak_level = 0.0
        self._geometry = geometry
        self._lookahead = Lookahead(history, self._probes, frame)
        self.checked_line = self._focus_line = self._learned_line = frame.exposure.first_line
        self._relearning: Relearning | None = Relearning(self.checked_line)
        self._is_new_layout = True

    def copy_references(self, other: SignalMonitor) -> None:
        """Adopt what `other` would remember across a gap. Its last scan lines may be fed again."""
        if other._geometry:
            other._remember_layout()
            self._geometry, self._view_px = other._geometry, other._view_px
            self._last_layout, self._peak_level = other._last_layout, other._peak_level
            self._columns, self._probes, self._results, self._focus = copy.deepcopy(
                (other._columns, other._probes, other._results, other._focus)
            )
            self._probes.clear_hashes()

    def add_frame(self, frame: Frame) -> None:
        self._lookahead.add_frame(frame)

    def screen_piece(self, piece: Box) -> View | None:
        """Return the view of `piece`, a whole sequence, or None if it may have a signal fault."""
        return screen_piece(self._lookahead, piece)

    def iter_sections(self, flush: bool) -> Iterator[Section]:
        """Yield the next sections. With `flush`, they extend to the end of the last frame."""
        self._lookahead.is_final = flush
        try:
            while self.checked_line < self._lookahead.end_line:
                if self._relearning and self._relearning.line <= self.checked_line:
                    self._learn_view(self._relearning)
                assert self._model
                yield from self._check_next_lines(self._model)
        except LinesPendingError:
            return

    def end_sequence(self) -> None:
        """Release the frames, after a flush."""
        self._remember_layout()
        self._model = None
        del self._lookahead

    def _remember_layout(self) -> None:
        if (model := self._model) and model.layout.lanes:
            gain = model.gain.last_gain
            self._last_layout = dataclasses.replace(
                model.layout, web_level=gain * model.layout.web_level
            )

    def _learn_view(self, relearning: Relearning) -> None:
        line, old_model = self.checked_line, self._model
        self._remember_layout()
        block = self._learn_block(relearning.line_count, self._last_layout)
        model = ViewModel(block, self._lookahead, self._edge_margin_px)
        mismatched_count = model.count_mismatched_lines(
            line, _SHORT_LEARNING_LINES, old_model is not None
        )
        if (has_changed := mismatched_count >= _MIN_LEARNING_LINES) or model.is_moving:
            line_count = mismatched_count if has_changed else _SHORT_LEARNING_LINES
            # So few scan lines show too little texture to tell which level is the margin's.
            margin = dataclasses.replace(block.layout, lanes=(), blind_spans=())
            block = refine_levels(self._learn_block(line_count, self._last_layout or margin), block)
            model = ViewModel(block, self._lookahead, self._edge_margin_px)
        self._learned_line, self._relearning = line, None
        if self._lookahead.end_line - line < relearning.line_count:  # the web stopped too soon
            self._relearning = Relearning(self._lookahead.end_line)
        if old_model and relearning.is_margin_change and old_model.adopt_margins(model):
            return
        self._model, self._is_new_layout = model, True
        self._peak_level = max(self._peak_level, block.layout.web_level)
        if relearning.is_level_change and not block.layout.blind_spans:
            self._report_alarm(Alarm(line, int(block.lines[-1]) + 1, AlarmCause.LEVEL_CHANGE))

    def _learn_block(self, line_count: int, previous: Layout | None) -> LearnedBlock:
        return learn_block(
            self._lookahead,
            Box(0, self.checked_line, self._view_px, line_count),
            self._columns,
            previous,
            self._peak_level,
            self._edge_margin_px,
        )

    def _check_next_lines(self, model: ViewModel) -> Iterator[Section]:
        """Check up to the end of the block or the frame, or to an event, which is then judged."""
        first_line, lookahead = self.checked_line, self._lookahead
        end_line = first_line + BLOCK_LINES - first_line % BLOCK_LINES
        if self._relearning:
            end_line = min(end_line, self._relearning.line)
        ready_line = lookahead.find_ready_line(end_line + -end_line % GROUP_LINES)
        if (end_line := min(end_line, ready_line)) <= first_line:
            raise LinesPendingError
        end_line = lookahead.history.find_read_end(first_line, end_line, GROUP_LINES, 0)
        line_count, fault_count, event, index = checks.check_lines(
            lookahead.read_lines(first_line, end_line),
            first_line,
            model.reference,
            model.gain.range,
            model.edges,
            lookahead.history.columns.frame_columns,
            self._probes.records,
            model.measurement,
            self._focus.textures,
            self._results,
        )
        if line_count:
            yield self._create_section(model, line_count, fault_count)
            if self.checked_line % BLOCK_LINES == 0:
                self._end_block(model)
        if event != checks.NO_EVENT:
            sample = min(self.checked_line | GROUP_LINES - 1, end_line - 1)
            if event == checks.GAIN_EVENT:
                relearning = self._judge_gain(model, first_line + index)
            elif event == checks.EDGE_EVENT:
                relearning = judge_edge(model, self.checked_line, sample, index)
            else:
                relearning = judge_change(model, self.checked_line, sample, index)
            self._schedule_relearning(relearning)

    def _schedule_relearning(self, relearning: Relearning | None) -> None:
        """Keep the earliest request. Learning the same scan lines again would not help."""
        if relearning and relearning.line > self._learned_line:
            self._relearning = min(relearning, self._relearning or relearning)

    def _create_section(self, model: ViewModel, line_count: int, fault_count: int) -> Section:
        first_line, gain_range, layout = self.checked_line, model.gain.range, model.layout
        self.checked_line += line_count
        results = self._results
        gains = model.gain.record_gains(results.gains[:line_count])
        gaps = _list_gaps(results.faults[:line_count], first_line) if fault_count else []
        if layout.blind_spans:
            gaps = [LineRange(first_line, self.checked_line, layout.blind_spans[0].cause)]
        if gain_range.is_corrected:
            self._report_alarm(Alarm(first_line, self.checked_line, AlarmCause.FLICKER))
        is_new_layout, self._is_new_layout = self._is_new_layout, False
        return Section(
            first_line,
            self.checked_line,
            is_new_layout,
            model.view,
            self._lookahead.history.columns,
            layout.lanes,
            model.spans,
            model.profiles,
            gain_range.baseline,
            gains,
            results.select_faults(line_count) if fault_count else None,
            gaps,
        )

    def _end_block(self, model: ViewModel) -> None:
        if model.gain.end_block():
            self._schedule_relearning(Relearning(self.checked_line))
        if self.checked_line - self._focus_line >= _FOCUS_INTERVAL_LINES:
            cause = self._focus.take_alarm_cause()
            level = model.gain.range.baseline * model.layout.web_level
            if 0 < level < _DIM_RATIO * self._peak_level:
                cause = cause or AlarmCause.LOW_CONTRAST
            if cause:
                self._report_alarm(Alarm(self._focus_line, self.checked_line, cause))
            self._focus_line = self.checked_line

    def _judge_gain(self, model: ViewModel, line: int) -> Relearning | None:
        gains = model.measure_gains(line, self._lookahead.require_lines(line + PERSISTENCE_LINES))
        if step := model.gain.find_step(gains):
            if model.gain.follow_step(line, step):
                return None
            if line > self._learned_line:
                return Relearning(line, is_level_change=True)
        model.gain.judge_gains(line, gains)
        return None


def _list_gaps(faults: Ints, first_line: int) -> list[LineRange]:
    starts = [0, *(np.flatnonzero(faults[1:] != faults[:-1]) + 1).tolist(), len(faults)]
    return [
        LineRange(first_line + start, first_line + end, GAP_CAUSES[faults[start]])
        for start, end in itertools.pairwise(starts)
        if faults[start] != HEALTHY
    ]
