"""Runs the Compose file's commands and health checks as local processes, without Docker.

It runs in an isolated network namespace, so binding 0.0.0.0 exposes nothing. It reads the output
of `docker-compose config` and the image's environment from stdin, and prints its results as JSON.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx

TIMEOUT_S = 150


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        with contextlib.suppress(httpx.TransportError, KeyError, json.JSONDecodeError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"condition is still false after {TIMEOUT_S} s"
        time.sleep(0.3)


def map_volume_paths(texts, directories):
    """Replace mount points in `texts` with the local `directories`, which are keyed by them."""
    targets = "|".join(map(re.escape, directories))
    pattern = re.compile(rf"(?<![^=])({targets})(?=/|$)")
    return [
        pattern.sub(lambda match: str(Path(directories[match[1]]).absolute()), text)
        for text in texts
    ]


def start_service(stack, service, image_environment):
    values = service.get("environment", {}) | (image_environment if "build" in service else {})
    directories = {volume["target"]: volume["source"] for volume in service["volumes"]}
    local_values = map_volume_paths(values.values(), directories)
    environment = os.environ | dict(zip(values, local_values, strict=True))
    executable = "linesim" if "build" in service else "prometheus"
    process = subprocess.Popen(
        [executable, *map_volume_paths(service["command"], directories)],
        env=environment,
        stdout=sys.stderr,
    )
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def main():
    compose, image_environment = json.load(sys.stdin)
    services = {name: service for name, service in compose["services"].items() if name != "grafana"}
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for volume in compose["volumes"]:
        Path(volume).mkdir(exist_ok=True)
    config_volume = services["prometheus"]["volumes"][0]
    config_volume["source"] = shutil.copytree(config_volume["source"], "configuration")
    config = Path("configuration/compose.yml")
    config.write_text(re.sub(r'"[\w-]+:', '"127.0.0.1:', config.read_text()))

    client = httpx.Client(trust_env=False, timeout=30)
    with contextlib.ExitStack() as stack:
        processes = {
            name: start_service(stack, service, image_environment)
            for name, service in services.items()
        }
        query_url = "http://127.0.0.1:9090/api/v1/query?query=linesim_inspected_meters_total>0"
        wait_until(lambda: client.get(query_url).json()["data"]["result"])
        for service in services.values():
            health_check = service["healthcheck"]["test"][1:]
            wait_until(lambda command=health_check: subprocess.call(command) == 0)
        token = {"Authorization": f"Bearer {Path('archive/console.token').read_text().strip()}"}
        defects_url = "http://127.0.0.1:9400/api/defects"
        results = {
            "page": client.get("http://127.0.0.1:9400/main.js").status_code,
            "without_token": client.get(defects_url).status_code,
            "defects": wait_until(lambda: client.get(defects_url, headers=token).json()["total"]),
        }
        for process in processes.values():
            process.terminate()
    results["statuses"] = [process.returncode for process in processes.values()]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
