"""A line across two network namespaces, joined by a veth pair that can be set down."""

import os
import shutil
import subprocess
import time

import pytest
import zmq

from linesim.domain.records import Batch
from linesim.transport.keys import generate_keys
from linesim.transport.sockets import Network, PullSocket, PushSocket, SocketSet
from tests.helpers.builders import find_free_port, find_program, load_paper_settings, skip_unless_ci
from tests.helpers.lines import SCAN_LINES_PER_M, select_complete_defects, wait_until

FIRST_HOST_STAGES = "camera", "detector"
LINE_RATE_HZ = 10_000  # 5 m/s at 0.5 mm per scan line
REJECTION_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED


@pytest.fixture
def hosts():
    """Two network namespaces, as the command prefixes that run a program in them."""
    if os.geteuid():
        skip_unless_ci("network namespaces need root")
    ip = find_program("ip")
    names = [f"linesim-{os.getpid()}-{number}" for number in (1, 2)]
    try:
        for name in names:
            subprocess.run([ip, "netns", "add", name], check=True)
        add_veth = f"link add veth0 netns {names[0]} type veth peer veth0 netns {names[1]}"
        subprocess.run([ip, *add_veth.split()], check=True)
        for number, name in enumerate(names, 1):
            commands = (
                f"addr add 192.0.2.{number}/24 dev veth0\nlink set veth0 up\nlink set lo up\n"
            )
            subprocess.run([ip, "-n", name, "-batch", "-"], input=commands, text=True, check=True)
        yield [[ip, "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run([ip, "netns", "delete", name], check=False)


def test_two_hosts_archive_the_same_defects_and_a_partition_loses_none(
    line, hosts, get_expected_defects, cli, tmp_path
):
    cli("keys", "keys")
    stage_hosts = "{default = '192.0.2.2', camera = '192.0.2.1', detector = '192.0.2.1'}"
    run = line(command=None, transport__hosts=stage_hosts, transport__keys=tmp_path / "keys")
    stages = (*FIRST_HOST_STAGES, "descriptor", "classifier", "archive")
    processes = [
        run.start_command("serve", stage, prefix=hosts[stage not in FIRST_HOST_STAGES])
        for stage in stages
    ]
    run.wait_for_more_defects(20)
    subprocess.run([*hosts[1], "ip", "link", "set", "veth0", "down"], check=True)
    ((clock_start_s,),) = run.query_archive("SELECT clock_start_s FROM runs")
    partition_line = (time.time() - clock_start_s) * LINE_RATE_HZ
    time.sleep(5)  # the duration of the partition
    # Defects that crossed the link before the partition may be archived at any later time.
    assert run.query_archive("SELECT max(end_line) FROM defects")[0][0] <= partition_line
    subprocess.run([*hosts[1], "ip", "link", "set", "veth0", "up"], check=True)
    run.wait_for_more_defects(150)
    end_line = partition_line + 5 * LINE_RATE_HZ
    wait_until(lambda: run.query_archive(f"SELECT 1 FROM defects WHERE first_line > {end_line}"))
    for process in processes:
        process.terminate()
    assert [process.wait() for process in processes] == [0] * 5
    ((run_end_line,),) = run.query_archive("SELECT end_line FROM runs")
    summary = {"length_m": {"produced": run_end_line / SCAN_LINES_PER_M}}
    assert run.read_gap_causes() == [None]
    assert select_complete_defects(run.read_defects(), summary) == get_expected_defects(summary)
    ((min_ms, max_ms),) = run.query_archive("SELECT min(tagged_ms), max(tagged_ms) FROM defects")
    assert min_ms > 0
    assert max_ms > 4000


def test_a_socket_accepts_only_authorized_keys_and_names_invalid_key_files(tmp_path, caplog):
    generate_keys(authorized := tmp_path / "authorized")
    invalid_files = {
        "binary.key": bytes(range(256)),
        "empty.key": b"",
        "not-z85.key": b'public-key = "%s"' % (40 * b"~"),
        "short.key": b'public-key = "abc"',
    }
    for name, content in invalid_files.items():
        (authorized / name).write_bytes(content)
    (authorized / "directory.key").mkdir()
    (authorized / "link.key").symlink_to("missing")
    generate_keys(unauthorized := tmp_path / "unauthorized")
    shutil.copy(authorized / "archive.key", unauthorized)  # the server's public key
    assert (authorized / "archive.key_secret").stat().st_mode & 0o077 == 0
    port = find_free_port()

    def open_sockets(service, keys):
        settings = load_paper_settings(
            transport__hosts={"default": "127.0.0.1"}, transport__port=port, transport__keys=keys
        )
        return SocketSet(Network(settings, tmp_path), service, print)

    with open_sockets("archive", authorized) as archive:
        receiver = PullSocket(archive)
        accepted = set()
        for name, keys in (
            ("unauthorized", unauthorized),
            ("none", None),
            ("authorized", authorized),
        ):
            with open_sockets("classifier", keys) as classifier:
                sender = PushSocket(classifier, "archive")
                with sender._socket.get_monitor_socket(REJECTION_EVENTS) as monitor:

                    def is_delivered_or_rejected(name=name, sender=sender, monitor=monitor):
                        sender.send_message(Batch(detector=name, number=0))
                        accepted.update(
                            batch.detector for batch in receiver.receive_messages(Batch)
                        )
                        return name in accepted or monitor.poll(0)

                    wait_until(is_delivered_or_rejected)
    assert accepted == {"authorized"}
    for name in (*invalid_files, "directory.key", "link.key"):
        assert f"{name} is missing or not a valid key" in caplog.text
