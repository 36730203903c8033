"""Real servers on loopback, which a test can kill and restart."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.helpers.builders import find_free_port, find_program
from tests.helpers.lines import wait_until

PASSWORD = "s3cret-in-no-log"
_REQUEST = "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def run_openssl(*arguments, directory=None):
    command = [find_program("openssl"), *arguments]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def create_certificate(directory, name):
    """Run the command in docs/opcua.md for `name`. Return the certificate's path and its key's."""
    text = (Path(__file__).parents[2] / "docs/opcua.md").read_text().replace("\\\n", "")
    arguments = re.sub(r"server\b", name, re.search("^openssl (.*)", text, re.MULTILINE)[1])
    run_openssl(*shlex.split(arguments), directory=directory)
    key = (directory / f"{name}.key").rename(directory / f"{name}-key.pem")  # for asyncua's client
    return directory / f"{name}.pem", key


def create_ca(directory, name):
    """Create a CA with no key usage, as most guides do. Return its path and its key's."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    run_openssl(*_REQUEST, "-subj", f"/CN={name}", "-keyout", key, "-out", certificate)
    return certificate, key


class Mosquitto(contextlib.AbstractContextManager):
    """An MQTT broker with TLS and passwords. As by default, it persists nothing and queues 1,000.

    The line's user is `mill`, who may not use `denied_topics`. The subscribers' is `mes`.
    """

    def __init__(self, directory, denied_topics=()):
        self.port = find_free_port()
        self.plain_port = find_free_port()  # mosquitto_sub exits on a broken TLS connection
        self._config_path, self._acl_path = directory / "mosquitto.conf", directory / "acl"
        self.ca_certificate, ca_key = create_ca(directory, "ca")
        certificate, key = directory / "broker.pem", directory / "broker.key"
        run_openssl(
            *(*_REQUEST, "-subj", "/CN=broker", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-CA", self.ca_certificate, "-CAkey", ca_key, "-keyout", key, "-out", certificate),
        )
        (users_path := directory / "users").write_text(f"mill:{PASSWORD}\nmes:{PASSWORD}\n")
        subprocess.run([find_program("mosquitto_passwd"), "-U", users_path], check=True)
        self._config_path.write_text(
            f"user root\nlog_dest none\npassword_file {users_path}\nacl_file {self._acl_path}\n"
            f"listener {self.port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n"
            f"listener {self.plain_port} 127.0.0.1\n"
        )
        self._write_acl(denied_topics)
        self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._process = subprocess.Popen([find_program("mosquitto"), "-c", self._config_path])
        wait_until(lambda: is_listening(self.port) and is_listening(self.plain_port))

    def kill(self):
        self._process.kill()
        self._process.wait()

    def allow_all_topics(self):
        self._write_acl(denied_topics=())
        self._process.send_signal(signal.SIGHUP)

    def build_subscriber_command(self, topic):
        """Return the command line of a subscriber that prints every message on `topic`."""
        login = "-p", str(self.plain_port), "-u", "mes", "-P", PASSWORD
        return [find_program("mosquitto_sub"), "-h", "127.0.0.1", *login, "-q", "1", "-t", topic]

    def _write_acl(self, denied_topics):
        denials = "".join(f"topic deny {topic}\n" for topic in denied_topics)
        self._acl_path.write_text(f"user mes\ntopic #\nuser mill\n{denials}topic #\n")


class Postgres(contextlib.AbstractContextManager):
    def __init__(self, *server_options):
        self.port = find_free_port()
        self._server_options = shlex.join(server_options)
        self._server_url = f"postgresql://mill:{PASSWORD}@127.0.0.1:{self.port}/"
        self.superuser_url = f"{self._server_url}postgres"
        self._directory = Path(tempfile.mkdtemp())
        self._user = "postgres" if os.geteuid() == 0 else None  # the server cannot run as root
        self._database_names = (f"archive{number}" for number in itertools.count())
        (self._directory / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._directory, self._user)
        authentication = "-Umill", "--pwfile=password", "-Ascram-sha-256"
        self._run_program("initdb", "-D", "data", *authentication, "--no-sync", "-Eutf8")
        self.start()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c timezone=Asia/Tokyo {self._server_options}"
        self._run_program("pg_ctl", "start", "-D", "data", "--log=log", "-o", options)

    def kill(self):
        self._run_program("pg_ctl", "stop", "-D", "data", "--mode=immediate")

    def create_database(self):
        name = next(self._database_names)
        self._run_program("psql", self.superuser_url, "-c", f"CREATE DATABASE {name}")
        return self._server_url + name

    def _run_program(self, name, *arguments):
        command = [find_program(name), *arguments]
        subprocess.run(
            command, user=self._user, cwd=self._directory, check=True, stdout=subprocess.DEVNULL
        )
