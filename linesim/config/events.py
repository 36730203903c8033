"""Timeline events: changes to the production process, and faults injected into the services.

A process event takes effect at the scan line that the web has reached at `at_s`.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from linesim.config.base import Section

Seconds = Annotated[float, Field(ge=0, le=1e9)]
Duration = Annotated[float, Field(gt=0, le=1e9)]
Level = Annotated[float, Field(ge=0, le=1)]
Formation = Annotated[float, Field(ge=0, le=0.12)]
Density = Annotated[float, Field(ge=0, le=500)]
Size = Annotated[float, Field(gt=0, le=1000)]
LineCount = Annotated[int, Field(ge=1, le=16_384)]
Position = Annotated[float, Field(ge=0, le=1e9)]
PlantId = Annotated[str, Field(max_length=60, pattern=r"^[^\x00-\x1f\x7f]*$")]


class _TimedEvent(Section):
    at_s: Seconds


class SectionEvent(_TimedEvent):
    """An event that affects a section across the view, in every camera that sees it."""

    event: str
    from_mm: Position | None = None
    """Start of the section, measured from the left end of the view. If unset, that end."""
    to_mm: Position | None = None
    """End of the section, measured from the left end of the view. If unset, the right end."""


class Speed(_TimedEvent):
    event: Literal["speed"]
    speed_m_s: float = Field(ge=0)
    over_s: Seconds = 0


class Reel(_TimedEvent):
    event: Literal["reel"]
    reel_id: PlantId | None = None
    """The plant's name for the new reel."""
    order_id: PlantId | None = None
    """The order from this reel on. If unset, it is unchanged. Empty text clears it."""
    recipe: PlantId | None = None
    """The recipe from this reel on. If unset, it is unchanged. Empty text clears it."""


class Grade(_TimedEvent):
    event: Literal["grade"]
    name: str | None = Field(default=None, min_length=1, max_length=60)
    level: Level | None = None
    formation: Formation | None = None
    over_s: Seconds = 1


class Storm(_TimedEvent):
    event: Literal["storm"]
    per_m2: Density
    for_s: Duration
    kinds: tuple[str, ...] = ()
    """Defect kinds to plant. If empty, the same kinds as on the rest of the web."""
    size_mm: tuple[Size, Size] | None = None
    """Minimum and maximum length. If unset, the size range of each kind."""


class Lamp(SectionEvent):
    event: Literal["lamp"]
    brightness: float = Field(ge=0, le=20)
    over_s: Seconds = 0


class Flicker(_TimedEvent):
    event: Literal["flicker"]
    for_s: Duration
    depth: float = Field(default=0.03, gt=0, le=0.5)
    frequency_hz: float = Field(default=100, gt=0, le=1e6)


class Dust(_TimedEvent):
    event: Literal["dust"]
    cd_mm: float = Field(ge=0)
    width_mm: float = Field(default=6, gt=0, le=1000)
    depth: float = Field(default=0.15, gt=0, le=1)
    for_s: Duration = 1e9


class Slip(_TimedEvent):
    event: Literal["slip"]
    share: float = Field(gt=0, le=0.5)
    for_s: Duration


class Break(_TimedEvent):
    event: Literal["break"]
    for_s: Duration


class Freeze(SectionEvent):
    event: Literal["freeze"]
    line_count: int = Field(default=1, ge=1, le=1024)
    """Number of scan lines before the event that the camera repeats."""
    for_s: Duration = 1e9


class Blackout(SectionEvent):
    event: Literal["blackout"]
    share: float = Field(default=1, gt=0, le=1)
    """Probability that a packet is lost and padded with 0."""
    line_count: LineCount = 16
    """Scan lines per packet."""
    for_s: Duration = 1e9


class Defocus(SectionEvent):
    event: Literal["defocus"]
    sigma_px: float = Field(gt=0, le=30)
    """Standard deviation of the Gaussian blur, in addition to `camera.blur_px`."""
    for_s: Duration = 1e9


class Haze(SectionEvent):
    event: Literal["haze"]
    share: float = Field(gt=0, le=1)
    """Fraction of the contrast that is lost. The level of clean web does not change."""
    over_s: Seconds = 0
    for_s: Duration = 1e9


class Shift(_TimedEvent):
    event: Literal["shift"]
    offset_mm: float | None = None
    """Distance of the web's center to the right of the view's. If unset, that of the last shift."""
    width_m: float | None = Field(default=None, gt=0)
    """Width of the web. If unset, that of the last shift."""
    over_s: Seconds = 0

    @model_validator(mode="after")
    def _require_target(self) -> Self:
        if self.offset_mm is None and self.width_m is None:
            raise ValueError(f"shift at {self.at_s:g} s has no effect; set offset_mm or width_m")
        return self


class Slit(SectionEvent):
    """The section is the slit's position when it opens. It then follows the web's shifts."""

    event: Literal["slit"]
    from_mm: Position
    to_mm: Position
    for_s: Duration = 1e9


class PlantDefect(_TimedEvent):
    event: Literal["plant"]
    kind: str
    size_mm: Size | None = None
    """Length of the defect. If unset, it is sampled from the size range of its kind."""
    cd_mm: float | None = Field(default=None, ge=0)
    """Distance of the defect's center from the left edge. If unset, it is random."""


class Kill(_TimedEvent):
    event: Literal["kill"]
    service: str


class Pause(_TimedEvent):
    event: Literal["pause"]
    service: str
    for_s: Duration


class Slow(_TimedEvent):
    event: Literal["slow"]
    service: str
    for_s: Duration
    factor: float = Field(default=4, gt=1, le=100)
    """Slowdown factor: the service runs for 1 / `factor` of the time."""


class StallArchive(_TimedEvent):
    event: Literal["stall_archive"]
    for_s: Duration


class DropFrames(_TimedEvent):
    event: Literal["drop_frames"]
    for_s: Duration


class RandomFaults(_TimedEvent):
    event: Literal["random_faults"]
    every_s: float = Field(ge=0.5, le=1e9)
    count: int = Field(default=10**9, ge=1)
    faults: tuple[Literal["kill", "pause", "slow", "stall_archive", "drop_frames"], ...] = Field(
        default=("kill", "pause"), min_length=1
    )
    services: tuple[str, ...] = ()
    """Services to inject faults into. If empty, all services."""
    longest_s: Duration = 2


WebEvent = Speed | Reel | Grade | Storm | Slip | Break | Shift | Slit | PlantDefect
ImagingEvent = Lamp | Flicker | Dust | Freeze | Blackout | Defocus | Haze
ProcessEvent = WebEvent | ImagingEvent
Fault = Kill | Pause | Slow | StallArchive | DropFrames
Event = Annotated[
    ProcessEvent | Fault | RandomFaults,
    Field(discriminator="event"),
]
