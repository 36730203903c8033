"""Tracks which events the broker has accepted, and which must be published again. No I/O.

A killed broker loses some messages that it had acknowledged, so an outage repeats the most recent
ones too. A refused message is not delivered: the saved cursor stays before it, while events of the
other kinds continue. Once the broker accepts that message, its kind is read again from there.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping

from linesim.connectors.records import FeedEvent

_REPUBLISH_WINDOW_S = 5  # before the last acknowledgement that preceded an outage
_ARCHIVE_ORDER_KINDS = ("defect", "gap", "alarm")  # a reel's end may follow later log entries


class DeliveryTracker:
    def __init__(self) -> None:
        self.in_flight: dict[int, FeedEvent] = {}
        """By message ID."""
        self.refused_counts = Counter[str]()
        """The events that wait for the broker to accept their kind."""
        self._first_refused: dict[str, dict[str, FeedEvent]] = {}  # by kind, then by run ID
        self._recently_accepted = deque[tuple[float, FeedEvent]]()  # with their times
        self._published_numbers = dict[tuple[str, str], int]()  # by kind and run ID

    def iter_pending_events(self) -> Iterator[FeedEvent]:
        yield from self.in_flight.values()
        for events in self._first_refused.values():
            yield from events.values()

    def list_probes(self) -> list[FeedEvent]:
        """Return the first refused event of each kind, to be published again."""
        return [next(iter(events.values())) for events in self._first_refused.values()]

    def is_published(self, event: FeedEvent) -> bool:
        """Return whether `event` is being read again only because another kind was refused."""
        return event.number <= self._published_numbers.get((event.kind, event.run.id), 0)

    def record_refusal(self, event: FeedEvent) -> None:
        if not self._is_probe(event):
            self.refused_counts[event.kind] += 1
            events = self._first_refused.setdefault(event.kind, {})
            if event.run.id not in events or event.number < events[event.run.id].number:
                events[event.run.id] = event

    def record_acceptance(
        self, event: FeedEvent, now_s: float, cursors: Mapping[str, int]
    ) -> list[FeedEvent]:
        """Return the events to which the feed, which is at `cursors`, must be rewound."""
        self._recently_accepted.append((now_s, event))
        while self._recently_accepted[0][0] < now_s - _REPUBLISH_WINDOW_S:
            self._recently_accepted.popleft()
        if not self._is_probe(event):
            return []
        numbers = self._published_numbers
        for kind in _ARCHIVE_ORDER_KINDS:
            for run_id, number in cursors.items():
                highest = max(number, numbers.get((kind, run_id), 0))
                numbers[kind, run_id] = 0 if kind == event.kind else highest
        del self.refused_counts[event.kind]
        return list(self._first_refused.pop(event.kind).values())

    def record_outage(self) -> list[FeedEvent]:
        """Return the events to which the feed must be rewound."""
        events = [*(event for _, event in self._recently_accepted), *self.in_flight.values()]
        self._recently_accepted.clear()
        self._published_numbers.clear()
        self.in_flight.clear()
        return events

    def _is_probe(self, event: FeedEvent) -> bool:
        return self._first_refused.get(event.kind, {}).get(event.run.id) is event
