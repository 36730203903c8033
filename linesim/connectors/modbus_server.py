"""A Modbus TCP server that serves only listed clients, and only the register functions."""

from collections.abc import Callable, Coroutine
from ipaddress import ip_address
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.pdu import ModbusPdu, PDUexception
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from linesim.config.connectors import ModbusSettings
from linesim.errors import InputError

READ_FUNCTION_CODES = (3, 4)
_FUNCTION_CODES = (*READ_FUNCTION_CODES, 6, 16)
_EXCEPTION_BIT = 0x80
_ANY_UNIT_ID = 0
_IDLE_TIMEOUT_S = 600.0


async def start_server(
    settings: ModbusSettings,
    initial_registers: list[int],
    action: Callable[..., Coroutine[None, None, ExcCodes | None]],
) -> ModbusTcpServer:
    """pymodbus calls `action` before each access to the registers."""
    memory = SimData(0, values=initial_registers, datatype=DataType.REGISTERS)
    server = _AllowlistServer(SimDevice(_ANY_UNIT_ID, [memory], action=action), settings)
    if not await server.listen():
        raise InputError(
            f"cannot serve Modbus on {settings.host} port {settings.port}; change modbus.port"
        )
    return server


class _AllowlistServer(ModbusTcpServer):
    """Accepts only the clients in `modbus.clients`, or only loopback clients if that is empty."""

    def __init__(self, device: SimDevice, settings: ModbusSettings) -> None:
        super().__init__(
            device, address=(str(settings.host), settings.port), max_silence=_IDLE_TIMEOUT_S
        )
        self._allowed_networks = settings.clients

    def callback_new_connection(self) -> ServerRequestHandler:
        return _AllowlistHandler(self, None, None, None)

    def is_allowed(self, host: str) -> bool:
        address, networks = ip_address(host), self._allowed_networks
        return any(address in network for network in networks) if networks else address.is_loopback


class _AllowlistHandler(ServerRequestHandler):
    server: _AllowlistServer

    def callback_connected(self) -> None:
        peer = self.transport.get_extra_info("peername")
        if peer and self.server.is_allowed(peer[0]):
            super().callback_connected()
        else:
            self.close()

    async def handle_request(self, pdu: ModbusPdu, addr: tuple[Any, ...] | None = None) -> None:
        """pymodbus would answer the file, FIFO, diagnostic and identity functions with dummies."""
        function_code = pdu.function_code & ~_EXCEPTION_BIT  # set if the request is malformed
        if function_code in _FUNCTION_CODES:
            await super().handle_request(pdu, addr)
        else:
            response = PDUexception(pdu.dev_id, function_code, ExcCodes.ILLEGAL_FUNCTION)
            response.transaction_id = pdu.transaction_id
            self.server_send(response, addr)
