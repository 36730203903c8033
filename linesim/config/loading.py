"""Loading of settings from a preset or file, then the environment, then overrides."""

import contextlib
import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from linesim.config import secrets
from linesim.config.base import Section
from linesim.config.settings import Settings
from linesim.errors import InputError

type Table = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
_PRESET_DIRECTORY = next(  # inside the package in a wheel, next to it in a checkout
    filter(Path.is_dir, (_PACKAGE / "_configs", _PACKAGE.parent / "configs"))
)
ENVIRONMENT_PREFIX = "LINESIM_"
SERVICE_VARIABLE, SETTINGS_VARIABLE = "LINESIM_STAGE_SERVICE", "LINESIM_STAGE_SETTINGS"
"""For a program that the line starts: its service name, and the path of the settings as JSON."""
_SERVICE_LINK = re.compile(
    r"""\w+_SERVICE_HOST=.*
    | \w+_SERVICE_PORT(_\w+)?=\d+
    | \w+_PORT=(tcp|udp|sctp)://.+:\d+
    | \w+_PORT_\d+_(TCP|UDP|SCTP)(_ADDR|_PORT|_PROTO)?=.*""",
    re.VERBOSE,
)
"""Matches the NAME=VALUE pairs that Kubernetes sets in a pod for each Service in its namespace."""


def _iter_fields(section: Section, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, value in section:
        if isinstance(value, Section):
            yield from _iter_fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, type(section).model_fields[name]


FIELDS = dict(_iter_fields(Settings()))
"""Every setting, by its dotted key."""
_PATH_KEYS = (
    "archive.url",
    *(key for key, field in FIELDS.items() if field.annotation == Path | None),
)
_STRING_LIST_KEYS = (
    *("defects.kinds", "classifier.ignore_classes"),
    *("console.names", "transport.outside", "modbus.clients"),
)
_STRING_KEYS = (
    *_PATH_KEYS,
    *("line.name", "line.reel_id", "line.order_id", "line.recipe", "opcua.user"),
)


def find_presets() -> dict[str, Path]:
    """Return the preset files by name: materials and machines first, then scenarios."""
    return {
        path.stem: path
        for path in sorted(_PRESET_DIRECTORY.rglob("*.toml"), key=lambda p: (len(p.parts), p.stem))
    }


def load_settings(
    config: str | Path = "paper",
    assignments: Iterable[str] = (),
    options: Mapping[str, object] | None = None,
) -> Settings:
    """Load the preset or TOML file `config`, and apply overrides.

    In increasing precedence, these are `LINESIM_*` environment variables, `KEY=VALUE`
    `assignments`, and `options` by dotted key. An option whose value is None is ignored.

    >>> load_settings("paper", ["camera.pixel_mm=0.25"], {"line.seed": 7}).camera.pixel_mm
    0.25
    """
    return _build_settings(
        _read_file(str(config), Path(), ()) | _read_overrides(assignments, options)
    )


def load_offline_settings(
    config: str | Path = "paper",
    assignments: Sequence[str] = (),
    options: Mapping[str, object] | None = None,
) -> Settings:
    """Like `load_settings`, with `line.recipe` applied. The overrides take precedence over it."""
    settings = load_settings(config, assignments, options)
    if not (recipe := settings.line.recipe):
        return settings
    overrides = _read_overrides(assignments, options) | {"line.recipe": None}
    return override_settings(settings.apply_recipe(recipe), overrides)


def _read_overrides(assignments: Iterable[str], options: Mapping[str, object] | None) -> Table:
    values = _read_environment()
    for assignment in assignments:
        key, separator, text = map(str.strip, assignment.partition("="))
        if not separator:
            raise InputError(
                f"--set {secrets.strip_password(assignment)} has no value; write it as KEY=VALUE"
            )
        values[key] = _parse_value(key, text)
    return values | {key: value for key, value in (options or {}).items() if value is not None}


def override_settings(settings: Settings, changes: Mapping[str, object]) -> Settings:
    """Return a validated copy of `settings` with `changes` applied by dotted key."""
    return _build_settings(flatten_tables(settings.model_dump()) | dict(changes))


def override_web_width(settings: Settings, width_m: float) -> Settings:
    """Return a copy of `settings` with a web of `width_m` and enough cameras to cover it."""
    return override_settings(
        settings,
        {"line.width_m": width_m, "camera.count": settings.count_required_cameras(width_m)},
    )


def make_paths_absolute(settings: Settings) -> Settings:
    """Return a copy of `settings` that is independent of the working directory."""
    values = flatten_tables(settings.model_dump())
    return _build_settings(_convert_paths(values, lambda path: Path(path).absolute()))


def flatten_tables(table: Table, prefix: str = "") -> Table:
    """Convert nested tables to dotted keys. A setting whose value is a table is not expanded."""
    values: Table = {}
    for name, value in table.items():
        if isinstance(value, dict) and prefix + name not in FIELDS:
            values |= flatten_tables(value, f"{prefix}{name}.")
        else:
            values[prefix + name] = value
    return values


def _read_file(config: str, directory: Path, extended_by: tuple[Path, ...]) -> Table:
    """Return the values in the preset or file `config`, merged over those that it extends.

    A relative `config` is resolved in `directory`. `extended_by` is the chain of files that led
    to this one, for cycle detection.
    """
    path = find_presets().get(config, directory / _expand_home(config)).resolve()
    if path in extended_by:
        raise InputError(f"{path} extends itself; remove one of the `extends` lines")
    try:
        values = flatten_tables(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        source = f"{config}, which {extended_by[-1]} extends" if extended_by else config or "''"
        raise InputError(
            f"cannot read settings {source}: {error.strerror}; "
            f"specify a TOML file or a preset ({', '.join(find_presets())})"
        ) from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in UTF-8; convert it, or pass an image to `detect` or --source"
        ) from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML: {error}; correct the file") from error
    values = _convert_paths(values, lambda value: path.parent / _expand_home(value))
    if (base := values.pop("extends", None)) is None:
        return values
    if not (isinstance(base, str) and base):
        raise InputError(f"{path} extends {base!r}; name one preset or file, or remove that line")
    return _read_file(base, path.parent, (*extended_by, path)) | values


def _convert_paths(values: Table, convert: Callable[[str], Path | str], prefix: str = "") -> Table:
    """Return `values` with `convert` applied to each path setting, including those of recipes."""
    converted: Table = {}
    for name, value in values.items():
        key = prefix + name
        if key == "recipes" and isinstance(value, list | tuple):
            value = [_convert_paths(r, convert) if isinstance(r, dict) else r for r in value]
        elif isinstance(value, dict):
            value = _convert_paths(value, convert, f"{key}.")
        elif key in _PATH_KEYS and isinstance(value, str | Path) and value:
            value = value if "://" in str(value) else str(convert(str(value)))
        converted[name] = value
    return converted


def _read_environment() -> Table:
    keys = {ENVIRONMENT_PREFIX + key.replace(".", "_").upper(): key for key in FIELDS}
    values = {}
    for name, text in os.environ.items():
        if (
            name.startswith(ENVIRONMENT_PREFIX)
            and name not in (*secrets.VARIABLES, SERVICE_VARIABLE, SETTINGS_VARIABLE)
            and not _SERVICE_LINK.fullmatch(f"{name}={text}")
        ):
            if (key := keys.get(name.replace("__", "_"))) is None:
                raise InputError(
                    f"unknown environment variable {name}; {_suggest_name(name, keys)}"
                )
            values[key] = _parse_value(key, text)
    return values


def _parse_value(key: str, text: str) -> object:
    """Parse `text` as a TOML value, or else as a string, so that names and paths need no quotes."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        is_numeric_name = key in _STRING_LIST_KEYS and isinstance(value, int | float)
        if isinstance(value, str) or not (key in _STRING_KEYS or is_numeric_name):
            return value
    return text.split(",") if key in _STRING_LIST_KEYS else text


def _build_settings(values: Table) -> Settings:
    """Nest `values` by their dotted keys and validate them."""
    root: Table = {}
    for key, value in _convert_paths(values, _expand_home).items():
        if key not in FIELDS:
            raise InputError(f"unknown setting {key}; {_suggest_name(key, FIELDS)}")
        *sections, name = key.split(".")
        table = root
        for section in sections:
            table = table.setdefault(section, {})
        table[name] = value
    try:
        return Settings.model_validate(root)
    except ValidationError as error:
        raise InputError(_format_validation_error(error.errors()[0])) from error


def _expand_home(path: str) -> str:
    """Expand a leading `~`, which a shell does not do in `--set KEY=~/file`."""
    return os.path.expanduser(path)  # noqa: PTH111 - `Path.expanduser` raises for ~old.db


def _suggest_name(name: str, valid_names: Iterable[str]) -> str:
    matches = difflib.get_close_matches(name, list(valid_names), n=1)
    return f"did you mean {matches[0]}?" if matches else "`linesim config paper` lists the settings"


def _format_validation_error(error: ErrorDetails) -> str:
    """Return one line with the key, value and reason. A URL is omitted: it may hold a password."""
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not error["loc"] or (error["type"] == "value_error" and isinstance(error["input"], dict)):
        return reason
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"{key} is missing; add it"
    if (setting := key.rpartition(".")[0]) in FIELDS and "." in setting:
        key = setting  # the last part names a member of the setting's union type
    return f"{key}: {reason}" if key.endswith(".url") else f"{key} = {error['input']!r}: {reason}"
