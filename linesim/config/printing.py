"""Formatting of settings, presets and points for `linesim config`."""

import itertools

import tomli_w

from linesim.config.loading import FIELDS, find_presets, flatten_tables
from linesim.config.points import resolve_points
from linesim.config.settings import Settings

_ARRAY_KEYS = {"timeline", "rolls", "reel_grades", "marking", "recipes", "points"}
_REGISTER_FIELDS = ("address", "type", "scale", "word_order")
POINT_FIELDS = ("name", "unit", "meaning", "node_id", *_REGISTER_FIELDS, "topic")


def read_preset_summaries() -> dict[str, str]:
    """Return the summary of every preset, which is the comment on the first line of its file."""
    return {
        name: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        for name, path in find_presets().items()
    }


def format_toml(settings: Settings) -> str:
    """Return TOML that loads as `settings`, with every setting's description as a comment."""
    values = flatten_tables(settings.model_dump(mode="json", exclude=_ARRAY_KEYS))
    arrays = settings.model_dump(mode="json", include=_ARRAY_KEYS, exclude_none=True)
    blocks = [
        tomli_w.dumps({key: items}) for key, items in arrays.items() if items or FIELDS[key].default
    ]
    # TOML requires top-level keys before tables, and a long array is written as tables.
    blocks.sort(key=lambda block: block.startswith("["))
    for table, keys in itertools.groupby(values, key=lambda key: key.rpartition(".")[0]):
        entries = (
            f"# {FIELDS[key].description}\n{_format_assignment(key, values[key])}" for key in keys
        )
        blocks.append(f"[{table}]\n{''.join(entries)}")
    return "\n".join(blocks)


def build_point_records(settings: Settings) -> list[dict[str, object]]:
    """Return a record with `POINT_FIELDS` for every tag, register, method and MQTT topic."""
    records: list[dict[str, object]] = [
        {
            "name": name,
            "unit": point.unit,
            "meaning": point.description,
            "node_id": point.qualified_node_id,
            **{field: getattr(point, field) for field in _REGISTER_FIELDS if point.registers},
        }
        for name, point in resolve_points(settings.points).items()
    ]
    return records + [
        {"name": name, "meaning": "An MQTT topic", "topic": settings.format_topic(name)}
        for name in dict(settings.mqtt.topics)
    ]


def _format_assignment(key: str, value: object) -> str:
    """Return the TOML for the last part of the dotted `key`, commented out if `value` is unset."""
    name = key.rpartition(".")[2]
    if isinstance(value, dict) and value:
        return "".join(f"{name}.{tomli_w.dumps({subkey: item})}" for subkey, item in value.items())
    return f"# {name} =\n" if value in (None, {}) else tomli_w.dumps({name: value})
