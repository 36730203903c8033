"""Parsing of quantities with unit suffixes."""

import re

from linesim.errors import InputError

SPEED_UNITS = {"m/s": 1.0, "m/min": 1 / 60}
LENGTH_UNITS = {"m": 1.0, "mm": 1e-3, "cm": 1e-2, "km": 1e3}
DURATION_UNITS = {"s": 1.0, "ms": 1e-3, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}


def parse_quantity(text: str, units: dict[str, float]) -> float:
    """Return the value of `text` in the first of `units`, which is also the default unit.

    >>> parse_quantity("1800m/min", SPEED_UNITS), parse_quantity("8h", DURATION_UNITS)
    (30.0, 28800.0)
    >>> parse_quantity("7", LENGTH_UNITS)
    7.0
    """
    match = re.fullmatch(r"\s*(\d{1,12}\.?\d*|\.\d+)\s*(\S*)\s*", text)
    if match is None or (match[2] and match[2] not in units):
        raise InputError(
            f"cannot read {text!r}; expected a non-negative number, "
            f"optionally followed by one of {', '.join(units)}"
        )
    return float(match[1]) * units.get(match[2], 1.0)
