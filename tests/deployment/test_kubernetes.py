"""Applies the example plant to a real API server, and runs its pods as plain processes."""

import contextlib
import copy
import json
import os
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from linesim.config.loading import find_presets, load_settings
from linesim.config.stages import STAGES
from linesim.runtime.loop import DRAIN_TIMEOUT_S, LINGER_S
from linesim.transport.ring import compute_slot_layout
from tests.helpers.builders import TOOLS, find_program
from tests.helpers.image import IMAGE_ENVIRONMENT, IMAGE_USER
from tests.helpers.kubernetes import ControlPlane, LocalPod
from tests.helpers.lines import LINESIM, LOW_LOAD_SETTINGS, wait_until
from tests.helpers.servers import Postgres

ROOT = Path(__file__).parents[2]
MANIFESTS = ROOT / "services/kubernetes"
PROMETHEUS = TOOLS / "kubernetes/bin/prometheus"  # Debian's has no Kubernetes discovery
LINE_NAMES = "pm1", "pm2"
CONTAINER_NAMES = *STAGES, "console"


@pytest.fixture(scope="module")
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def cluster(stack, tmp_path_factory):
    """A control plane with the example, and with the Secrets that the manual creates."""
    cluster = ControlPlane(stack, tmp_path_factory.mktemp("kubernetes"), "linesim")
    cluster.run_kubectl("apply", "--validate=strict", "--kustomize", MANIFESTS / "example")
    assert not cluster.read_objects("secrets"), "the manifests must not contain a Secret"
    manual = (ROOT / "docs/kubernetes.md").read_text()
    for arguments in re.findall(r"^kubectl (.* create secret .*)", manual, re.MULTILINE):
        value = os.urandom(24).hex()
        cluster.run_kubectl(*shlex.split(arguments.replace("$(openssl rand -hex 24)", value)))
    return cluster


@pytest.fixture(scope="module")
def objects(cluster):
    """The plant's objects by kind and name, once all its pods are admitted."""
    wait_until(lambda: len(cluster.read_objects("pods").get("Pod", ())) == len(LINE_NAMES) + 2)
    return cluster.read_objects("pods,configmaps,secrets,services,networkpolicies")


@pytest.fixture(scope="module")
def database(stack, objects):
    (container,) = objects["Pod"]["linesim-postgres-0"]["spec"]["containers"]
    return stack.enter_context(Postgres(*container["args"]))


@pytest.fixture(scope="module")
def pods(stack, cluster, objects, database):
    """The pods by short name, not yet started. Each has its own loopback address."""
    environment = {"PGHOSTADDR": "127.0.0.1", "PGPORT": str(database.port)}  # in place of DNS
    pods = {}
    for number, (name, manifest) in enumerate(objects["Pod"].items(), 2):
        address = f"127.{os.getpid() // 256 % 256}.{os.getpid() % 256}.{number}"
        patch = json.dumps({"status": {"podIP": address, "podIPs": [{"ip": address}]}})
        cluster.run_kubectl("patch", "pod", name, "--subresource=status", "--patch", patch)
        pods[name.split("-")[1]] = LocalPod(stack, manifest, objects, address, environment)
    return pods


@pytest.fixture(scope="module")
def lines(pods, database):
    """Both lines, which are started at the same time on an empty database."""
    (script,) = (pods["postgres"].volumes / "init").iterdir()
    subprocess.run(
        [find_program("psql"), database.superuser_url, "--set=ON_ERROR_STOP=1", "--file", script],
        env=pods["postgres"].build_environment("postgres"),
        check=True,
    )
    settings = LOW_LOAD_SETTINGS | {"line.speed_m_s": 1}  # a drain has 20 s, also on a busy machine
    options = [f"--set={key}={value}" for key, value in settings.items()]
    lines = {name: pods[name] for name in LINE_NAMES}
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda pod: pod.start_containers(LINESIM, options), lines.values()))
    for pod in lines.values():
        for name in pod.containers:
            pod.wait_for_probe(name, "readinessProbe")
    return lines


@pytest.fixture
def query_archive(database):
    def fetch_rows(sql):
        with psycopg.connect(database.superuser_url, dbname="linesim") as connection:
            return connection.execute(sql).fetchall()

    return fetch_rows


@pytest.fixture
def line_spec(objects):
    return copy.deepcopy(objects["Pod"]["linesim-pm1-0"]["spec"])


def select_pods(objects, selector):
    """Return the names of the pods that the label selector `selector` matches."""
    allowed = {key: [value] for key, value in selector.get("matchLabels", {}).items()}
    allowed |= {term["key"]: term["values"] for term in selector.get("matchExpressions", ())}
    return [
        name
        for name, pod in objects["Pod"].items()
        if all(pod["metadata"]["labels"].get(key) in values for key, values in allowed.items())
    ]


def test_the_base_is_valid_without_an_overlay(cluster):
    cluster.run_kubectl("apply", "--validate=strict", "--dry-run=server", "-k", MANIFESTS / "line")


def test_the_namespace_rejects_a_pod_that_is_not_restricted(cluster, line_spec):
    del line_spec["securityContext"]["seccompProfile"]  # which the `baseline` standard permits
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": line_spec}
    result = cluster.run_kubectl("create", "--filename=-", text=json.dumps(pod), check=False)
    assert 'forbidden: violates PodSecurity "restricted' in result.stderr


def test_every_container_has_resource_requests_and_a_read_only_root(objects):
    for pod in objects["Pod"].values():
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
            assert set(container["resources"]["requests"]) == {"cpu", "memory"}
            assert container["securityContext"]["readOnlyRootFilesystem"]


def test_a_line_runs_as_the_user_of_the_image_and_has_time_to_drain(line_spec):
    assert line_spec["securityContext"]["runAsUser"] == IMAGE_USER
    assert line_spec["terminationGracePeriodSeconds"] > 2 * DRAIN_TIMEOUT_S


def test_shared_memory_holds_the_ring_of_every_preset_and_of_the_documented_limit(line_spec):
    (volume,) = (volume["emptyDir"] for volume in line_spec["volumes"] if volume["name"] == "shm")
    assert volume["medium"] == "Memory"
    cameras = [load_settings(name).camera for name in find_presets()]
    frame_sizes = [2 * camera.frame_lines * camera.frame_px for camera in cameras]  # at 16 bits
    for frame_bytes in (*frame_sizes, *range(2**20, 40 * 2**20 + 1, 2**18)):
        slot_count, slot_bytes = compute_slot_layout(frame_bytes)
        assert slot_count * slot_bytes / 2**20 + 1 <= int(volume["sizeLimit"].removesuffix("Mi"))


@pytest.mark.parametrize(
    ("line_name", "expected_source"), [("pm1", "emptyDir"), ("pm2", "persistentVolumeClaim")]
)
def test_the_cache_of_every_container_is_a_volume(objects, line_name, expected_source):
    spec = objects["Pod"][f"linesim-{line_name}-0"]["spec"]
    assert any(
        volume["name"] == "cache" and expected_source in volume for volume in spec["volumes"]
    )
    expected_mount = {"name": "cache", "mountPath": IMAGE_ENVIRONMENT["XDG_CACHE_HOME"]}
    for container in (*spec["initContainers"], *spec["containers"]):
        assert expected_mount in container["volumeMounts"]


def test_each_service_is_internal_and_selects_a_port_of_its_own_pod(objects):
    assert {f"{name}-0" for name in objects["Service"]} == set(objects["Pod"])
    for name, service in objects["Service"].items():
        spec = service["spec"]
        assert spec["type"] == "ClusterIP"
        assert select_pods(objects, {"matchLabels": spec["selector"]}) == [f"{name}-0"]
        containers = objects["Pod"][f"{name}-0"]["spec"]["containers"]
        ports = [(port["name"], port["containerPort"]) for c in containers for port in c["ports"]]
        assert all((port["targetPort"], port["port"]) in ports for port in spec["ports"])


def test_network_policies_admit_only_the_clients_of_each_pod(objects):
    clients = {}
    for policy in objects["NetworkPolicy"].values():
        (server,) = select_pods(objects, policy["spec"]["podSelector"])
        (rule,) = policy["spec"]["ingress"]
        selectors = [peer["podSelector"] for peer in rule["from"] if "podSelector" in peer]
        clients[server] = [name for item in selectors for name in select_pods(objects, item)]
    assert clients == {
        "linesim-pm1-0": ["linesim-prometheus-0"],
        "linesim-pm2-0": ["linesim-prometheus-0"],
        "linesim-postgres-0": ["linesim-pm1-0", "linesim-pm2-0"],
        "linesim-prometheus-0": [],
    }


def test_both_lines_store_defects_in_one_archive_under_their_own_settings(lines, query_archive):
    for pod in lines.values():
        url = urlsplit(pod.build_environment("archive")["LINESIM_ARCHIVE_URL"])
        assert (url.hostname, url.port) == ("linesim-postgres", None)
    sql = "SELECT DISTINCT line FROM report_defects ORDER BY line"
    wait_until(lambda: query_archive(sql) == [("pm1",), ("pm2",)])
    seeds = query_archive("SELECT line, settings::json #>> '{line,seed}' FROM runs ORDER BY line")
    assert seeds == [("pm1", "0"), ("pm2", "2")]
    assert query_archive("SELECT rolsuper FROM pg_roles WHERE rolname = 'linesim'") == [(False,)]


def test_each_console_requires_the_token_and_shows_its_own_line(lines, query_archive):
    for line_name, run_id in query_archive("SELECT line, id FROM runs"):
        pod = lines[line_name]
        url = pod.get_url("console", "/api/status")
        assert pod.client.get(url).status_code == 401
        token = (pod.volumes / "console-token/token").read_text()
        response = pod.client.get(url, headers={"Authorization": f"Bearer {token}"})
        assert response.json()["run"] == run_id


def test_prometheus_discovers_and_scrapes_every_container(cluster, pods, lines):
    pod = pods["prometheus"]
    account = pod.manifest["spec"]["serviceAccountName"]
    token = cluster.run_kubectl("create", "token", account).stdout.strip()
    config = pod.volumes / "configuration/kubernetes.yml"
    config.write_text(  # in a pod, the namespace and the credentials are at a fixed path
        config.read_text().replace(
            "namespaces: { own_namespace: true }",
            f"namespaces: {{ names: [{cluster.namespace}] }}\n"
            f"        kubeconfig_file: {cluster.write_kubeconfig(account, token)}",
        )
    )
    pod.start_containers([find_program(PROMETHEUS)], ["--log.level=error"])
    for kind in ("readinessProbe", "livenessProbe"):
        pod.wait_for_probe("prometheus", kind)

    def list_scraped_targets():
        time.sleep(0.3)
        query = 'linesim_loop_age_seconds{job="linesim"} and on (instance) up == 1'
        response = pod.client.get(pod.get_url("web", "/api/v1/query"), params={"query": query})
        series = [sample["metric"] for sample in response.json()["data"]["result"]]
        return sorted((labels["line"], labels["stage"], labels["service"]) for labels in series)

    expected = sorted((line, name, name) for line in LINE_NAMES for name in CONTAINER_NAMES)
    wait_until(lambda: list_scraped_targets() == expected)
    assert pod.terminate_containers() == {"prometheus": 0}


def test_a_restarted_camera_is_not_ready_until_it_has_a_run(lines, query_archive):
    pod = lines["pm2"]
    for name in ("camera", "detector"):
        pod.processes[name].terminate()
        assert pod.processes[name].wait() == 0
    pod.start_container("camera")
    pod.wait_for_probe("camera", "livenessProbe")
    assert not pod.run_probe("camera", "readinessProbe")
    pod.start_container("detector")
    pod.wait_for_probe("camera", "readinessProbe")
    assert pod.terminate_containers() == dict.fromkeys(CONTAINER_NAMES, 0)
    sql = "SELECT end_line IS NOT NULL FROM runs WHERE line = 'pm2'"
    assert query_archive(sql) == [(True,), (True,)]


def test_a_line_that_is_terminated_during_a_database_outage_loses_nothing(
    pods, lines, database, query_archive
):
    pod = lines["pm1"]
    assert pods["postgres"].run_probe("postgres", "readinessProbe")
    database.kill()
    assert not pods["postgres"].run_probe("postgres", "readinessProbe")
    wait_until(lambda: pod.list_failing_containers("readinessProbe") == ["archive"])
    wait_until(lambda: not pod.list_failing_containers("livenessProbe"))
    with ThreadPoolExecutor() as executor:
        statuses = executor.submit(pod.terminate_containers)
        time.sleep(LINGER_S + 1)  # stages that were all signaled at once would have exited by now
        database.start()
    assert statuses.result() == dict.fromkeys(CONTAINER_NAMES, 0)
    ((run_id, end_line),) = query_archive("SELECT id, end_line FROM runs WHERE line = 'pm1'")
    sql = f"SELECT first_line, end_line, gap_cause FROM stretches WHERE run = '{run_id}'"
    assert query_archive(sql) == [(0, end_line, None)]
