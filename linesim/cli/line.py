"""The commands that configure and run a line or its services."""

import os
import sys
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated

from typer import Argument, Option

from linesim.cli import options, output
from linesim.config.stages import CONNECTORS, STAGES
from linesim.errors import InputError
from linesim.util import signals
from linesim.util.writing import iter_csv_chunks, write_jsonl


def run_inspection(
    config: options.Config = "paper",
    speed: options.Speed = None,
    width: options.Width = None,
    duration: options.Duration = None,
    seed: options.Seed = None,
    source: options.Source = None,
    loop: options.Loop = False,
    continuous: options.Continuous = False,
    model: options.ModelFile = None,
    detector: options.DetectorFile = None,
    archive_url: options.ArchiveUrl = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Run all services until the duration elapses, the source ends or Ctrl-C is pressed."""
    settings = options.resolve_line_settings(
        config,
        assignments,
        speed,
        width,
        duration,
        seed,
        source,
        loop,
        continuous,
        model,
        detector,
        archive_url,
    )
    from linesim.cli.watchers import open_watcher
    from linesim.supervisor.line import run_line

    with output.show_progress() as progress, open_watcher(as_json) as watcher:
        run_line(settings, watcher, progress)


def serve_stage(
    stage: Annotated[
        str, Argument(help=f"One of {', '.join(STAGES)}, console, or a connector.", metavar="STAGE")
    ],
    config: options.Config = "paper",
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
    supervised: Annotated[tuple[int, int] | None, Option(hidden=True)] = None,
) -> None:
    """Run one service in the foreground, for Compose or systemd."""
    import socket

    from linesim.config.settings import Settings
    from linesim.connectors import build_connector
    from linesim.runtime import listeners, serving
    from linesim.services import create_stage

    if supervised is None:
        settings = options.resolve_settings(config, assignments)
        if stage in CONNECTORS and stage not in settings.connectors:
            remedy = "mqtt.url" if stage == "mqtt" else f"{stage}.enabled=true"
            raise InputError(f"the {stage} connector is disabled; set {remedy}")
        if stage not in (names := (*settings.services, "console", *settings.connectors)):
            raise InputError(f"there is no stage {stage}; expected one of {', '.join(names)}")
        listener, pipes = listeners.open_listeners(settings, stage)[stage], None
    else:  # the supervisor passes a socket and a pipe as descriptors, and the settings on stdin
        settings = Settings.model_validate_json(sys.stdin.buffer.readline())
        listener = socket.socket(fileno=supervised[0])
        pipes = serving.SupervisorPipes(sys.stdin.fileno(), supervised[1])

    if stage == "console":
        from linesim.console.server import ConsoleService

        announce_ready = partial(output.announce_console, listeners.format_url(listener), as_json)
        serving.run_service_process(
            stage, settings, partial(ConsoleService, listener), None, announce_ready, pipes
        )
    else:
        url = listeners.format_url(listener, "/metrics")
        record = {"event": "ready", "services": {stage: {"pid": os.getpid(), "metrics": url}}}
        announce_ready = partial(
            output.print_record, record, as_json, f"The {stage} is ready. Metrics: {url}"
        )
        factory = build_connector if stage in settings.connectors else create_stage
        serving.run_service_process(stage, settings, factory, listener, announce_ready, pipes)


def serve_console(
    config: options.Config = "paper",
    archive_url: options.ArchiveUrl = None,
    port: Annotated[
        int | None, Option(help="TCP port.  [default: 9400, or the next free]", metavar="N")
    ] = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Serve the web console for an archive, without running a line."""
    from linesim.archive.database import Archive
    from linesim.console.context import ConsoleContext
    from linesim.console.server import ConsoleServer
    from linesim.runtime.listeners import format_url, open_console_listener
    from linesim.runtime.metrics import Metrics

    settings = options.resolve_settings(
        config, assignments, {"archive.url": archive_url, "console.port": port}
    )
    with (
        Archive(settings.archive.url) as archive,
        open_console_listener(settings.console) as listener,
    ):
        context = ConsoleContext(archive, settings, Metrics("console"))
        with output.show_progress() as progress:
            context.preload_all(progress)
        stop_requests = SimpleQueue[None]()  # an Event would deadlock on a repeated signal
        signals.install_stop_handler(lambda: stop_requests.put(None))
        with ConsoleServer(context, listener):
            output.announce_console(format_url(listener), as_json)
            stop_requests.get()


def print_config(
    config: Annotated[str | None, Argument(help=options.CONFIG_HELP, metavar="CONFIG")] = None,
    points: Annotated[
        bool, Option("--points", help="List the connectors' tags, registers and topics as CSV.")
    ] = False,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the effective settings, or list the presets if CONFIG is omitted."""
    from linesim.config import printing

    if config is None and not assignments and not points:
        for name, summary in printing.read_preset_summaries().items():
            output.print_record(
                {"preset": name, "description": summary}, as_json, f"{name:<8} {summary}"
            )
        return
    settings = options.resolve_settings(config or "paper", assignments)
    if points and as_json:
        write_jsonl(sys.stdout, printing.build_point_records(settings))
    elif points:
        sys.stdout.writelines(
            iter_csv_chunks(printing.POINT_FIELDS, printing.build_point_records(settings))
        )
    elif as_json:
        output.print_json(settings.model_dump(mode="json"))
    else:
        print(printing.format_toml(settings), end="")


def create_keys(
    output_directory: Annotated[Path, Argument(help="New directory for the keys.", metavar="DIR")],
    as_json: options.AsJson = False,
) -> None:
    """Generate the encryption keys for a line that spans several hosts."""
    from linesim.transport.keys import generate_keys

    output.print_record(
        {"folder": str(output_directory), "keys": generate_keys(output_directory)},
        as_json,
        f"Copy every *.key in {output_directory} to each host, "
        "and each *.key_secret only to the host that runs its service.",
    )
