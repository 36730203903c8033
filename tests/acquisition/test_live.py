import numpy as np

from linesim.acquisition.arrival import Fetch
from linesim.acquisition.live import Buffer, LostLines
from linesim.stages.camera import IterableSource
from tests.helpers.builders import load_paper_settings

MESSAGE = "the camera loses every buffer: incomplete"


def test_a_series_of_losses_is_a_failure_until_a_buffer_arrives_or_the_web_stops():
    source = IterableSource([], load_paper_settings(line__speed_m_s=0))

    def deliver_item(delivery, time_s):
        source._record_delivery(delivery, Fetch(time_s, 0.5, 0.5))
        return source.describe_failure(time_s)

    loss = LostLines(8, "incomplete")
    assert [deliver_item(loss, time_s) for time_s in (1, 1.5, 2)] == [None, None, MESSAGE]
    assert [source.describe_failure(time_s) for time_s in (3.9, 4.1)] == [MESSAGE, None]
    assert deliver_item(Buffer(np.zeros((8, 8), np.uint8), 8), 2.5) is None
    assert deliver_item(loss, 3) is None
