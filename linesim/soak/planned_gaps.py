"""The gaps in the image that a process event on the timeline explains."""

from linesim.config.events import Lamp
from linesim.config.settings import Settings
from linesim.domain.causes import IMAGE_GAP_CAUSES
from linesim.domain.records import GapCause
from linesim.timeline.motion import select_events

_LIGHT_CAUSES = IMAGE_GAP_CAUSES - {GapCause.FROZEN}
_CAUSES_BY_EVENT = {
    "break": _LIGHT_CAUSES,  # the background is bright or dark, depending on the material
    "lamp": _LIGHT_CAUSES,  # while it changes
    "blackout": frozenset({GapCause.NO_SIGNAL, GapCause.DARK}),
    "freeze": frozenset({GapCause.FROZEN}),
}
_OFF_BRIGHTNESS = 0.1
_DIM_BRIGHTNESS = 0.5


class PlannedGaps:
    def __init__(self, settings: Settings) -> None:
        self._lamp_events = select_events(settings, Lamp)
        self._intervals = [
            (event.at_s, getattr(event, "for_s", None) or getattr(event, "over_s", 0), causes)
            for event in settings.timeline
            if (causes := _CAUSES_BY_EVENT.get(event.event))
        ]

    def list_causes(self, start_s: float, end_s: float) -> set[GapCause]:
        """Return the gap causes that the timeline explains between `start_s` and `end_s`."""
        causes = self._list_lamp_causes(end_s)
        for at_s, duration_s, event_causes in self._intervals:
            if at_s <= end_s and start_s < at_s + duration_s:
                causes |= event_causes
        return causes

    def _list_lamp_causes(self, time_s: float) -> set[GapCause]:
        """Return the causes that the brightness of any section of the lamp explains at `time_s`."""
        brightness_by_section: dict[tuple[float | None, ...], float] = {}
        for event in self._lamp_events:
            if event.at_s <= time_s:
                bounds = event.model_dump(include={"from_mm", "to_mm"}).values()
                if all(bound is None for bound in bounds):  # the whole lamp
                    brightness_by_section.clear()
                brightness_by_section[tuple(bounds)] = event.brightness
        causes = set[GapCause]()
        for brightness in brightness_by_section.values():
            if brightness < _OFF_BRIGHTNESS:
                causes |= {GapCause.FLOOD, GapCause.NO_SIGNAL}
            if brightness < _DIM_BRIGHTNESS:
                causes.add(GapCause.DARK)
            if brightness > 1:
                causes.add(GapCause.SATURATED)
        return causes
