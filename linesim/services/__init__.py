"""The five processes of a line."""

import importlib

from linesim.config.settings import Settings
from linesim.config.stages import get_stage
from linesim.runtime.loop import Service
from linesim.runtime.metrics import Metrics
from linesim.transport.sockets import SocketSet


def create_stage(settings: Settings, sockets: SocketSet, metrics: Metrics) -> Service:
    """Create the service named `sockets.service`, importing only its own stage's module."""
    module = importlib.import_module(f"linesim.services.{get_stage(sockets.service)}")
    service: Service = module.create_service(settings, sockets, metrics)
    return service
