"""The listening sockets of a line's processes, for their metrics and the console."""

import os
import secrets
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address

from linesim.config.secrets import CONSOLE_TOKEN, get_secret_path, read_secret
from linesim.config.services import ConsoleSettings
from linesim.config.settings import Settings
from linesim.config.stages import CONNECTORS
from linesim.errors import InputError

_METRICS_BASE_PORTS = range(9410, 9910, 10)
_CONSOLE_PORTS = (*range(9400, 9410), 0)
_MIN_TOKEN_LENGTH = 16


def open_listeners(settings: Settings, *names: str) -> dict[str, socket.socket]:
    """Return a listening socket for each of the processes in `names`."""
    listeners = {"console": open_console_listener(settings.console)} if "console" in names else {}
    port_order = (*settings.services, *CONNECTORS)
    offsets = {name: port_order.index(name) for name in names if name in port_order}
    base_ports = [settings.metrics.port] if settings.metrics.port else _METRICS_BASE_PORTS
    try:
        return _bind_port_block(settings.metrics.host, base_ports, offsets, "metrics") | listeners
    except InputError:
        for listener in listeners.values():
            listener.close()
        raise


def open_console_listener(settings: ConsoleSettings) -> socket.socket:
    if not (load_console_token() or settings.host.is_loopback):
        raise InputError(
            f"a console on {settings.host} is reachable from other machines; "
            f"set {CONSOLE_TOKEN} to a long secret, or leave console.host on loopback"
        )
    ports = [settings.port] if settings.port else _CONSOLE_PORTS
    return _bind_port_block(settings.host, ports, {"console": 0}, "console")["console"]


def load_console_token() -> str | None:
    """Return the console's token. Generate one if its file is configured but does not exist."""
    if (path := get_secret_path(CONSOLE_TOKEN)) and not path.exists():
        path.touch(0o600)
        path.write_text(secrets.token_urlsafe(24) + "\n")
    token = read_secret(CONSOLE_TOKEN)
    if token and (len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable())):
        raise InputError(
            f"{CONSOLE_TOKEN} is too weak; use at least {_MIN_TOKEN_LENGTH} ASCII characters"
        )
    return token


def format_url(listener: socket.socket, path: str = "") -> str:
    """Return the URL at which this machine reaches `listener`."""
    host, port, *_ = listener.getsockname()
    if ip_address(host).is_unspecified:
        host = "::1" if ":" in host else "127.0.0.1"
    return f"http://{f'[{host}]' if ':' in host else host}:{port}{path}"


def _bind_port_block(
    host: IPv4Address | IPv6Address,
    base_ports: Sequence[int],
    offsets: dict[str, int],
    section: str,
) -> dict[str, socket.socket]:
    """Listen at `offsets` from the first of `base_ports` at which all those ports are free.

    `section` is the settings section that the error message names.
    """
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    for base_port in base_ports:
        listeners: dict[str, socket.socket] = {}
        try:
            for name, offset in offsets.items():
                listeners[name] = socket.create_server(
                    (str(host), port := base_port + offset), family=family
                )
            return listeners
        except (OSError, OverflowError) as error:
            for listener in listeners.values():
                listener.close()
            reason = os.strerror(error.errno or 0) if isinstance(error, OSError) else str(error)
    raise InputError(
        f"cannot listen on {host} port {port}: {reason}; change {section}.port or {section}.host"
    )
