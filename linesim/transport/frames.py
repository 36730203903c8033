"""The frame channel from camera to detector, with credit-based flow control.

The camera reuses a ring slot only after a credit from the detector has released it.
"""

import secrets
from collections import deque

import numpy as np
import zmq

from linesim.config.camera import MAX_FRAME_PX
from linesim.domain.records import Frame, Pixels, get_pixel_dtype
from linesim.transport import ring, wire
from linesim.transport.sockets import SocketSet, receive_parts, send_parts
from linesim.transport.wire import Credit, EndOfRun, FrameHeader, InvalidFieldError, MalformedError

_CHANNEL = "frames"
_LINGER_MS = 250  # to deliver the last credit, which notifies the camera that its run is archived
_FREE_SPACE_TIMEOUT_S = 10.0
_CAMERA_MESSAGE_TYPES: tuple[type[FrameHeader | EndOfRun], ...] = (FrameHeader, EndOfRun)


class FrameSender:
    """The camera's end of the channel, which owns the ring."""

    def __init__(self, sockets: SocketSet, frame_bytes: int, shared: bool) -> None:
        """If `shared`, the detector maps the ring. Otherwise pixels are sent in the messages."""
        self._sockets, self._frame_bytes, self._is_shared = sockets, frame_bytes, shared
        slot_count, self._slot_bytes = ring.compute_slot_layout(frame_bytes)
        self._ring_bytes = slot_count * self._slot_bytes
        self._create_ring()
        self._free_offsets = list(range(0, self._ring_bytes, self._slot_bytes))
        self._in_flight_slots: deque[tuple[int, int]] = deque()  # sequence number and offset
        self._next_sequence = 0
        self._lifetime_frames = ring.count_retained_frames(self._slot_bytes) if shared else 1
        self._frames_per_credit = ring.count_frames_per_credit(frame_bytes) if shared else 1
        self._socket = sockets.open_socket(zmq.ROUTER, _CHANNEL, bind=True)
        self._routing_id = b""
        self.credit: Credit | None = None
        """The latest credit from the detector."""

    @property
    def in_flight_count(self) -> int:
        """The number of sent frames that the detector has not yet reported as inspected."""
        return max(len(self._in_flight_slots) - self._lifetime_frames, 0)

    @property
    def peer(self) -> tuple[str, bytes] | None:
        """The detector's token and routing id. Changes when it restarts or reconnects."""
        return (self.credit.detector, self._routing_id) if self.credit else None

    def read_credit(self) -> None:
        """Process all pending credits, and free the slots that they release."""
        while parts := receive_parts(self._socket):
            try:
                credit = wire.decode(parts[-1], Credit)
            except MalformedError as error:
                self._sockets.reject_message(error, "detector")
                continue
            released = credit.released if credit.camera == self._token else 0
            if self.peer != (credit.detector, bytes(parts[0])):
                released = self._next_sequence  # the previous connection's frames are lost
                if self._ring_path and not self._ring_path.exists():  # the new peer cannot map it
                    self._create_ring()
            while self._in_flight_slots and self._in_flight_slots[0][0] < released:
                self._free_offsets.append(self._in_flight_slots.popleft()[1])
            self._routing_id, self.credit = bytes(parts[0]), credit

    def get_free_slot(self) -> memoryview | None:
        """Return the buffer for the next frame, or None if there is no credit.

        It is the most recently freed slot, which may still be in the CPU cache.
        """
        if not (self.credit and self._free_offsets):
            return None
        return self._ring[self._free_offsets[-1] : self._free_offsets[-1] + self._slot_bytes]

    def send_frame(self, run: str, frame: Frame) -> None:
        """Send `frame`, which must have been rendered into `get_free_slot()`."""
        offset = self._free_offsets.pop()
        header = FrameHeader(
            run=run,
            camera=self._token,
            sequence=self._next_sequence,
            exposure=frame.exposure,
            lines=frame.pixels.shape[0],
            width_px=frame.pixels.shape[1],
            ring_offset=offset if self._is_shared else None,
            lasts=self._lifetime_frames,
            wants_credit=self._next_sequence % self._frames_per_credit == 0,
        )
        payload = [] if self._is_shared else [self._ring[offset : offset + frame.pixels.nbytes]]
        send_parts(self._socket, self._routing_id, wire.encode(header), *payload)
        self._in_flight_slots.append((self._next_sequence, offset))
        self._next_sequence += 1

    def send_end_of_run(self, end: EndOfRun) -> None:
        send_parts(self._socket, self._routing_id, wire.encode(end))

    def close(self) -> None:
        if self._ring_path:
            self._ring_path.unlink(missing_ok=True)

    def _create_ring(self) -> None:
        """Create a ring under a new camera token, from which the detector derives its file name."""
        self._token = secrets.token_hex(4)
        self._ring = memoryview(b"")  # unmaps the previous ring, to free its space
        directory = self._sockets.directory
        for stale_path in directory.glob("ring-*"):
            stale_path.unlink()
        self._ring_path = directory / f"ring-{self._token}" if self._is_shared else None
        if self._is_shared:
            ring.check_free_space(directory, self._frame_bytes, _FREE_SPACE_TIMEOUT_S)
        self._ring = ring.create_ring(self._ring_path, self._ring_bytes)


class FrameReceiver:
    """The detector's end of the channel."""

    def __init__(self, sockets: SocketSet, detector_token: str) -> None:
        self._sockets, self._detector_token = sockets, detector_token
        self._socket = sockets.open_socket(
            zmq.DEALER, _CHANNEL, bind=False, max_bytes=2 * MAX_FRAME_PX
        )
        self._socket.linger = _LINGER_MS
        self._last_header: FrameHeader | None = None
        self._ring: ring.AttachedRing | None = None
        self._ring_token = ""

    def receive_frame(self) -> tuple[str, Frame] | EndOfRun | None:
        """Return the next run id and frame, or the end of a run, or None. Does not block."""
        if parts := receive_parts(self._socket):
            try:
                message = wire.decode(parts[0], *_CAMERA_MESSAGE_TYPES)
                if isinstance(message, EndOfRun):
                    return message
                frame = self._build_frame(message, parts[-1])
            except MalformedError as error:
                self._sockets.reject_message(error, "camera")
            else:
                self._last_header = message
                return message.run, frame
        return None

    def detach_abandoned_ring(self) -> bool:
        """Drop the ring if its camera has exited, and return whether that happened."""
        if is_abandoned := self._ring is not None and self._ring.is_abandoned():
            self._ring = None
        return is_abandoned

    @property
    def is_credit_requested(self) -> bool:
        return self._last_header is None or self._last_header.wants_credit

    def send_credit(self, archived_run: str | None) -> None:
        """Request frames, and release all slots except those that the detector may retain."""
        header = self._last_header
        credit = Credit(
            detector=self._detector_token,
            camera=header.camera if header else None,
            released=max(header.sequence + 1 - header.lasts, 0) if header else 0,
            archived_run=archived_run,
        )
        send_parts(self._socket, wire.encode(credit))

    def _build_frame(self, header: FrameHeader, payload: memoryview) -> Frame:
        """Return a frame that views the pixels in the ring, or in `payload` if they are inline."""
        shape, dtype = (header.lines, header.width_px), get_pixel_dtype(header.exposure.bit_depth)
        try:
            if header.ring_offset is None:
                return Frame(header.exposure, np.frombuffer(payload, dtype).reshape(shape))
            if self._ring is None or self._ring_token != header.camera:
                self._ring = ring.AttachedRing(self._sockets.directory / f"ring-{header.camera}")
                self._ring_token = header.camera
            pixels: Pixels = np.ndarray(shape, dtype, self._ring.memory, header.ring_offset)
            return Frame(header.exposure, pixels, header.lasts)
        except OSError as error:  # for example, a queued frame from a camera that was killed
            raise MalformedError(f"cannot open the frame's ring: {error}") from error
        except (ValueError, TypeError) as error:
            raise InvalidFieldError(
                f"invalid frame: no pixels of shape {shape}: {error}"
            ) from error
