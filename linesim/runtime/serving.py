"""Runs one service as a process: its lock, signal handlers, heartbeats and exit status."""

import gc
import itertools
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import NamedTuple

from linesim.config.settings import Settings
from linesim.config.stages import get_stage
from linesim.errors import FatalError, InputError, LineError
from linesim.runtime.heartbeats import FATAL_STATUS, INPUT_ERROR_STATUS, Heartbeat, send_heartbeat
from linesim.runtime.loop import DRAIN_TIMEOUT_S, LINGER_S, Service, ServiceLoop
from linesim.runtime.metrics import Metrics, serve_metrics
from linesim.runtime.usage import sample_own_usage
from linesim.transport import runtime_directory
from linesim.transport.sockets import Network, SocketSet
from linesim.transport.wire import MalformedError
from linesim.util import signals
from linesim.util.timing import use_unix_epoch

log = logging.getLogger(__name__)

_MAX_LOGGED_REJECTIONS = 10

type ServiceFactory = Callable[[Settings, SocketSet, Metrics], Service]


class SupervisorPipes(NamedTuple):
    parent_pipe: int
    """The supervisor holds it open. When it closes, the service drains and cleans up."""
    heartbeat_pipe: int


def run_service_process(
    name: str,
    settings: Settings,
    create_service: ServiceFactory,
    listener: socket.socket | None,
    on_ready: Callable[[], None],
    pipes: SupervisorPipes | None = None,
) -> None:
    """Run until a stop request or, for the camera, until its run is completely archived.

    `listener` serves the metrics. Pass None if the service serves them itself, or has none.
    """
    if settings.transport.uses_tcp:
        use_unix_epoch()
    directory = runtime_directory.ensure_shared_directory(settings.transport.folder)
    metrics = Metrics(name)
    orphaned = threading.Event()
    rejection: str | None = None
    rejection_counter = itertools.count()

    def exit_after_supervisor(parent_pipe: int) -> None:
        os.read(parent_pipe, 1)
        orphaned.set()
        loop.request_stop()
        time.sleep(LINGER_S + 1)
        runtime_directory.remove_directory(directory)
        os._exit(1)

    def record_rejection(error: MalformedError) -> None:
        nonlocal rejection
        metrics.malformed.inc()
        rejection = f"the {name} dropped a malformed message: {error}"
        if next(rejection_counter) < _MAX_LOGGED_REJECTIONS:
            log.warning("%s", rejection)

    def report_heartbeat(heartbeat: Heartbeat) -> None:
        nonlocal rejection
        if pipes:
            send_heartbeat(pipes.heartbeat_pipe, heartbeat._replace(rejection=rejection))
        rejection = None

    def is_needed() -> bool:
        """When all services are stopped at once, the camera needs the others to finish its run."""
        is_remote = bool(settings.transport.hosts) and not pipes
        return name in settings.services[1:] and (
            is_remote or runtime_directory.is_locked(directory, "camera")
        )

    is_external = get_stage(name) in settings.transport.outside
    loop = ServiceLoop(metrics, is_needed, report_heartbeat)
    probes = {"/healthz": loop.is_healthy, "/readyz": loop.is_ready}
    if pipes:
        threading.Thread(
            target=exit_after_supervisor, args=(pipes.parent_pipe,), daemon=True
        ).start()
    # A paused service receives SIGHUP when its supervisor dies.
    signals.install_stop_handler(loop.request_stop, include_sighup=pipes is not None)
    try:
        with (
            runtime_directory.hold_lock(directory, name) as restore_lock,
            SocketSet(Network(settings, directory), name, record_rejection) as sockets,
            serve_metrics(listener, metrics, probes) if listener else nullcontext(),
            sample_own_usage() if is_external else nullcontext(lambda: None) as get_usage,
            closing(create_service(settings, sockets, metrics)) as service,
        ):
            service.supervised = pipes is not None
            gc.freeze()  # or a full collection would stall the line to traverse the imports
            on_ready()
            report_heartbeat(Heartbeat())
            if not loop.run_service(service, sockets, restore_lock, get_usage):
                raise LineError(
                    f"{name}: timed out after {DRAIN_TIMEOUT_S:g} s "
                    "waiting for the archive's acknowledgement"
                )
    except Exception as error:
        report_heartbeat(Heartbeat(error_message=str(error) or repr(error), is_fatal=True))
        if pipes and isinstance(error, InputError | LineError):  # the supervisor prints it
            status = FATAL_STATUS if isinstance(error, FatalError) else 1
            raise SystemExit(
                INPUT_ERROR_STATUS if isinstance(error, InputError) else status
            ) from error
        if not orphaned.is_set():  # otherwise another orphan has deleted the runtime directory
            raise
    finally:
        if orphaned.is_set():
            runtime_directory.remove_directory(directory)
