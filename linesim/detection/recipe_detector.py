"""Switches between the detectors of a line's recipes, with no gap and no defect lost or repeated.

The two detectors overlap on both sides of a switch. The next one first receives the *lead-in*, the
last scan lines before the switch, from which it learns the web. The previous one continues until
the defects that begin before the switch have ended, so it reports those whole.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from linesim.config.inspection import DetectorSettings
from linesim.detection.base import CoverageTracker, DetectionResult, Detector
from linesim.detection.columns import ColumnMap
from linesim.detection.frame_history import FrameHistory
from linesim.detection.monitored_detector import MonitoredDetector, is_contiguous
from linesim.detection.registry import create_detector
from linesim.domain.records import Alarm, Box, Defect, Frame, GapCause, LineRange, View

_OVERLAP_LINES = 1280  # on each side: enough to learn the web, and to report a signal fault
_MAX_INTERRUPTION_LINES = 4096  # a defect may fade for its own length, up to this, and continue
_OUTLINE_TOLERANCE_PX = 16  # between two detectors' boxes of one defect


def create_recipe_detector(settings_by_recipe: Mapping[str | None, DetectorSettings]) -> Detector:
    """Return a detector for one run, which inspects each frame under its `Exposure.recipe`."""
    detectors = {item: create_detector(item) for item in set(settings_by_recipe.values())}
    prototypes = {name: detectors[item] for name, item in settings_by_recipe.items()}
    return _SwitchingDetector(prototypes) if len(detectors) > 1 else prototypes[None]


class _SwitchingDetector:
    def __init__(self, prototypes: Mapping[str | None, Detector]) -> None:
        """Each switch copies one of the unused `prototypes`, so it reads no file."""
        self.view: View | None = None
        self._prototypes, self._prototype = prototypes, prototypes[None]
        self._current = _Segment(copy.deepcopy(self._prototype), 0)
        self._overlap: _Overlap | None = None
        self._coverage = CoverageTracker()
        self._lead_in: _LeadIn | None = None
        """None between sequences."""

    def feed(self, frame: Frame) -> DetectionResult:
        if self._lead_in and not is_contiguous(self._lead_in.last_frame, frame):
            self._end_sequence()
        self._lead_in = self._lead_in or _LeadIn(frame)
        self._lead_in.add_frame(frame)
        frames: Iterable[Frame] = [frame]
        if (prototype := self._prototypes[frame.exposure.recipe]) is not self._prototype:
            self._switch_detector(prototype, frame, self._lead_in)
            frames = [*self._lead_in.iter_frames(frame.exposure.first_line), frame]
        result = self._current.feed(frames)
        self._add_result(self._overlap.feed(frame, result) if self._overlap else result)
        if self._overlap and self._overlap.is_complete:
            self._end_overlap(DetectionResult())
        self._lead_in.discard_old_lines()
        return self._coverage.take_result()

    def finish(self, end_line: int = 0, gap_cause: GapCause = GapCause.LOST) -> DetectionResult:
        self._end_sequence()
        self._coverage.mark_range(end_line, gap_cause)
        return self._coverage.take_result()

    def _switch_detector(self, prototype: Detector, frame: Frame, lead_in: _LeadIn) -> None:
        self._end_overlap(DetectionResult())  # at most two detectors run at a time
        previous, detector = self._current, copy.deepcopy(prototype)
        if isinstance(detector, MonitoredDetector) and isinstance(
            previous.detector, MonitoredDetector
        ):
            detector.copy_references(previous.detector)
        self._prototype, self._current = prototype, _Segment(detector, frame.exposure.first_line)
        if lead_in.first_line < frame.exposure.first_line:
            self._overlap = _Overlap(previous, self._current)
        else:
            self._coverage.mark_range(frame.exposure.first_line, frame.exposure.gap_cause)

    def _end_sequence(self) -> None:
        self._end_overlap(self._current.finish())
        self._lead_in = None

    def _end_overlap(self, current_result: DetectionResult) -> None:
        self._add_result(self._overlap.finish(current_result) if self._overlap else current_result)
        self._overlap = None

    def _add_result(self, result: DetectionResult) -> None:
        self.view = self._current.detector.view or self.view
        self._coverage.add_defects(result.defects)
        for line_range in result.line_ranges:
            self._coverage.mark_range(line_range.end_line, line_range.gap_cause)
        for alarm in result.alarms:
            self._coverage.add_alarm(alarm)


class _LeadIn:
    """The latest scan lines of a sequence."""

    def __init__(self, first_frame: Frame) -> None:
        self.first_line, self.last_frame = first_frame.exposure.first_line, first_frame
        self._history = FrameHistory(ColumnMap.from_layout(1))

    def add_frame(self, frame: Frame) -> None:
        self._history.append(frame)
        self.last_frame = frame

    def discard_old_lines(self) -> None:
        self.first_line = max(self.first_line, self.last_frame.end_line - _OVERLAP_LINES)
        self._history.retain_from(self.first_line)

    def iter_frames(self, end_line: int) -> Iterator[Frame]:
        """Yield copies of the frames before `end_line`, so that their lifetime is unlimited."""
        line = self.first_line
        while line < end_line:
            exposure = self._history.get_exposure(line)
            if line > exposure.first_line:
                exposed_s = exposure.compute_line_time_s(line)
                exposure = structs.replace(
                    exposure, first_line=line, exposed_s=exposed_s, new_piece=False
                )
            frame_end = self._history.find_frame_end(line, end_line)
            pixels = self._history.read_lines(line, frame_end).copy()
            yield Frame(structs.replace(exposure, stopped=False), pixels)
            line = frame_end


class _Segment:
    """One detector, whose results are those from `first_line` on."""

    def __init__(self, detector: Detector, first_line: int) -> None:
        self.detector, self.first_line = detector, first_line
        self.duplicate_ids: set[str] = set()
        """The defects that the previous detector reports."""
        self.continuation_line = 0
        """No defect that was returned continues after this scan line."""

    def feed(self, frames: Iterable[Frame]) -> DetectionResult:
        result = DetectionResult()
        for frame in frames:
            result.extend(self.detector.feed(frame))
        return self._select_result(result)

    def finish(self) -> DetectionResult:
        return self._select_result(self.detector.finish())

    def _select_result(self, result: DetectionResult) -> DetectionResult:
        """A defect that begins in the lead-in gets an id that the previous detector cannot have."""
        line = self.first_line
        defects = [
            structs.replace(defect, id=f"{defect.id}-{line}") if defect.box.y < line else defect
            for defect in result.defects
            if defect.box.center_line >= line
        ]
        defects = [defect for defect in defects if defect.id not in self.duplicate_ids]
        self.continuation_line = max([self.continuation_line, *map(_find_continuation, defects)])
        return DetectionResult(
            defects, _clip_intervals(result.line_ranges, line), _clip_intervals(result.alarms, line)
        )


class _Overlap:
    """Runs the previous segment after the switch, and merges the results of both."""

    def __init__(self, previous: _Segment, current: _Segment) -> None:
        self._previous, self._current = previous, current
        self._switch_line = current.first_line
        self._end_line = max(self._switch_line + _OVERLAP_LINES, previous.continuation_line)
        self._covered_line: float = 0  # by the previous detector
        self._pending = DetectionResult()  # of the current detector
        self._previous_boxes: dict[str, Box] = {}

    @property
    def is_complete(self) -> bool:
        return self._covered_line >= self._end_line

    def feed(self, frame: Frame, current_result: DetectionResult) -> DetectionResult:
        """Return what is final after `frame`, for which the current detector has given a result."""
        result = self._select_previous_result(self._previous.feed([frame]))
        result.extend(self._release_result(current_result, frame.exposure.stopped))
        return result

    def finish(self, current_result: DetectionResult) -> DetectionResult:
        result = self._select_previous_result(self._previous.finish())
        self._covered_line = math.inf
        result.extend(self._release_result(current_result, is_flushed=True))
        return result

    def _select_previous_result(self, result: DetectionResult) -> DetectionResult:
        """Return the part of the previous detector's `result` that begins before the switch."""
        line = self._switch_line
        self._previous_boxes = {
            key: box
            for key, box in self._previous_boxes.items()
            if box.bottom + _MAX_INTERRUPTION_LINES > self._covered_line
        } | {defect.id: defect.box for defect in result.defects}
        defects = [defect for defect in result.defects if defect.box.y < line]
        self._end_line = max([self._end_line, *map(_find_continuation, defects)])
        if result.line_ranges:
            self._covered_line = result.line_ranges[-1].end_line
        return DetectionResult(
            defects,
            _clip_intervals(result.line_ranges, 0, line),
            _clip_intervals(result.alarms, 0, line),
        )

    def _release_result(self, current_result: DetectionResult, is_flushed: bool) -> DetectionResult:
        """Return the current detector's results as far as the previous detector has come.

        Later defects may be duplicates, unless the previous detector `is_flushed`.
        """
        (pending := self._pending).extend(current_result)
        line = self._covered_line - _OUTLINE_TOLERANCE_PX
        if line <= self._switch_line and not is_flushed:
            return DetectionResult()
        defects = [defect for defect in pending.defects if is_flushed or defect.box.y < line]
        duplicate_ids = self._current.duplicate_ids
        duplicate_ids.update(defect.id for defect in defects if self._is_duplicate(defect))
        result = DetectionResult(
            [defect for defect in defects if defect.id not in duplicate_ids],
            _clip_intervals(pending.line_ranges, 0, line),
        )
        pending.defects = [] if is_flushed else [d for d in pending.defects if d.box.y >= line]
        pending.line_ranges = _clip_intervals(pending.line_ranges, line)
        if self._covered_line >= self._switch_line + _OVERLAP_LINES:  # keeps them in web order
            result.alarms, pending.alarms = pending.alarms, []
        return result

    def _is_duplicate(self, defect: Defect) -> bool:
        """Return whether the previous detector's best match of `defect` begins before the switch.

        A hole on a streak matches the hole, and is therefore kept.
        """
        box = defect.box
        if defect.revision and box.y >= self._switch_line:  # its first part has decided
            return False
        start = box._replace(height=min(box.height, _OUTLINE_TOLERANCE_PX))
        matches = [
            other
            for other in self._previous_boxes.values()
            if 2 * other.expand(_OUTLINE_TOLERANCE_PX).intersect(start).area > start.area
            or (box.y < self._switch_line and other.intersect(box).area)
        ]
        closest = max(matches, key=lambda other: _measure_similarity(box, other), default=None)
        return closest is not None and closest.y < self._switch_line


def _measure_similarity(box: Box, other: Box) -> float:
    """Return the intersection over the enclosing box, with a margin that makes small boxes meet."""
    box, other = box.expand(_OUTLINE_TOLERANCE_PX), other.expand(_OUTLINE_TOLERANCE_PX)
    return box.intersect(other).area / box.union(other).area


def _find_continuation(defect: Defect) -> int:
    """Return the scan line before which a continuation of `defect` would begin."""
    return defect.box.bottom + min(defect.box.height, _MAX_INTERRUPTION_LINES)


def _clip_intervals[T: (LineRange, Alarm)](
    intervals: list[T], first_line: float, end_line: float = math.inf
) -> list[T]:
    return [
        replace(item, first_line=int(first), end_line=int(end))
        for item in intervals
        if (first := max(item.first_line, first_line)) < (end := min(item.end_line, end_line))
    ]
