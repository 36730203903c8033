"""Secrets. They are not settings, so they never appear in printed settings, reports or archives."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer, SerializationInfo

from linesim.errors import InputError

CONSOLE_TOKEN = "LINESIM_CONSOLE_TOKEN"
ARCHIVE_PASSWORD = "LINESIM_ARCHIVE_PASSWORD"
MQTT_PASSWORD = "LINESIM_MQTT_PASSWORD"
OPCUA_PASSWORD = "LINESIM_OPCUA_PASSWORD"
VARIABLES = {
    name + suffix
    for name in (CONSOLE_TOKEN, ARCHIVE_PASSWORD, MQTT_PASSWORD, OPCUA_PASSWORD)
    for suffix in ("", "_FILE")
}
REVEAL_PASSWORDS = "reveal"
"""The serialization context that keeps passwords in URLs, for passing settings to a service."""


def read_secret(variable: str) -> str | None:
    """Read the file named by `<variable>_FILE`, or else the environment variable `variable`."""
    if path := get_secret_path(variable):
        try:
            return path.read_text(encoding="utf-8-sig").strip() or None
        except UnicodeError:
            raise InputError(f"{path} is not text in UTF-8; convert it to UTF-8") from None
    return os.environ.get(variable) or None


def get_secret_path(variable: str) -> Path | None:
    return Path(name) if (name := os.environ.get(f"{variable}_FILE")) else None


def strip_password(url: str) -> str:
    """Return `url` without the passwords in its user information and query.

    >>> strip_password("postgresql://ann:p@s/s@db/mill?sslpassword=x&sslmode=require")
    'postgresql://ann@db/mill?sslmode=require'
    """
    return re.sub(r"(://[^/:]*):.*@", r"\1@", re.sub(r"(?<=[?&])\w*password=[^&]*&?", "", url))


def _serialize_url(url: str, info: SerializationInfo) -> str:
    return url if info.context == REVEAL_PASSWORDS else strip_password(url)


Url = Annotated[str, PlainSerializer(_serialize_url, when_used="json")]
"""A URL that may contain a password, which is omitted when settings are serialized to JSON."""
