"""The OPC UA connector, with asyncua's client."""

import contextlib
from types import SimpleNamespace

import filelock
import pytest
from asyncua import Client, ua

from linesim.config.points import PointOverride, resolve_points
from linesim.connectors import tags
from linesim.connectors.base import EventLoopThread
from linesim.connectors.opcua_nodes import parse_node_ids
from linesim.errors import InputError
from tests.helpers.builders import find_free_port, start_run
from tests.helpers.plant import TWO_REELS, commit_two_reels

LINE_NODE = "linesim/line-1"


class Scada:
    """A synchronous client. Nodes are named by their string identifier in namespace 2."""

    def __init__(self, port):
        self.run_coroutine = EventLoopThread("asyncua").run_coroutine
        self.client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=60)
        self.run_coroutine(self.client.connect())

    def close(self):
        self.run_coroutine(self.client.disconnect())

    def get_node(self, name):
        return self.client.get_node(ua.NodeId(name, 2))

    def read_tag(self, name):
        """Return the value and the name of its status."""
        data = self.run_coroutine(self.get_node(name).read_data_value(raise_on_bad_status=False))
        return data.Value.Value, data.StatusCode.name

    def write_tags(self, **values):
        items = [
            ua.WriteValue(
                ua.NodeId(name, 2),
                ua.AttributeIds.Value,
                Value=ua.DataValue(ua.Variant.from_python(value)),
            )
            for name, value in values.items()
        ]
        statuses = self.run_coroutine(self.client.uaclient.write(ua.WriteParameters(items)))
        return [status.name for status in statuses]

    def call_method(self, name, *arguments):
        variants = list(map(ua.Variant.from_python, arguments))
        request = ua.CallMethodRequest(ua.NodeId(LINE_NODE, 2), ua.NodeId(name, 2), variants)
        return self.run_coroutine(self.client.uaclient.call([request]))[0].StatusCode.name

    def collect_events(self, source, *kinds):
        """Return a list to which the events of `source` are appended."""
        events = []
        handler = SimpleNamespace(event_notification=events.append)
        subscription = self.run_coroutine(self.client.create_subscription(20, handler))
        types = [ua.NodeId(f"linesim/{kind}EventType", 2) for kind in kinds]
        self.run_coroutine(subscription.subscribe_events(source.nodeid, types, queuesize=100))
        return events


@pytest.fixture
def connect_scada(plant):
    def start_and_connect(**overrides):
        port = find_free_port()
        plant.start_connector("opcua", opcua__enabled=True, opcua__port=port, **overrides)
        return stack.enter_context(contextlib.closing(Scada(port)))

    with contextlib.ExitStack() as stack:
        yield start_and_connect


def test_by_default_methods_take_commands_and_tags_do_not(plant, connect_scada):
    scada = connect_scada()
    for arguments in ((), ("R-1",), ("007", "", "kraft")):
        assert scada.call_method("change_reel", *arguments) == "Good"
    assert scada.call_method("change_reel", "R-2", "", "missing") == "BadInvalidArgument"
    assert scada.call_method("change_reel", 7) == "BadInvalidArgument"
    assert scada.call_method("change_reel", *"abcd") == "BadTooManyArguments"
    assert scada.call_method("set_speed") == "BadArgumentsMissing"
    assert scada.write_tags(speed_setpoint_m_s=3.0, reel_trigger=1) == ["BadNotWritable"] * 2
    expected = [{}, {"reel_id": "R-1"}, {"reel_id": "007", "recipe": "kraft"}]
    assert plant.commands == [("reel", values) for values in expected]


def test_written_tags_become_commands_and_report_their_outcome(plant, connect_scada):
    scada = connect_scada(opcua__writable=True)
    for _ in range(2):
        statuses = scada.write_tags(
            reel_trigger=1, next_reel_id="007", speed_setpoint_m_s=3, reel=9
        )
        assert statuses == ["Good", "Good", "Good", "BadNotWritable"]
    statuses = scada.write_tags(next_reel_id=8, reel_trigger=2)
    assert statuses == ["BadTypeMismatch", "BadOperationAbandoned"]
    assert scada.write_tags(next_order_id="x" * 61) == ["BadOutOfRange"]
    assert scada.write_tags(next_recipe="missing", reel_trigger=2) == ["Good", "BadInvalidArgument"]
    names = "speed_setpoint_m_s", "speed_result", "reel_result", "reel_trigger_ack", "command_error"
    assert [scada.read_tag(name)[0] for name in names] == [3, 1, 2, 2, "unknown recipe 'missing'"]
    assert plant.commands == [("speed", {"speed_m_s": 3}), ("reel", {"reel_id": "007"})]


def test_tags_are_analog_items_whose_status_follows_their_source(plant, connect_scada, monkeypatch):
    def wait_for_statuses(*expected):
        names = "speed_m_s", "defects", "alarm"
        plant.poll_until(lambda: tuple(scada.read_tag(name)[1] for name in names) == expected)

    monkeypatch.setattr(tags, "_STARTUP_GRACE_S", 0)
    scada, stale = connect_scada(run_id=None), "UncertainLastUsableValue"
    speed = scada.get_node("speed_m_s")
    assert scada.run_coroutine(speed.read_type_definition()) == ua.NodeIds.AnalogItemType
    assert scada.read_tag("linesim/speed_m_s.range")[0] == ua.Range(0, 100)

    wait_for_statuses("BadWaitingForInitialData", "BadWaitingForInitialData", "Good")
    start_run(plant.archive, "a", line__speed_m_s=0.01)
    plant.connector.line_client.run_id = "a"
    wait_for_statuses("Good", "Good", "Good")
    plant.down_services = {"detector"}
    wait_for_statuses("Good", stale, "Good")
    plant.down_services = {"camera"}
    wait_for_statuses(stale, stale, "Good")
    plant.down_services = set()
    wait_for_statuses("Good", "Good", "Good")

    def fail_to_read():
        raise filelock.Timeout("archive")

    with monkeypatch.context() as patch:
        patch.setattr(plant.connector.archive, "read", fail_to_read)
        wait_for_statuses(stale, stale, "Good")
        assert scada.read_tag("speed_m_s")[0] == 0.01


def test_events_have_identifiers_and_only_numbered_ones_come_from_the_server(plant, connect_scada):
    scada = connect_scada(**TWO_REELS)
    numbered = scada.collect_events(scada.client.nodes.server, "Defect", "Gap", "Reel")
    reels = scada.collect_events(scada.get_node(LINE_NODE), "Reel")
    commit_two_reels(plant.archive)
    plant.poll_until(lambda: len(reels) == 4 and len(numbered) >= 5)
    expected_ids = ["007", "007", "R-2", "007", "R-2"]
    assert [(event.number, event.reel_id) for event in numbered] == [*enumerate(expected_ids, 1)]
    assert [
        (event.reel_id, event.order_id, event.recipe, event.length_m, event.defects, event.grade)
        for event in reels
        if event.finished
    ] == [("007", "PO-1", "", 10, 2, "C"), ("R-2", "PO-1", "kraft", 5, 1, "any")]
    plant.poll_until(lambda: scada.read_tag("last_reel_grade")[0] == "any")
    assert scada.read_tag("last_defect_recipe") == ("kraft", "Good")


def parse_speed_node_id(node_id):
    points = resolve_points([PointOverride(name="speed_m_s", node_id=node_id)])
    return parse_node_ids(points)["speed_m_s"].to_string()


@pytest.mark.parametrize(
    ("node_id", "expected"),
    [
        *((node_id, "ns=2;s=X") for node_id in ("X", "s=X", "ns=2;s=X")),
        *((node_id, "ns=2;i=7") for node_id in ("i=7", "ns=2;i=7")),
        ("recipe", "ns=2;s=recipe"),  # the default of an optional point
    ],
)
def test_a_node_id_may_be_written_in_any_usual_form(node_id, expected):
    assert parse_speed_node_id(node_id) == expected


@pytest.mark.parametrize("node_id", ["ns=3;s=X", "ns=2;i=X", "ns=2;s=run"])
def test_a_node_id_that_cannot_be_served_is_refused_by_name(node_id):
    with pytest.raises(InputError, match="speed_m_s"):
        parse_speed_node_id(node_id)
