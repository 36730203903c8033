"""A recipe: the settings that differ from the line's for one product."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pydantic import Field, field_validator

from linesim.config.base import Section
from linesim.config.connectors import MarkingRule
from linesim.config.events import PlantId
from linesim.config.grading import ReelGrade
from linesim.config.inspection import ClassifierSettings, DetectorSettings
from linesim.errors import InputError

type Overrides = dict[str, Any]
"""Some of the keys of a section. TOML has no null, so empty text unsets a setting."""


class Recipe(Section):
    name: PlantId = Field(min_length=1)
    detector: Overrides = Field(default_factory=dict)
    classifier: Overrides = Field(default_factory=dict)
    marking: tuple[MarkingRule, ...] | None = None
    """If set, it replaces all of the line's rules."""
    reel_grades: tuple[ReelGrade, ...] | None = Field(default=None, min_length=1)
    """If set, it replaces all of the line's grades."""

    @field_validator("detector")
    @classmethod
    def _validate_detector(cls, overrides: Overrides) -> Overrides:
        return _normalize_overrides(DetectorSettings(), overrides)

    @field_validator("classifier")
    @classmethod
    def _validate_classifier(cls, overrides: Overrides) -> Overrides:
        if "workers" in overrides:
            raise ValueError(
                "a recipe cannot set classifier.workers, which is fixed while a line runs; "
                "move it to [classifier]"
            )
        return _normalize_overrides(ClassifierSettings(), overrides)


def override_section[S: Section](section: S, overrides: Overrides) -> S:
    """Return a validated copy of `section` with `overrides` applied."""
    values = {key: None if value == "" else value for key, value in overrides.items()}
    return section.model_validate(dict(section) | values)


@contextlib.contextmanager
def name_recipe_in_errors(name: str | None) -> Iterator[None]:
    """Prefix an `InputError` with the recipe `name`, unless that is None."""
    try:
        yield
    except InputError as error:
        if name is None:
            raise
        raise InputError(f"recipe {name!r}: {error}") from error


def _normalize_overrides(defaults: Section, overrides: Overrides) -> Overrides:
    """Validate `overrides`, and return them as JSON values, which survive storage unchanged."""
    values = override_section(defaults, overrides).model_dump(mode="json", include=set(overrides))
    return {key: "" if value is None else value for key, value in values.items()}
