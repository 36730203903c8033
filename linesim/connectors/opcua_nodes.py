"""Builds the nodes of the OPC UA address space."""

from collections.abc import Mapping

from asyncua import Node, Server, ua
from asyncua.server.event_generator import EventGenerator

from linesim.config.camera import CameraSettings
from linesim.config.points import Point
from linesim.errors import InputError

VARIANT_TYPES = {
    bool: ua.VariantType.Boolean,
    int: ua.VariantType.Int64,
    float: ua.VariantType.Double,
    str: ua.VariantType.String,
}
_NAMESPACE_INDEX = 2
_UNIT_CODES = {"m": "MTR", "mm": "MMT", "m/s": "MTS"}  # from UNECE Recommendation 20
_MAX_POSITION_M = 1e9


def create_internal_node_id(name: str) -> ua.NodeId:
    """Return the ID of a node that the `points` settings cannot rename."""
    return ua.NodeId(f"linesim/{name}", _NAMESPACE_INDEX)


def qualify_name(name: str) -> ua.QualifiedName:
    return ua.QualifiedName(name, _NAMESPACE_INDEX)


def parse_node_ids(points: Mapping[str, Point]) -> dict[str, ua.NodeId]:
    """Return the node ID of each of `points` that has one, by name."""
    names: dict[ua.NodeId, str] = {}
    for name, point in points.items():
        if point.qualified_node_id is None:
            continue
        try:
            node_id = ua.NodeId.from_string(point.qualified_node_id)
        except ua.UaError:
            node_id = ua.NodeId()
        if node_id.NamespaceIndex != _NAMESPACE_INDEX:
            raise InputError(
                f"point {name} has node_id = {point.node_id!r}, which is not in namespace 2; "
                "write it as NAME, ns=2;s=NAME or ns=2;i=NUMBER"
            )
        if names.setdefault(node_id, name) != name:
            raise InputError(
                f"points {names[node_id]} and {name} are both at {node_id.to_string()}; move one"
            )
    return {name: node_id for node_id, name in names.items()}


async def add_tag(
    line_node: Node, node_id: ua.NodeId, name: str, point: Point, camera: CameraSettings
) -> Node:
    """Add a read-only variable. With a unit, it is an `AnalogItemType`."""
    variant_type = VARIANT_TYPES[point.value_type]
    item = ua.AddNodesItem(
        ParentNodeId=line_node.nodeid,
        ReferenceTypeId=ua.NodeIds.HasComponent,
        RequestedNewNodeId=node_id,
        BrowseName=qualify_name(name),
        NodeClass=ua.NodeClass.Variable,
        TypeDefinition=ua.NodeIds.AnalogItemType if point.unit else ua.NodeIds.BaseDataVariableType,
        NodeAttributes=ua.VariableAttributes(
            DisplayName=ua.LocalizedText(name),
            Description=ua.LocalizedText(point.description),
            Value=ua.Variant(point.value_type(), variant_type),
            DataType=ua.NodeId(variant_type.value),
            ValueRank=ua.ValueRank.Scalar,
            AccessLevel=ua.AccessLevel.CurrentRead.mask,
            UserAccessLevel=ua.AccessLevel.CurrentRead.mask,
        ),
    )
    (result,) = await line_node.session.add_nodes([item])
    result.StatusCode.check()
    tag = Node(line_node.session, node_id)
    if point.unit:
        await _add_analog_properties(tag, name, point.unit, camera)
    return tag


async def add_event_type(
    server: Server, kind: str, fields: Mapping[str, type], emitter: Node
) -> EventGenerator:
    type_name = f"{kind.title()}EventType"
    event_type = await server.nodes.base_event_type.add_object_type_with_id(
        create_internal_node_id(type_name), qualify_name(type_name)
    )
    for field, value_type in fields.items():  # an untyped field would be sent empty
        await event_type.add_property_with_id(
            create_internal_node_id(f"{type_name}.{field}"),
            qualify_name(field),
            ua.Variant(value_type(), VARIANT_TYPES[value_type]),
        )
    return await server.get_event_generator(event_type.nodeid, emitter.nodeid)


def create_argument(name: str, value_type: type) -> ua.Argument:
    return ua.Argument(
        Name=name,
        DataType=ua.NodeId(VARIANT_TYPES[value_type].value),
        ValueRank=ua.ValueRank.Scalar,
    )


async def _add_analog_properties(tag: Node, name: str, unit: str, camera: CameraSettings) -> None:
    maximum = {
        "m": _MAX_POSITION_M,
        "mm": camera.view_px * camera.pixel_mm,
        "m/s": camera.lines_to_m(camera.max_line_rate_hz),
    }[unit]
    information = ua.EUInformation(
        NamespaceUri="http://www.opcfoundation.org/UA/units/un/cefact",
        UnitId=int.from_bytes(_UNIT_CODES[unit].encode()),
        DisplayName=ua.LocalizedText(unit),
    )
    for suffix, browse_name, value in (
        ("unit", "EngineeringUnits", information),
        ("range", "EURange", ua.Range(0.0, maximum)),
    ):
        await tag.add_property_with_id(
            create_internal_node_id(f"{name}.{suffix}"),
            ua.QualifiedName(browse_name, 0),
            ua.Variant(value, ua.VariantType.ExtensionObject),
        )
