import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from linesim.runtime.heap import MALLOC_ENVIRONMENT
from tests.helpers.builders import find_program
from tests.helpers.image import DOCKERFILE, IMAGE_ENVIRONMENT, IMAGE_USER

ROOT = Path(__file__).parents[2]


def read_compose_config(*options, **variables):
    command = [find_program("docker-compose"), *options, "config", "--format=json"]
    environment = os.environ | variables
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment, timeout=60))


class HealthHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.status_code)
        self.end_headers()


@pytest.fixture
def health_server():
    with HTTPServer(("127.0.0.1", 0), HealthHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_the_image_has_the_python_version_of_the_checkout():
    versions = re.findall(r"^FROM python:([\d.]+)-", DOCKERFILE, re.MULTILINE)
    assert set(versions) == {(ROOT / ".python-version").read_text().strip()}


def test_the_image_tunes_malloc_as_run_does():
    tuning = {name: value for name, value in IMAGE_ENVIRONMENT.items() if "MALLOC_" in name}
    assert tuning == MALLOC_ENVIRONMENT


@pytest.mark.parametrize(("status_code", "expected_healthy"), [(200, True), (503, False)])
def test_health_checks_ignore_http_proxy(health_server, closed_port, status_code, expected_healthy):
    health_server.status_code = status_code
    url = f"http://127.0.0.1:{health_server.server_port}/"
    executables = {"python": sys.executable, "wget": find_program("wget")}
    services = read_compose_config("--profile=mqtt")["services"].values()
    checks = [service["healthcheck"]["test"] for service in services]
    commands = {tuple(check[1:-1]) for check in checks if check[-1].startswith("http://")}
    assert {name for name, *_ in commands} == set(executables)
    environment = {"http_proxy": f"http://127.0.0.1:{closed_port}"}
    for name, *arguments in commands:
        result = subprocess.run([executables[name], *arguments, url], env=environment, timeout=60)
        assert (result.returncode == 0) == expected_healthy, name


def test_every_linesim_service_mounts_the_settings_directory_read_only(tmp_path):
    services = read_compose_config("--profile=mqtt", SETTINGS_DIR=str(tmp_path))[
        "services"
    ].values()
    mounts = [
        (volume["source"], volume["read_only"])
        for service in services
        for volume in service["volumes"]
        if volume["target"] == "/settings"
    ]
    assert mounts == [(str(tmp_path), True)] * sum("build" in service for service in services)


def test_every_service_is_pinned_health_checked_and_published_on_loopback():
    compose = read_compose_config("--profile=mqtt")
    assert len(compose["services"]) == 10
    for service in compose["services"].values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert service["restart"] == "unless-stopped"
        assert service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert not any("PASSWORD" in name for name in service.get("environment", ()))
    assert f"uid={IMAGE_USER}" in compose["volumes"]["ring"]["driver_opts"]["o"]


def test_prometheus_scrapes_every_linesim_service_on_its_health_check_port():
    scrape_config = (ROOT / "services/prometheus/compose.yml").read_text()
    targets = re.findall(r'^ *- { targets: \["(.*)"', scrape_config, re.MULTILINE)
    expected_targets = []
    for name, service in read_compose_config("--profile=mqtt")["services"].items():
        if "build" in service:
            (host,) = (service["networks"]["default"] or {}).get("aliases", [name])
            expected_targets.append(f"{host}:{urlsplit(service['healthcheck']['test'][-1]).port}")
    assert sorted(targets) == sorted(expected_targets)


def test_the_compose_commands_run_a_line_from_the_wheel_with_mounted_settings(tmp_path):
    for name in ("prometheus", "ip", "wget"):
        find_program(name)
    shutil.copy(ROOT / "tests/released/0.2.0/small.model", tmp_path)
    (tmp_path / "line.toml").write_text(
        'extends = "paper"\nline.name = "mounted"\nclassifier.model = "small.model"\n'
    )
    compose = read_compose_config(SETTINGS_DIR=str(tmp_path), CONFIG="/settings/line.toml")
    with tempfile.TemporaryDirectory() as directory:  # a short path, for Unix sockets
        pip = [sys.executable, "-m", "pip", "--quiet"]
        site = f"{directory}/site"
        offline_options = "--no-deps", "--no-index", "--no-build-isolation"
        subprocess.run(
            [*pip, "wheel", *offline_options, ROOT, "--wheel-dir", directory], check=True
        )
        subprocess.run(
            [*pip, "install", *offline_options, "--target", site, *Path(directory).glob("*.whl")],
            check=True,
        )
        path = f"{site}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
        Path(directory, "cache").symlink_to(os.environ["XDG_CACHE_HOME"])
        script = Path(__file__).with_name("emulate_compose.py")
        output = subprocess.check_output(
            [find_program("unshare"), "--map-root-user", "--net", sys.executable, script],
            input=json.dumps([compose, IMAGE_ENVIRONMENT]).encode(),
            cwd=directory,
            env=os.environ | {"PATH": path, "PYTHONPATH": site},
        )
        with closing(sqlite3.connect(Path(directory, "archive/linesim.db"))) as archive:
            settings = json.loads(archive.execute("SELECT settings FROM runs").fetchone()[0])
    assert settings["line"]["name"] == "mounted"
    assert Path(settings["classifier"]["model"]).samefile(tmp_path / "small.model")
    results = json.loads(output)
    assert (results["page"], results["without_token"], results["statuses"]) == (200, 401, [0] * 7)
    assert results["defects"] > 0
