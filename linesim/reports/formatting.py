"""Formats numbers, quantities, durations and distances for display."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from linesim.domain.causes import format_cause
from linesim.timeline.reels import ReelRange
from linesim.util.number_formats import format_compared, format_number


def format_quantity(value: float | None, unit: str = "") -> str:
    """If `unit` is `%`, `value` is a ratio, and a ratio below 1 is never rounded up to 100%.

    >>> format_quantity(0.99996, "%"), format_quantity(0.05, "%")
    ('99.99%', '5%')
    >>> format_quantity(14.26, "ms"), format_quantity(None, "s")
    ('14.3 ms', '–')
    """
    if value is None:
        return "–"
    if unit != "%":
        return f"{format_number(value)} {unit}".strip()
    return (
        f"{min(round(100 * value, 2), 99.99):g}%"
        if 0.9 < value < 1
        else f"{format_number(100 * value)}%"
    )


def format_comparison(value: float | None, limit: float, unit: str) -> tuple[str, str]:
    """Format both quantities, with more digits if they differ and would read the same.

    >>> format_comparison(100.04, 100, "ms"), format_comparison(None, 0.5, "%")
    (('100.04 ms', '100 ms'), ('no data', '50%'))
    """
    if value is None:
        return "no data", format_quantity(limit, unit)
    texts = format_quantity(value, unit), format_quantity(limit, unit)
    if texts[0] != texts[1] or value == limit:
        return texts
    scale, suffix = (100, "%") if unit == "%" else (1, f" {unit}".rstrip())
    value, limit = scale * value, scale * limit
    limit_text = format_compared(limit, value)
    value_text = format_compared(value, float(limit_text.replace(",", "")))
    return value_text + suffix, limit_text + suffix


def format_duration(seconds: float) -> str:
    """
    >>> format_duration(90), format_duration(1800), format_duration(30_000)
    ('90 s', '30 min', '8.33 h')
    """
    unit_s, unit = select_time_unit(seconds)
    return f"{format_number(seconds / unit_s)} {unit}"


def select_time_unit(seconds: float) -> tuple[int, str]:
    """Return the size in seconds and the name of the largest unit under half of `seconds`."""
    units = (86_400, "days"), (3600, "h"), (60, "min")
    return next((unit for unit in units if seconds > 2 * unit[0]), (1, "s"))


def format_distance(meters: float) -> str:
    return format_quantity(meters / 1000, "km") if meters >= 1000 else format_quantity(meters, "m")


def format_range(from_m: float, to_m: float) -> str:
    """Format a range along the web, or its center if it is shorter than 1 m.

    >>> format_range(1234.5, 1234.54), format_range(136, 160)
    ('1,234.52 m', '136.00 to 160.00 m')
    """
    if to_m - from_m < 1:
        return f"{(from_m + to_m) / 2:,.2f} m"
    return f"{from_m:,.2f} to {to_m:,.2f} m"


def format_reel_ranges(ranges: Iterable[ReelRange]) -> str:
    return "; ".join(
        f"reel {part['reel']}, {format_range(part['from_m'], part['to_m'])}" for part in ranges
    )


def format_utc_time(iso_time: str) -> str:
    """
    >>> format_utc_time("2027-01-08T09:30:00+00:00")
    '2027-01-08 09:30:00 UTC'
    """
    return f"{datetime.fromisoformat(iso_time).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_cause_lengths(lengths_m: Mapping[str, float]) -> str:
    """Format the length of web by gap or alarm cause. No length is rounded to 0.

    >>> format_cause_lengths({"dark": 12.34, "frozen": 0.0005})
    '12.3 m dark (too little light), 0.0005 m frozen (camera image frozen)'
    """
    texts = (
        f"{format_quantity(length_m, 'm')} {format_cause(cause)}"
        for cause, length_m in lengths_m.items()
    )
    return ", ".join(texts) or "none"


def format_identifiers(record: Mapping[str, object]) -> str:
    """Return the plant's identifiers that `record` has.

    >>> format_identifiers({"reel_id": "007", "order_id": None, "recipe": "kraft"})
    'ID 007, recipe kraft'
    """
    titles = {"reel_id": "ID", "order_id": "order", "recipe": "recipe"}
    return ", ".join(f"{title} {record[key]}" for key, title in titles.items() if record[key])
