"""Publishes a line's events to MQTT at least once, and a retained status with a last will.

A broker acknowledges a message even if it then drops it from a subscriber's full queue, so there is
no back pressure. Live defects are therefore published at once, but a backlog only at a set rate.
"""

import json
import logging
import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from linesim.archive import connectors
from linesim.config.settings import Settings
from linesim.connectors.base import MAX_BATCH_EVENTS, Connector
from linesim.connectors.mqtt_commands import MAX_PAYLOAD_BYTES, MqttCommands
from linesim.connectors.mqtt_delivery import DeliveryTracker
from linesim.connectors.mqtt_link import BrokerLink, Session
from linesim.connectors.records import FeedEvent
from linesim.connectors.tags import TagValues
from linesim.errors import InputError
from linesim.runtime.metrics import Metrics
from linesim.transport.sockets import SocketSet
from linesim.util.timing import read_clock

log = logging.getLogger(__name__)

_LIVE_WINDOW_S = 2.0  # an older defect is backlog
_CATCH_UP_FACTOR = 1.25  # of the line's rate, so that a backlog shrinks at any rate
_MAX_BURST_S = 0.1  # of a backlog
_ACK_POLL_INTERVAL_S = 0.01
_STOP_TIMEOUT_S = 8.0  # less than the supervisor waits


class MqttConnector(Connector):
    tag_interval_s = 1.0

    def __init__(self, settings: Settings, sockets: SocketSet, metrics: Metrics) -> None:
        _check_command_topic(settings)
        super().__init__(settings, sockets, metrics)
        self._tracker = DeliveryTracker()
        self._session: Session | None = None
        self._backlog_rate_hz = settings.mqtt.backlog_rate_hz
        self._next_rate_update_s = self._next_batch_s = 0.0
        self._is_live = False
        """Whether the last event was a live defect."""
        self._stop_deadline_s = math.inf
        self._is_refusal_logged = False
        self._refused_counter = metrics.create_counter(
            "refused_messages", "Messages that the broker refused"
        )()
        self._commands = MqttCommands(self.command_executor)
        self._link = BrokerLink(settings, self._queue_command)

    def get_capacity(self) -> int:
        """Limit the messages in flight, because paho's own queue is unbounded."""
        if not self._session or read_clock() < max(self._session.resume_s, self._next_batch_s):
            return 0
        burst_count = math.inf if self._is_live else math.ceil(self._backlog_rate_hz * _MAX_BURST_S)
        return int(min(max(MAX_BATCH_EVENTS - len(self._tracker.in_flight), 0), burst_count))

    def deliver_events(self, events: Sequence[FeedEvent]) -> None:
        live_since = datetime.now(UTC) - timedelta(seconds=_LIVE_WINDOW_S)
        backlog_count = 0
        for event in events:
            if not self._tracker.is_published(event) and self._publish_event(event):
                time = event.record.get("time")
                self._is_live = bool(time and datetime.fromisoformat(time) > live_since)
                backlog_count += not self._is_live
        if backlog_count:  # live defects do not wait for the occasional gap or reel
            start_s = max(self._next_batch_s, read_clock() - _MAX_BURST_S)
            self._next_batch_s = start_s + backlog_count / self._backlog_rate_hz
            self._update_backlog_rate()

    def publish_tags(self, values: TagValues) -> None:
        self.peer_up_gauge("broker").set(bool(self._session and not self._tracker.refused_counts))
        status = {"line": self.settings.line.name, "online": True} | values
        self._link.publish_message("status", status, retain=True)
        for event in self._tracker.list_probes():
            self._publish_event(event)

    def get_pending_events(self) -> Iterable[FeedEvent]:
        return self._tracker.iter_pending_events()

    def count_backlog(self) -> int:
        return super().count_backlog() + self._tracker.refused_counts.total()

    def is_ready_to_stop(self) -> bool:
        self._stop_deadline_s = min(self._stop_deadline_s, read_clock() + _STOP_TIMEOUT_S)
        is_done = super().is_ready_to_stop() and not self._tracker.in_flight
        return is_done or not self._session or read_clock() > self._stop_deadline_s

    def poll(self) -> float:
        self._process_acknowledgements()
        due_s = super().poll()
        is_busy = self._session and self.feed.backlog
        return min(due_s, read_clock() + _ACK_POLL_INTERVAL_S) if is_busy else due_s

    def close(self) -> None:
        self._link.close()
        if backlog_count := self.count_backlog():
            log.warning(
                "%d events are not published yet; the next run or `linesim serve mqtt` does that",
                backlog_count,
            )
        super().close()

    def _publish_event(self, event: FeedEvent) -> bool:
        """Return False if its topic is empty, or if there is no connection."""
        if not (self._session and (topic := self._get_topic(event))):
            return False
        message = self._session.client.publish(topic, json.dumps(event.record), qos=1)
        self._tracker.in_flight[message.mid] = event
        return True

    def _get_topic(self, event: FeedEvent) -> str:
        return self.settings.format_topic(f"{event.kind}s")

    def _update_backlog_rate(self) -> None:
        """Stay above the rate at which the web is producing defects now."""
        if read_clock() < self._next_rate_update_s:
            return
        self._next_rate_update_s, live_count = read_clock() + _LIVE_WINDOW_S / 2, 0
        if (run_id := self.line_client.run_id) and run_id in self.feed.cursors:
            with self.archive.read() as connection:
                run = self.feed.load_run(connection, run_id)
                since_s = read_clock() - run.clock_start_s - _LIVE_WINDOW_S
                line = run.timeline.count_lines_at(since_s)
                live_count = connectors.count_defects_after(connection, run_id, line)
        self._backlog_rate_hz = max(
            self.settings.mqtt.backlog_rate_hz, _CATCH_UP_FACTOR * live_count / _LIVE_WINDOW_S
        )

    def _process_acknowledgements(self) -> None:
        """Record the broker's responses, and rewind the feed if events must be published again."""
        tracker, rewind_events = self._tracker, []
        while self._session and self._session.acknowledgements:
            message_id, reason = self._session.acknowledgements.popleft()
            event = tracker.in_flight.pop(message_id, None)  # None for a status or a result
            if reason.is_failure:
                self._record_refusal(event, reason)
            elif event:
                self.delivered_counter.inc()
                rewind_events += tracker.record_acceptance(event, read_clock(), self.feed.cursors)
        if (session := self._link.session) is not self._session:
            self._session = session
            rewind_events += tracker.record_outage()
        if rewind_events:
            self.feed.cursors = self.feed.get_cursors_before(rewind_events)

    def _record_refusal(self, event: FeedEvent | None, reason: ReasonCode) -> None:
        self._refused_counter.inc()
        if event:
            if event.kind not in self._tracker.refused_counts:
                log.warning(
                    "the MQTT broker refuses %s: %s; its messages are held until the broker's ACL "
                    "allows them, or mqtt.topics.%ss is set to empty text",
                    *(self._get_topic(event), reason, event.kind),
                )
            self._tracker.record_refusal(event)
        elif not self._is_refusal_logged:
            self._is_refusal_logged = True
            log.warning(
                "the MQTT broker refuses %s or %s: %s; allow it in the broker's ACL",
                *(*map(self.settings.format_topic, ("status", "results")), reason),
            )

    def _queue_command(self, message: MQTTMessage) -> None:
        """Called on paho's thread. An empty message only deletes a retained one."""
        payload, is_retained = bytes(message.payload[: MAX_PAYLOAD_BYTES + 1]), message.retain
        if payload and not self.stopping:
            self.command_executor.submit_task(
                lambda: self._link.publish_message(
                    "results", self._commands.handle_message(payload, is_retained)
                )
            )


def _check_command_topic(settings: Settings) -> None:
    topics = [settings.format_topic(name) for name in dict(settings.mqtt.topics)]
    if settings.mqtt.writable and topics.count(topic := settings.format_topic("commands")) > 1:
        raise InputError(f"the line also publishes to {topic}; change mqtt.topics.commands")
