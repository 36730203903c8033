"""The descriptor spec syntax: `name` or `name:key=value,key=1/2/3`, joined by `+`."""

import difflib
import inspect
from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from linesim.descriptors.registry import DESCRIPTORS, Descriptor
from linesim.errors import InputError


class SpecError(InputError):
    """An invalid descriptor spec. `reason` is the message without the remedy."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(f"{reason}; {remedy}" if remedy else reason)
        self.reason = reason


@dataclass(frozen=True)
class SpecPart:
    """One descriptor, with a value for each of its parameters."""

    name: str
    descriptor: Descriptor
    parameters: dict[str, Any]

    def __str__(self) -> str:
        values = ",".join(f"{key}={_format_value(value)}" for key, value in self.parameters.items())
        return f"{self.name}:{values}" if values else self.name


def parse_spec(spec: str) -> list[SpecPart]:
    """Return the descriptors in `spec`, with defaults filled in, or raise `SpecError`.

    >>> [str(part) for part in parse_spec("contour-fourier:length=32 + size")]
    ['contour-fourier:length=32', 'size']
    """
    return [_parse_part(text) for text in "".join(spec.split()).split("+")]


def _parse_part(text: str) -> SpecPart:
    name, _, assignments = text.partition(":")
    if name not in DESCRIPTORS:
        suggestions = difflib.get_close_matches(name, DESCRIPTORS, n=1)
        remedy = (
            f"did you mean {suggestions[0]}?"
            if suggestions
            else f"use one of {', '.join(DESCRIPTORS)}"
        )
        raise SpecError(f"unknown descriptor {name!r}", remedy)
    descriptor = DESCRIPTORS[name]
    _, *declared = inspect.signature(descriptor.function).parameters.values()
    values = {parameter.name: parameter.default for parameter in declared}
    hints = get_type_hints(descriptor.function, include_extras=True)
    for assignment in filter(None, assignments.split(",")):
        key, _, value = assignment.partition("=")
        if key not in values:
            valid_keys = ", ".join(values) or "none"
            raise SpecError(
                f"{name} has no parameter {key!r}",
                f"valid parameters: {valid_keys} (write a list as 1/2/3)",
            )
        try:
            items = value.split("/") if isinstance(values[key], tuple) else value
            values[key] = TypeAdapter(hints[key]).validate_python(items)
        except ValidationError as error:
            raise SpecError(f"{name}:{assignment}: {error.errors()[0]['msg']}") from error
    return SpecPart(name, descriptor, values)


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return "/".join(map(_format_value, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
