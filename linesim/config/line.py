"""Settings of the production line: its speed and rolls, and the simulated web and defects."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from linesim.config.base import Section
from linesim.config.events import Density, Formation, Level, PlantId


class LineSettings(Section):
    name: str = Field(default="line-1", pattern=r"^[\w.-]{1,60}$")
    """Identifies this line in MQTT topics and in a shared archive."""
    speed_m_s: float = Field(default=40.0, ge=0)
    """Speed of the web at the start of the run."""
    duration_s: float | None = Field(default=None, gt=0, le=1e9)
    """Duration of the run. If unset, it continues until the source ends or it is stopped."""
    width_m: float | None = Field(default=None, gt=0)
    """Width of the simulated web. If unset, the cameras' view minus a small margin."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Random seed of the simulated web and its defects."""
    commands: bool = True
    """Whether the camera accepts commands, such as the console's. Always off in a soak test."""
    reel_id: PlantId | None = None
    """The plant's name for the first reel."""
    order_id: PlantId | None = None
    """The order at the start of the run."""
    recipe: PlantId | None = None
    """The recipe at the start of the run. If unset, the line's own settings apply."""


class Roll(Section):
    name: str = Field(min_length=1, max_length=60)
    circumference_m: float = Field(ge=0.05, le=200)


class WebSettings(Section):
    material: Literal["paper", "steel"] = "paper"
    """Paper is imaged in transmitted light, steel in reflected light."""
    level: Level = 0.66
    """Brightness of clean web at full exposure, as a fraction of full scale."""
    formation: Formation = 0.025
    """Texture of clean web: the relative standard deviation of its brightness."""
    wander_mm: float = Field(default=8.0, ge=0, le=100)
    """Maximum lateral drift of the web, limited by the margin of the view."""


class DefectSettings(Section):
    per_m2: Density = 0.12
    """Mean number of defects planted per square meter."""
    max_size_mm: float = Field(default=400.0, gt=0)
    """Maximum length of these defects."""
    kinds: tuple[str, ...] = ()
    """Defect kinds to plant. If empty, all kinds of the material."""
    images: Path | None = None
    """Directory of labeled images with masks or boxes, to plant instead of the simulated kinds."""
    streaks_per_km: float = Field(default=0.0, ge=0, le=1000)
    """Mean number of streaks that start per kilometer."""
    streak_length_m: float = Field(default=400.0, gt=0, le=10_000)
    """Maximum length of a streak. The minimum is a tenth of it."""
    repeats_per_km: float = Field(default=0.0, ge=0, le=1000)
    """Mean number of repeating defects per kilometer. A roll prints each for 20 to 80 turns."""
