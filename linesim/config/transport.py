"""Settings of the communication between services."""

from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyAddress, ValidationInfo, field_validator, model_validator

from linesim.config.base import LOOPBACK, Section
from linesim.config.stages import get_stage

DEFAULT_HOST = "default"

ReplaceableStage = Literal["camera", "detector", "descriptor", "classifier"]
CommandLine = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...], Field(min_length=1)
]


class TransportSettings(Section):
    frames: Literal["shared", "inline"] = "shared"
    """How pixels are transferred: in a memory-mapped ring (shared) or in messages (inline)."""
    buffer_ms: float = Field(default=500.0, ge=100, le=600_000)
    """The camera skips scan lines that it cannot send within this time, which is a gap."""
    unacknowledged_mb: float = Field(default=128.0, gt=0)
    """Limit on unacknowledged defect data. Above it, the detector drops frames as a gap."""
    folder: Path | None = None
    """Directory for sockets and the ring. `serve` uses it directly; `run` uses a subdirectory."""
    programs: dict[ReplaceableStage, CommandLine] = Field(default_factory=dict)
    """Program and arguments, by stage, that `run` starts in place of the built-in stage."""
    outside: tuple[ReplaceableStage, ...] = Field(default=(), validate_default=True)
    """Stages that external processes provide. It includes those in `programs`."""
    hosts: dict[str, IPvAnyAddress] = Field(default_factory=dict)
    """IP address by service or stage name. The key `default` applies to all others."""
    port: int = Field(default=9600, ge=1, le=65_300)
    """First TCP port of the channels. TCP is used if `outside` or `hosts` is set."""
    keys: Path | None = None
    """Directory created by `linesim keys`. If set, TCP is encrypted and authenticated."""

    @property
    def uses_tcp(self) -> bool:
        return bool(self.outside or self.hosts)

    @property
    def shares_frames(self) -> bool:
        """Whether the camera and the detector exchange pixels through shared memory."""
        return (
            self.frames == "shared"
            and {"camera", "detector"}.isdisjoint(self.outside)
            and self.get_host("camera") == self.get_host("detector")
        )

    def get_program(self, service: str) -> tuple[str, ...]:
        """Return the command line of `service` in `programs`, or an empty one."""
        stage = get_stage(service)
        return next((command for name, command in self.programs.items() if name == stage), ())

    def get_host(self, service: str) -> IPv4Address | IPv6Address:
        candidates = (self.hosts.get(name) for name in (service, get_stage(service), DEFAULT_HOST))
        return next(filter(None, candidates), LOOPBACK)

    @field_validator("programs", mode="before")
    @classmethod
    def _reject_shell_commands(cls, programs: object) -> object:
        for stage, command in programs.items() if isinstance(programs, dict) else ():
            if isinstance(command, str):
                raise ValueError(
                    f"transport.programs.{stage} = {command!r} is not run by a shell; "
                    'list the program and its arguments, as in ["python", "stage.py"]'
                )
        return programs

    @field_validator("outside")
    @classmethod
    def _add_program_stages(cls, stages: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*stages, *info.data.get("programs", ()))))

    @model_validator(mode="after")
    def _validate_hosts(self) -> Self:
        if any(host.is_unspecified for host in self.hosts.values()):
            raise ValueError(
                "transport.hosts must not contain 0.0.0.0 or ::; use routable addresses"
            )
        if not (self.keys or all(host.is_loopback for host in self.hosts.values())):
            raise ValueError(
                "non-loopback transport.hosts require keys; "
                "run `linesim keys DIR`, and set transport.keys"
            )
        return self
