"""Best-effort notifications. They are dropped if there is no subscriber, or if it is too slow."""

import functools
from collections.abc import Iterator, Sequence

import zmq

from linesim.transport import wire
from linesim.transport.sockets import SocketSet, receive_parts, send_parts
from linesim.transport.wire import CommitNotification, MalformedError, Preview, Status

Notification = Status | CommitNotification | Preview

_TOPICS: dict[type[Notification], bytes] = {
    Status: b"status",
    CommitNotification: b"committed",
    Preview: b"preview",
}


class Publisher:
    def __init__(self, sockets: SocketSet) -> None:
        self._socket = sockets.open_socket(zmq.XPUB, f"{sockets.service}-news", bind=True)
        self._is_subscribed: dict[bytes, bool] = {}

    def has_subscribers(self, notification_type: type[Notification]) -> bool:
        # XPUB delivers a byte, 1 to subscribe or 0 to unsubscribe, followed by the topic.
        while parts := receive_parts(self._socket):
            if (topic := bytes(parts[0][1:])) in _TOPICS.values():
                self._is_subscribed[topic] = parts[0][0] == 1
        return self._is_subscribed.get(_TOPICS[notification_type], False)

    def publish_notification(self, notification: Notification) -> None:
        if self.has_subscribers(type(notification)):
            send_parts(self._socket, _TOPICS[type(notification)], wire.encode(notification))


get_publisher = functools.lru_cache(maxsize=1)(Publisher)
"""Return the service's single `Publisher`, which is created on first use."""


class Subscriber:
    def __init__(self, sockets: SocketSet, services: Sequence[str]) -> None:
        self._sockets = sockets
        self._subscriptions: set[type[Notification]] = set()
        self._socket = sockets.open_socket(
            zmq.SUB, *(f"{name}-news" for name in services), bind=False
        )

    def set_subscription(self, notification_type: type[Notification], enabled: bool = True) -> None:
        if enabled != (notification_type in self._subscriptions):
            self._subscriptions ^= {notification_type}
            self._socket.setsockopt(
                zmq.SUBSCRIBE if enabled else zmq.UNSUBSCRIBE, _TOPICS[notification_type]
            )

    def receive_notifications(self) -> Iterator[Notification]:
        """Yield the pending notifications without blocking."""
        while parts := receive_parts(self._socket):
            try:
                yield wire.decode(parts[-1], *_TOPICS)
            except MalformedError as error:
                self._sockets.reject_message(error, "line")
