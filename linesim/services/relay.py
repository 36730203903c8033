"""A stateless intermediate stage: it transforms each batch and forwards it."""

import math
from collections import deque
from collections.abc import Callable

from linesim.domain.records import Batch
from linesim.runtime.loop import Service
from linesim.runtime.metrics import Metrics
from linesim.transport import wire
from linesim.transport.sockets import MAX_QUEUED_MESSAGES, PullSocket, PushSocket
from linesim.util.timing import read_clock


class Relay(Service):
    def __init__(
        self,
        input_socket: PullSocket,
        output_socket: PushSocket,
        metrics: Metrics,
        transform: Callable[[Batch], Batch],
    ) -> None:
        self._input_socket, self._output_socket = input_socket, output_socket
        self._metrics, self._transform = metrics, transform
        self._defects = metrics.create_counter(
            "handled_defects", "Defects handled, duplicates included"
        )()
        self._queue: deque[bytes] = deque()
        """Deduplicated, or a slow stage would spend its time on the retransmissions it causes.

        Comparing them stops at the first difference, where hashing would read every pixel.
        """

    def poll(self) -> float:
        self.finished = self.stopping
        self._receive_payloads()
        if self._queue:
            self._forward_batch(self._queue[0])
            self._receive_payloads()  # so that a duplicate received meanwhile is discarded
            self._queue.popleft()
        self._metrics.queue_depth.set(len(self._queue))
        return 0 if self._queue else math.inf

    def _receive_payloads(self) -> None:
        for data in map(bytes, self._input_socket.receive_payloads()):
            if len(self._queue) < MAX_QUEUED_MESSAGES and data not in self._queue:
                self._queue.append(data)

    def _forward_batch(self, data: bytes) -> None:
        started_s = read_clock()
        try:
            batch, encoded = wire.transform_batch(data, self._transform)
        except wire.MalformedError as error:
            self._input_socket.reject_message(error)
            return
        self._output_socket.send_message(encoded)
        self.is_active = True
        if batch.defects:
            self._metrics.stage_time.observe(read_clock() - started_s)
            self._defects.inc(len(batch.defects))
