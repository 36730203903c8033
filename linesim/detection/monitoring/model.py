"""The expected appearance of the view, kept in step with the edges as they move."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from linesim.detection.medians import compute_median
from linesim.detection.monitoring import checks, edge_search
from linesim.detection.monitoring.chunks import (
    BLACK,
    CHUNK_PX,
    FLAT,
    FROZEN,
    GROUP_LINES,
    HEALTHY,
    MISSING,
    STATE_COUNT,
    locate_chunks,
)
from linesim.detection.monitoring.gain import GainTracker
from linesim.detection.monitoring.layout import Lane
from linesim.detection.monitoring.learning import LearnedBlock
from linesim.detection.monitoring.lookahead import Lookahead
from linesim.detection.monitoring.segments import DARK_RATIO, MIN_LEVEL, WIDE_PX
from linesim.domain.records import Floats, Ints, Mask

NEVER = 2**62
"""A scan line that is not reached."""
_MIN_TOLERANCE, _MAX_WEB_TOLERANCE, _MAX_TOLERANCE = 0.08, 0.15, 0.3
_TOLERANCE_SIGMA = 5
_INNER_MARGIN_PX = 4  # between two lanes of one web, whose boundary is not ragged
_EDGE_CLEARANCE_PX = 5  # the part of the edge margin that an unnoticed drift may not use
_MAX_DRIFT_PX = 16
_EDGE_BAND_PX = 4, 16  # the distances from an edge between which its two levels are measured
_MIN_EDGE_CONTRAST = 0.12
_MIN_CHANGE_CHUNKS = WIDE_PX // CHUNK_PX - 2  # a wide band may have an edge at each side
_MAX_FAULT_CHUNKS = 32
_MIN_FAULT_CHUNKS = 6


class ViewModel:
    """The layout, its `reference` for the checks, and its `edges`: two for each lane, in order."""

    def __init__(self, block: LearnedBlock, lookahead: Lookahead, edge_margin_px: int) -> None:
        self.layout, self.profiles = block.layout, block.profiles
        self.lookahead = lookahead
        self._block = block
        self._starts = locate_chunks(self.layout.view_px)
        self._ignored_until = np.zeros(len(self._starts), np.int64)
        self.measurement = checks.Measurement.allocate(len(self._starts))
        self.edges = np.zeros(2 * len(self.layout.lanes), edge_search.EDGE_DTYPE)
        self.twins = _pair_edges(self.layout.lanes)
        """For each tracked edge that is also an edge of the adjacent lane: that edge's index."""
        self._margins_px = [
            self._choose_margin(index, edge_margin_px) for index in range(len(self.edges))
        ]
        self.is_moving = False
        """Whether an edge moved during the learned block, which blurs the profiles."""
        for index in range(len(self.edges)):
            self._initialize_edge(index)
        self._update_reference()
        web_chunks = self.reference.web_chunks
        scatter = compute_median(block.scatter[web_chunks]) if len(web_chunks) else 0
        self.gain = GainTracker(float(scatter) / max(len(web_chunks), 1) ** 0.5)

    def measure_line(self, line: int, is_corrected: bool = False) -> tuple[float, int]:
        """Fill `measurement` with scan line `line`, and return its gain and its fault.

        With `is_corrected`, the gain is that of most of the web, even if the rest disagrees.
        """
        gain, fault = checks.measure_line(
            self.lookahead.read_lines(line, line + 1)[0],
            line,
            self.reference,
            self.gain.range._replace(is_corrected=True) if is_corrected else self.gain.range,
            self.lookahead.probes.records,
            self.measurement,
        )
        checks.find_change(line, gain, self.reference, self.measurement)
        return gain, fault

    def measure_gains(self, first_line: int, end_line: int) -> Floats:
        """Return the gain of each of these scan lines, or NaN where it has a fault."""
        lookahead, parts = self.lookahead, []
        while (start := first_line) < end_line:
            first_line = lookahead.history.find_frame_end(start, end_line)
            pixels, records = lookahead.read_lines(start, first_line), lookahead.probes.records
            parts.append(
                checks.measure_gains(
                    pixels, start, self.reference, self.gain.range, records, self.measurement
                )
            )
        return np.concatenate(parts)

    def count_mismatched_lines(self, first_line: int, limit: int, is_expected: bool) -> int:
        """Return how many first scan lines have another layout than the learned block.

        Unless a change `is_expected` there, another level of the web is taken for a defect.
        """
        count = 0
        for line in self.iter_samples(first_line, limit):
            if (is_mismatched := self._is_mismatched(line, is_expected)) is False:
                while (
                    count
                    and first_line + count < line
                    and self._is_mismatched(first_line + count, is_expected)
                ):
                    count += 1
                break
            count = line + 1 - first_line if is_mismatched else count
        return count

    def _is_mismatched(self, line: int, is_expected: bool) -> bool | None:
        """Return None for a fault across the whole web, which says nothing about the layout."""
        reference, measurement = self.reference, self.measurement
        self.measure_line(line)
        healthy_count, web_count = measurement.counts[HEALTHY], len(reference.web_chunks)
        if web_count and not healthy_count:
            return None
        is_outside = measurement.is_changed & (reference.roles >= checks.MARGIN)
        count = measurement.is_changed.sum() if is_expected else web_count - healthy_count
        return bool(is_outside.any() or count >= reference.min_change_chunks)

    def locate_edge(self, index: int, line: int, column: int, gain: float) -> int:
        """Return the column of edge `index` on scan line `line`, searching from `column`."""
        pixels, columns = self.lookahead.read_lines(line, line + 1), self.lookahead.history.columns
        return edge_search.locate_edge(
            pixels[0], columns.frame_columns, self.edges[index], column, gain
        )

    def iter_samples(self, first_line: int, line_count: int) -> Iterator[int]:
        """Yield `first_line` and each later sample within `line_count` scan lines that exists."""
        yield first_line
        for line in range(first_line + 1 | GROUP_LINES - 1, first_line + line_count, GROUP_LINES):
            if self.lookahead.require_lines(line + 1) <= line:
                return
            yield line

    def count_lines_while(
        self, condition: Callable[[int], bool], sample: int, limit: int
    ) -> tuple[int, bool]:
        """Return for how many scan lines from `sample` on `condition` holds, up to `limit`.

        Also return whether it is still true at the last sample.
        """
        last = sample
        for last in self.iter_samples(sample, limit):
            if not condition(last):
                return last - sample, False
        return min(last + GROUP_LINES - sample, limit), True

    def adopt_margins(self, later: ViewModel) -> bool:
        """Take the margins of `later` and return true, if it has the same web. A roll may turn."""
        spans, later_spans = self.layout.web_spans, later.layout.web_spans
        if self.layout.blind_spans or later.layout.blind_spans or len(spans) != len(later_spans):
            return False
        distances = np.subtract([s[:2] for s in spans], [s[:2] for s in later_spans])
        if np.abs(distances).max() > 2 * _MAX_DRIFT_PX:
            return False
        level = later.profiles.level.copy()
        for left, right, *_ in spans:
            level[left:right] = self.profiles.level[left:right]
        self.profiles = self.profiles._replace(level=level)
        self._update_reference()
        return True

    def move_edge(self, index: int, column: int, left: int, levels: Floats) -> None:
        """Move edge `index` to `column`. `levels` replace the profile from column `left` on."""
        level = self.profiles.level.copy()
        level[left : left + len(levels)] = levels
        self.profiles = self.profiles._replace(level=level)
        self._place_edge(index, column)
        self._measure_edge_levels(index)
        self._update_reference()

    def _place_edge(self, index: int, column: int) -> None:
        lanes = list(self.layout.lanes)
        for edge in {index, self.twins.get(index, index)}:
            lane = lanes[edge // 2]
            lanes[edge // 2] = (
                lane._replace(right=column) if edge % 2 else lane._replace(left=column)
            )
            self.edges["column"][edge] = column
        self.layout = dataclasses.replace(self.layout, lanes=tuple(lanes))

    def _choose_margin(self, index: int, edge_margin_px: int) -> int:
        """Return the number of columns inside edge `index` that are not inspected."""
        lane = self.layout.lanes[index // 2]
        column = lane.edges[index % 2]
        is_inner = lane.is_web and any(s[1 - index % 2] == column for s in self.layout.web_spans)
        return _INNER_MARGIN_PX if is_inner else min(edge_margin_px, lane.body_px // 4)

    def _initialize_edge(self, index: int) -> None:
        """Track edge `index` if single scan lines show it, from where it lies on the first one."""
        edge, block = self.edges[index], self._block
        edge["column"] = column = self.layout.lanes[index // 2].edges[index % 2]
        edge["inward"] = inward = 1 - 2 * (index % 2)
        edge["tolerance_px"] = min(
            max(self._margins_px[index] - _EDGE_CLEARANCE_PX, 2), _MAX_DRIFT_PX
        )
        self._measure_edge_levels(index)
        outside = edge["level"] + edge["contrast"]
        edge["ignored_until"], edge["moved_line"] = NEVER, -NEVER
        grain = self.profiles.grain[max(column - 32, 0) : column + 32]
        min_contrast = max(
            _MIN_EDGE_CONTRAST * max(edge["level"], outside), 3 * compute_median(grain)
        )
        is_blind = any(column in span[:2] for span in self.layout.blind_spans)
        is_follower = index in self.twins.values() or not self.layout.lanes[index // 2].is_web
        if is_blind or is_follower or abs(edge["contrast"]) <= min_contrast:
            return
        depths = [
            inward * (self.locate_edge(index, line, column, gain) - column)
            for line, gain in zip(block.lines.tolist(), block.gains.tolist(), strict=True)
        ]
        if min(map(abs, depths)) > _MAX_DRIFT_PX:
            return
        edge["ignored_until"] = 0
        # An edge that is stationary later has a defect, if the first scan lines differ.
        later = depths[3:] if len(depths) > 6 else depths
        if max(later) - min(later) > edge["tolerance_px"]:
            steps = np.diff(later)
            self.is_moving |= bool(max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.25)
            if abs(depth := max(depths[:2], key=abs)) <= 4 * _MAX_DRIFT_PX and len(depths) <= 6:
                self._place_edge(index, column + inward * depth)

    def _measure_edge_levels(self, index: int) -> None:
        edge, level = self.edges[index], self.profiles.level
        column, (near, far) = int(edge["column"]), _EDGE_BAND_PX
        before = level[max(column - far, 0) : max(column - near, 0)]
        after = level[column + near : column + far]
        inside, outside = (before, after) if index % 2 else (after, before)
        edge["level"] = compute_median(inside if len(inside) else level)
        # The web's edge may enter the view from beyond its end.
        outside_level = compute_median(outside) if len(outside) else self.layout.margin_level
        edge["contrast"] = 0 if outside_level is None else outside_level - edge["level"]

    def _update_reference(self) -> None:
        layout, view_px = self.layout, self.layout.view_px
        self.spans = tuple(self._compute_span(index) for index in range(len(layout.lanes)))
        """The inspected columns of each lane."""
        self.view = layout.view
        roles = self._assign_roles()
        web_chunks = np.flatnonzero(roles == checks.WEB)
        totals = np.cumsum(np.r_[0, np.resize(self.profiles.level, max(view_px, CHUNK_PX))])
        self.reference = checks.Reference(
            starts=self.lookahead.probes.starts,
            roles=roles,
            sums=(totals[self._starts + CHUNK_PX] - totals[self._starts]).astype(np.float32),
            tolerances=self._compute_tolerances(roles == checks.WEB),
            states=self._block.states,
            ignored_until=self._ignored_until,
            web_chunks=web_chunks,
            min_fault_counts=_compute_min_fault_counts(len(web_chunks)),
            min_change_chunks=max(min(_MIN_CHANGE_CHUNKS, len(web_chunks) // 2), 2),
            saturation_level=self.lookahead.saturation_level,
            dark_sum=DARK_RATIO * self.lookahead.full_scale * CHUNK_PX,
            margin_sum=float(CHUNK_PX * (layout.margin_level or 0)),
            has_noise=layout.has_noise,
            has_blind_span=bool(layout.blind_spans),
        )

    def _compute_tolerances(self, is_web: Mask) -> Floats:
        """A margin with a texture, such as a turning roll, also varies slowly along the web."""
        scatter, profiles = self._block.scatter, self._block.profiles
        columns = np.minimum(self._starts + CHUNK_PX // 2, self.layout.view_px - 1)
        texture = profiles.texture[columns] / (profiles.level[columns] + MIN_LEVEL)
        outside = np.maximum(_TOLERANCE_SIGMA * scatter, np.minimum(3 * texture, _MAX_TOLERANCE))
        usual = _TOLERANCE_SIGMA * float(compute_median(scatter[is_web])) if is_web.any() else 0
        return (
            np.where(is_web, 0, outside)
            .clip(min(max(usual, _MIN_TOLERANCE), _MAX_WEB_TOLERANCE))
            .astype(np.float32)
        )

    def _compute_span(self, index: int) -> tuple[int, int]:
        """A side of the lane at an end of the view is no edge, and needs no margin."""
        left, right, _, selvedges_px = self.layout.lanes[index]
        left, right = left + selvedges_px[0], right - selvedges_px[1]
        left += self._margins_px[2 * index] if left else 0
        right -= self._margins_px[2 * index + 1] if right < self.layout.view_px else 0
        return left, max(right, left + 1)

    def _assign_roles(self) -> Ints:
        starts = self._starts
        ends = np.minimum(starts + CHUNK_PX, self.layout.view_px)
        roles = np.full(len(starts), checks.MARGIN, np.uint8)
        for lane in self.layout.lanes:
            reach = _MAX_DRIFT_PX
            roles[(ends > lane.left - reach) & (starts < lane.right + reach)] = checks.IGNORED
        is_clear = (self._block.states == HEALTHY) | (self._block.states == FLAT)
        is_clear |= (
            self.profiles.level[(starts + ends) // 2]
            != self._block.profiles.level[(starts + ends) // 2]
        )
        for lane, (left, right) in zip(self.layout.lanes, self.spans, strict=True):
            role = checks.WEB if lane.is_web else checks.PROBABLE_MARGIN
            roles[(starts >= left) & (ends <= right) & is_clear] = role
        for left, right, _ in self.layout.blind_spans:
            roles[(starts + ends >= 2 * left) & (starts + ends < 2 * right)] = checks.BLIND
        return roles


def _pair_edges(lanes: tuple[Lane, ...]) -> dict[int, int]:
    """Map one edge of each boundary between two lanes to the other. The key is an edge of web."""
    twins = {}
    for index, (left, right) in enumerate(itertools.pairwise(lanes)):
        if left.right == right.left:
            edges = 2 * index + 1, 2 * index + 2
            twins[edges[not left.is_web]] = edges[left.is_web]
    return twins


def _compute_min_fault_counts(web_chunk_count: int) -> Ints:
    """A fault must be wide to be told from a defect at once. A narrower one must last.

    No defect is exactly black or repeats a scan line, so those faults need not be as wide. A hole
    has the margin's level and a drawn defect has one level, so those must span the web.
    """
    count = max(web_chunk_count, 1)
    wide = min(max(-(-count // 4), _MIN_FAULT_CHUNKS), _MAX_FAULT_CHUNKS, count)
    counts = np.full(STATE_COUNT, wide)
    counts[[BLACK, FROZEN]] = min(WIDE_PX // CHUNK_PX - 1, wide), 1
    counts[[FLAT, MISSING]] = count - count // 10
    return counts
