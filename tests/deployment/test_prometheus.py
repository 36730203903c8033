"""Runs Prometheus with the shipped configuration and rules against a real line."""

import json
import math
import re
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import httpx
import pytest

from linesim.config.stages import CONNECTORS, STAGES
from linesim.runtime.listeners import open_listeners
from tests.helpers.builders import find_free_port, find_program, load_paper_settings

SERVICES = Path(__file__).parents[2] / "services"
DASHBOARD = json.loads((SERVICES / "grafana/dashboards/linesim.json").read_text())


def run_promtool(*arguments, text=None):
    result = subprocess.run(
        [find_program("promtool"), *arguments], input=text, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def run(line):
    find_program("prometheus")
    return line(
        console__enabled="true",
        defects__repeats_per_km=30,
        line__reel_id="007",
        modbus__enabled="true",
        modbus__port=find_free_port(),
    )


@pytest.fixture(scope="module")
def query_metrics(run, tmp_path_factory):
    """A function that evaluates a PromQL query and returns its sample values."""
    directory = tmp_path_factory.mktemp("prometheus")
    shutil.copytree(SERVICES / "prometheus", directory, dirs_exist_ok=True)
    urls = {name: service["metrics"] for name, service in run.services.items()}
    urls["console"] = run.console
    config = (directory / "local.yml").read_text()
    config = re.sub(
        r'127.0.0.1:\d+(".*stage: (\w+))',
        lambda match: httpx.URL(urls[match[2]]).netloc.decode() + match[1],
        re.sub(r".*stage: (mqtt|opcua).*\n", "", config.replace(": 5s", ": 1s")),
    )
    (directory / "local.yml").write_text(config)
    address = f"127.0.0.1:{find_free_port()}"
    command = [find_program("prometheus"), "--config.file=local.yml", "--log.level=error"]
    command += [f"--web.listen-address={address}", f"--storage.tsdb.path={directory}/data"]

    def evaluate_query(query):
        try:
            response = client.get("query", params={"query": query})
        except httpx.TransportError:
            return []
        assert response.status_code in (200, 503), response.text
        result = response.json()["data"]["result"] if response.is_success else []
        return [float(sample["value"][1]) for sample in result]

    with (
        subprocess.Popen(command, cwd=directory) as server,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False) as client,
    ):
        yield evaluate_query
        server.kill()


@pytest.mark.parametrize("name", ["local.yml", "compose.yml"])
def test_promtool_accepts_the_configuration(name):
    run_promtool("check", "config", SERVICES / "prometheus" / name)


def test_every_alert_fires_only_under_its_condition():
    cases = Path(__file__).with_name("alerts.yml")
    run_promtool("test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", (SERVICES / "prometheus/alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_every_query_of_the_dashboard_returns_data(run, query_metrics):
    queries = {}
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$line", "line-1").replace("$__rate_interval", "20s")
            queries[panel["title"]] = query
            if panel["title"].startswith(("Annotated images", "Rising classes")):
                query_metrics(query)  # it is valid, but has no data for this line
            else:
                run.wait_until(lambda query=query: any(map(math.isfinite, query_metrics(query))))
    # On a loaded machine, a scrape can time out.
    run.wait_until(lambda: query_metrics('count(up{job="linesim"} == 1)') == [6])
    for title, expected in {"Now": 0, "Inspected": 1, "Services down": 0}.items():
        run.wait_until(partial(query_metrics, f"({queries[title]}) == {expected}"))
    for title, labels in ("Reel id", '"reel_id", "007"'), ("Recipe", '"recipe", "(none)"'):
        query = f'{queries[title]} and label_replace(vector(1), {labels}, "", "")'
        run.wait_until(partial(query_metrics, query))


def test_the_targets_are_the_ports_of_the_services_and_connectors():
    config = (SERVICES / "prometheus/local.yml").read_text()
    ports = {name: int(port) for port, name in re.findall(r':(\d+)".*stage: (\w+)', config)}
    settings = load_paper_settings(metrics__port=(base_port := find_free_port()))
    for name, listener in open_listeners(settings, *STAGES, *CONNECTORS).items():
        with listener:
            assert listener.getsockname()[1] - base_port == ports[name] - ports["camera"]


def test_alert_series_exist_and_a_repeating_defect_fires_its_alert(run, query_metrics):
    rules = "".join(
        (SERVICES / "prometheus" / name).read_text() for name in ("alerts.yml", "recording.yml")
    )
    names = set(re.findall(r"[\w:]*linesim_[\w:]+", rules))
    # The others need a fault or a long run, and are tested with promtool.
    for name in (name for name in names if not name.endswith(("stalled", "expected5m", "rise5m"))):
        run.wait_until(lambda name=name: query_metrics(name))
    run.wait_until(lambda: query_metrics('ALERTS{alertname="LinesimRepeatingDefect"}'))


def test_promtool_accepts_the_metrics(run):
    urls = [service["metrics"] for service in run.services.values()]
    for url in (*urls, f"{run.console}/metrics"):
        run_promtool("check", "metrics", text=httpx.get(url, trust_env=False).text)


def test_scraped_counters_match_the_summary(run, query_metrics):
    stopped_m = httpx.post(f"{run.console}/api/line/stop", trust_env=False).json()["md_m"]
    run.wait_until(
        lambda: query_metrics(
            f'linesim_web_meters_total{{service="detector"}} > {stopped_m - 1e-4}'
        )
    )
    run.wait_until(lambda: query_metrics("sum(idelta(linesim_inspected_meters_total[5s]))") == [0])
    (defects,), (inspected_m,), (gaps_m,) = (
        query_metrics(f"sum(linesim_{name}_total)")
        for name in ("defects", "inspected_meters", "gap_meters")
    )
    summary = run.wait_for_summary(signal.SIGTERM)
    assert (defects, gaps_m) == (summary["defects"], summary["length_m"]["gaps"])
    # Until the run ends, the detector does not report the last scan lines before a stop.
    assert 0 <= summary["length_m"]["inspected"] - inspected_m < 0.6
