"""The text that explains a grade. A `test` is an item of `GradeResult.tests`."""

from collections.abc import Mapping
from typing import Any

from linesim.analytics.grading import Grading
from linesim.util.number_formats import format_compared, format_exact

type Test = Mapping[str, Any]


def explain_grade(grading: Grading) -> str:
    """Return the limit that decided the grade, or the reason why there is none."""
    if not (test := grading.find_deciding_limit()):
        return grading.ungraded_reason or "meets every limit"
    value, limit = format_measured_value(test), _format_limit(test)
    if _is_coverage_test(test):
        sensitivity = " at full sensitivity" if grading.degraded_share else ""
        return f"{value} inspected{sensitivity}; {test['grade']} needs {limit}"
    return f"{value} {_describe_density(test)}; {test['grade']} allows {limit}"


def describe_limit(test: Test) -> str:
    """
    >>> describe_limit({"max_per_1000_m2": 2.5, "classes": ["hole"], "min_size_mm": 20})
    '≤ 2.5 hole from 20 mm per 1,000 m²'
    """
    if _is_coverage_test(test):
        return f"≥ {_format_limit(test)} inspected at full sensitivity"
    return f"≤ {_format_limit(test)} {_describe_density(test)}"


def format_measured_value(test: Test) -> str:
    """Format the value of `test`. Rounding never moves it to its limit, past it, or to 100%.

    >>> format_measured_value({"min_inspected_share": 0.99, "value": 0.99996})
    '99.996%'
    """
    if _is_coverage_test(test):
        return f"{format_compared(100 * test['value'], 100 * test['min_inspected_share'], 100)}%"
    return "–" if test["value"] is None else format_compared(test["value"], test["max_per_1000_m2"])


def _is_coverage_test(test: Test) -> bool:
    return "min_inspected_share" in test


def _format_limit(test: Test) -> str:
    if _is_coverage_test(test):
        return f"{format_exact(100 * test['min_inspected_share'])}%"
    return format_exact(test["max_per_1000_m2"])


def _describe_density(test: Test) -> str:
    size = f" from {format_exact(test['min_size_mm'])} mm" if test["min_size_mm"] else ""
    return f"{', '.join(test['classes']) or 'defects'}{size} per 1,000 m²"
