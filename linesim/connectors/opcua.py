"""The OPC UA server: tags with units and quality, events, and line commands."""

import asyncio
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from asyncua import Node, Server, ua
from asyncua.server.event_generator import EventGenerator

from linesim.archive.export import Record
from linesim.config.points import INPUTS, RESULTS, TAGS, resolve_points
from linesim.config.settings import Settings
from linesim.connectors import opcua_nodes
from linesim.connectors.base import Connector, EventLoopThread
from linesim.connectors.opcua_access import create_server
from linesim.connectors.opcua_commands import InputWriteService, add_methods
from linesim.connectors.plc_inputs import PlcInputs, check_input_points
from linesim.connectors.records import FeedEvent, count_defect_and_gap_events
from linesim.connectors.tags import Quality, TagValues
from linesim.errors import InputError
from linesim.runtime.metrics import Metrics
from linesim.timeline.reels import IDENTIFIER_FIELDS
from linesim.transport.sockets import SocketSet

_COMMON_FIELDS: dict[str, type] = {
    **dict.fromkeys(("cursor", "id", "run", *IDENTIFIER_FIELDS), str),
    **dict.fromkeys(("revision", "reel"), int),
    "simulated": bool,
}
_INTERVAL_FIELDS = _COMMON_FIELDS | dict.fromkeys(("from_m", "to_m", "length_m"), float)
_EVENT_FIELDS: dict[str, dict[str, type]] = {
    "defect": {
        **_COMMON_FIELDS,
        "number": int,
        "class": str,
        **dict.fromkeys(
            ("confidence", "md_m", "cd_mm", "length_mm", "width_mm", "area_mm2", "score"), float
        ),
    },
    "gap": _INTERVAL_FIELDS | {"number": int, "cause": str},
    "alarm": _INTERVAL_FIELDS | {"cause": str, "active": bool, "reduces_sensitivity": bool},
    "reel": {
        **_INTERVAL_FIELDS,
        "finished": bool,
        **dict.fromkeys(("grade", "ungraded_reason"), str),
        **dict.fromkeys(("defects", "grade_number"), int),
        **dict.fromkeys(("width_m", "gaps_m", "inspected_share", "per_1000_m2"), float),
    },
}
_NUMBERED_KINDS = ("defect", "gap")  # the Server object emits these, and the line's the others
_EVENT_SEVERITIES = {"defect": 300, "gap": 700, "alarm": 600, "reel": 100}
_STATUS_CODES = {
    Quality.GOOD: ua.StatusCodes.Good,
    Quality.STALE: ua.StatusCodes.UncertainLastUsableValue,
    Quality.MISSING: ua.StatusCodes.BadWaitingForInitialData,
}
_SHUTDOWN_DELAY_S = 1.0  # for subscribers to fetch the last events


class OpcUaConnector(Connector):
    def __init__(self, settings: Settings, sockets: SocketSet, metrics: Metrics) -> None:
        self._points = resolve_points(settings.points)
        self._node_ids = opcua_nodes.parse_node_ids(self._points)
        if settings.opcua.writable:
            check_input_points(self._node_ids, "node_id")
        super().__init__(settings, sockets, metrics)
        self._inputs = PlcInputs(self.command_executor)
        self._published: dict[str, tuple[Any, Quality]] = {}
        self._event_counts: dict[str, int] = {}  # by run ID
        self._event_generators: dict[str, EventGenerator] = {}
        self._loop = EventLoopThread("asyncua")
        self._loop.run_coroutine(self._start_server())

    def get_capacity(self) -> int:
        """Also initialize the event count of each new run, so that numbering survives a restart."""
        for run_id in (*self.feed.cursors, self.line_client.run_id):
            if run_id and run_id not in self._event_counts:
                with self.archive.read() as connection:
                    self._event_counts[run_id] = count_defect_and_gap_events(
                        connection, run_id, self.feed.get_event_number(run_id)
                    )
        return super().get_capacity()

    def deliver_events(self, events: Sequence[FeedEvent]) -> None:
        if events:
            self._loop.run_coroutine(self._trigger_events(events))
            self.delivered_counter.inc(len(events))

    def publish_tags(self, values: TagValues) -> None:
        self._loop.run_coroutine(self._write_tags(values))

    def close(self) -> None:
        self._loop.run_coroutine(asyncio.sleep(_SHUTDOWN_DELAY_S))
        self._loop.run_coroutine(self._server.stop())
        super().close()

    async def _start_server(self) -> None:
        settings, name = self.settings.opcua, self.settings.line.name
        self._server: Server = await create_server(settings)
        await self._server.register_namespace(settings.namespace)
        line_node = await self._server.nodes.objects.add_object_with_id(
            opcua_nodes.create_internal_node_id(name), opcua_nodes.qualify_name(name)
        )
        await self._add_tags(line_node)
        await add_methods(self._server, line_node, self._node_ids, self.command_executor)
        for kind, fields in _EVENT_FIELDS.items():
            emitter = self._server.nodes.server if kind in _NUMBERED_KINDS else line_node
            generator = await opcua_nodes.add_event_type(self._server, kind, fields, emitter)
            generator.event.SourceNode, generator.event.SourceName = line_node.nodeid, name
            generator.event.Severity = _EVENT_SEVERITIES[kind]
            self._event_generators[kind] = generator
        try:
            await self._server.start()
        except OSError as error:
            raise InputError(
                f"cannot serve OPC UA on {settings.host} port {settings.port}; change opcua.port"
            ) from error

    async def _add_tags(self, line_node: Node) -> None:
        is_writable, camera = self.settings.opcua.writable, self.settings.camera
        for name in (*TAGS, *INPUTS, *RESULTS):
            if node_id := self._node_ids.get(name):
                tag = await opcua_nodes.add_tag(
                    line_node, node_id, name, self._points[name], camera
                )
                if is_writable and name in INPUTS:
                    await tag.set_writable()
        if is_writable:
            self._server.iserver.attribute_service = InputWriteService(
                self._server, self._node_ids, self._inputs, self._write_input_tags
            )
        await self._write_tags({name: point.value_type() for name, point in TAGS.items()})
        await self._write_input_tags()

    async def _write_input_tags(self) -> None:
        await self._write_tags({name: self._inputs.values[name] for name in INPUTS | RESULTS})

    async def _write_tags(self, values: TagValues) -> None:
        now = datetime.now(UTC)
        for name, value in values.items():
            quality, value_type = self.tag_reader.get_quality(name), self._points[name].value_type
            if name in self._node_ids and self._published.get(name) != (value, quality):
                self._published[name] = value, quality
                data = ua.DataValue(
                    ua.Variant(value_type(value), opcua_nodes.VARIANT_TYPES[value_type]),
                    ua.StatusCode(_STATUS_CODES[quality]),
                    SourceTimestamp=now,
                )
                await self._server.write_attribute_value(self._node_ids[name], data)

    async def _trigger_events(self, events: Sequence[FeedEvent]) -> None:
        for event in events:
            self._event_counts[event.run.id] += event.kind in _NUMBERED_KINDS
            record = {
                **event.record,
                "number": self._event_counts[event.run.id],
                "cursor": f"{event.run.id}:{event.number}",
            }
            generator = self._event_generators[event.kind]
            for field, value_type in _EVENT_FIELDS[event.kind].items():
                absent_value = math.nan if value_type is float else value_type()
                value = record.get(field)
                setattr(
                    generator.event, field, absent_value if value is None else value_type(value)
                )
            message = _describe_event(event.kind, record)
            time = datetime.fromisoformat(record["time"]) if "time" in record else None
            await generator.trigger(
                time, f"{message} (simulated)" if record["simulated"] else message
            )


def _describe_event(kind: str, record: Record) -> str:
    if kind == "defect":
        return f"{record['class']} at {record['md_m']:.2f} m"
    if kind == "gap":
        return f"{record['length_m']:g} m not inspected: {record['description']}"
    if kind == "alarm":
        return f"alarm {'started' if record['active'] else 'ended'}: {record['description']}"
    state = f"finished, grade {record['grade'] or 'unknown'}" if record["finished"] else "started"
    return f"reel {record['reel_id'] or record['reel']} {state}"
