"""The address of each channel, and the sockets of one service.

Sending never blocks: a message that cannot be sent is dropped. That is safe because every channel
has its own acknowledgements and retransmits after a timeout.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from socket import SocketType, socketpair
from typing import NamedTuple

import zmq

from linesim.config.settings import Settings
from linesim.config.stages import STAGES, get_stage
from linesim.errors import FatalError, InputError
from linesim.transport import wire
from linesim.transport.wire import InvalidFieldError, MalformedError, Message

Socket = zmq.Socket[bytes]

MAX_BATCH_BYTES = 64 * 2**20
MAX_QUEUED_MESSAGES = 256  # larger than every send window, so that the windows limit memory
_IPC_RECONNECT_MS = 20
_TCP_RECONNECT_MS = 100
_HEARTBEAT_INTERVAL_MS = 1000
_HEARTBEAT_TIMEOUT_MS = 3000
_KEEPALIVE_IDLE_S = 30
_MAX_WAKEUP_BYTES = 4096
# Plain integers, because the enum arithmetic in `send_multipart` costs more than the send itself.
_NOBLOCK = int(zmq.NOBLOCK)
_NOBLOCK_SNDMORE = int(zmq.NOBLOCK | zmq.SNDMORE)


class Endpoint(NamedTuple):
    address: str
    owner: str | None = None
    """The service that binds a TCP endpoint. None for a Unix socket."""


class Network:
    """Maps one line's channel names to Unix sockets in the runtime directory, or to TCP ports."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        self.directory = directory
        self.settings = settings.transport
        # The order is part of the protocol: a channel's index is its offset from `transport.port`.
        self._owners = {
            "frames": "camera",
            **{stage: stage for stage in STAGES[1:]},
            "commands": "archive" if settings.has_encoder else "camera",
            **{f"{stage}-news": stage for stage in STAGES},
        }
        for worker in settings.services[len(STAGES) :]:
            self._owners |= {worker: worker, f"{worker}-news": worker}

    def resolve_endpoint(self, channel: str) -> Endpoint:
        if not (self.settings.uses_tcp and (owner := self._owners.get(channel))):
            return Endpoint(f"ipc://{self.directory / channel}.sock")
        host, port = self._get_tcp_address(channel)
        return Endpoint(f"tcp://{f'[{host}]' if ':' in host else host}:{port}", owner)

    def get_input_address(self, service: str) -> tuple[str, int]:
        """Return the host and the TCP port that every implementation of `service` binds."""
        return self._get_tcp_address("frames" if service == "camera" else service)

    def _get_tcp_address(self, channel: str) -> tuple[str, int]:
        host = self.settings.get_host(self._owners[channel])
        return str(host), self.settings.port + list(self._owners).index(channel)


class SocketSet(contextlib.AbstractContextManager["SocketSet"]):
    """The ZeroMQ context and sockets of one thread of `service`."""

    def __init__(
        self, network: Network, service: str, on_malformed: Callable[[MalformedError], None]
    ) -> None:
        self.directory, self.service = network.directory, service
        self._network, self._on_malformed = network, on_malformed
        self._keyring = None
        if network.settings.keys and network.settings.uses_tcp:
            from linesim.transport.keys import Keyring  # deferred, because it imports asyncio

            self._keyring = Keyring(network.settings.keys, service)
        self._context = zmq.Context()
        self._poller = zmq.Poller()
        self._sockets: list[Socket] = []
        self._wakeup_sockets: tuple[SocketType, ...] = ()
        self._socket_files: dict[Path, tuple[Socket, Endpoint]] = {}

    def __exit__(self, *_: object) -> None:
        if self._keyring:
            self._keyring.close()
        for socket in self._wakeup_sockets:
            socket.close()
        self._context.destroy()

    def clone_for_thread(self) -> SocketSet:
        """Return an empty set for the same service. ZeroMQ sockets are not thread-safe."""
        return SocketSet(self._network, self.service, self._on_malformed)

    def reject_message(self, error: MalformedError, sender: str) -> None:
        """Drop a message on the channel from the stage `sender`, or fail if that stage wrote it.

        Built-in services always write a valid `protocol` and `type`, so a message without them is
        from an unrelated client, which must not be able to stop the line by mistake.
        """
        if isinstance(error, InvalidFieldError) and sender not in self._network.settings.outside:
            raise FatalError(f"the {sender} sent the {self.service} an {error}") from error
        self._on_malformed(error)

    def restore_socket_files(self) -> None:
        """Rebind every Unix socket whose file was deleted, so that new peers can connect."""
        for path, (socket, endpoint) in self._socket_files.items():
            if not path.exists() and path.parent.exists():
                self._bind_socket(socket, endpoint)

    def wait_for_message(self, timeout_s: float) -> None:
        """Block until any socket is readable, or for `timeout_s`."""
        readable = dict(self._poller.poll(math.ceil(max(timeout_s, 0) * 1000)))
        if self._wakeup_sockets and (receiver := self._wakeup_sockets[0]).fileno() in readable:
            receiver.recv(_MAX_WAKEUP_BYTES)

    def create_waker(self) -> Callable[[], None]:
        """Return a function with which any thread can end the current or next wait."""
        self._wakeup_sockets = receiver, sender = socketpair()
        sender.setblocking(False)
        self._poller.register(receiver.fileno(), zmq.POLLIN)

        def wake_loop() -> None:
            with contextlib.suppress(OSError):  # a wakeup is already pending, or the set is closed
                sender.send(b"\0")

        return wake_loop

    def open_socket(
        self, socket_type: int, *channels: str, bind: bool, max_bytes: int = MAX_BATCH_BYTES
    ) -> Socket:
        """Bind or connect a new socket to `channels`. `max_bytes` limits an incoming message."""
        socket = self._context.socket(socket_type)
        socket.sndhwm = socket.rcvhwm = MAX_QUEUED_MESSAGES
        socket.reconnect_ivl, socket.linger = _IPC_RECONNECT_MS, 0
        socket.maxmsgsize = max_bytes
        socket.immediate = True  # queue no messages for a disconnected peer
        for endpoint in map(self._network.resolve_endpoint, channels):
            socket.ipv6 = "[" in endpoint.address
            (self._bind_socket if bind else self._connect_socket)(socket, endpoint)
        if socket_type not in (zmq.PUSH, zmq.XPUB):
            self._poller.register(socket, zmq.POLLIN)
        self._sockets.append(socket)
        return socket

    def _bind_socket(self, socket: Socket, endpoint: Endpoint) -> None:
        if endpoint.owner:
            socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, _KEEPALIVE_IDLE_S
            if self._keyring:
                self._keyring.configure_server(socket)
        else:
            self._socket_files[Path(endpoint.address.removeprefix("ipc://"))] = socket, endpoint
        try:
            socket.bind(endpoint.address)
        except zmq.ZMQError as error:
            raise InputError(
                f"the {self.service} cannot listen on {endpoint.address}: "
                f"{zmq.strerror(error.errno or 0)}; check transport.hosts and transport.port"
            ) from error

    def _connect_socket(self, socket: Socket, endpoint: Endpoint) -> None:
        """Connect with heartbeats if the peer is remote, as TCP alone backs off for minutes."""
        if endpoint.owner:
            host = self._network.settings.get_host(endpoint.owner)
            # Only stages have a configured host. The console and connectors may run anywhere.
            is_remote = not host.is_loopback and (
                get_stage(self.service) not in STAGES
                or host != self._network.settings.get_host(self.service)
            )
            socket.heartbeat_ivl = socket.connect_timeout = (
                _HEARTBEAT_INTERVAL_MS if is_remote else 0
            )
            socket.heartbeat_timeout = _HEARTBEAT_TIMEOUT_MS
            socket.reconnect_ivl = _TCP_RECONNECT_MS
            if self._keyring:
                self._keyring.configure_client(socket, endpoint.owner)
        socket.connect(endpoint.address)


class PullSocket:
    """The receiving end of the one-way channel that is named after the service."""

    def __init__(self, sockets: SocketSet) -> None:
        self._sockets = sockets
        stage = get_stage(sockets.service)
        self._sender = "archive" if stage == "detector" else STAGES[STAGES.index(stage) - 1]
        self._socket = sockets.open_socket(zmq.PULL, sockets.service, bind=True)

    def receive_messages[M: Message](self, *message_types: type[M]) -> list[M]:
        """Return the pending messages that are valid, without blocking."""
        messages = []
        for payload in self.receive_payloads():
            try:
                messages.append(wire.decode(payload, *message_types))
            except MalformedError as error:
                self.reject_message(error)
        return messages

    def receive_payloads(self) -> Iterator[memoryview]:
        """Yield up to `MAX_QUEUED_MESSAGES` pending messages, without decoding or blocking."""
        for _ in range(MAX_QUEUED_MESSAGES):
            if (parts := receive_parts(self._socket)) is None:
                return
            yield parts[0]

    def reject_message(self, error: MalformedError) -> None:
        self._sockets.reject_message(error, self._sender)


class PushSocket:
    """The sending end of one-way channels. Messages are distributed round-robin among them."""

    def __init__(self, sockets: SocketSet, *channels: str) -> None:
        self._socket = sockets.open_socket(zmq.PUSH, *channels, bind=False)

    def send_message(self, message: Message | bytes) -> bool:
        """Send `message`, which may already be encoded, and return whether it was queued."""
        return send_parts(
            self._socket, message if isinstance(message, bytes) else wire.encode(message)
        )


def send_parts(socket: Socket, *parts: bytes | memoryview) -> bool:
    """Send a multipart message without blocking, and return whether it was queued.

    Large parts are not copied, so they must not be modified until they have been delivered.
    """
    try:
        for part in parts[:-1]:
            socket.send(part, _NOBLOCK_SNDMORE, copy=False)
        socket.send(parts[-1], _NOBLOCK, copy=False)
    except zmq.Again:
        return False
    return True


def receive_parts(socket: Socket) -> list[memoryview] | None:
    """Return the parts of the next message without copying them, or None if none is pending."""
    try:
        parts = [socket.recv(_NOBLOCK, copy=False)]
    except zmq.Again:
        return None
    while parts[-1].more:
        parts.append(socket.recv(copy=False))
    return [part.buffer for part in parts]
