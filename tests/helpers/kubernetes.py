"""A real Kubernetes control plane on loopback, and pods that run as plain processes."""

import base64
import contextlib
import json
import os
import re
import secrets
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

from tests.deployment.emulate_compose import map_volume_paths
from tests.helpers.builders import find_free_port, find_program
from tests.helpers.image import IMAGE_ENVIRONMENT
from tests.helpers.lines import wait_until
from tests.helpers.servers import is_listening, run_openssl


def start_process(stack, command, **options):
    """Start `command`, which is killed when `stack` closes."""
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


class ControlPlane:
    """etcd, the API server with RBAC, and the controllers that create a StatefulSet's pods."""

    def __init__(self, stack, directory, namespace):
        self._stack, self._directory, self.namespace = stack, directory, namespace
        self._port = find_free_port()
        self._processes = []
        (directory / "tokens.csv").write_text(
            f"{(token := secrets.token_hex())},admin,admin,system:masters\n"
        )
        self._kubeconfig = self.write_kubeconfig("admin", token)
        run_openssl("genrsa", "-out", "accounts.key", directory=directory)
        etcd_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
        self._start_program(
            "etcd",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
        )
        self._start_program(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            *("--bind-address=127.0.0.1", f"--secure-port={self._port}", "--cert-dir=."),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=linesim-tests",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        )
        wait_until(self._is_ready)
        self._start_program(
            "kube-controller-manager",
            f"--kubeconfig={self._kubeconfig}",
            *("--controllers=statefulset,serviceaccount", "--leader-elect=false"),
            "--secure-port=0",
        )

    def write_kubeconfig(self, user, token):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._directory / "apiserver.crt"),
        }
        context = {"cluster": "test", "user": user, "namespace": self.namespace}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (path := self._directory / f"{user}.kubeconfig").write_text(json.dumps(config))
        return path

    def run_kubectl(self, *arguments, text=None, check=True):
        """Run kubectl with `text` on stdin. A warning from the server counts as a failure."""
        options = f"--kubeconfig={self._kubeconfig}", f"--cache-dir={self._directory}/cache"
        command = [find_program("kubectl"), *options, "--warnings-as-errors", *arguments]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def read_objects(self, kinds):
        """Return the namespace's objects of the comma-separated `kinds`, by kind and name."""
        objects = {}
        for item in json.loads(self.run_kubectl("get", kinds, "--output=json").stdout)["items"]:
            objects.setdefault(item["kind"], {})[item["metadata"]["name"]] = item
        return objects

    def _start_program(self, name, *arguments):
        command = [find_program(name), *arguments]
        with (self._directory / f"{name}.log").open("w") as log:
            self._processes.append(
                start_process(self._stack, command, cwd=self._directory, stderr=log)
            )

    def _is_ready(self):
        for process in self._processes:
            assert process.poll() is None, f"{process.args[0]} exited; see {self._directory}"
        time.sleep(0.5)  # each attempt starts kubectl, which competes with the server for the CPU
        return (
            is_listening(self._port)
            and self.run_kubectl("get", "--raw=/readyz", check=False).returncode == 0
        )


class LocalPod:
    """Does a kubelet's work for the pod `manifest`, with neither images nor isolation.

    Volumes are temporary directories, except that the cache is the tests' own. The loopback
    `address` is the pod's IP address, and replaces 0.0.0.0. `objects` has the ConfigMaps and
    Secrets. `environment` is added to that of each container.
    """

    def __init__(self, stack, manifest, objects, address, environment):
        self._stack, self._objects, self._environment = stack, objects, environment
        self.manifest, self.address = manifest, address
        spec = manifest["spec"]
        self._sidecars, self._main_containers = (
            {container["name"]: container for container in spec.get(key, ())}
            for key in ("initContainers", "containers")
        )
        assert all(sidecar["restartPolicy"] == "Always" for sidecar in self._sidecars.values())
        self.containers = self._sidecars | self._main_containers
        self.processes = {}
        self.client = stack.enter_context(httpx.Client(trust_env=False, timeout=30))
        self.volumes = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # a short path
        for volume in spec["volumes"]:
            self._create_volume(volume)

    def start_containers(self, program, options=()):
        """Start each sidecar once the previous one has passed its startup probe, then the rest.

        `program` is the image's entry point, and `options` follow each container's arguments.
        """
        self._program, self._options = program, options
        for names in (*([name] for name in self._sidecars), self._main_containers):
            for name in names:
                self.start_container(name)
            for name in names:
                self.wait_for_probe(name, "startupProbe")

    def start_container(self, name):
        arguments = self._localize_values(name, self.containers[name]["args"])
        self.processes[name] = start_process(
            self._stack,
            [*self._program, *arguments, *self._options],
            env=self.build_environment(name),
            start_new_session=True,  # Linux then schedules it as its own group, like a container
        )

    def terminate_containers(self):
        """Stop the main containers, then each sidecar in reverse order. Return the statuses."""
        deadline_s = time.monotonic() + self.manifest["spec"]["terminationGracePeriodSeconds"]
        for names in (self._main_containers, *([name] for name in reversed(self._sidecars))):
            for name in names:
                self.processes[name].terminate()
            for name in names:
                self.processes[name].wait(deadline_s - time.monotonic())
        return {name: process.returncode for name, process in self.processes.items()}

    def build_environment(self, name):
        container = self.containers[name]
        values = IMAGE_ENVIRONMENT.copy() if "linesim" in container["image"] else {}
        for source in container.get("envFrom", ()):
            values |= self._objects["ConfigMap"][source["configMapRef"]["name"]]["data"]
        for variable in container.get("env", ()):
            values[variable["name"]] = variable.get("value") or self._read_label(variable)
        local_values = self._localize_values(name, values.values())
        return os.environ | self._environment | dict(zip(values, local_values, strict=True))

    def get_url(self, port_name, path):
        (port,) = (
            port["containerPort"]
            for container in self.containers.values()
            for port in container["ports"]
            if port["name"] == port_name
        )
        return f"http://{self.address}:{port}{path}"

    def run_probe(self, name, kind):
        """Return whether container `name` passes its probe `kind`, or has none."""
        if not (probe := self.containers[name].get(kind)):
            return True
        if "exec" in probe:
            program, *arguments = probe["exec"]["command"]
            command = [find_program(program), *arguments]
            return subprocess.call(command, env=self.build_environment(name)) == 0
        with contextlib.suppress(httpx.TransportError):
            request = probe["httpGet"]
            return self.client.get(self.get_url(request["port"], request["path"])).is_success
        return False

    def list_failing_containers(self, kind):
        return [name for name in self.containers if not self.run_probe(name, kind)]

    def wait_for_probe(self, name, kind):
        def is_passing():
            assert self.processes[name].poll() is None, f"container {name} has exited"
            time.sleep(0.1)
            return self.run_probe(name, kind)

        wait_until(is_passing)

    def _create_volume(self, volume):
        directory = self.volumes / volume["name"]
        if volume["name"] == "cache":
            directory.symlink_to(os.environ["XDG_CACHE_HOME"])
            return
        directory.mkdir()
        if source := volume.get("configMap"):
            for key, text in self._objects["ConfigMap"][source["name"]]["data"].items():
                (directory / key).write_text(text)
        elif source := volume.get("secret"):
            for key, text in self._objects["Secret"][source["secretName"]]["data"].items():
                (directory / key).write_bytes(base64.b64decode(text))

    def _read_label(self, variable):
        field_path = variable["valueFrom"]["fieldRef"]["fieldPath"]
        key = re.fullmatch(r"metadata\.labels\['(.*)'\]", field_path)[1]
        return self.manifest["metadata"]["labels"][key]

    def _localize_values(self, name, values):
        mounts = self.containers[name]["volumeMounts"]
        directories = {mount["mountPath"]: self.volumes / mount["name"] for mount in mounts}
        return [
            value.replace("0.0.0.0", self.address)
            for value in map_volume_paths(values, directories)
        ]
