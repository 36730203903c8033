import asyncio
import socket
import threading
from concurrent.futures import Future

import pytest
import uvicorn

from linesim.archive.database import Archive
from linesim.connectors import base
from linesim.console import server
from linesim.console.context import ConsoleContext
from linesim.errors import LineError
from linesim.runtime.metrics import Metrics
from tests.helpers.builders import load_paper_settings


def test_a_future_that_never_completes_times_out(monkeypatch):
    monkeypatch.setattr(base, "TIMEOUT_S", 0.05)
    with pytest.raises(LineError, match="waiting for saving the cursors"):
        base.wait_for_result(Future(), "saving the cursors")


def test_a_coroutine_that_never_returns_is_named_and_cancelled(monkeypatch):
    cancelled = threading.Event()

    async def stop_server():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    loop = base.EventLoopThread("pymodbus")
    loop.run_coroutine(asyncio.sleep(0))
    monkeypatch.setattr(base, "TIMEOUT_S", 1.0)
    with pytest.raises(LineError, match="stop_server on the pymodbus event loop"):
        loop.run_coroutine(stop_server())
    assert cancelled.wait(30)


def test_a_web_server_that_never_starts_times_out(monkeypatch, tmp_path):
    monkeypatch.setattr(server, "_START_TIMEOUT_S", 0.05)
    with Archive(tmp_path / "a.db", create=True) as archive, socket.socket() as listener:
        context = ConsoleContext(archive, load_paper_settings(), Metrics("console"))
        monkeypatch.setattr(uvicorn.Server, "run", lambda *_: context.closing.wait(60))
        with (
            pytest.raises(LineError, match="web server to start"),
            server.ConsoleServer(context, listener),
        ):
            pass
