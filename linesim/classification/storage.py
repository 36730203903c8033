"""The model file: its header, and the keys of its arrays.

Each component of a model is a dataclass whose `FILE_KEYS` maps the keys in the file to its fields,
which are arrays or further components. Released files depend on the keys, so they never change.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, get_type_hints

import numpy as np
from pydantic import Field, PositiveInt

from linesim.descriptors.distances import Block
from linesim.domain.records import MAX_BIT_DEPTH, MIN_BIT_DEPTH
from linesim.util.array_files import ArrayFileFormat, Arrays, FileHeader

FORMAT_VERSION = 1


class Component(Protocol):
    FILE_KEYS: ClassVar[dict[str, str]]


class Header(FileHeader, frozen=True):
    kind: str = "linesim model"
    format: int = FORMAT_VERSION
    descriptors: str
    classifier: str
    classes: tuple[str, ...]
    bit_depth: int | None = Field(ge=MIN_BIT_DEPTH, le=MAX_BIT_DEPTH)
    frame_px: PositiveInt | None


MODEL_FORMAT = ArrayFileFormat("model", Header)


def to_arrays(component: Component, prefix: str = "") -> Arrays:
    """Return the arrays of `component` under dotted keys that start with `prefix`."""
    arrays: Arrays = {}
    for key, field_name in component.FILE_KEYS.items():
        if isinstance(value := getattr(component, field_name), np.ndarray):
            arrays[prefix + key] = value
        elif value is not None:
            arrays |= to_arrays(value, f"{prefix}{key}.")
    return arrays


def from_arrays[T: Component](
    component_type: type[T], arrays: Arrays, prefix: str, blocks: Sequence[Block]
) -> T:
    """Invert `to_arrays`. `blocks` derives from the header, and fills a field of that name."""
    field_types = get_type_hints(component_type)
    fields: dict[str, Any] = {"blocks": blocks} if "blocks" in field_types else {}
    for key, field_name in component_type.FILE_KEYS.items():
        fields[field_name] = (
            from_arrays(field_types[field_name], arrays, f"{prefix}{key}.", blocks)
            if hasattr(field_types[field_name], "FILE_KEYS")
            else arrays[prefix + key]
        )
    return component_type(**fields)
