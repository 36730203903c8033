"""Checks the defect classes that settings name. A misspelled class would match no defect."""

import difflib
from collections.abc import Iterable, Sequence

from linesim.config.class_rules import iter_rule_classes
from linesim.config.connectors import MarkingRule
from linesim.config.grading import ReelGrade
from linesim.domain.records import UNCLASSIFIED, UNKNOWN


def find_class_error(
    known_classes: Iterable[str],
    grades: Sequence[ReelGrade] = (),
    marking: Sequence[MarkingRule] = (),
    ignore_classes: Sequence[str] = (),
) -> str | None:
    """Return an error message for the first class that is not in `known_classes`, or None."""
    valid_names = sorted({*known_classes, UNKNOWN, UNCLASSIFIED})
    for key, name in iter_rule_classes(grades, marking, ignore_classes):
        if name not in valid_names:
            matches = difflib.get_close_matches(name.lower(), valid_names, n=1)
            remedy = (
                f"did you mean {matches[0]!r}?"
                if matches
                else f"use one of {', '.join(map(repr, valid_names))}"
            )
            return f"{key} has {name!r}, which is not a class of the model or a label; {remedy}"
    return None
