"""The messages and their encoding. msgpack is the codec, and msgspec validates each field.

Records are maps and small tuples are arrays. A NumPy array is a map of `dtype`, `shape` and
`data`, in C order. Each message also has `protocol` and `type`.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgpack
import msgspec
import numpy as np
from msgspec import Meta, Struct

from linesim.domain.records import (
    MAX_SIDE_PX,
    Batch,
    Box,
    Count,
    Exposure,
    Finite,
    GapCause,
    Mask,
    Pixels,
    RunEnd,
    ScheduledReel,
    Vector,
)

PROTOCOL = 1
_ARRAY_FORMATS: dict[Any, tuple[int, dict[str, np.dtype[Any]]]] = {
    array_type: (dimension_count, {name: np.dtype(name) for name in dtype_names})
    for array_type, dimension_count, dtype_names in (
        (Pixels, 2, ("uint8", "uint16")),
        (Mask, 2, ("bool",)),
        (Vector, 1, ("float32",)),
    )
}
"""The number of dimensions and the dtypes that each type of array may have."""
_DTYPE_NAMES = {
    dtype: name for _, dtypes in _ARRAY_FORMATS.values() for name, dtype in dtypes.items()
}
"""NumPy computes `dtype.name` on each access, which takes longer than packing a small array."""

Token = Annotated[str, Meta(pattern=r"^[0-9a-z]{1,32}\Z")]
"""Identifies a run, or one instance of a process."""


class MalformedError(ValueError):
    """Bytes that are not the message that was expected."""


class InvalidFieldError(MalformedError):
    """A message of the expected protocol and type, with a field that is missing or invalid."""


class FrameHeader(Struct, frozen=True, kw_only=True):
    """Camera to detector. The pixels are in the camera's ring, or else in a second part."""

    run: Token
    camera: Token
    sequence: Count
    exposure: Exposure
    lines: Annotated[int, Meta(gt=0)]
    width_px: Annotated[int, Meta(gt=0)]
    ring_offset: Count | None = None
    lasts: Annotated[int, Meta(ge=1, le=64)] = 1
    """The number of frames that the detector may retain in the ring."""
    wants_credit: bool = True
    """If false, the detector may defer its credit until a later frame."""


class EndOfRun(Struct, frozen=True, kw_only=True):
    """Camera to detector, after the last frame."""

    run: Token
    end: RunEnd
    gap_cause: GapCause = GapCause.LOST


class Credit(Struct, frozen=True, kw_only=True):
    """Detector to camera. Credits are cumulative, so any of them may be lost."""

    detector: Token
    camera: Token | None = None
    released: Count = 0
    """The detector no longer reads the frames of `camera` before this sequence number."""
    archived_run: Token | None = None
    """The latest run that is completely archived."""


class Acknowledgement(Struct, frozen=True):
    """Archive to detector: the number of its batches that are committed."""

    detector: str
    batches: Count


class ReelSchedule(Struct, frozen=True):
    """Archive to detector, with an encoder: the last reel that is located, and the next ones."""

    run: Token
    reels: Annotated[tuple[ScheduledReel, ...], Meta(min_length=1)]


class Command(Struct, frozen=True):
    """To the camera: `start`, `stop`, or a timeline event with all fields except `at_s`."""

    action: str
    values: dict[str, float | str]
    expires_s: Finite
    """The deadline on the line clock. After it, the command must not be executed."""


class CommandResponse(Struct, frozen=True, kw_only=True):
    """From the camera: the time and position at which a command takes effect, or an error."""

    run: Token | None = None
    at_s: Finite = 0.0
    md_m: Finite = 0.0
    box_px: Box | None = None
    """The bounding box of the defect that a `plant` command creates."""
    refusal: str | None = None
    """The error message if the command is invalid."""
    trouble: str | None = None
    """The error message if the line cannot execute a valid command."""


class ResourceUsage(Struct, frozen=True, kw_only=True):
    """The total CPU time and the private memory of a service's processes."""

    instance: Token
    """Differs after a restart of the service."""
    measured_s: Finite
    """On the clock of the service's host."""
    cpu_s: Finite
    memory_mb: Finite


class Status(Struct, frozen=True, kw_only=True):
    """Published by every service once per second."""

    service: str
    busy_share: Finite
    trouble: str | None = None
    run: Token | None = None
    """Set only by the camera and the archive."""
    instance: Token | None = None
    """Differs after a restart of the service."""
    usage: ResourceUsage | None = None
    """Set only by an external stage, whose processes the supervisor may be unable to see."""


class CommitNotification(Struct, frozen=True):
    """Published by the archive after a commit, so that readers of a run need not poll."""

    run: Token


class Preview(Struct, frozen=True, kw_only=True):
    """Published by the detector while it has subscribers: every `stride`-th line, downscaled."""

    run: Token
    first_line: Count
    stride: Count
    view_px: Count
    pixels: Pixels


Message = (
    FrameHeader
    | EndOfRun
    | Credit
    | Acknowledgement
    | ReelSchedule
    | Batch
    | Command
    | CommandResponse
    | Status
    | CommitNotification
    | Preview
)

_NAMES: dict[type, str] = {
    FrameHeader: "frame",
    EndOfRun: "end",
    Credit: "credit",
    Acknowledgement: "acknowledgement",
    ReelSchedule: "reels",
    Batch: "batch",
    Command: "command",
    CommandResponse: "answer",
    Status: "status",
    CommitNotification: "committed",
    Preview: "preview",
}


def encode(message: Message) -> bytes:
    fields = msgspec.to_builtins(message, builtin_types=(bytes, memoryview), enc_hook=_encode_numpy)
    if isinstance(message, Batch):  # these optional fields are omitted if they have no value
        if not message.alarms:
            del fields["alarms"]
        if message.encoder is None:
            del fields["encoder"]
        for defect_fields in fields["defects"]:
            if defect_fields["score"] is None:
                del defect_fields["score"]
            if defect_fields["recipe"] is None:
                del defect_fields["recipe"]
    elif isinstance(message, FrameHeader):
        for name in ("recipe", "delivered_s"):
            if fields["exposure"][name] is None:
                del fields["exposure"][name]
    elif isinstance(message, Status | CommandResponse):
        for name in ("usage", "instance", "box_px"):
            if name in fields and fields[name] is None:
                del fields[name]
    return bytes(msgpack.packb({"protocol": PROTOCOL, "type": _NAMES[type(message)], **fields}))


def decode[M: Message](data: bytes | memoryview, *expected_types: type[M]) -> M:
    """Return the message in `data`, which must be one of `expected_types`."""
    return _validate_fields(*_unpack_fields(data, expected_types))


def transform_batch(data: bytes, transform: Callable[[Batch], Batch]) -> tuple[Batch, bytes]:
    """Return `transform` of the batch in `data`, and its encoding.

    `transform` may change only the fields that a descriptor or classifier fills in. The others
    are packed as they were unpacked, which takes half the time of `encode`.
    """
    fields, _ = _unpack_fields(data, [Batch])
    batch = transform(_validate_fields(fields, Batch))
    fields["classes"] = batch.classes
    for defect_fields, defect in zip(fields.get("defects", ()), batch.defects, strict=True):
        defect_fields["vector"] = defect.vector
        defect_fields["descriptor"] = defect.descriptor
        defect_fields["tag"] = msgspec.structs.asdict(defect.tag)
        defect_fields["tagged_s"] = defect.tagged_s
        defect_fields["error"] = defect.error
    return batch, msgpack.packb(fields, default=_encode_numpy)


def _unpack_fields[M: Message](
    data: bytes | memoryview, expected_types: Iterable[type[M]]
) -> tuple[dict[str, Any], type[M]]:
    try:
        fields = msgpack.unpackb(data, use_list=False)
        protocol, type_name = fields["protocol"], fields["type"]
    except (ValueError, TypeError, LookupError) as error:
        raise MalformedError(f"not a msgpack map with protocol and type: {error!r:.200}") from error
    if protocol != PROTOCOL:
        raise MalformedError(f"protocol must be {PROTOCOL}, got {protocol!r:.20}")
    for message_type in expected_types:
        if _NAMES[message_type] == type_name:
            return fields, message_type
    raise MalformedError(f"unexpected message type {type_name!r:.40}")


def _validate_fields[M: Message](fields: dict[str, Any], message_type: type[M]) -> M:
    try:
        message = msgspec.convert(fields, message_type, strict=False, dec_hook=_decode_array)
    except (msgspec.ValidationError, OverflowError) as error:
        raise InvalidFieldError(f"invalid {fields['type']}: {error!s:.200}") from error
    for defect in message.defects if isinstance(message, Batch) else ():
        if (sample := defect.sample).pixel_mm is None:
            raise InvalidFieldError("invalid batch: a defect's `sample.pixel_mm` is missing")
        if sample.crop.size > MAX_SIDE_PX and max(sample.crop.shape) > MAX_SIDE_PX:
            raise InvalidFieldError(
                f"invalid batch: a side of `sample.crop` is over {MAX_SIDE_PX:,} px"
            )
    return message


def _decode_array(array_type: Any, fields: Any) -> np.ndarray:
    """msgspec adds the field's path to a `ValueError` or `TypeError` from here."""
    dimension_count, dtypes = _ARRAY_FORMATS[array_type]
    try:
        data = fields["data"]
        array = np.ndarray(fields["shape"], dtypes[fields["dtype"]], data or b"")
        if array.ndim == dimension_count and array.nbytes == len(data):
            return array
    except LookupError:
        pass
    raise ValueError(f"Expected a {dimension_count}-D array of {' or '.join(dtypes)}")


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        # Copying a small array costs less than creating a memoryview of it.
        data = value.tobytes() if value.size < 4096 else np.ascontiguousarray(value).data
        return {"dtype": _DTYPE_NAMES[value.dtype], "shape": value.shape, "data": data}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot send a {type(value).__name__}")
