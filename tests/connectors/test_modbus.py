"""The Modbus connector, with pymodbus's client as the PLC."""

import contextlib
import socket
import struct

import pytest
from pymodbus.client import ModbusTcpClient

from linesim.config.points import Point
from linesim.connectors.registers import from_registers, to_registers
from linesim.errors import InputError
from tests.helpers.builders import find_free_port
from tests.helpers.plant import TWO_REELS, commit_two_reels, encode_text, read_text

SETPOINT, NEXT_REEL_ID, NEXT_RECIPE, TRIGGER, RESULTS, ERROR = 1300, 1400, 1460, 1490, 1500, 1510
ILLEGAL_ADDRESS, ILLEGAL_VALUE, BUSY = 2, 3, 6


@pytest.fixture
def connect_plc(plant):
    """A function that starts or restarts the connector, and returns a client."""

    def start_and_connect(**overrides):
        port = find_free_port()
        plant.start_connector("modbus", modbus__enabled=True, modbus__port=port, **overrides)
        return stack.enter_context(ModbusTcpClient("127.0.0.1", port=port, timeout=60))

    with contextlib.ExitStack() as stack:
        yield start_and_connect


def read_words(plc, address, count):
    return plc.read_holding_registers(address, count=count).registers


def encode_float(value):
    return list(struct.unpack(">2H", struct.pack(">f", value)))


def test_every_function_code_except_those_for_registers_gives_exception_1(connect_plc):
    port = connect_plc().comm_params.port
    well_formed = {
        **dict.fromkeys((1, 2, 8), "0000 0001"),
        5: "0000 ff00",
        15: "0000 0001 01 01",
        20: "07 06 0001 0000 0001",
        21: "09 06 0001 0000 0001 1234",
        22: "0067 00ff 0001",
        23: "0000 0001 0067 0001 02 0001",
        24: "0000",
        43: "0e 01 00",
    }
    requests = [(code, "") for code in range(1, 128) if code not in (3, 4, 6, 16)]
    requests += [*well_formed.items(), (1, "0000 0000"), (43, "0e 09 00")]
    with socket.create_connection(("127.0.0.1", port), 60) as client:
        for code, data in requests:
            pdu = bytes([code]) + bytes.fromhex(data)
            client.sendall(struct.pack(">3HB", code, 0, len(pdu) + 1, 9) + pdu)
            assert client.recv(999) == struct.pack(">3H3B", code, 0, 3, 9, code | 0x80, 1), pdu


def test_registers_show_the_current_reel_and_the_totals_of_the_last_one(plant, connect_plc):
    plc = connect_plc(**TWO_REELS)
    plant.poll_until(lambda: read_text(plc, 1030) == "PO-1")
    commit_two_reels(plant.archive, has_ended=False)
    for _ in range(2):
        plant.poll_until(lambda plc=plc: read_words(plc, 1100, 2) == [0, 1])
        assert read_words(plc, 1102, 7) == [0, 10_000, 0, 1000, 0, 2, 3]
        texts = [read_text(plc, address) for address in (1110, 1140, 1170, 1200)]
        assert texts == ["007", "PO-1", "", "C"]
        plc = connect_plc(**TWO_REELS)  # a restart restores them


def test_a_stopping_connector_first_shows_the_runs_last_reel(plant, connect_plc):
    plc = connect_plc(**TWO_REELS)
    commit_two_reels(plant.archive)
    plant.connector.stopping = True
    plant.poll_until(lambda: plant.connector.finished)
    assert (read_words(plc, 1101, 1), read_text(plc, 1200)) == ([2], "any")


def test_inputs_cannot_be_written_by_default(plant, connect_plc):
    plc = connect_plc()
    assert plc.write_registers(SETPOINT, encode_float(3)).exception_code == ILLEGAL_ADDRESS
    assert plc.write_register(TRIGGER, 1).exception_code == ILLEGAL_ADDRESS
    assert plant.commands == []


def test_a_setpoint_must_be_written_whole_and_alone(plant, connect_plc):
    plc = connect_plc(modbus__writable=True)
    for address, words in (SETPOINT, [0x4000]), (SETPOINT + 1, [1]), (SETPOINT, [0x4000, 0, 0]):
        assert plc.write_registers(address, words).exception_code == ILLEGAL_ADDRESS
    assert plc.write_registers(TRIGGER, [1] * 11).exception_code == ILLEGAL_ADDRESS
    for _ in range(2):
        assert not plc.write_registers(SETPOINT, encode_float(3.3)).isError()
    assert plant.commands == [("speed", {"speed_m_s": 3.3})]


def test_text_may_be_written_register_by_register_across_a_restart(plant, connect_plc):
    words = encode_text("0ä7   ")[:4]  # the restart is between the two bytes of the ä
    plc = connect_plc(modbus__writable=True)
    plc.write_register(NEXT_REEL_ID, words[0])
    plc = connect_plc(modbus__writable=True)
    for index in (1, 2, 3):
        plc.write_register(NEXT_REEL_ID + index, words[index])
    assert plant.commands == []
    assert plc.write_register(TRIGGER, 5).registers == [5]
    assert plant.commands == [("reel", {"reel_id": "0ä7"})]
    assert read_words(plc, RESULTS, 3) == [0, 1, 5]


def test_a_command_without_effect_gives_an_exception_a_result_and_a_reason(plant, connect_plc):
    plc = connect_plc(modbus__writable=True)
    response = plc.write_registers(NEXT_RECIPE, [*encode_text("missing"), 1])
    assert (response.exception_code, read_words(plc, RESULTS, 3)) == (ILLEGAL_VALUE, [0, 2, 1])
    assert read_text(plc, ERROR) == "unknown recipe 'missing'"
    response = plc.write_registers(NEXT_RECIPE, [0xFF00, *[0] * 29, 2])
    assert (response.exception_code, read_text(plc, ERROR)[:12]) == (ILLEGAL_VALUE, "recipe = '?'")
    plant.down_services.add("camera")
    response = plc.write_registers(SETPOINT, encode_float(1))
    assert (response.exception_code, read_words(plc, RESULTS, 3)) == (BUSY, [3, 2, 2])
    assert plant.commands == []


def test_a_point_moved_onto_an_input_is_an_error_only_if_writing_is_on(plant, connect_plc):
    points = [{"name": "simulated", "address": NEXT_REEL_ID + 5}]
    plc = connect_plc(points=points)
    plant.poll_until(lambda: read_words(plc, NEXT_REEL_ID + 5, 1) == [1])
    with pytest.raises(InputError, match="give next_reel_id its own address"):
        connect_plc(points=points, modbus__writable=True)


def test_long_text_is_cut_between_characters_and_bytes_can_be_swapped():
    point = Point(str, "", "", 0, "text", word_order="little")
    words = to_registers(point, "a" + "ä" * 40)
    assert (words[0], from_registers(point, words)) == (0xC361, "a" + "ä" * 29)
