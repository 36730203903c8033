"""Converts between the values of points and Modbus registers."""

import struct
import sys
from collections.abc import Sequence
from typing import Any

from linesim.config.points import STRUCT_CODES, TEXT_REGISTER_COUNT, Point

_MAX_FLOAT_BY_CODE = {"f": 3.4e38, "d": sys.float_info.max}
_TEXT_BYTES = 2 * TEXT_REGISTER_COUNT


def to_registers(point: Point, value: Any) -> list[int]:
    """Scale and encode `value`. If out of range it saturates, or wraps around if `point.wraps`.

    Text is UTF-8, padded with NUL or cut after the last whole character that fits.

    >>> to_registers(Point(float, "", "", 0, "uint32", 1000, "little"), 65.537)
    [1, 1]
    >>> to_registers(Point(float, "", "", 0, "int16"), 1e6)
    [32767]
    >>> [hex(word) for word in to_registers(Point(str, "", "", 0, "text"), "R-1")[:3]]
    ['0x522d', '0x3100', '0x0']
    """
    if point.type == "text":
        data = value.encode(errors="surrogateescape")
        if len(data) > _TEXT_BYTES:
            data = data[:_TEXT_BYTES].decode(errors="ignore").encode()
        return list(struct.unpack(_get_text_format(point), data.ljust(_TEXT_BYTES, b"\0")))
    code, register_count = STRUCT_CODES[point.type], len(point.registers)
    if max_float := _MAX_FLOAT_BY_CODE.get(code):
        scaled = min(max(value * point.scale, -max_float), max_float)
    else:
        modulus = 2 ** (16 * register_count)
        minimum = -modulus // 2 if code.islower() else 0
        offset = round(value * point.scale) - minimum
        scaled = minimum + (offset % modulus if point.wraps else min(max(offset, 0), modulus - 1))
    words = list(struct.unpack(f">{register_count}H", struct.pack(f">{code}", scaled)))
    return words if point.word_order == "big" else words[::-1]


def from_registers(point: Point, words: Sequence[int]) -> Any:
    """Invert `to_registers`. Text keeps every byte, because it may be only partly written."""
    if point.type == "text":
        data = struct.pack(_get_text_format(point), *words)
        return data.rstrip(b"\0").decode(errors="surrogateescape")
    big_endian_words = words if point.word_order == "big" else words[::-1]
    (value,) = struct.unpack(
        f">{STRUCT_CODES[point.type]}", struct.pack(f">{len(words)}H", *big_endian_words)
    )
    return point.value_type(value / point.scale)


def _get_text_format(point: Point) -> str:
    """For text, `word_order` is the order of the two bytes in each register."""
    return f"{'>' if point.word_order == 'big' else '<'}{TEXT_REGISTER_COUNT}H"
