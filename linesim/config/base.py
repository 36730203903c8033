"""The base class of all settings sections."""

from ipaddress import IPv4Address

from pydantic import BaseModel, ConfigDict

LOOPBACK = IPv4Address("127.0.0.1")
MAX_THREAD_COUNT = 256


class Section(BaseModel):
    # An attribute's docstring is its description, which `linesim config` prints as one line.
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
