"""A service's Prometheus metrics, and the HTTP server for them and for its probes."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from http.server import ThreadingHTTPServer

import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram, Info

from linesim.domain.records import Frame

_SHUTDOWN_POLL_S = 0.1
_MANTISSAS = (1, 2.5, 5)
SECOND_BUCKETS = [mantissa * 10.0**power for power in range(-4, 2) for mantissa in _MANTISSAS]
METER_BUCKETS = [mantissa * 10.0**power for power in range(-2, 3) for mantissa in _MANTISSAS]


prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    """Every series is named `linesim_…` and has the label `service`.

    The `create_` methods return a function that maps the values of `labels` to their series.
    """

    def __init__(self, service: str) -> None:
        self._service = service
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self.queue_depth = self.create_gauge("queue_depth", "Frames or batches in the queue")()
        self.malformed = self.create_counter("malformed_messages", "Messages that were dropped")()
        self.busy_time = self.create_counter("busy_seconds", "Time spent working, not waiting")()
        self.busy_ratio = self.create_gauge("busy_ratio", "Busy fraction of the last second")()
        self.stage_time = self.create_histogram(
            "stage_seconds", "Processing time of a frame or batch", SECOND_BUCKETS
        )()

    def create_counter(self, name: str, help_text: str, *labels: str) -> Callable[..., Counter]:
        return self._create_family(Counter, name, help_text, labels)

    def create_gauge(self, name: str, help_text: str, *labels: str) -> Callable[..., Gauge]:
        return self._create_family(Gauge, name, help_text, labels)

    def create_info(self, name: str, help_text: str) -> Callable[[], Info]:
        """Its one series, `linesim_<name>_info`, is replaced whenever its labels are set."""
        return self._create_family(Info, name, help_text, ())

    def create_histogram(
        self, name: str, help_text: str, buckets: list[float], *labels: str
    ) -> Callable[..., Histogram]:
        return self._create_family(partial(Histogram, buckets=buckets), name, help_text, labels)

    def _create_family[Metric: (Counter, Gauge, Histogram, Info)](
        self, factory: Callable[..., Metric], name: str, help_text: str, labels: tuple[str, ...]
    ) -> Callable[..., Metric]:
        family = factory(f"linesim_{name}", help_text, ("service", *labels), registry=self.registry)
        return cache(partial(family.labels, self._service))


class WebCounters:
    """Counts the web that a service has processed."""

    def __init__(self, metrics: Metrics) -> None:
        self._lines = metrics.create_counter("lines", "Scan lines processed")()
        self._pixels = metrics.create_counter("pixels", "Pixels processed")()
        self._meters = metrics.create_counter("web_meters", "Length of web processed")()

    def count_frame(self, frame: Frame) -> None:
        self._lines.inc(len(frame.pixels))
        self._pixels.inc(frame.pixels.size)
        self._meters.inc(len(frame.pixels) * frame.exposure.pixel_mm / 1000)


@contextlib.contextmanager
def serve_metrics(
    listener: socket.socket, metrics: Metrics, probes: Mapping[str, Callable[[], bool]]
) -> Iterator[None]:
    """Serve HTTP requests on a thread. The caller closes `listener` afterward.

    Each path in `probes` responds with 200 if its function returns True, and with 503 otherwise.
    """

    class Handler(prometheus.MetricsHandler):
        registry = metrics.registry
        timeout = 5

        def do_GET(self) -> None:  # noqa: N802
            with contextlib.suppress(ConnectionError):  # the scraper has timed out
                if (path := self.path.partition("?")[0]) == "/metrics":
                    super().do_GET()
                else:
                    self.send_response(
                        404 if path not in probes else 200 if probes[path]() else 503
                    )
                    self.end_headers()

    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, args=(_SHUTDOWN_POLL_S,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
