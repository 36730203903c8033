"""Settings of the archive, supervisor, console and metrics."""

import re
from typing import Self

from pydantic import Field, IPvAnyAddress, model_validator

from linesim.config.base import LOOPBACK, Section
from linesim.config.secrets import Url


class ArchiveSettings(Section):
    url: Url = Field(default="linesim.db", min_length=1)
    """A SQLite file, as a path or a sqlite:/// URL, or postgresql://user@host/database."""
    keep_days: float | None = Field(default=None, gt=0, le=1e5)
    """A running line deletes unlabeled defects older than this. If unset, there is no limit."""
    max_gb: float | None = Field(default=None, gt=0)
    """Above this size, the oldest unlabeled defects are deleted. If unset, there is no limit."""

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if "://" not in self.url and re.search(r"(^|/)\w+:[^/]+@|password=", self.url):
            raise ValueError("archive.url looks like a login; prefix it with postgresql://")
        if self.max_gb and self.url.startswith("postgres") and "://" in self.url:
            raise ValueError(
                "archive.max_gb is not supported on PostgreSQL, whose files do not shrink "
                "after deletion; use archive.keep_days"
            )
        return self


class SupervisorSettings(Section):
    hung_s: float = Field(default=15.0, ge=2, le=86_400)
    """A service that has sent no heartbeat for this long is killed and restarted."""
    stall_s: float = Field(default=60.0, ge=2, le=1e7)
    """A run exits with status 1 if it has pending web but archives none for this long."""
    start_s: float = Field(default=600.0, ge=2, le=1e7)
    """Timeout for a service to start, and for an external stage to connect."""


class ConsoleSettings(Section):
    enabled: bool = True
    """Whether `run` and `soak` serve the console."""
    host: IPvAnyAddress = LOOPBACK
    """Address to listen on. A non-loopback address requires LINESIM_CONSOLE_TOKEN."""
    port: int | None = Field(default=None, ge=1, le=65_535)
    """Port to listen on. If unset, the first free port from 9400."""
    names: tuple[str, ...] = ()
    """Allowed host names, in addition to localhost, this machine's name and IP addresses."""
    doubtful_below: float = Field(default=0.7, ge=0, le=1)
    """Defects classified with a lower confidence than this are queued for manual labeling."""


class MetricsSettings(Section):
    host: IPvAnyAddress = LOOPBACK
    """Address on which the services expose Prometheus metrics."""
    port: int | None = Field(default=None, ge=1, le=65_530)
    """First of a range of ports, one per service. If unset, the first free range from 9410."""
