"""A shift's settings and web, and the plant's clients, for the tests of the connectors."""

import contextlib
import json
import time

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from linesim.domain.records import GapCause, LineRange, RunEnd, View
from tests.helpers.builders import commit_coverage, create_defect
from tests.helpers.lines import wait_until
from tests.helpers.servers import PASSWORD

TWO_REELS = {  # the second starts at 10 m, or scan line 20,000
    "line__speed_m_s": 1,
    "line__reel_id": "007",
    "line__order_id": "PO-1",
    "recipes": [{"name": "kraft", "reel_grades": [{"name": "any", "min_inspected_share": 0}]}],
    "timeline": [{"event": "reel", "at_s": 10, "reel_id": "R-2", "recipe": "kraft"}],
}


def commit_two_reels(archive, run_id="a", has_ended=True):
    """Commit 15 m of `TWO_REELS`, with 2 defects and 1, and a gap from 9 to 12 m."""
    commit_coverage(
        archive,
        run_id,
        [LineRange(18_000, 24_000, GapCause.DARK)],
        end_line=30_000,
        defects=tuple(map(create_defect, (100, 200, 25_000))),
        view=View(2048, 24, 2024),
        end=RunEnd(30_000, 15) if has_ended else None,
    )


def encode_text(text):
    """Return the 30 registers of a text point."""
    data = text.encode().ljust(60, b"\0")
    return [int.from_bytes(data[index : index + 2]) for index in range(0, 60, 2)]


def read_text(modbus_client, address):
    words = modbus_client.read_holding_registers(address, count=30).registers
    return b"".join(word.to_bytes(2) for word in words).rstrip(b"\0").decode()


class Subscriber(contextlib.AbstractContextManager):
    """An MQTT client that takes `delay_s` for each message, and reconnects after an outage."""

    def __init__(self, broker, delay_s=0):
        self._messages, self._delay_s, self._is_subscribed = {}, delay_s, False
        self._owed_s = 0
        self.client = client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set("mes", PASSWORD)
        client.reconnect_delay_set(1, 1)
        client.on_connect = lambda *_: client.subscribe("linesim/#", qos=1)
        client.on_subscribe = lambda *_: setattr(self, "_is_subscribed", True)
        client.on_message = self._store_message
        client.connect("127.0.0.1", broker.plain_port)
        client.loop_start()
        wait_until(lambda: self._is_subscribed)

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def get_records(self, topic_name):
        """Return the messages of the topic that ends in `topic_name`, with any duplicates."""
        return list(self._messages.get(topic_name, ()))

    def _store_message(self, _client, _userdata, message):
        self._owed_s += self._delay_s
        if self._owed_s > 0:  # a busy machine oversleeps, so only the mean delay is kept
            started_s = time.monotonic()
            time.sleep(self._owed_s)
            self._owed_s -= time.monotonic() - started_s
        if (topic_name := message.topic.rpartition("/")[2]) != "commands":
            self._messages.setdefault(topic_name, []).append(json.loads(message.payload))
