"""The MQTT connector against Mosquitto."""

import contextlib
import json
import select
import socket
import socketserver
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from linesim.archive import connectors, runs
from linesim.errors import InputError
from linesim.util.timing import read_clock
from tests.helpers.builders import commit_coverage, create_defect, load_paper_settings
from tests.helpers.plant import TWO_REELS, Subscriber, commit_two_reels
from tests.helpers.servers import PASSWORD, Mosquitto, create_ca


@pytest.fixture
def denied_topics():
    return ()


@pytest.fixture
def broker(tmp_path, denied_topics):
    with Mosquitto(tmp_path, denied_topics) as server:
        yield server


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker) as client:
        yield client


def start_mqtt(plant, port, scheme="mqtt", host="127.0.0.1", **overrides):
    plant.start_connector(
        "mqtt", mqtt__url=f"{scheme}://mill:{PASSWORD}@{host}:{port}", **overrides
    )


def get_ids(subscriber, topic_name):
    return [record["id"] for record in subscriber.get_records(topic_name)]


def start_paced_mqtt(plant, broker, rate_hz):
    """The run started 100 s ago, so the web is at scan line 200,000."""
    with plant.archive.write() as connection:
        settings = load_paper_settings(line__speed_m_s=1)
        runs.start_run(
            connection,
            "a",
            settings,
            datetime.now(UTC) - timedelta(seconds=100),
            read_clock() - 100,
        )
    start_mqtt(plant, broker.plain_port, mqtt__backlog_rate_hz=rate_hz)


def commit_defects(plant, lines, age_s):
    defects = tuple(create_defect(line, exposed_s=read_clock() - age_s) for line in lines)
    commit_coverage(plant.archive, "a", defects=defects)


def read_cursor(plant):
    with plant.archive.read() as connection:
        return connectors.load_cursors(connection, "mqtt", "line-1")["a"]


def test_messages_have_their_reels_identifiers_and_each_reel_ends_with_totals(
    plant, broker, subscriber
):
    start_mqtt(plant, broker.plain_port, **TWO_REELS)
    commit_two_reels(plant.archive)
    plant.poll_until(lambda: len(subscriber.get_records("reels")) == 4)

    def select_fields(topic_name, *fields):
        records = subscriber.get_records(topic_name)
        return [tuple(record.get(field) for field in fields) for record in records]

    first, second = ("007", "PO-1", None), ("R-2", "PO-1", "kraft")
    identifiers = "reel_id", "order_id", "recipe"
    assert select_fields("defects", *identifiers) == [first, first, second]
    assert select_fields("gaps", "id", "from_m", "to_m", *identifiers) == [
        ("a-gap-18000", 9, 10, *first),
        ("a-gap-20000", 10, 12, *second),
    ]
    totals = "length_m", "gaps_m", "defects", "grade", "grade_number"
    assert sorted(select_fields("reels", "id", "revision", *identifiers, *totals)) == [
        ("a-reel-1", 0, *first, *[None] * 5),
        ("a-reel-1", 1, *first, 10, 1, 2, "C", 3),
        ("a-reel-2", 0, *second, *[None] * 5),
        ("a-reel-2", 1, *second, 5, 2, 1, "any", 1),
    ]
    plant.poll_until(
        lambda: ("R-2", "any") in select_fields("status", "reel_id", "last_reel_grade")
    )


def test_a_backlog_is_paced_but_faster_than_the_line_produces_defects(plant, broker, subscriber):
    start_paced_mqtt(plant, broker, rate_hz=2)
    started_s = time.monotonic()
    commit_defects(plant, range(200), age_s=60)
    plant.poll_until(lambda: len(get_ids(subscriber, "defects")) >= 2)
    assert len(get_ids(subscriber, "defects")) <= 2 + 2 * (time.monotonic() - started_s)
    commit_defects(plant, range(10**6, 10**6 + 1000), age_s=60)  # they stay ahead of the web
    plant.poll_until(lambda: len(get_ids(subscriber, "defects")) >= 300)


def test_live_defects_are_not_paced(plant, broker, subscriber):
    start_paced_mqtt(plant, broker, rate_hz=1)
    commit_defects(plant, range(300), age_s=-600)  # they stay live
    plant.poll_until(lambda: len(get_ids(subscriber, "defects")) == 300)


@pytest.mark.parametrize("denied_topics", [["linesim/line-1/defects"]])
def test_a_denied_topic_is_held_until_it_is_allowed_while_others_continue(
    plant, broker, subscriber, caplog
):
    start_mqtt(plant, broker.plain_port, **TWO_REELS)
    commit_two_reels(plant.archive)
    plant.poll_until(lambda: plant.read_metric("passed_on_total") == 6)  # 2 gaps and 4 reels
    plant.poll_until(lambda: plant.read_metric("peer_up", peer="broker") == 0)
    assert (plant.read_metric("backlog_events"), get_ids(subscriber, "defects")) == (3, [])
    assert "refuses linesim/line-1/defects: Not authorized" in caplog.text
    plant.stop_connector()
    assert read_cursor(plant) == 1  # the start of the run

    start_mqtt(plant, broker.plain_port, **TWO_REELS)
    plant.poll_until(lambda: plant.read_metric("passed_on_total") == 5)
    broker.allow_all_topics()
    plant.poll_until(lambda: {*get_ids(subscriber, "defects")} == {"d100", "d200", "d25000"})
    plant.poll_until(lambda: plant.read_metric("peer_up", peer="broker") == 1)
    assert len(get_ids(subscriber, "gaps")) == 4  # once for each process


def test_an_empty_topic_is_not_published_and_holds_nothing_back(plant, broker, subscriber):
    start_mqtt(plant, broker.plain_port, mqtt__topics__defects="", **TWO_REELS)
    commit_two_reels(plant.archive)
    plant.poll_until(lambda: plant.read_metric("passed_on_total") == 6)
    assert (plant.read_metric("backlog_events"), get_ids(subscriber, "defects")) == (0, [])


@contextlib.contextmanager
def serve_only_mqtt_3(broker, refusal):
    """Yield the port of a proxy that answers an MQTT 5 client with `refusal`, and disconnects."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            if b"MQTT\x05" in (data := self.request.recv(9999)):
                self.request.sendall(refusal)
                return
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", broker.plain_port)) as upstream,
            ):
                peers, source = {self.request: upstream, upstream: self.request}, self.request
                while data:
                    peers[source].sendall(data)
                    source = select.select(list(peers), [], [])[0][0]
                    data = source.recv(9999)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.mark.parametrize("refusal", [b"\x20\x02\x00\x01", b""], ids=["connack", "silent"])
def test_a_broker_without_mqtt_5_is_used_with_a_warning(plant, broker, subscriber, caplog, refusal):
    with serve_only_mqtt_3(broker, refusal) as port:
        start_mqtt(plant, port)
        plant.poll_until(lambda: get_ids(subscriber, "reels") == ["a-reel-1"])
    assert "supports only MQTT 3.1.1" in caplog.text


@pytest.mark.filterwarnings("ignore:unclosed <ssl")  # paho's, after a failed handshake
def test_tls_accepts_a_ca_without_key_usage_but_no_other_ca_or_host_name(
    plant, broker, subscriber, caplog, tmp_path
):
    other_ca, _ = create_ca(tmp_path, "other")
    for host, ca_file in (("127.0.0.1", other_ca), ("localhost", broker.ca_certificate)):
        caplog.clear()
        start_mqtt(plant, broker.port, "mqtts", host, mqtt__ca_file=str(ca_file))
        plant.poll_until(lambda: "certificate verify failed" in caplog.text)
    start_mqtt(plant, broker.port, "mqtts", mqtt__ca_file=str(broker.ca_certificate))
    plant.poll_until(lambda: get_ids(subscriber, "reels") == ["a-reel-1"])


def test_a_command_is_executed_once_and_a_retained_one_never(plant, broker, subscriber):
    def publish_command(command_id, retain=False):
        payload = json.dumps({"id": command_id, "command": "reel", "reel_id": "007"})
        message = subscriber.client.publish("linesim/line-1/commands", payload, 1, retain)
        message.wait_for_publish(60)

    def wait_for_results(count):
        plant.poll_until(lambda: len(subscriber.get_records("results")) == count)
        return subscriber.get_records("results")

    publish_command("old", retain=True)
    start_mqtt(plant, broker.plain_port)  # writing is off
    plant.poll_until(lambda: get_ids(subscriber, "reels"))
    assert subscriber.get_records("results") == []
    for result_count in (1, 3):  # the second pass repeats the command after a restart
        start_mqtt(plant, broker.plain_port, mqtt__writable=True)
        assert "retained" in wait_for_results(result_count)[-1]["error"]
        publish_command("new")
        expected = {"id": "new", "outcome": "done", "error": None, "run": "a", "md_m": 7}
        assert wait_for_results(result_count + 1)[-1] == expected
    assert plant.commands == [("reel", {"reel_id": "007"})]


def test_commands_cannot_share_a_topic_with_the_lines_own_messages(plant):
    with pytest.raises(InputError, match=r"change mqtt\.topics\.commands"):
        start_mqtt(plant, 1, mqtt__writable=True, mqtt__topics__commands="linesim/line-1/results")
