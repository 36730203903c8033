"""The handshakes and timeouts of every camera, with a mock sender and a manual clock."""

import math
from unittest.mock import Mock

import pytest

from linesim.domain.records import RunEnd
from linesim.errors import LineError
from linesim.services.camera_base import CameraBase
from linesim.transport.wire import EndOfRun
from tests.helpers.builders import load_paper_settings


class EmptyRunCamera(CameraBase):
    def _start_run(self):
        return self._sender.credit is not None

    def _poll_run(self):
        self._drain_run(EndOfRun(run="r", end=RunEnd(0, 0)))
        return math.inf


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("linesim.services.camera_base.read_clock", clock := Mock(return_value=0))
    return clock


@pytest.fixture
def sender():
    return Mock(credit=None, peer=None)


@pytest.fixture
def camera(clock, sender):
    return EmptyRunCamera(load_paper_settings(supervisor__start_s=5, supervisor__stall_s=9), sender)


def test_the_end_is_sent_once_to_each_detector_until_it_is_archived(camera, sender):
    sender.credit = Mock(archived_run=None)
    for sender.peer in ("first", "first", "second", "second"):
        camera.poll()
    assert (sender.send_end_of_run.call_count, camera.finished) == (2, False)
    sender.credit.archived_run = "r"
    camera.poll()
    assert camera.finished


def test_a_stop_before_the_first_credit_finishes_the_camera(camera):
    camera.stopping = True
    camera.poll()
    assert camera.finished


@pytest.mark.parametrize(
    ("credit", "timeout_s", "setting"),
    [(None, 5, "start_s"), (Mock(archived_run=None), 9, "stall_s")],
)
def test_only_an_unsupervised_camera_times_out(camera, sender, clock, credit, timeout_s, setting):
    sender.credit = credit
    for clock.return_value in (0, timeout_s):
        camera.poll()
    clock.return_value += 0.1
    with pytest.raises(LineError, match=setting):
        camera.poll()
    camera.supervised = True
    camera.poll()
