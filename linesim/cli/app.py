"""Registers the commands, and converts their exceptions to one-line messages and exit statuses."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from linesim.cli import (
    archive,
    detector_evaluation,
    detector_training,
    inference,
    line,
    render,
    soak,
    training,
    winder,
)
from linesim.errors import InputError, LineError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {  # in the order of --help
    "run": line.run_inspection,
    "soak": soak.run_soak_test,
    "capacity": soak.measure_capacity,
    "serve": line.serve_stage,
    "config": line.print_config,
    "render": render.render_images,
    "detect": inference.detect_defects,
    "describe": inference.describe_images,
    "train": training.train_model,
    "classify": inference.classify_images,
    "label": archive.label_defect,
    "evaluate": training.evaluate_models,
    "train-detector": detector_training.train_detector,
    "evaluate-detector": detector_evaluation.evaluate_detector,
    "search": archive.search_similar,
    "export": archive.export_archive,
    "repeats": archive.list_repeats,
    "report": archive.report_reel,
    "winder": winder.plan_winding,
    "console": line.serve_console,
    "keys": line.create_keys,
}
for name, command in _COMMANDS.items():
    app.command(name, short_help=command.__doc__)(command)  # the default is truncated to one line


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print("linesim", version("linesim"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A streaming web-inspection line: simulated camera, detector, classifier and archive."""


class _StderrHandler(logging.Handler):
    """Resolves `sys.stderr` for each record, because the live view replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"linesim: {record.getMessage()}", file=sys.stderr)


def run_app(arguments: list[str] | None = None) -> None:
    """Run a command. Exit with status 2 for invalid input, and 1 for a failure at run time."""
    logging.basicConfig(level=logging.WARNING, handlers=[_StderrHandler()])
    try:
        app(arguments, prog_name="linesim")
    except InputError as error:
        _exit_with_error(str(error), 2)
    except LineError as error:
        _exit_with_error(str(error), 1)
    except OSError as error:
        if error.filename is None:
            _exit_with_error(str(error.strerror or error), 1)
        path = os.fsdecode(error.filename)
        _exit_with_error(f"cannot use {path}: {error.strerror}; check that path", 2)


def _exit_with_error(message: str, status: int) -> NoReturn:
    print("linesim:", *message.splitlines(), file=sys.stderr)
    sys.exit(status)
