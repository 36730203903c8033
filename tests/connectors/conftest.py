import contextlib
import tempfile
from pathlib import Path

import pytest

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.connectors import build_connector, modbus, opcua
from linesim.errors import InputError, LineError
from linesim.runtime.metrics import Metrics
from linesim.transport.sockets import Network, SocketSet
from linesim.transport.wire import CommandResponse
from tests.helpers.builders import load_paper_settings, start_run
from tests.helpers.lines import wait_until


class Plant:
    """One connector in this process, on a real archive. The camera only records its commands."""

    def __init__(self, stack, archive):
        self.archive, self.commands, self.down_services = archive, [], set()
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._connector_stack = stack.enter_context(contextlib.ExitStack())

    def start_connector(self, name, run_id="a", **overrides):
        """Stop the previous connector. Start the run `run_id` with `overrides` if it is new."""
        self.stop_connector()
        if run_id:
            start_run(self.archive, run_id, **overrides)
        settings = load_paper_settings(archive__url=str(self.archive.path), **overrides)
        sockets = SocketSet(Network(settings, self._directory), name, pytest.fail)
        self._connector_stack.enter_context(sockets)
        self.metrics = Metrics(name)
        self.connector = build_connector(settings, sockets, self.metrics)
        self._connector_stack.callback(self.connector.close)
        client = self.connector.line_client
        client.run_id, client.send_command = run_id, self._execute_command
        client.get_service_health = lambda: [
            {"name": service, "up": service not in self.down_services, "trouble": None}
            for service in ("camera", "detector")
        ]

    def stop_connector(self):
        self._connector_stack.close()

    def poll_until(self, condition):
        return wait_until(lambda: (self.connector.poll(), condition())[1], timeout_s=60)

    def read_metric(self, name, **labels):
        (service,) = self.connector.settings.connectors
        return self.metrics.registry.get_sample_value(
            f"linesim_{name}", {"service": service, **labels}
        )

    def _execute_command(self, action, values):
        if "camera" in self.down_services:
            raise LineError("the camera does not answer")
        if values.get("recipe") == "missing":
            raise InputError("unknown recipe 'missing'")
        self.commands.append((action, values))
        with self.archive.read() as connection:
            return CommandResponse(run=runs.list_run_ids(connection)[-1], md_m=7.0)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    for module in (modbus, opcua):
        monkeypatch.setattr(module, "_SHUTDOWN_DELAY_S", 0)
    with contextlib.ExitStack() as stack:
        yield Plant(stack, stack.enter_context(Archive(tmp_path / "linesim.db", create=True)))
