"""The process of an external stage, whether the user or the line started it."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from linesim.config import loading
from linesim.config.settings import Settings
from linesim.config.stages import get_stage
from linesim.errors import InputError
from linesim.runtime.listeners import format_url, open_listeners
from linesim.runtime.serving import ServiceFactory, run_service_process
from linesim.transport.runtime_directory import create_private_directory
from linesim.util import signals


def load_settings(
    config: str | Path = "paper",
    assignments: Iterable[str] = (),
    options: Mapping[str, object] | None = None,
) -> Settings:
    """Load the preset or file `config`, with `KEY=VALUE` `assignments` and `options` by key.

    In a program that a line started, ignore the arguments and return that line's settings.
    """
    return _read_line_settings() or loading.load_settings(config, assignments, options)


def serve_stage(stage: str, create_service: ServiceFactory, settings: Settings) -> None:
    name = os.environ.get(loading.SERVICE_VARIABLE, stage)
    if get_stage(name) != stage:
        raise InputError(f"the line started this {stage} as its {name}; correct transport.programs")
    with signals.preserve_handlers(), contextlib.ExitStack() as stack:
        if line_settings := _read_line_settings():
            settings = line_settings
        elif stage in settings.transport.outside:
            directory = stack.enter_context(create_private_directory(settings.transport.folder))
            settings = loading.override_settings(settings, {"transport.folder": directory})
        else:
            raise InputError(f"the line has its own {stage}; add it to transport.outside")
        listener = stack.enter_context(open_listeners(settings, name)[name])
        url = format_url(listener, "/metrics")

        def announce_ready() -> None:
            if not line_settings:  # otherwise the line prints the URL
                print(f"The {name} is ready. Metrics: {url}", file=sys.stderr)

        run_service_process(name, settings, create_service, listener, announce_ready)


def _read_line_settings() -> Settings | None:
    path = os.environ.get(loading.SETTINGS_VARIABLE)
    return Settings.model_validate_json(Path(path).read_bytes()) if path else None
