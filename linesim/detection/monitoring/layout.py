"""Decides which segments of the view are web, margin, or web that the camera cannot see.

A margin may be brighter than the web, darker, or only smoother. Columns are left uninspected only
if they show nothing at all. Those count as margin if they match the margin at an end of the view,
and otherwise make the scan lines a gap. A margin that shows something is inspected like a lane.
"""

import itertools
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from linesim.detection.monitoring.segments import (
    MIN_LANE_PX,
    MIN_LEVEL,
    MIN_STRIP_PX,
    WIDE_PX,
    Segment,
)
from linesim.domain.records import GapCause, View

_LEVEL_TOLERANCE = 0.1
_GRAIN_TOLERANCE = 2  # a ratio
_SMOOTH_MARGIN_RATIO = 0.5  # of the web's grain or texture
_DARK_MARGIN_RATIO = 0.2  # of the web's gray level
_BRIGHT_MARGIN_RATIO = 1.5
_GLARE_RATIO = 0.94  # web this near the saturated level beside it fades into glare, not a margin
_MIN_GAP_PX = 16  # between two webs
_MIN_SLIT_PX = MIN_LANE_PX
_MIN_BLIND_PX = 32


class Lane(NamedTuple):
    """The columns `left:right`, which are inspected against one background."""

    left: int
    right: int
    is_web: bool = True
    """False for a probable margin. It has no effect on gaps or on the web's position."""
    selvedges_px: tuple[int, int] = 0, 0
    """The width of a strip at each side that differs from the lane, and is part of its edge."""

    @property
    def edges(self) -> tuple[int, int]:
        return self.left, self.right

    @property
    def body_px(self) -> int:
        return self.right - self.left - sum(self.selvedges_px)


class BlindSpan(NamedTuple):
    """Columns that may hold web, and cannot be inspected."""

    left: int
    right: int
    cause: GapCause


@dataclass(frozen=True, slots=True)
class Layout:
    view_px: int
    lanes: tuple[Lane, ...]
    blind_spans: tuple[BlindSpan, ...]
    margin_level: float | None
    web_level: float
    has_noise: bool
    """False for a drawn image, in which one gray level does not mean a lost signal."""

    @property
    def web_spans(self) -> list[Lane | BlindSpan]:
        return [*(lane for lane in self.lanes if lane.is_web), *self.blind_spans]

    @property
    def view(self) -> View:
        spans = self.web_spans
        return View(self.view_px, min(s.left for s in spans), max(s.right for s in spans))

    def is_mostly_web(self, segment: Segment) -> bool:
        overlaps = (min(s.right, segment.right) - max(s.left, segment.left) for s in self.web_spans)
        return 2 * sum(max(overlap, 0) for overlap in overlaps) > segment.width


class _Role(Enum):
    WEB = auto()
    PROBABLE_MARGIN = auto()
    MARGIN = auto()
    BLIND = auto()


def build_layout(
    segments: list[Segment], previous: Layout | None, is_static: bool, edge_margin_px: int
) -> Layout:
    """Return the layout of a view that consists of `segments`.

    `previous` is the piece's last layout with a lane, with `web_level` as it was just before.
    `is_static` means that the view has shown no change at all for too long to be a drawn image.
    """
    view_px = segments[-1].right
    has_noise = is_static or bool(previous and previous.has_noise)
    has_noise |= any(s.noise > 0.5 and s.width >= MIN_LANE_PX and not s.fault for s in segments)
    segments = [
        segment._replace(fault=segment.fault or GapCause.NO_SIGNAL)
        if has_noise and segment.noise == 0 and segment.width >= min(WIDE_PX, view_px)
        else segment
        for segment in segments
    ]
    visible = [segment for segment in segments if not segment.fault]
    known_level = previous and previous.margin_level
    unlike_margin = [
        segment
        for segment in visible
        if segment.width >= 2 * MIN_LANE_PX and not is_same_level(segment.level, known_level or 0)
    ]
    main = max(unlike_margin or visible, key=_score_as_web, default=None)
    margins = _select_outer_margins(segments, main, previous)
    margin_level = max((margin.level for margin in margins), default=None)
    roles = [
        _assign_role(segments, index, main, margins, previous) for index in range(len(segments))
    ]
    if main:
        _absorb_margin_marks(segments, roles, main)
    lanes, blind_spans = [], []
    for role, group in itertools.groupby(zip(roles, segments, strict=True), lambda pair: pair[0]):
        members = [segment for _, segment in group]
        if role is _Role.BLIND:
            blind_spans += [BlindSpan(s.left, s.right, s.fault or GapCause.FLOOD) for s in members]
        elif role is _Role.WEB:
            lanes += _divide_sheet(members, edge_margin_px, view_px)
        elif role is _Role.PROBABLE_MARGIN and _is_plain(members):
            lanes.append(Lane(members[0].left, members[-1].right, is_web=False))
    # A selvedge or a shadow shows where the sheet ends, which leaves no doubt about the margin.
    certain = {lane.edges[side] for lane in lanes for side in (0, 1) if lane.selvedges_px[side]}
    lanes = [lane for lane in lanes if lane.is_web or certain.isdisjoint(lane.edges)]
    if main and any(lane.is_web for lane in lanes):
        return Layout(
            view_px, tuple(lanes), tuple(blind_spans), margin_level, main.level, has_noise
        )
    blind_span = BlindSpan(0, view_px, _explain_missing_web(segments, previous))
    return Layout(view_px, (), (blind_span,), None, 0, has_noise)


def is_same_level(level: float, other: float, tolerance: float = _LEVEL_TOLERANCE) -> bool:
    return abs(level - other) <= tolerance * max(level, other) + 1


def _score_as_web(segment: Segment) -> float:
    """Web is wide, and has a texture beyond the sensor's white noise."""
    roughness = max(segment.texture - segment.noise, 0) + 0.1 * segment.grain + 0.05
    return roughness * float(segment.width**0.5 if segment.width >= 2 * MIN_LANE_PX else 1e-3)


def _is_smoother(segment: Segment, main: Segment) -> bool:
    """A dim lane of the same web is smoother in gray levels, and a bright one for its level."""
    limit = _SMOOTH_MARGIN_RATIO * min(segment.level / main.level, 1)
    texture, grain = main.end_roughness[segment.left > main.left]
    own_texture, own_grain = segment.end_roughness[segment.left < main.left]
    return max(segment.grain, own_grain) < limit * min(grain, main.grain) or max(
        segment.texture, own_texture
    ) < limit * min(texture, main.texture)


def _select_outer_margins(
    segments: list[Segment], main: Segment | None, previous: Layout | None
) -> list[Segment]:
    """Return those of the first and the last segment that are margin."""
    known_level = previous.margin_level if previous else None
    margins = []
    for segment, opposite in ((segments[0], segments[-1]), (segments[-1], segments[0])):
        is_narrow = segment.width < WIDE_PX
        if segment.fault is GapCause.FROZEN or segment.is_dead_camera:
            is_margin = False
        elif previous and _fills_margin(segment, previous):
            is_margin = True
        elif known_level is not None and is_same_level(segment.level, known_level):
            is_like_web = main and is_same_level(main.level, segment.level, 2 * _LEVEL_TOLERANCE)
            is_margin = (
                len(segments) == 1 or not (main and is_like_web) or _is_smoother(segment, main)
            )
        elif previous and previous.is_mostly_web(segment):
            is_margin = known_level is None and is_narrow and bool(segment.fault)
        elif segment.fault or not main:
            is_margin = True
        else:
            is_paired = is_same_level(segment.level, opposite.level)
            is_margin = segment is not main and (
                _is_smoother(segment, main)
                or segment.level < _DARK_MARGIN_RATIO * main.level
                or (segment.level > _BRIGHT_MARGIN_RATIO * main.level and (is_narrow or is_paired))
            )
        if is_margin:
            margins.append(segment)
    if main and any(margin.fault for margin in margins):  # then smoothness alone is no evidence
        low, high = _DARK_MARGIN_RATIO * main.level, _BRIGHT_MARGIN_RATIO * main.level
        margins = [margin for margin in margins if margin.fault or not low < margin.level < high]
    # A wide, blank end that is darker than the other end is more likely a failed lamp or camera.
    level = max((margin.level for margin in margins), default=0)
    return [m for m in margins if not m.fault or m.width < WIDE_PX or is_same_level(m.level, level)]


def _fills_margin(segment: Segment, previous: Layout) -> bool:
    """Return whether an outer segment ends where the web did, so only its light has changed."""
    if not previous.lanes:
        return False
    _, left, right = previous.view
    distance_px = abs(segment.right - left if segment.left == 0 else segment.left - right)
    return distance_px < MIN_STRIP_PX and not previous.is_mostly_web(segment)


def _assign_role(
    segments: list[Segment],
    index: int,
    main: Segment | None,
    margins: list[Segment],
    previous: Layout | None,
) -> _Role:
    segment = segments[index]
    if segment.is_dead_camera:
        return _Role.BLIND
    is_wide = segment.width >= max(WIDE_PX, segments[-1].right // 8)
    if segment in margins or _continues_dark_margin(segments, index, margins, previous):
        is_margin = True
    elif margins:
        is_margin = not _is_streak(segments, index, previous) and any(
            is_same_level(segment.level, margin.level)
            and (segment.fault is GapCause.SATURATED) == (margin.fault is GapCause.SATURATED)
            and bool(segment.fault or not main or _resembles_margin(segment, margin, main))
            for margin in margins
        )
    else:  # a slit, in a web that fills the view
        is_margin = segment.fault is GapCause.SATURATED and segment.width >= _MIN_SLIT_PX
        is_margin &= not is_wide and 0 < index < len(segments) - 1
    if not is_margin or segment.fault is GapCause.FROZEN:
        is_lost = segment.fault in (GapCause.NO_SIGNAL, GapCause.FROZEN)
        min_width_px = min(_MIN_BLIND_PX if is_lost else _MIN_SLIT_PX, segments[-1].right)
        is_blind = segment.fault and segment.width >= min_width_px
        return _Role.BLIND if is_blind else _Role.WEB
    if _is_glare(segments, index) or (is_wide and previous and _is_inside_web(segment, previous)):
        return _Role.BLIND
    is_blank = segment.fault or (main and segment.level < _DARK_MARGIN_RATIO * main.level)
    return _Role.MARGIN if is_blank else _Role.PROBABLE_MARGIN


def _is_streak(segments: list[Segment], index: int, previous: Layout | None) -> bool:
    """Return whether a segment is too narrow to be taken for a slit within one surface."""
    segment = segments[index]
    if segment.width >= _MIN_SLIT_PX or not 0 < index < len(segments) - 1:
        return segment.width < _MIN_GAP_PX
    was_slit = previous is not None and previous.lanes and not previous.is_mostly_web(segment)
    is_slit = was_slit or segment.fault is GapCause.NO_SIGNAL  # no streak is exactly black
    is_slit = is_slit or not _is_same_surface(segments[index - 1], segments[index + 1])
    return segment.width < _MIN_GAP_PX or not is_slit


def _continues_dark_margin(
    segments: list[Segment], index: int, margins: list[Segment], previous: Layout | None
) -> bool:
    """Stray light grades a dark margin, so its parts need not have one level."""
    if previous and previous.is_mostly_web(segments[index]):
        return False
    return any(
        chain[0] in margins
        and all(s.fault in (GapCause.DARK, GapCause.NO_SIGNAL) for s in chain)
        and all(s.level > chain[0].level - MIN_LEVEL / 2 for s in chain)
        for chain in (segments[: index + 1], segments[index:][::-1])
    )


def _absorb_margin_marks(segments: list[Segment], roles: list[_Role], main: Segment) -> None:
    """Give the role of probable margin to the thin or smooth bands within it, which are no web."""
    margins = [index for index, role in enumerate(roles) if role is _Role.PROBABLE_MARGIN]
    for first, last in itertools.pairwise(margins):
        between = segments[first + 1 : last]
        width_px = segments[last].left - segments[first].right
        is_smooth = all(not s.fault and _is_smoother(s, main) for s in between)
        if width_px < (WIDE_PX if is_smooth else MIN_STRIP_PX):
            roles[first + 1 : last] = [_Role.PROBABLE_MARGIN] * len(between)


def _resembles_margin(segment: Segment, margin: Segment, main: Segment) -> bool:
    """Return whether `segment`, at the gray level of `margin`, is unlike the web as that is."""
    if _is_smoother(margin, main):
        return _is_smoother(segment, main)
    return not is_same_level(segment.level, main.level)


def _is_glare(segments: list[Segment], index: int) -> bool:
    """Return whether the web beside a saturated segment fades into it, and has no edge."""
    segment = segments[index]
    levels = [other.end_levels[1] for other in segments[:index][-1:] if other.width >= MIN_LANE_PX]
    levels += [s.end_levels[0] for s in segments[index + 1 :][:1] if s.width >= MIN_LANE_PX]
    is_bright = max(levels, default=0) > _GLARE_RATIO * segment.level
    return segment.fault is GapCause.SATURATED and is_bright and 0 < index < len(segments) - 1


def _is_inside_web(segment: Segment, previous: Layout) -> bool:
    """Return whether `segment` was a blind span like it, or had one lane's web on both sides."""
    center = (segment.left + segment.right) // 2
    return any(
        left <= center < right and cause == (segment.fault or GapCause.FLOOD)
        for left, right, cause in previous.blind_spans
    ) or any(
        lane.left + MIN_LANE_PX <= segment.left and segment.right <= lane.right - MIN_LANE_PX
        for lane in previous.lanes
        if lane.is_web
    )


def _is_plain(segments: list[Segment]) -> bool:
    """Return whether a margin is wide enough to inspect, and has no stripes such as a selvedge."""
    width_px = segments[-1].right - segments[0].left
    return width_px >= MIN_LANE_PX and sum(s.width < MIN_LANE_PX for s in segments) < 2


def _divide_sheet(segments: list[Segment], edge_margin_px: int, view_px: int) -> list[Lane]:
    """Return the lanes of adjacent `segments`. A selvedge within the edge margin is not one."""
    spans = _join_segments(segments)
    widest_px = max(right - left for left, right in spans)
    min_width_px = min(max(MIN_STRIP_PX, min(edge_margin_px, widest_px)), view_px)
    wide = [index for index, (left, right) in enumerate(spans) if right - left >= min_width_px]
    if not wide:
        return []
    lanes = [Lane(*span) for span in spans[wide[0] : wide[-1] + 1]]
    left, right = segments[0].left, segments[-1].right
    lanes[0] = lanes[0]._replace(left=left, selvedges_px=(lanes[0].left - left, 0))
    selvedges_px = lanes[-1].selvedges_px[0], right - lanes[-1].right
    lanes[-1] = lanes[-1]._replace(right=right, selvedges_px=selvedges_px)
    return lanes


def _join_segments(segments: list[Segment]) -> list[tuple[int, int]]:
    """Return the lanes of adjacent `segments`. A lane continues across a streak."""
    spans: list[tuple[int, int]] = []
    reach = -1  # the index of the last segment that is known to belong to the current lane
    for index, segment in enumerate(segments):
        is_interior_strip = segment.width < MIN_LANE_PX and any(
            later.width >= MIN_LANE_PX for later in segments[index + 1 :]
        )
        is_slope = segment.is_continuation and index > 0
        if (
            index <= reach
            or is_slope
            or (is_interior_strip and spans and spans[-1][1] - spans[-1][0] >= MIN_LANE_PX)
        ):
            spans[-1] = spans[-1][0], segment.right
        else:
            spans.append((segment.left, segment.right))
        for later in range(index + 1, len(segments)):
            if segments[later].left - segment.right >= WIDE_PX:
                break
            if _is_same_surface(segment, segments[later]):
                reach = max(reach, later)
    return spans


def _is_same_surface(left: Segment, right: Segment) -> bool:
    floor = 0.004 * left.level + 0.3
    grains = sorted([left.end_roughness[1][1] + floor, right.end_roughness[0][1] + floor])
    facing_levels = left.end_levels[1], right.end_levels[0]
    return grains[1] < _GRAIN_TOLERANCE * grains[0] and (
        abs(facing_levels[0] - facing_levels[1]) < 0.06 * max(facing_levels)
        or (left.right < right.left and is_same_level(left.level, right.level))
    )


def _explain_missing_web(segments: list[Segment], previous: Layout | None) -> GapCause:
    """A view that has suddenly turned into lit margin is a web break."""
    widest = max(segments, key=lambda segment: segment.width)
    is_break = (
        previous is not None
        and (previous.margin_level or 0) >= MIN_LEVEL
        and is_same_level(widest.level, previous.margin_level or 0)
        and abs(widest.level - previous.web_level) > 0.2 * widest.level
    )
    return widest.fault if widest.fault and not is_break else GapCause.FLOOD
