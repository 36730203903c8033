"""The data points that a line exposes to the plant, as OPC UA nodes and Modbus registers."""

import builtins
import re
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from pydantic import Field

from linesim.config.base import Section

RegisterType = Literal["int16", "uint16", "int32", "uint32", "float32", "float64"]
STRUCT_CODES = dict(zip(get_args(RegisterType), "hHiIfd", strict=True))
TEXT_REGISTER_COUNT = 30
_REGISTER_LIMIT = 2**16


class Point(NamedTuple):
    value_type: builtins.type
    unit: str
    description: str
    address: int | None = None
    """Zero-based address of the first Modbus register. None if it has none."""
    type: RegisterType | Literal["text"] = "uint16"
    scale: float = 1
    """Factor by which the value is multiplied before it is stored in the register."""
    word_order: Literal["big", "little"] = "big"
    node_id: str | None = None
    wraps: bool = False
    """Whether a value outside the integer range wraps around. Otherwise it saturates."""

    @property
    def qualified_node_id(self) -> str | None:
        """The node id in OPC UA's string notation, including the namespace."""
        if self.node_id is None or re.match(r"ns=\d+;[isgb]=", self.node_id):
            return self.node_id
        has_type = re.fullmatch(r"i=[1-9]\d{0,8}|s=.+", self.node_id)
        return f"ns=2;{'' if has_type else 's='}{self.node_id}"

    @property
    def registers(self) -> range:
        if self.address is None:
            return range(0)
        if self.type == "text":
            return range(self.address, self.address + TEXT_REGISTER_COUNT)
        return range(self.address, self.address + struct.calcsize(STRUCT_CODES[self.type]) // 2)


def _define_counter(
    description: str, address: int, register_type: RegisterType = "uint32"
) -> Point:
    return Point(int, "", description, address, register_type, wraps=True)


def _define_position(description: str, address: int) -> Point:
    return Point(float, "m", description, address, "uint32", 1000, wraps=True)


def _define_text(description: str, address: int) -> Point:
    return Point(str, "", description, address, "text")


_REEL_TAGS = {
    "reel_id": _define_text("The plant's id of this reel", 1000),
    "order_id": _define_text("Order of this reel", 1030),
    "recipe": _define_text("Recipe of this reel", 1060),
    "last_reel": _define_counter("Number of the last finished reel; 0 if none", 1100),
    "last_reel_length_m": _define_position("Length of the last reel", 1102),
    "last_reel_gaps_m": _define_position("Web not inspected on the last reel", 1104),
    "last_reel_defects": _define_counter("Defects on the last reel", 1106),
    "last_reel_grade_number": Point(
        int, "", "Number of the last reel's grade, from 1; 255 if rejected, 0 if ungraded", 1108
    ),
    "last_reel_id": _define_text("The plant's id of the last reel", 1110),
    "last_reel_order_id": _define_text("Order of the last reel", 1140),
    "last_reel_recipe": _define_text("Recipe of the last reel", 1170),
    "last_reel_grade": _define_text("Grade of the last reel", 1200),
    "last_defect_reel_id": Point(str, "", "The plant's id of the last defect's reel"),
    "last_defect_order_id": Point(str, "", "Order of the last defect"),
    "last_defect_recipe": Point(str, "", "Recipe of the last defect"),
}
TAGS = {
    "heartbeat": _define_counter("Increments every second", 0, "uint16"),
    "running": Point(bool, "", "The web is moving", 1),
    "alarm": Point(bool, "", "A service is down, or web is not being fully inspected", 2),
    "simulated": Point(bool, "", "The web is simulated", 3),
    "speed_m_s": Point(float, "m/s", "Speed of the web", 4, "float32"),
    "position_m": _define_position("Web produced in this run", 6),
    "reel": _define_counter("Number of the reel in this run", 8),
    "reel_position_m": _define_position("Web on this reel", 10),
    "web_width_mm": Point(float, "mm", "Measured width of the web", 12, "float32"),
    "defects": _define_counter("Defects in this run", 14),
    "reel_defects": _define_counter("Defects on this reel", 16),
    "gaps_m": _define_position("Web not inspected in this run", 18),
    "last_defect_md_m": _define_position("Position of the last defect along the web", 20),
    "last_defect_cd_mm": Point(
        float, "mm", "Position of the last defect from the left edge", 22, "float32"
    ),
    "last_defect_size_mm": Point(float, "mm", "Longer side of the last defect", 24, "float32"),
    "grade_number": _define_counter(
        "Starts at 1, and increments at every grade change", 26, "uint16"
    ),
    "gap_flags": Point(int, "", "One bit for each cause of web not being inspected", 27),
    "alarm_flags": Point(int, "", "One bit for each active alarm", 28),
    "active_causes": Point(str, "", "The active gap and alarm causes, separated by commas"),
    "grade": Point(str, "", "Name of the grade"),
    "run": Point(str, "", "Id of the run"),
    "alarm_text": Point(str, "", "Cause of the alarm"),
    "last_defect_id": Point(str, "", "Id of the last defect"),
    "last_defect_class": Point(str, "", "Class of the last defect"),
    **_REEL_TAGS,
}
INPUTS = {
    "speed_setpoint_m_s": Point(
        float, "m/s", "Write a new value to set the speed", 1300, "float32"
    ),
    "next_reel_id": _define_text("Write the id for the next reel change", 1400),
    "next_order_id": _define_text("Write the order for the next reel change", 1430),
    "next_recipe": _define_text("Write the recipe for the next reel change", 1460),
    "reel_trigger": Point(int, "", "Write a new value other than 0 to change the reel", 1490),
}
"""The points that a PLC writes. The trigger is last, so that ascending writes end with it."""
RESULTS = {
    "speed_result": Point(int, "", "Outcome of the last speed setpoint", 1500),
    "reel_result": Point(int, "", "Outcome of the last reel trigger", 1501),
    "reel_trigger_ack": Point(int, "", "The trigger value that reel_result belongs to", 1502),
    "command_error": _define_text("Why the last setpoint or trigger had no effect", 1510),
}
FLAG_BITS = {
    "gap_flags": (
        *("overload", "camera_late", "backlog", "flood", "dark", "saturated", "no_signal"),
        *("frozen", "too_short", "dropped", "lost"),
    ),
    "alarm_flags": ("defocus", "low_contrast", "flicker", "level_change"),
}
"""The cause of each bit of a tag, from bit 0. PLC programs depend on the order, so only append."""
MARKER = {
    "mark_number": _define_counter(
        "Number of the first queued command, from 1 to 65535; 0 if none", 100, "uint16"
    ),
    "marks_waiting": Point(int, "", "Commands in the queue", 101),
    "mark_rule": Point(int, "", "Number of the matching marking rule, from 1", 102),
    "mark_ack": Point(int, "", "Write the command's number here to acknowledge it", 103),
    "mark_md_m": _define_position("Start of the defect along the web", 104),
    "mark_cd_mm": Point(float, "mm", "Center of the defect from the left edge", 106, "float32"),
    "mark_length_mm": Point(float, "mm", "Length of the defect", 108, "float32"),
    "mark_to_go_m": Point(float, "m", "Distance from the defect to the marker", 110, "float32"),
    "marks_in_time": _define_counter("Commands that were in time", 112),
    "marks_missed": _define_counter("Commands that were not in time", 114),
}
METHODS = ("start", "stop", "set_speed", "change_reel", "set_grade")
_OPTIONAL_NAMES = frozenset({*FLAG_BITS, *_REEL_TAGS, *INPUTS, *RESULTS})
"""The points that give up their default registers or node id if an override uses them."""


class PointOverride(Section):
    """A plant-specific node id or register layout for one point. Unset fields keep the default."""

    name: str
    node_id: str | None = Field(default=None, min_length=1, max_length=200)
    """A string identifier in the server's namespace, `i=` and a number, or a whole node id."""
    address: int | None = Field(default=None, ge=0, le=65_532)
    type: RegisterType | None = None
    scale: float | None = Field(default=None, gt=0, le=1e9)
    word_order: Literal["big", "little"] | None = None


def resolve_points(overrides: Sequence[PointOverride]) -> dict[str, Point]:
    """Return all points with `overrides` applied. Raises `ValueError` if two of them collide."""
    points = {
        **{name: point._replace(node_id=name) for name, point in (TAGS | INPUTS | RESULTS).items()},
        **MARKER,
        **{name: Point(object, "", "A method", node_id=name) for name in METHODS},
    }
    for override in overrides:
        if (point := points.get(override.name)) is None:
            raise ValueError(
                f"there is no point {override.name}; `linesim config --points` lists them"
            )
        changes = override.model_dump(exclude={"name"}, exclude_none=True)
        if point.node_id is None and override.node_id:
            raise ValueError(f"point {override.name} is for Modbus only; remove its node_id")
        if point.address is None and changes.keys() - {"node_id"}:
            raise ValueError(f"point {override.name} has no register; set only its node_id")
        if point.type == "text" and changes.keys() & {"type", "scale"}:
            raise ValueError(f"point {override.name} is text; remove its type and scale")
        points[override.name] = point = point._replace(**changes)
        if point.registers.stop > _REGISTER_LIMIT:
            raise ValueError(f"point {override.name} ends past register 65535; lower its address")
    overridden = {override.name: points[override.name] for override in overrides}
    used_registers = {address for point in overridden.values() for address in point.registers}
    used_node_ids = {point.qualified_node_id for point in overridden.values()}
    for name in _OPTIONAL_NAMES - overridden.keys():
        if not used_registers.isdisjoint(points[name].registers):
            points[name] = points[name]._replace(address=None)
        if points[name].qualified_node_id in used_node_ids:
            points[name] = points[name]._replace(node_id=None)
    for name in ("mark_number", "mark_ack", "reel_trigger", "reel_trigger_ack"):
        if points[name].type not in ("uint16", "int32", "uint32") or points[name].scale != 1:
            raise ValueError(
                f"point {name} must represent 65535 exactly; remove its type and scale"
            )
    owners: dict[int | str, list[str]] = {}  # by register address or node id
    for name, point in points.items():
        for location in (*point.registers, *filter(None, [point.node_id])):
            owners.setdefault(location, []).append(name)
    for location, names in owners.items():
        if len(names) > 1:
            raise ValueError(f"points {' and '.join(names)} are both at {location}; move one")
    return points
