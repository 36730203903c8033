"""Keeps a connection to the MQTT broker, with MQTT 5 if the broker supports it.

Every connection has a new paho client and a clean session. Nothing is left over from an earlier
one: the connector republishes from the archive, and the broker queues no commands.
"""

import contextlib
import json
import logging
import secrets
import ssl
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from linesim.config.connectors import MqttSettings
from linesim.config.secrets import MQTT_PASSWORD, read_secret, strip_password
from linesim.config.settings import Settings
from linesim.errors import InputError
from linesim.util.timing import read_clock

log = logging.getLogger(__name__)

_KEEPALIVE_S = 10
_RECONNECT_DELAY_S = 1.0
_CLOSE_TIMEOUT_S = 2.0
_MAX_IN_FLIGHT = 200
_UNSUPPORTED_VERSION = "Unsupported protocol version"


class Session(NamedTuple):
    client: Client
    acknowledgements: deque[tuple[int, ReasonCode]]
    """The message ID and the reason code of each PUBACK, for the connector to consume."""
    resume_s: float
    """When subscribers have had the time to reconnect after an outage."""


class BrokerLink:
    def __init__(self, settings: Settings, on_command: Callable[[MQTTMessage], None]) -> None:
        """`on_command` is called on paho's thread, and only if `mqtt.writable` is set."""
        self._settings, self._on_command = settings, on_command
        self._url = url = urlsplit(settings.mqtt.url or "")
        self._name = strip_password(settings.mqtt.url or "")
        self._password = url.username and (
            unquote(url.password) if url.password else read_secret(MQTT_PASSWORD)
        )
        self._tls_context = _create_tls_context(settings.mqtt) if url.scheme == "mqtts" else None
        self._offline_status = json.dumps({"line": settings.line.name, "online": False})
        self._accepted_protocol: MQTTProtocolVersion | None = None
        self._is_in_outage = False
        self._closing = threading.Event()
        self.session: Session | None = None
        """None while there is no connection."""
        threading.Thread(target=self._maintain_connection, daemon=True).start()

    def publish_message(self, topic_name: str, record: object, retain: bool = False) -> None:
        """Publish to `mqtt.topics.<topic_name>` if there is a connection. Thread-safe."""
        if session := self.session:
            topic = self._settings.format_topic(topic_name)
            session.client.publish(topic, json.dumps(record), qos=1, retain=retain)

    def close(self) -> None:
        self._closing.set()
        if session := self.session:  # a broker discards the last will on a clean disconnect
            topic = self._settings.format_topic("status")
            message = session.client.publish(topic, self._offline_status, qos=1, retain=True)
            with contextlib.suppress(RuntimeError):  # the connection has just been lost
                message.wait_for_publish(_CLOSE_TIMEOUT_S)
            session.client.disconnect()

    def _maintain_connection(self) -> None:
        while not self._closing.is_set():
            try:
                cause = self._run_session(MQTTProtocolVersion.MQTTv5)
                # Some older brokers close the connection without a CONNACK.
                is_ignored = not cause and self._accepted_protocol != MQTTProtocolVersion.MQTTv5
                if is_ignored or cause == _UNSUPPORTED_VERSION:
                    cause = self._run_session(MQTTProtocolVersion.MQTTv311)
            except OSError as error:
                cause = str(error)
            if not (self._is_in_outage or self._closing.is_set()):
                self._is_in_outage = True
                log.warning(
                    "cannot publish to %s: %s; the backlog will be published after reconnecting",
                    self._name,
                    cause or "no response",
                )
            self._closing.wait(_RECONNECT_DELAY_S)

    def _run_session(self, protocol: MQTTProtocolVersion) -> str | None:
        """Block until the connection ends. Return the cause, or None if there was no CONNACK."""
        acknowledgements = deque[tuple[int, ReasonCode]]()
        ended = threading.Event()
        cause: str | None = None

        def on_connect(client: Client, _data: Any, _flags: Any, reason: Any, limits: Any) -> None:
            nonlocal cause
            cause = str(reason) if reason.is_failure else "the connection was lost"
            if not reason.is_failure:
                # paho ignores the broker's limit, and its setter works only before connecting.
                receive_maximum = getattr(limits, "ReceiveMaximum", _MAX_IN_FLIGHT)
                client._max_inflight_messages = min(receive_maximum, _MAX_IN_FLIGHT)
                self._start_session(client, acknowledgements)

        client = self._create_client(protocol)
        client.on_connect, client.on_disconnect = on_connect, lambda *_: ended.set()
        client.on_publish = lambda _client, _data, message_id, reason, _properties: (
            acknowledgements.append((message_id, reason))
        )
        default_port = 8883 if self._tls_context else 1883
        client.connect(self._url.hostname or "", self._url.port or default_port, _KEEPALIVE_S)
        client.loop_start()
        ended.wait()
        self.session = None
        return cause

    def _create_client(self, protocol: MQTTProtocolVersion) -> Client:
        client = Client(
            CallbackAPIVersion.VERSION2,
            f"linesim{secrets.token_hex(6)}",
            protocol=protocol,
            reconnect_on_failure=False,
        )
        if self._url.username:
            client.username_pw_set(unquote(self._url.username), self._password)
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        topic = self._settings.format_topic("status")
        client.will_set(topic, self._offline_status, qos=1, retain=True)
        client.on_message = lambda _client, _data, message: self._on_command(message)
        client.on_subscribe = self._check_subscription
        return client

    def _start_session(
        self, client: Client, acknowledgements: deque[tuple[int, ReasonCode]]
    ) -> None:
        if client.protocol not in (MQTTProtocolVersion.MQTTv5, self._accepted_protocol):
            log.warning(
                "%s supports only MQTT 3.1.1, which does not report denied messages; "
                "check that its ACL allows every topic in mqtt.topics",
                self._name,
            )
        if self._is_in_outage:
            log.warning("reconnected to the MQTT broker")
        delay_s = self._settings.mqtt.rejoin_s if self._is_in_outage else 0
        self._accepted_protocol, self._is_in_outage = client.protocol, False
        if self._settings.mqtt.writable:
            client.subscribe(self._settings.format_topic("commands"), qos=1)
        self.session = Session(client, acknowledgements, read_clock() + delay_s)

    def _check_subscription(
        self, _client: Client, _data: Any, _id: int, reasons: list[ReasonCode], _properties: Any
    ) -> None:
        if reasons[0].is_failure:
            log.warning(
                "the MQTT broker refused the subscription to %s: %s; allow it in the broker's ACL",
                self._settings.format_topic("commands"),
                reasons[0],
            )


def _create_tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.certificate:
            context.load_cert_chain(settings.certificate, settings.private_key, lambda: "")
    except OSError as error:
        raise InputError(
            f"cannot load MQTT's certificates: {error.strerror}; "
            "use PEM files, and a private key with no password"
        ) from error
    # Strict mode refuses a CA without the key usage extension, which `openssl req` omits by default
    # and other MQTT clients accept. The chain, the dates and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
