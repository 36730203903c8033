"""Rounds numbers for display."""

import math

_MAX_DIGITS = 12


def format_number(value: float, digits: int = 3) -> str:
    """Round to `digits` significant digits, but keep all digits before the decimal point.

    >>> [format_number(value) for value in (0.012345, 12.34, 12345.6, 0)]
    ['0.0123', '12.3', '12,346', '0']
    """
    decimals = min(max(digits - 1 - math.floor(math.log10(abs(value))), 0), 9) if value else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def format_exact(value: float) -> str:
    """Format `value` without rounding, except for the error of floating-point arithmetic.

    >>> format_exact(100 * 0.9995), format_exact(1200.5)
    ('99.95', '1,200.5')
    """
    return format_number(value, _MAX_DIGITS)


def format_compared(value: float, *limits: float) -> str:
    """Use the fewest significant digits, at least 3, that keep `value` on its side of `limits`.

    >>> [format_compared(value, 212) for value in (212.04, 211.996, 212, 80.123)]
    ['212.04', '211.996', '212', '80.1']
    """

    def compare_to_limits(text: str) -> list[float]:
        number = float(text.replace(",", ""))
        return [(number > limit) - (number < limit) for limit in rounded_limits]

    rounded_limits = [round(limit, 9) for limit in limits]
    texts = (format_number(value, digits) for digits in range(3, _MAX_DIGITS + 1))
    expected = compare_to_limits(format_exact(value))
    return next(text for text in texts if compare_to_limits(text) == expected)
