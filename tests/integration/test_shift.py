"""One shift, played with outside clients only: a Modbus PLC, an MQTT subscriber and the CLI."""

import signal

from pymodbus.client import ModbusTcpClient

from tests.helpers.builders import find_free_port
from tests.helpers.plant import Subscriber, encode_text, read_text
from tests.helpers.servers import PASSWORD, Mosquitto
from tests.helpers.winder import check_winder_records

SPEED, REEL, LAST_REEL_ID = 4, 8, 1110
SETPOINT, NEXT_REEL_ID, RESULTS, ERROR = 1300, 1400, 1500, 1510
BACKLOG_COUNT = 6000
SLIT_WIDTHS_MM, TRIM_MM, ROLL_LENGTH_M = (400, 250, 260), 40, 7
RECIPES = """[
    {name = "coated", marking = [{min_size_mm = 12}], reel_grades = [{name = "prime"}]},
    {name = "kraft", marking = [{min_size_mm = 25}], detector = {threshold_sigma = 9}},
]"""
REELS = {  # reel_id, order_id and recipe
    1: ("R-1", "PO-1", None),
    2: ("0002", "PO-1", "coated"),
    3: ("R/3 #ä+", "=PO-2", "kraft"),
    4: ("R-4", "=PO-2", "coated"),
}


def get_identifiers(record):
    return record["reel_id"], record["order_id"], record["recipe"]


def write_speed(run, plc, speed_m_s):
    words = plc.convert_to_registers(speed_m_s, plc.DATATYPE.FLOAT32)
    assert not plc.write_registers(SETPOINT, words).isError()
    run.wait_until(lambda: plc.read_holding_registers(SPEED, count=2).registers == words)


def write_reel_change(plc, trigger, *texts):
    """Write the block several times, as a PLC's cycle does, and return `reel_result`."""
    words = [*(word for text in texts for word in encode_text(text)), trigger]
    for _ in range(3):
        plc.write_registers(NEXT_REEL_ID, words)
    _, result, acknowledged = plc.read_holding_registers(RESULTS, count=3).registers
    assert acknowledged == trigger
    return result


def wait_for_web(run, plc, reel, length_m):
    def read_position():
        words = plc.read_holding_registers(REEL, count=4).registers  # and `reel_position_m`
        return plc.convert_from_registers(words, plc.DATATYPE.UINT32)

    run.wait_until(lambda: read_position() >= [reel, 1000 * length_m])


def play_shift(run, broker, subscriber, plc):
    wait_for_web(run, plc, reel=1, length_m=10)
    assert write_reel_change(plc, 1, "0002", "", "coated") == 1
    write_speed(run, plc, 8)
    wait_for_web(run, plc, reel=2, length_m=10)
    assert write_reel_change(plc, 2, "R-9", "PO-9", "liner") == 2
    assert "unknown recipe 'liner'" in read_text(plc, ERROR)

    broker.kill()
    assert write_reel_change(plc, 3, *REELS[3]) == 1
    write_speed(run, plc, 50)
    wait_for_web(run, plc, reel=3, length_m=640)  # at nearly 10 defects a meter
    write_speed(run, plc, 2)
    run.wait_until(lambda: run.read_metric("mqtt", "backlog_events") >= BACKLOG_COUNT)
    broker.start()
    assert write_reel_change(plc, 4, "R-4", "", "coated") == 1
    run.wait_until(lambda: 4 in {record["reel"] for record in subscriber.get_records("reels")})
    wait_for_web(run, plc, reel=4, length_m=10)
    run.wait_until(lambda: read_text(plc, LAST_REEL_ID) == REELS[3][0])


def test_a_shift_loses_no_defect_and_its_reels_match_the_truth(line, cli, tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker, delay_s=0.002) as subscriber:
        run = line(
            line__reel_id="R-1",
            line__order_id="PO-1",
            recipes=RECIPES,
            defects__kinds='["hole"]',
            defects__per_m2=10,
            defects__max_size_mm=40,
            mqtt__url=f"mqtt://mill:{PASSWORD}@127.0.0.1:{broker.plain_port}",
            modbus__enabled="true",
            modbus__writable="true",
            modbus__port=(port := find_free_port()),
        )
        with ModbusTcpClient("127.0.0.1", port=port, timeout=60) as plc:
            play_shift(run, broker, subscriber, plc)
        run.wait_for_summary(signal.SIGTERM)
        run.wait_until(lambda: not subscriber.get_records("status")[-1]["online"])

    archived = {
        record["id"]: record for record in cli.read_records("export", "--archive", run.archive)
    }
    received = {record["id"]: record for record in subscriber.get_records("defects")}
    assert (len(archived.keys() - received.keys()), len(received)) == (0, len(archived))
    assert len(received) > BACKLOG_COUNT
    ends = {
        record["reel"]: record for record in subscriber.get_records("reels") if record["finished"]
    }
    assert {reel: get_identifiers(record) for reel, record in ends.items()} == REELS
    assert [ends[reel]["grade"] for reel in REELS] == ["reject", "prime", "reject", "prime"]

    pattern = "--slit-widths-mm=400,250,260", f"--trim-mm={TRIM_MM}"
    for reel, end in ends.items():
        on_reel = [
            item for item in received.values() if end["from_m"] <= item["md_m"] < end["to_m"]
        ]
        assert {get_identifiers(defect) for defect in on_reel} == {REELS[reel]}
        assert len(on_reel) <= end["defects"] <= len(on_reel) + 5  # one on a change counts twice
        options = f"--archive={run.archive}", f"--reel={reel}", f"--roll-length-m={ROLL_LENGTH_M}"
        records = cli.read_records("winder", *pattern, *options)
        compared_count = check_winder_records(
            records, run.archive, reel, SLIT_WIDTHS_MM, TRIM_MM, ROLL_LENGTH_M
        )
        assert compared_count > 0.8 * len(on_reel)
