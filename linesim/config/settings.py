"""The root `Settings` model, and the checks that involve several of its sections."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import Self

from pydantic import Field, model_validator

from linesim.config.base import Section
from linesim.config.camera import MAX_FRAME_PX, MAX_VIEW_PX, CameraSettings, SourceSettings
from linesim.config.connectors import MarkingRule, ModbusSettings, MqttSettings, OpcUaSettings
from linesim.config.events import (
    DropFrames,
    Dust,
    Event,
    Fault,
    Kill,
    Pause,
    PlantDefect,
    RandomFaults,
    Reel,
    SectionEvent,
    Shift,
    Slow,
    Speed,
)
from linesim.config.grading import DEFAULT_GRADES, ReelGrade
from linesim.config.inspection import ClassifierSettings, DescriptorSettings, DetectorSettings
from linesim.config.line import DefectSettings, LineSettings, Roll, WebSettings
from linesim.config.points import PointOverride, resolve_points
from linesim.config.pylon import PylonSettings
from linesim.config.recipes import Recipe, name_recipe_in_errors, override_section
from linesim.config.services import (
    ArchiveSettings,
    ConsoleSettings,
    MetricsSettings,
    SupervisorSettings,
)
from linesim.config.soak import SoakSettings
from linesim.config.stages import CONNECTORS, STAGES, get_stage
from linesim.config.transport import DEFAULT_HOST, TransportSettings

MAX_RECIPE_COUNT = 200
MIN_WEB_PX = 128
VIEW_MARGIN_PX = 48
"""Background columns on each side of a web of the default width."""

_MAX_DEFECT_PX = 2000


class Settings(Section):
    line: LineSettings = LineSettings()
    timeline: tuple[Event, ...] = ()
    rolls: tuple[Roll, ...] = ()
    reel_grades: tuple[ReelGrade, ...] = Field(default=DEFAULT_GRADES, min_length=1)
    marking: tuple[MarkingRule, ...] = (MarkingRule(),)
    recipes: tuple[Recipe, ...] = Field(default=(), max_length=MAX_RECIPE_COUNT)
    points: tuple[PointOverride, ...] = ()
    camera: CameraSettings = CameraSettings()
    web: WebSettings = WebSettings()
    defects: DefectSettings = DefectSettings()
    source: SourceSettings = SourceSettings()
    detector: DetectorSettings = DetectorSettings()
    descriptor: DescriptorSettings = DescriptorSettings()
    classifier: ClassifierSettings = ClassifierSettings()
    transport: TransportSettings = TransportSettings()
    archive: ArchiveSettings = ArchiveSettings()
    metrics: MetricsSettings = MetricsSettings()
    console: ConsoleSettings = ConsoleSettings()
    mqtt: MqttSettings = MqttSettings()
    opcua: OpcUaSettings = OpcUaSettings()
    modbus: ModbusSettings = ModbusSettings()
    supervisor: SupervisorSettings = SupervisorSettings()
    soak: SoakSettings = SoakSettings()

    @property
    def simulated(self) -> bool:
        return self.source.path is None and not self.has_encoder

    @property
    def has_encoder(self) -> bool:
        """Whether the web's motion is measured by a real camera, instead of being scheduled."""
        return self.has_external_camera or self.source.kind == "pylon"

    @property
    def has_external_camera(self) -> bool:
        return "camera" in self.transport.outside

    @property
    def max_defect_px(self) -> float:
        """Maximum length of a simulated defect other than a streak."""
        return min(self.defects.max_size_mm / self.camera.pixel_mm, self.web_px / 2, _MAX_DEFECT_PX)

    @property
    def web_px(self) -> float:
        """Width of the simulated web before any shift."""
        if self.line.width_m is None:
            return self.camera.view_px - 2 * VIEW_MARGIN_PX
        return self.line.width_m * 1000 / self.camera.pixel_mm

    @property
    def m2_per_line(self) -> float:
        """Area of one scan line of the simulated web."""
        return self.web_px * self.camera.pixel_mm**2 / 1e6

    @property
    def services(self) -> tuple[str, ...]:
        """The five stages, followed by their additional workers."""
        return (*STAGES, *self.list_workers("descriptor")[1:], *self.list_workers("classifier")[1:])

    @property
    def auxiliary_services(self) -> tuple[str, ...]:
        """The enabled console and connectors, which inspection does not depend on."""
        return ("console", *self.connectors) if self.console.enabled else self.connectors

    @property
    def connectors(self) -> tuple[str, ...]:
        return tuple(
            itertools.compress(CONNECTORS, (self.mqtt.url, self.opcua.enabled, self.modbus.enabled))
        )

    @property
    def internal_services(self) -> tuple[str, ...]:
        """The services that linesim runs itself, as opposed to those in `transport.outside`."""
        return tuple(
            name for name in self.services if get_stage(name) not in self.transport.outside
        )

    @property
    def recipe_names(self) -> tuple[str, ...]:
        return tuple(recipe.name for recipe in self.recipes)

    @property
    def supervised_services(self) -> tuple[str, ...]:
        """The services that `run` starts: the internal ones, and those in `transport.programs`."""
        return tuple(
            name
            for name in self.services
            if name in self.internal_services or self.transport.get_program(name)
        )

    def apply_recipe(self, name: str | None) -> Self:
        """Return the settings that are in effect under the recipe `name`, or under none.

        >>> settings = Settings(recipes=[{"name": "kraft", "detector": {"min_area_px": 9}}])
        >>> settings.apply_recipe("kraft").detector.min_area_px
        9
        """
        if name is None:
            return self
        recipe = self.recipes[self.recipe_names.index(name)]
        return self.model_copy(
            update={
                "detector": override_section(self.detector, recipe.detector),
                "classifier": override_section(self.classifier, recipe.classifier),
                "marking": self.marking if recipe.marking is None else recipe.marking,
                "reel_grades": recipe.reel_grades or self.reel_grades,
            }
        )

    def map_recipes[T](self, function: Callable[[Self], T]) -> dict[str | None, T]:
        """Call `function` with the line's own settings and with each recipe's.

        Return the results by recipe name, with None for the line. An `InputError` names its recipe.
        """
        results: dict[str | None, T] = {None: function(self)}
        for name in self.recipe_names:
            with name_recipe_in_errors(name):
                results[name] = function(self.apply_recipe(name))
        return results

    def format_topic(self, name: str) -> str:
        """Return the MQTT topic `mqtt.topics.<name>` for this line."""
        return str(getattr(self.mqtt.topics, name)).replace("{line}", self.line.name)

    def list_workers(self, stage: str) -> tuple[str, ...]:
        """Return the service names of `stage`, such as `classifier` and `classifier-2`."""
        counts = {"descriptor": self.descriptor.workers, "classifier": self.classifier.workers}
        return (stage, *(f"{stage}-{number + 1}" for number in range(1, counts.get(stage, 1))))

    def count_required_cameras(self, width_m: float) -> int:
        """Return the number of cameras needed to cover a web of `width_m`."""
        camera = self.camera
        remaining_px = width_m * 1000 / camera.pixel_mm - camera.width_px
        return 1 + max(math.ceil(remaining_px / max(camera.width_px - camera.overlap_px, 1)), 0)

    def list_shift_targets(self) -> list[tuple[Shift, float, float]]:
        """Return each shift in time order, with the web's offset and width in pixels after it."""
        shifts = [event for event in self.timeline if isinstance(event, Shift)]
        offset_px, width_px, targets = 0.0, self.web_px, []
        for shift in sorted(shifts, key=lambda shift: shift.at_s):
            if shift.offset_mm is not None:
                offset_px = shift.offset_mm / self.camera.pixel_mm
            if shift.width_m is not None:
                width_px = shift.width_m * 1000 / self.camera.pixel_mm
            targets.append((shift, offset_px, width_px))
        return targets

    @model_validator(mode="after")
    def _validate_camera_limits(self) -> Self:
        camera = self.camera
        speeds_m_s = [event.speed_m_s for event in self.timeline if isinstance(event, Speed)]
        max_speed_m_s = max([self.line.speed_m_s, *speeds_m_s])
        if max_speed_m_s > (limit_m_s := camera.lines_to_m(camera.max_line_rate_hz)):
            raise ValueError(
                f"a speed of {max_speed_m_s:g} m/s is past the camera's limit of "
                f"{limit_m_s:g} m/s; lower line.speed_m_s, "
                "or raise camera.max_line_rate_hz or camera.pixel_mm"
            )
        if camera.frame_px > MAX_VIEW_PX:
            raise ValueError(
                f"a view of {camera.frame_px} px exceeds the limit of {MAX_VIEW_PX}; "
                "lower camera.count or camera.width_px"
            )
        if camera.frame_px * camera.frame_lines > MAX_FRAME_PX:
            raise ValueError(
                f"a frame of {camera.frame_lines} lines exceeds the limit of {MAX_FRAME_PX} px; "
                "lower camera.frame_lines"
            )
        if camera.count > 1 and 2 * camera.overlap_px > camera.width_px:
            raise ValueError(
                "camera.overlap_px must be at most half of camera.width_px "
                f"({camera.width_px}), got {camera.overlap_px}"
            )
        if not MIN_WEB_PX <= self.web_px <= camera.view_px:
            raise ValueError(
                f"line.width_m = {self.line.width_m:g} must be between {MIN_WEB_PX} px and the "
                f"view of {camera.lines_to_m(camera.view_px):g} m; "
                "change it, or use --width, which adds cameras as needed"
            )
        return self

    @model_validator(mode="after")
    def _validate_real_camera(self) -> Self:
        source = self.source
        if source.kind != "pylon" and source.pylon != PylonSettings():
            raise ValueError('source.pylon has no effect; set source.kind = "pylon", or remove it')
        if source.kind == "pylon" and (self.has_external_camera or self.camera.count > 1):
            raise ValueError(
                'source.kind = "pylon" reads one camera; '
                "set camera.count to 1, and remove camera from transport.outside"
            )
        if not self.has_encoder:
            return self
        if source.path:
            raise ValueError(f"a real camera cannot replay source.path = {source.path}; remove one")
        for event in self.timeline:
            if isinstance(event, RandomFaults) and "drop_frames" in event.faults:
                raise ValueError("a real camera cannot drop_frames; remove it from random_faults")
            if isinstance(event, DropFrames) or not isinstance(event, Reel | Fault | RandomFaults):
                raise ValueError(
                    f"a {event.event} event cannot be applied to a real camera, "
                    "which follows the web's encoder; remove it"
                )
        return self

    @model_validator(mode="after")
    def _validate_simulation(self) -> Self:
        max_web_px = max([self.web_px, *(width_px for *_, width_px in self.list_shift_targets())])
        for event in self.timeline:
            if not (self.simulated or isinstance(event, Speed | Reel | Fault | RandomFaults)):
                raise ValueError(
                    f"a {event.event} event cannot be applied to image files; remove it"
                )
            cd_mm = isinstance(event, Dust | PlantDefect) and event.cd_mm
            if cd_mm and cd_mm > max_web_px * self.camera.pixel_mm:
                raise ValueError(f"{event.event} at cd_mm = {cd_mm:g} is off the web; lower it")
        if self.defects.repeats_per_km and not self.rolls:
            raise ValueError("defects.repeats_per_km needs a roll; list [[rolls]], or set it to 0")
        return self

    @model_validator(mode="after")
    def _validate_recipes(self) -> Self:
        names = self.recipe_names
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"recipes has the name {duplicates[0]!r} twice; rename one")
        reel_events = [event for event in self.timeline if isinstance(event, Reel)]
        for name in (self.line.recipe, *(event.recipe for event in reel_events)):
            if name and name not in names:
                remedy = f"expected one of {', '.join(names)}" if names else "add it to [[recipes]]"
                raise ValueError(f"unknown recipe {name!r}; {remedy}")
        return self

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        camera = self.camera
        view_mm = camera.view_px * camera.pixel_mm
        for event in self.timeline:
            if not isinstance(event, SectionEvent):
                continue
            if not (columns := camera.locate_section(event)) or columns.stop > camera.view_px:
                to_mm = view_mm if event.to_mm is None else event.to_mm
                raise ValueError(
                    f"{event.event} at {event.at_s:g} s has from_mm = {event.from_mm or 0:g} and "
                    f"to_mm = {to_mm:g}; set them in ascending order, at least one pixel apart "
                    f"and within the view of {view_mm:g} mm"
                )
        return self

    @model_validator(mode="after")
    def _validate_shifts(self) -> Self:
        camera = self.camera
        for shift, offset_px, width_px in self.list_shift_targets():
            if width_px < MIN_WEB_PX:
                raise ValueError(
                    f"shift at {shift.at_s:g} s has width_m = {shift.width_m:g}; "
                    f"raise it to at least {camera.lines_to_m(MIN_WEB_PX):g} ({MIN_WEB_PX} px)"
                )
            if round(width_px + 2 * abs(offset_px), 6) > camera.view_px:
                raise ValueError(
                    f"shift at {shift.at_s:g} s moves the web out of the view of "
                    f"{camera.lines_to_m(camera.view_px):g} m, with offset_mm = "
                    f"{offset_px * camera.pixel_mm:g} and width_m = "
                    f"{camera.lines_to_m(width_px):g}; reduce one of them"
                )
        return self

    @model_validator(mode="after")
    def _validate_fault_targets(self) -> Self:
        targets = {
            event.service for event in self.timeline if isinstance(event, Kill | Pause | Slow)
        }
        targets.update(
            *(event.services for event in self.timeline if isinstance(event, RandomFaults))
        )
        if invalid := sorted(targets - set(self.supervised_services)):
            raise ValueError(
                f"the timeline has a fault for the {invalid[0]}, which the line does not start; "
                "give its command line in transport.programs"
                if invalid[0] in self.services
                else f"the timeline names an unknown service {invalid[0]}; "
                f"expected one of {', '.join(self.supervised_services)}"
            )
        return self

    @model_validator(mode="after")
    def _validate_addresses(self) -> Self:
        resolve_points(self.points)  # raises if two points collide
        if unknown := sorted(set(self.transport.hosts) - {*self.services, DEFAULT_HOST}):
            raise ValueError(
                f"transport.hosts names {unknown[0]}, which is not a service; remove it"
            )
        if len({self.transport.get_host(name).is_loopback for name in self.services}) > 1:
            raise ValueError(
                "other hosts cannot reach loopback; set a `default` in transport.hosts"
            )
        return self
