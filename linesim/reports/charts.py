"""Chart geometry.

`templates/chart.html` renders a chart as SVG, so the reports need no JavaScript.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from linesim.util.number_formats import format_number

type Point = tuple[float, float | None]


@dataclass(frozen=True, slots=True)
class Axis:
    title: str
    minimum: float
    maximum: float
    ticks: Mapping[float, str]
    """Labels by value."""
    is_logarithmic: bool = False

    @classmethod
    def create_linear(cls, title: str, maximum: float, end_on_tick: bool = True) -> Axis:
        """Return an axis from 0 with round ticks. `end_on_tick` rounds `maximum` up to a tick.

        >>> list(Axis.create_linear("ms", 43).ticks.values())
        ['0', '10', '20', '30', '40', '50']
        """
        span = maximum if maximum > 0 else 1
        power = 10 ** math.floor(math.log10(span / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
        last_index = (math.ceil if end_on_tick else math.floor)(span / step)
        ticks = {step * index: format_number(step * index) for index in range(last_index + 1)}
        return cls(title, 0, max(ticks) if end_on_tick else span, ticks)

    @classmethod
    def create_logarithmic(cls, title: str, values: Iterable[float]) -> Axis:
        """Return an axis of whole decades that includes `values`, starting at 0.1 or above."""
        exponents = [math.log10(max(value, 0.1)) for value in values] or [0]
        low = math.floor(min(exponents))
        high = max(math.ceil(max(exponents)), low + 1)
        ticks = {10.0**exponent: format_number(10.0**exponent) for exponent in range(low, high + 1)}
        return cls(title, 10.0**low, 10.0**high, ticks, is_logarithmic=True)

    def normalize_value(self, value: float) -> float:
        """Return the position of `value` on the axis, clipped to the range from 0 to 1."""
        transform = math.log if self.is_logarithmic else float
        clipped = min(max(value, self.minimum), self.maximum)
        low, high, position = map(transform, (self.minimum, self.maximum, clipped))
        return (position - low) / (high - low)


@dataclass(frozen=True, slots=True)
class Chart:
    x_axis: Axis
    y_axis: Axis
    series: Mapping[str, list[Point]] = field(default_factory=dict)
    bands: list[tuple[float, float, str]] = field(default_factory=list)
    """Shaded ranges of x: start, end, and a label that is also the CSS class."""
    limit: float | None = None
    """The y value of a horizontal threshold line."""
    width: int = 480
    height: int = 190
    is_y_inverted: bool = False

    def to_svg_x(self, x: float) -> float:
        return round(self.width * self.x_axis.normalize_value(x), 1)

    def to_svg_y(self, y: float) -> float:
        position = self.y_axis.normalize_value(y)
        return round(self.height * (position if self.is_y_inverted else 1 - position), 1)

    def to_svg_path(self, points: list[Point]) -> str:
        """Return path data with a break wherever y is `None`. An isolated point becomes a dot."""
        segments = (
            "L".join(f"{self.to_svg_x(x)} {self.to_svg_y(y)}" for x, y in group if y is not None)
            for _, group in itertools.groupby(points, key=lambda point: point[1] is None)
        )
        return "".join(f"M{segment}h0" for segment in segments if segment)
