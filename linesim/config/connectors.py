"""Settings of the plant connectors: MQTT, OPC UA and Modbus."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, IPvAnyAddress, IPvAnyNetwork, field_validator, model_validator

from linesim.config.base import LOOPBACK, Section
from linesim.config.secrets import Url

Topic = Annotated[str, Field(pattern=r"^[^#+$\x00][^#+\x00]*$", max_length=500)]
EventTopic = Annotated[str, Field(pattern=r"^([^#+$\x00][^#+\x00]*)?$", max_length=500)]
Port = Annotated[int, Field(ge=1, le=65_535)]


class Topics(Section):
    defects: EventTopic = "linesim/{line}/defects"
    """Topic for defects, or empty for none. In every topic, `{line}` is replaced by line.name."""
    gaps: EventTopic = "linesim/{line}/gaps"
    """Topic for gaps, or empty for none."""
    alarms: EventTopic = "linesim/{line}/alarms"
    """Topic for the start and the end of an alarm, or empty for none."""
    reels: EventTopic = "linesim/{line}/reels"
    """Topic for the start and the end of a reel, or empty for none."""
    status: Topic = "linesim/{line}/status"
    """Topic for the retained status."""
    commands: Topic = "linesim/{line}/commands"
    """Topic from which commands are read, if mqtt.writable is set."""
    results: Topic = "linesim/{line}/results"
    """Topic for the result of each command."""


class MqttSettings(Section):
    url: Url | None = None
    """Broker URL: mqtt://user@host:port, or mqtts:// for TLS. If unset, MQTT is disabled."""
    ca_file: Path | None = None
    """CA certificate that verifies the broker. If unset, the system's CA certificates."""
    certificate: Path | None = None
    """Client certificate in PEM format, if the broker requires one."""
    private_key: Path | None = None
    """Private key of the certificate."""
    rejoin_s: float = Field(default=5.0, ge=0, le=600)
    """Delay after an outage for subscribers to reconnect, before the backlog is published."""
    backlog_rate_hz: float = Field(default=300.0, ge=1, le=1e6)
    """Messages per second at which a backlog is published, unless the line produces more."""
    writable: bool = False
    """Whether to execute the commands that are published to mqtt.topics.commands."""
    topics: Topics = Topics()

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str | None) -> str | None:
        with contextlib.suppress(ValueError):  # its message could contain part of a password
            parts = urlsplit(url or "mqtt://none")
            if (
                parts.scheme in ("mqtt", "mqtts")
                and (parts.hostname or "").encode("idna")
                and parts.port != 0
            ):
                return url
        raise ValueError("expected mqtt://host:port or mqtts://host:port")

    @model_validator(mode="after")
    def _require_tls_for_certificates(self) -> Self:
        if (self.ca_file or self.certificate) and (self.url or "").startswith("mqtt:"):
            raise ValueError("certificates require TLS; use mqtts:// in mqtt.url")
        return self


class OpcUaSettings(Section):
    enabled: bool = False
    """Whether to run the OPC UA server."""
    host: IPvAnyAddress = LOOPBACK
    """Address to listen on. Non-loopback requires certificate, private_key, trusted and user."""
    port: Port = 4840
    """Port to listen on."""
    namespace: str = Field(default="urn:linesim", min_length=1)
    """URI of namespace 2, which contains all nodes."""
    certificate: Path | None = None
    """Server certificate. If set, every connection is signed and encrypted."""
    private_key: Path | None = None
    """Private key of the certificate."""
    trusted: Path | None = None
    """Directory with the certificates of the clients that may connect."""
    user: str | None = None
    """User name for login. The password is read from LINESIM_OPCUA_PASSWORD."""
    writable: bool = False
    """Whether clients may set the speed and change reels by writing tags."""

    @model_validator(mode="after")
    def _require_credentials(self) -> Self:
        credentials = self.certificate, self.private_key, self.trusted, self.user
        is_exposed = self.enabled and not self.host.is_loopback
        if (is_exposed or any(credentials)) and not all(credentials):
            raise ValueError(
                "a non-loopback opcua.host, or any one of these settings, requires all of them: "
                "opcua.certificate, opcua.private_key, opcua.trusted and opcua.user"
            )
        return self


class ModbusSettings(Section):
    enabled: bool = False
    """Whether to run the Modbus TCP server, including the marker interface."""
    host: IPvAnyAddress = LOOPBACK
    """Address to listen on. A non-loopback address requires modbus.clients."""
    port: Port = 5020
    """Port to listen on. The standard port 502 requires privileges."""
    clients: tuple[IPvAnyNetwork, ...] = ()
    """Addresses or networks that may connect. If empty, only loopback."""
    marker_m: float = Field(default=5.0, gt=0, le=10_000)
    """Distance from the camera downstream to the marker."""
    writable: bool = False
    """Whether clients may set the speed and change reels by writing registers."""

    @model_validator(mode="after")
    def _require_client_allowlist(self) -> Self:
        if self.enabled and not (self.host.is_loopback or self.clients):
            raise ValueError(
                "Modbus has no authentication; for a non-loopback modbus.host, list modbus.clients"
            )
        return self


class MarkingRule(Section):
    classes: tuple[str, ...] = ()
    """Defect classes to mark. If empty, all classes."""
    min_size_mm: float = Field(default=0, ge=0)
    """Mark only defects whose longer side is at least this long."""


def match_marking_rule(rules: Sequence[MarkingRule], class_name: str, size_mm: float) -> int:
    """Return the 1-based number of the first rule that matches a defect, or 0.

    `size_mm` is the defect's longer side.
    """
    for number, rule in enumerate(rules, 1):
        if size_mm >= rule.min_size_mm and (not rule.classes or class_name in rule.classes):
            return number
    return 0
