"""The Modbus TCP server, whose registers are the tags, the marker's queue and a PLC's inputs."""

import contextlib
import logging
import time
from collections.abc import Iterable, Sequence

from pymodbus.constants import ExcCodes

from linesim.archive import connectors, runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Connection
from linesim.config.points import INPUTS, RESULTS, resolve_points
from linesim.config.settings import Settings
from linesim.connectors.base import Connector, EventLoopThread
from linesim.connectors.commands import Outcome
from linesim.connectors.marker import MarkerQueue
from linesim.connectors.modbus_server import READ_FUNCTION_CODES, start_server
from linesim.connectors.plc_inputs import PlcInputs, check_input_points
from linesim.connectors.records import FeedEvent
from linesim.connectors.registers import from_registers, to_registers
from linesim.connectors.tags import TagValues
from linesim.domain.records import UNCLASSIFIED, UNKNOWN
from linesim.runtime.metrics import METER_BUCKETS, Metrics
from linesim.transport.sockets import SocketSet
from linesim.util.timing import read_clock
from linesim.util.writing import replace_unprintable

log = logging.getLogger(__name__)

_PLC_TIMEOUT_S = 5.0  # without a request, after which the PLC is reported as down
_SHUTDOWN_DELAY_S = 2.0  # for a PLC to read the last reel's totals
_EXCEPTION_CODES = {
    Outcome.REFUSED: ExcCodes.ILLEGAL_VALUE,
    Outcome.FAILED: ExcCodes.DEVICE_BUSY,
    Outcome.UNKNOWN: ExcCodes.DEVICE_FAILURE,
}


class ModbusConnector(Connector):
    delivers_reel_ends = False

    def __init__(self, settings: Settings, sockets: SocketSet, metrics: Metrics) -> None:
        self._points = {
            name: point
            for name, point in resolve_points(settings.points).items()
            if point.registers
        }
        if settings.modbus.writable:
            check_input_points(self._points, "address")
        super().__init__(settings, sockets, metrics)
        self._inputs = PlcInputs(self.command_executor)
        self._writable_names = {"mark_ack", *(INPUTS if settings.modbus.writable else ())}
        self._marker = MarkerQueue(settings.modbus.marker_m, settings.marking, read_clock)
        self._tag_values: TagValues = {}
        self._start_s = read_clock()
        self._last_request_s = -_PLC_TIMEOUT_S
        self._initialized_run_id = ""
        self._mark_counter = metrics.create_counter("marks", "Commands to the marker", "outcome")
        self._margin_histogram = metrics.create_histogram(
            "mark_distance_meters",
            "Absolute distance between a defect and the marker when its command arrived",
            METER_BUCKETS,
            "by",
            "outcome",
        )
        for outcome in ("in_time", "missed"):
            self._mark_counter(outcome)
        self._loop = EventLoopThread("pymodbus")
        self._server = self._loop.run_coroutine(
            start_server(settings.modbus, self._create_registers(), self._handle_request)
        )

    def deliver_events(self, events: Sequence[FeedEvent]) -> None:
        if (run_id := self.line_client.run_id) and run_id in self.feed.cursors:
            with contextlib.suppress(*UNAVAILABLE_ERRORS), self.archive.read() as connection:
                self._marker.current_run = self.feed.load_run(connection, run_id)
                if run_id != self._initialized_run_id and (
                    classes := runs.read_run_classes(connection, run_id)
                ):
                    self._initialize_run(connection, run_id, classes)
        for event in events:
            self._marker.handle_event(event)
        self.delivered_counter.inc(len(events))
        self._record_outcomes()

    def publish_tags(self, values: TagValues) -> None:
        self._tag_values = values
        self.peer_up_gauge("plc").set(self._is_plc_up())

    def get_pending_events(self) -> Iterable[FeedEvent]:
        return self._marker.get_pending_events()

    def close(self) -> None:
        if self._is_plc_up():
            time.sleep(_SHUTDOWN_DELAY_S)
        self._loop.run_coroutine(self._server.shutdown())
        with contextlib.suppress(*UNAVAILABLE_ERRORS), self.archive.read() as connection:
            # If the run continues, the restarted connector queues its pending commands again.
            self._record_outcomes(
                run_ended=runs.has_ended(connection, self.line_client.run_id or "")
            )
        super().close()

    def _is_plc_up(self) -> bool:
        return read_clock() < self._last_request_s + _PLC_TIMEOUT_S

    def _initialize_run(self, connection: Connection, run_id: str, classes: list[str]) -> None:
        """Restore whether a PLC acknowledges commands, and check the rules against `classes`."""
        self._initialized_run_id = run_id
        if connectors.has_plc(connection, run_id):
            self._marker.first_ack_s = min(self._marker.first_ack_s, self._start_s)
        rule_classes = {name for rule in self.settings.marking for name in rule.classes}
        for name in rule_classes - {*classes, UNKNOWN, UNCLASSIFIED}:
            log.warning(
                "a marking rule names %s, which is not a class of the classifier",
                replace_unprintable(name),
            )

    def _record_outcomes(self, run_ended: bool = False) -> None:
        for mark in list(self._marker.pop_outcomes(run_ended)):
            self.unsaved_marks.append(mark)
            self._mark_counter("missed" if mark.missed else "in_time").inc()
            for source, margin_m in (("line", mark.margin_m), ("plc", mark.plc_margin_m)):
                if margin_m is not None:
                    self._margin_histogram(source, "in_time" if margin_m > 0 else "late").observe(
                        abs(margin_m)
                    )

    def _create_registers(self) -> list[int]:
        """Return the server's memory, with the inputs that were written before a restart."""
        registers = [0] * max(point.registers.stop for point in self._points.values())
        for name in self._writable_names & INPUTS.keys():
            self._store_value(registers, name, self._inputs.values[name])
        return registers

    async def _handle_request(
        self,
        function_code: int,
        _start_address: int,
        address: int,
        count: int,
        registers: list[int],
        written_words: list[int] | None,
    ) -> ExcCodes | None:
        self._last_request_s = read_clock()
        requested = range(address, address + count)
        names = {
            name
            for name, point in self._points.items()
            if point.registers.start < requested.stop and requested.start < point.registers.stop
        }
        if written_words:
            if not self._can_write(names, requested):
                return ExcCodes.ILLEGAL_ADDRESS
            registers[requested.start : requested.stop] = written_words
            return await self._apply_write(registers, names)
        if function_code in READ_FUNCTION_CODES:
            self._refresh_registers(registers, names - self._writable_names)
        return None

    def _refresh_registers(self, registers: list[int], names: set[str]) -> None:
        """Called for every read, so that one response never mixes two commands or two reels."""
        input_values = self._inputs.values
        values = self._tag_values | {name: input_values[name] for name in RESULTS}
        values |= self._marker.get_point_values()
        if values.get("running"):
            values["position_m"] = self._marker.get_position_m()
        for name in names:
            self._store_value(registers, name, values.get(name, self._points[name].value_type()))

    def _store_value(self, registers: list[int], name: str, value: object) -> None:
        point = self._points[name]
        registers[point.registers.start : point.registers.stop] = to_registers(point, value)

    def _can_write(self, names: set[str], requested: range) -> bool:
        """A number must be written whole, because half of a new value is a wrong value."""
        points = [self._points[name] for name in names]
        return (
            names <= self._writable_names
            and {*requested} <= {address for point in points for address in point.registers}
            and all(point.type == "text" or {*point.registers} <= {*requested} for point in points)
        )

    async def _apply_write(self, registers: list[int], names: set[str]) -> ExcCodes | None:
        values = {
            name: from_registers(point, registers[point.registers.start : point.registers.stop])
            for name, point in self._points.items()
            if name in names
        }
        if "mark_ack" in values:
            self._marker.acknowledge_command(values.pop("mark_ack"))
        outcomes = await self._inputs.write_values(values) if values else {}
        return next(filter(None, map(_EXCEPTION_CODES.get, outcomes.values())), None)
