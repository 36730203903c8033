"""Settings of the cameras, and of the source of their frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from linesim.config.base import MAX_THREAD_COUNT, Section
from linesim.config.events import SectionEvent
from linesim.config.pylon import PylonSettings

MAX_VIEW_PX = 262_144
MAX_FRAME_PX = 2**28

Channel = Literal["auto", "luminance", "red", "green", "blue"]


class CameraSettings(Section):
    count: int = Field(default=1, ge=1, le=64)
    """Number of cameras side by side across the web."""
    width_px: int = Field(default=8192, ge=256, le=MAX_VIEW_PX)
    """Pixels per scan line of one camera."""
    overlap_px: int = Field(default=64, ge=0, le=2048, multiple_of=8)
    """Columns that two adjacent cameras have in common."""
    pixel_mm: float = Field(default=0.5, ge=0.001, le=10)
    """Size of a pixel on the web, in both directions."""
    frame_lines: int = Field(default=256, ge=1, le=16_384)
    """Scan lines per full frame. Affects latency and overhead, but not pixels or defects."""
    frame_wait_ms: float = Field(default=20.0, ge=1, le=50)
    """A partial frame is sent when its first scan line has waited this long."""
    bit_depth: Literal[8, 10, 12] = 8
    """Bits per simulated pixel."""
    max_line_rate_hz: float = Field(default=200_000.0, gt=0, le=1e7)
    """Maximum scan lines per second, which limits the web speed."""
    exposure_us: float = Field(default=10.0, gt=0)
    """Exposure time per scan line. A shorter line period limits it, which darkens the image."""
    blur_px: float = Field(default=0.6, ge=0.1, le=3)
    """Standard deviation of the lens blur."""
    full_well_e: float = Field(default=20_000.0, ge=1000)
    """Electrons at full scale. A lower value increases the relative shot noise."""
    read_noise_e: float = Field(default=25.0, ge=0, le=100)
    """Temporal dark noise, in electrons."""
    black_level: float = Field(default=0.01, ge=0, le=0.1)
    """Pixel value without light, as a fraction of full scale."""
    offset_pattern_e: float = Field(default=15.0, ge=0, le=200)
    """Dark fixed-pattern noise: the standard deviation of the column offsets, in electrons."""
    dead_share: float = Field(default=0.0002, ge=0, le=0.01)
    """Fraction of sensor pixels that do not respond to light."""
    gain_pattern: float = Field(default=0.005, ge=0, le=0.05)
    """Fixed-pattern noise: the relative standard deviation of the column gains."""
    vignetting: float = Field(default=0.12, ge=0, le=0.5)
    """Fraction of the light that is lost at the ends of a camera's scan line."""
    threads: int | None = Field(default=None, ge=1, le=MAX_THREAD_COUNT)
    """Maximum threads that simulate a frame. If unset, it follows the allowed cores."""

    @property
    def view_px(self) -> int:
        """Columns covered by all cameras, with overlaps counted once."""
        return self.frame_px - (self.count - 1) * self.overlap_px

    @property
    def frame_px(self) -> int:
        """Columns in a frame, with overlaps counted twice."""
        return self.count * self.width_px

    def lines_to_m(self, line_count: float) -> float:
        """Return the length of web that `line_count` scan lines cover."""
        return line_count * self.pixel_mm / 1000

    def counts_to_m(self, line_counts: Mapping[str, int]) -> dict[str, float]:
        """Return the length of each of `line_counts`, rounded to a micrometer."""
        return {str(key): round(self.lines_to_m(count), 6) for key, count in line_counts.items()}

    def locate_section(self, event: SectionEvent) -> range:
        """Return the columns of the view that `event` affects."""
        stop = self.view_px if event.to_mm is None else round(event.to_mm / self.pixel_mm)
        return range(round((event.from_mm or 0) / self.pixel_mm), stop)


class SourceSettings(Section):
    kind: Literal["pylon"] | None = None
    """`pylon` reads a Basler camera. If unset, the source is `path` or else the simulator."""
    path: Path | None = None
    """Image file or directory to replay instead of the simulator."""
    loop: bool = False
    """Whether to restart from the first image after the last."""
    continuous: bool = False
    """Whether the images form one continuous web instead of separate strips."""
    travel: Literal["vertical", "horizontal"] = "vertical"
    """Direction of travel in the images. Scan lines are rows if vertical, and else columns."""
    channel: Channel = "auto"
    """Gray level of color images. `auto` is luminance, darkened where only the color differs."""
    bit_depth: int | None = Field(default=None, ge=9, le=16)
    """Significant bits in 16-bit files. If unset, inferred from the brightest pixel of all."""
    pylon: PylonSettings = PylonSettings()

    @property
    def is_transposed(self) -> bool:
        """Whether the files' axes are swapped relative to the web's."""
        return self.travel == "horizontal"
