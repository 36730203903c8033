"""The settings that name defect classes: grade limits, marking rules and `ignore_classes`."""

from collections.abc import Iterator, Sequence

from linesim.config.connectors import MarkingRule
from linesim.config.grading import ReelGrade
from linesim.config.settings import Settings


def iter_rule_classes(
    grades: Sequence[ReelGrade], marking: Sequence[MarkingRule], ignore_classes: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield the setting's key and the class, for each class that the arguments name."""
    for grade_index, grade in enumerate(grades):
        for limit_index, limit in enumerate(grade.limits):
            key = f"reel_grades.{grade_index}.limits.{limit_index}.classes"
            yield from ((key, name) for name in limit.classes)
    for index, rule in enumerate(marking):
        yield from ((f"marking.{index}.classes", name) for name in rule.classes)
    yield from (("classifier.ignore_classes", name) for name in ignore_classes)


def iter_named_classes(settings: Settings) -> Iterator[tuple[str, str]]:
    """Apply `iter_rule_classes` to each recipe of `settings`, and then to the line's own rules."""
    for recipe in (*settings.recipe_names, None):
        applied = settings.apply_recipe(recipe)
        for key, name in iter_rule_classes(
            applied.reel_grades, applied.marking, applied.classifier.ignore_classes
        ):
            yield (f"{key} in recipe {recipe!r}" if recipe else key), name
