"""The gauges of the web's speed and position, which are computed on each scrape."""

from collections.abc import Callable

from linesim.config.camera import CameraSettings
from linesim.runtime.metrics import Metrics


def register_web_gauges(
    metrics: Metrics,
    camera: CameraSettings,
    count_lines: Callable[[], int],
    get_line_rate_hz: Callable[[], float],
) -> None:
    metrics.create_gauge("speed_meters_per_second", "Speed of the web")().set_function(
        lambda: camera.lines_to_m(get_line_rate_hz())
    )
    metrics.create_gauge("position_meters", "Web produced in this run")().set_function(
        lambda: camera.lines_to_m(count_lines())
    )
