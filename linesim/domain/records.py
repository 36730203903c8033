"""The records that pass through the stages.

Rows are scan lines, which advance along the web (machine direction, MD). Columns run across the web
(cross direction, CD). A record that is copied for every frame or defect is a `Struct`, which copies
ten times faster than a dataclass.
"""

import sys
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace
from numpy.typing import NDArray

UNCLASSIFIED = "unclassified"
"""The class of a defect when there is no model, or when a stage failed on it."""
UNKNOWN = "unknown"
"""The class of a defect that is unlike all of the model's training examples."""

VISIBLE_SIGMA = 10
CROP_MARGIN_PX = 6
"""The margin of clean web on each side of the defect in a crop."""
MAX_CROP_PX = 2**20
MAX_SIDE_PX = 1_000_000
"""The longest side of an image file or a crop, which is libpng's limit."""

# The wire decoder looks these three up by value, and msgspec would expand an `NDArray` alias.
Pixels = np.ndarray[tuple[Any, ...], np.dtype[np.unsignedinteger[Any]]]
Mask = np.ndarray[tuple[Any, ...], np.dtype[np.bool_]]
Vector = np.ndarray[tuple[Any, ...], np.dtype[np.float32]]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[Any]
# These bounds are checked on the wire.
Count = Annotated[int, Meta(ge=0, lt=2**53)]
Count32 = Annotated[int, Meta(ge=0, lt=2**31)]
"""For values that the archive stores in a 32-bit column."""
Time = Annotated[float, Meta(ge=-1e10, le=1e10)]
"""Seconds on the line clock. The bound excludes a Unix time in milliseconds."""
Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
"""PostgreSQL cannot store NUL."""
Identifier = Annotated[Text, Meta(max_length=500)]
"""PostgreSQL cannot index longer text."""
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
MIN_BIT_DEPTH, MAX_BIT_DEPTH = 8, 16
BitDepth = Annotated[int, Meta(ge=MIN_BIT_DEPTH, le=MAX_BIT_DEPTH)]


def get_pixel_dtype(bit_depth: int) -> np.dtype[np.unsignedinteger[Any]]:
    return np.dtype(np.uint8 if bit_depth <= 8 else np.uint16)


_new_tuple = tuple.__new__  # twice as fast as `Box(...)`, and a defect needs dozens of boxes


class Box(NamedTuple):
    """A rectangle of pixels.

    >>> Box(0, 0, 4, 4).intersect(Box(2, 3, 5, 5))
    Box(x=2, y=3, width=2, height=1)
    """

    x: Count32
    y: Count
    width: Count32
    height: Count

    @classmethod
    def from_edges(cls, left: int, top: int, right: int, bottom: int) -> Self:
        """Return the box with exclusive `right` and `bottom`. A negative size is clamped to 0."""
        width, height = right - left, bottom - top
        return _new_tuple(cls, (left, top, width if width > 0 else 0, height if height > 0 else 0))

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def center_line(self) -> float:
        """The position along the web that determines the reel of a defect with this box."""
        return self.y + self.height / 2

    @property
    def area(self) -> int:
        return self.width * self.height

    def translate(self, x: int, y: int) -> Box:
        return _new_tuple(Box, (self.x + x, self.y + y, self.width, self.height))

    def transpose(self) -> Box:
        return Box(self.y, self.x, self.height, self.width)

    def expand(self, margin: int) -> Box:
        x, y, width, height = self
        return _new_tuple(Box, (x - margin, y - margin, width + 2 * margin, height + 2 * margin))

    def intersect(self, other: Box) -> Box:
        # Conditional expressions are faster than `min` and `max`.
        (x, y, width, height), (other_x, other_y, other_width, other_height) = self, other
        right, other_right = x + width, other_x + other_width
        bottom, other_bottom = y + height, other_y + other_height
        x, y = x if x > other_x else other_x, y if y > other_y else other_y
        width = (right if right < other_right else other_right) - x
        height = (bottom if bottom < other_bottom else other_bottom) - y
        return _new_tuple(Box, (x, y, width if width > 0 else 0, height if height > 0 else 0))

    def overlaps(self, other: Box) -> bool:
        """Return whether two boxes that are not empty share a pixel.

        >>> [Box(0, 0, 4, 4).overlaps(Box(x, 3, 2, 3)) for x in (-2, -1, 3, 4)]
        [False, True, True, False]
        """
        (x, y, width, height), (other_x, other_y, other_width, other_height) = self, other
        return -other_width < other_x - x < width and -other_height < other_y - y < height

    def contains(self, other: Box) -> bool:
        """Return whether `other` lies within this box.

        >>> [Box(0, 0, 4, 4).contains(Box(x, 1, 2, 3)) for x in (-1, 0, 2, 3)]
        [False, True, True, False]
        """
        (x, y, width, height), (other_x, other_y, other_width, other_height) = self, other
        return 0 <= other_x - x <= width - other_width and 0 <= other_y - y <= height - other_height

    def union(self, other: Box) -> Box:
        return Box.from_edges(
            min(self.x, other.x),
            min(self.y, other.y),
            max(self.right, other.right),
            max(self.bottom, other.bottom),
        )

    def to_slices(self, outer: Box) -> tuple[slice, slice]:
        """Return the row and column slices of this box in an array that covers `outer`."""
        top, left = self.y - outer.y, self.x - outer.x
        return slice(top, top + self.height), slice(left, left + self.width)


class GapCause(StrEnum):
    """The reason why a range of scan lines was not inspected."""

    CAMERA_LATE = "camera_late"  # the camera fell behind its schedule
    OVERLOAD = "overload"  # the detector did not receive the frames in time
    BACKLOG = "backlog"  # too many of the detector's batches were unacknowledged
    FLOOD = "flood"  # the web was missing, as in a break, or most of it was abnormal
    DARK = "dark"  # all or part of the web had too little light
    SATURATED = "saturated"  # all or part of the web was at full scale
    NO_SIGNAL = "no_signal"  # all or part of the scan line was padding: black, or one gray level
    FROZEN = "frozen"  # all or part of the scan line repeated an earlier one
    TOO_SHORT = "too_short"  # a strip of under four rows or columns, too small for any filter
    DROPPED = "dropped"  # by a fault on the timeline
    LOST = "lost"  # a process died before it reported the scan lines


class AlarmCause(StrEnum):
    """A condition of the image that needs an operator's attention, although it is inspected."""

    DEFOCUS = "defocus"  # the web's fine texture has faded more than its coarse texture
    LOW_CONTRAST = "low_contrast"  # the web's texture or brightness is a fraction of what it was
    FLICKER = "flicker"  # the illumination varies between scan lines, and is being corrected
    LEVEL_CHANGE = "level_change"  # part of the web changed its gray level, and was learned again

    @property
    def reduces_sensitivity(self) -> bool:
        """Whether defects that are normally detected may be missed."""
        return self in (AlarmCause.DEFOCUS, AlarmCause.LOW_CONTRAST)


class Exposure(Struct, frozen=True, kw_only=True):
    """The metadata of a frame."""

    first_line: Count
    bit_depth: BitDepth
    pixel_mm: Positive
    exposed_s: Time = 0.0
    """The scheduled completion time of the first scan line, on the line clock."""
    line_period_s: Finite = 0.0
    gap_cause: GapCause = GapCause.LOST
    """The cause of the gap before this frame, if there is one."""
    new_piece: bool = False
    """Whether this frame starts a new strip instead of continuing the previous frame."""
    stopped: bool = False
    """Whether the web is stationary after the last scan line."""
    cameras: Annotated[int, Meta(ge=1, le=64)] = 1
    """The number of cameras. A frame holds the same scan lines from all of them, side by side."""
    overlap_px: Count = 0
    image: Text | None = None
    image_line: Count = 0
    """The scan line at which `image`, the file being replayed, starts."""
    recipe: Text | None = None
    """The recipe of all scan lines of the frame. If None, the line's own settings apply."""
    delivered_s: Time | None = None
    """When the camera received the frame's buffer, if that is after the frame's last scan line."""

    def compute_line_time_s(self, line: int) -> float:
        """Return the scheduled completion time of the scan line with index `line`."""
        return self.exposed_s + (line - self.first_line) * self.line_period_s


@dataclass(frozen=True, slots=True)
class Frame:
    exposure: Exposure
    pixels: Pixels
    lifetime_frames: int = 1
    """`pixels` remains valid until this many later frames have been inspected."""

    def __post_init__(self) -> None:
        camera_px, remainder = divmod(self.pixels.shape[1], self.exposure.cameras)
        if remainder or (self.exposure.cameras > 1 and 2 * self.exposure.overlap_px > camera_px):
            raise ValueError(
                f"a frame width of {self.pixels.shape[1]} px is invalid for "
                f"cameras={self.exposure.cameras} and overlap_px={self.exposure.overlap_px}"
            )

    @property
    def view_px(self) -> int:
        """Columns across the web, with overlaps counted once."""
        return int(self.pixels.shape[1]) - (self.exposure.cameras - 1) * self.exposure.overlap_px

    @property
    def box(self) -> Box:
        return Box(0, self.exposure.first_line, self.pixels.shape[1], self.pixels.shape[0])

    @property
    def end_line(self) -> int:
        return self.exposure.first_line + len(self.pixels)

    @property
    def delivered_s(self) -> float:
        """The earliest time at which the frame could be sent."""
        end_s = self.exposure.compute_line_time_s(self.end_line - 1)
        return max(self.exposure.delivered_s or end_s, end_s)

    def slice_lines(self, first_line: int, end_line: int, **changes: Any) -> Frame:
        """Return a view of the scan lines in that range, with `changes` to its exposure."""
        exposure, top = self.exposure, self.exposure.first_line
        exposure = replace(
            exposure,
            first_line=first_line,
            exposed_s=exposure.compute_line_time_s(first_line),
            new_piece=exposure.new_piece and first_line == top,
            stopped=exposure.stopped and end_line >= self.end_line,
            **changes,
        )
        return Frame(exposure, self.pixels[first_line - top : end_line - top], self.lifetime_frames)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """The input of a descriptor: the crop of a defect, and its mask."""

    crop: Pixels
    mask: Mask
    bit_depth: BitDepth
    pixel_mm: Positive | None = None

    def __post_init__(self) -> None:
        if self.crop.shape != self.mask.shape or not self.crop.size:
            raise ValueError(f"a crop of {self.crop.shape} has a mask of {self.mask.shape}")
        if self.mask.dtype.kind != "b":  # kernels index by its bytes, unchecked
            object.__setattr__(self, "mask", self.mask != 0)


class Tag(Struct, frozen=True):
    label: Text = UNCLASSIFIED
    confidence: Finite | None = None
    model: Text | None = None


class Defect(Struct, frozen=True, kw_only=True):
    """A defect, or the latest part of a long one. Successive stages fill in its fields.

    Later parts keep the `id` and increment the `revision`. Their `box` and `area_px` cover all
    parts so far, while `sample` and `crop_box` cover only the new part.
    """

    id: Identifier
    revision: Count32 = 0
    box: Box
    area_px: Count
    web_left_px: Count
    truncated: bool = False
    """Whether it touches a gap or an end of its strip, so that part of it may be missing."""
    score: Finite | None = None
    """The detector's certainty: higher is more certain. The scale depends on the detector."""
    sample: Sample
    crop_box: Box
    """The region of the web that `sample` covers. An oversized crop is subsampled."""
    image: Text | None = None
    image_line: Count = 0
    exposed_s: Time = 0.0
    """The scheduled completion time of its last scan line."""
    speed_m_s: Finite = 0.0
    recipe: Text | None = None
    """The `Exposure.recipe` at the center of `box`, which selects the descriptor and the model."""
    vector: Vector | None = None
    descriptor: Text | None = None
    """The version of the descriptor settings that produced `vector`."""
    tag: Tag = Tag()
    tagged_s: Time | None = None
    error: Text | None = None


@dataclass(frozen=True, slots=True)
class LineRange:
    """The scan lines in [`first_line`, `end_line`): a gap if `gap_cause` is set, else inspected."""

    first_line: Count
    end_line: Count
    gap_cause: GapCause | None = None


def append_line_range(ranges: list[LineRange], line_range: LineRange) -> None:
    """Append `line_range` to `ranges`, or merge it into the last range if it continues that."""
    last = ranges[-1] if ranges else None
    if last and (last.end_line, last.gap_cause) == (line_range.first_line, line_range.gap_cause):
        ranges[-1] = LineRange(last.first_line, line_range.end_line, last.gap_cause)
    else:
        ranges.append(line_range)


@dataclass(frozen=True, slots=True)
class Alarm:
    """A condition that held in the scan lines [`first_line`, `end_line`).

    A lasting condition is reported as adjacent alarms. Alarms with different causes may overlap.
    """

    first_line: Count
    end_line: Count
    cause: AlarmCause


def append_alarm(alarms: list[Alarm], alarm: Alarm) -> None:
    """Append `alarm` to `alarms`, or merge it into the last one of its cause that it reaches."""
    for index in reversed(range(len(alarms))):
        if (last := alarms[index]).cause == alarm.cause:
            if last.first_line <= alarm.first_line <= last.end_line:
                end_line = max(last.end_line, alarm.end_line)
                alarms[index] = Alarm(last.first_line, end_line, alarm.cause)
                return
            break
    alarms.append(alarm)


class View(NamedTuple):
    """The width of the camera's view, and the columns of the web's edges in it."""

    width_px: Count32
    left_px: Count32
    right_px: Count32


class RunEnd(NamedTuple):
    line: Count
    duration_s: Annotated[float, Meta(ge=0, le=1e10)]


class EncoderReading(NamedTuple):
    """At `time_s`, the scan lines before `line` were complete."""

    time_s: Time
    line: Count


class EncoderReport(Struct, frozen=True):
    """The web's motion since the previous batch, if the camera follows an encoder."""

    readings: tuple[EncoderReading, ...]
    moving: bool
    reel_starts: tuple[tuple[Count, Count], ...] = ()
    """The number and the first scan line of reels that have started."""


class ScheduledReel(NamedTuple):
    """A reel that starts with the first scan line that is complete after `time_s`."""

    number: Count
    time_s: Time
    recipe: Text | None


class Batch(Struct, frozen=True, kw_only=True):
    """The unit of delivery from detector to archive, numbered per detector instance.

    The first batch has no run: its acknowledgement proves that all stages are running.
    """

    detector: Identifier
    number: Count
    run: Identifier | None = None
    defects: tuple[Defect, ...] = ()
    stretches: tuple[LineRange, ...] = ()
    alarms: tuple[Alarm, ...] = ()
    view: View | None = None
    classes: tuple[Text, ...] = ()
    """The classes that the classifier can predict."""
    started_s: Time | None = None
    """The scheduled time of the run's first scan line. Needed only with an external camera."""
    end: RunEnd | None = None
    """Set only in the last batch of a run."""
    encoder: EncoderReport | None = None


@dataclass(frozen=True, slots=True)
class PlantedDefect:
    """The ground truth of a simulated defect."""

    kind: str
    box: Box
    area_px: int
    contrast_sigma: float
    """Its mean absolute contrast, divided by the noise of clean web averaged over its area."""

    @property
    def visible(self) -> bool:
        return self.contrast_sigma >= VISIBLE_SIGMA


def measure_defect(box: Box, area_px: int, web_left_px: float, pixel_mm: float) -> dict[str, float]:
    """Return a defect's position and size on the web, keyed by the names in exported records."""
    return {
        "md_m": round((box.y + box.height / 2) * pixel_mm / 1000, 7),
        "cd_mm": round((box.x + box.width / 2 - web_left_px) * pixel_mm, 4),
        "length_mm": round(box.height * pixel_mm, 4),
        "width_mm": round(box.width * pixel_mm, 4),
        "area_mm2": round(area_px * pixel_mm**2, 6),
    }
