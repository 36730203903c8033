import time

import numpy as np
import pytest

from linesim.config.inspection import DetectorSettings
from linesim.detection.matched_filter.detector import MatchedFilterDetector
from linesim.domain.records import Batch, Exposure, Frame, RunEnd
from linesim.runtime.metrics import Metrics
from linesim.services.detector import DetectorService
from linesim.transport.frames import FrameReceiver, FrameSender
from linesim.transport.sockets import Network, PullSocket, PushSocket, SocketSet
from linesim.transport.wire import Acknowledgement, EndOfRun
from tests.helpers.builders import find_free_port, load_paper_settings


@pytest.fixture
def open_sockets(tmp_path):
    settings = load_paper_settings(
        transport__hosts={"default": "127.0.0.1"}, transport__port=find_free_port()
    )
    return lambda service: SocketSet(Network(settings, tmp_path), service, pytest.fail)


def wait_until(predicate):
    deadline = time.monotonic() + 10
    while not (result := predicate()):
        assert time.monotonic() < deadline
    return result


def exchange_first_credit(sender, receiver, detector_token):
    def is_credit_received():
        receiver.send_credit(None)
        sender.read_credit()
        return sender.credit and sender.credit.detector == detector_token

    wait_until(is_credit_received)


@pytest.mark.parametrize(
    ("frame_bytes", "expected_credit_count"), [(2**23, 80), (2**20, 20), (8, 20)]
)
def test_a_shared_frame_is_not_overwritten_during_its_lifetime(
    open_sockets, frame_bytes, expected_credit_count
):
    with open_sockets("camera") as camera, open_sockets("detector") as detector:
        sender, receiver = FrameSender(camera, frame_bytes, True), FrameReceiver(detector, "d")
        exchange_first_credit(sender, receiver, "d")
        frames, credit_count = [], 0
        for index in range(80):
            pixels = np.ndarray(
                (1, 8), np.uint8, wait_until(lambda: sender.read_credit() or sender.get_free_slot())
            )
            pixels[:] = index
            sender.send_frame(
                "r", Frame(Exposure(first_line=index, bit_depth=8, pixel_mm=1), pixels)
            )
            frames.append(wait_until(receiver.receive_frame)[1])
            for frame in frames[-1 - frames[-1].lifetime_frames :]:
                assert frame.pixels[0, 0] == frame.exposure.first_line
            if receiver.is_credit_requested:
                receiver.send_credit(None)
                credit_count += 1
        assert frames[-1].lifetime_frames > 1
        assert credit_count == expected_credit_count


def test_a_detector_stopped_between_credits_reports_the_archived_run(open_sockets):
    with (
        open_sockets("camera") as camera,
        open_sockets("detector") as detector,
        open_sockets("archive") as archive,
    ):
        sender, ack_socket = FrameSender(camera, 1024, False), PushSocket(archive, "detector")
        with open_sockets("descriptor") as descriptor:
            batch_socket = PullSocket(descriptor)
            service = DetectorService(
                lambda: MatchedFilterDetector(DetectorSettings()),
                load_paper_settings(),
                detector,
                Metrics("d"),
            )

            def acknowledge_next_batch():
                batch = wait_until(lambda: service.poll() and batch_socket.receive_messages(Batch))[
                    -1
                ]
                wait_until(
                    lambda: ack_socket.send_message(
                        Acknowledgement(batch.detector, batch.number + 1)
                    )
                )

            acknowledge_next_batch()
            wait_until(lambda: service.poll() and (sender.read_credit() or sender.credit))
            sender.send_end_of_run(EndOfRun(run="r", end=RunEnd(0, 0)))
            acknowledge_next_batch()
            service.stopping = True
            wait_until(lambda: service.poll() and service.finished)
            wait_until(lambda: sender.read_credit() or sender.credit.archived_run == "r")
