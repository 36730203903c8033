"""Plant connectors. Each is a process that reads from the archive, so it cannot slow the line."""

import pkgutil

from linesim.config.settings import Settings
from linesim.errors import require_extra
from linesim.runtime.loop import Service
from linesim.runtime.metrics import Metrics
from linesim.transport.sockets import SocketSet

# Imported on demand, because each needs an optional dependency.
_CONNECTOR_CLASSES = {
    "modbus": "linesim.connectors.modbus:ModbusConnector",
    "mqtt": "linesim.connectors.mqtt:MqttConnector",
    "opcua": "linesim.connectors.opcua:OpcUaConnector",
}


def build_connector(settings: Settings, sockets: SocketSet, metrics: Metrics) -> Service:
    """Return the connector that `sockets.service` names."""
    with require_extra(sockets.service):
        connector_class = pkgutil.resolve_name(_CONNECTOR_CLASSES[sockets.service])
    connector: Service = connector_class(settings, sockets, metrics)
    return connector
