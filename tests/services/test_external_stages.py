import signal

import numpy as np
import pytest

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.errors import InputError, LineError
from linesim.runtime.run_state import RunState, RunStore
from linesim.services.run_registration import register_external_run
from linesim.stages import serve_camera
from linesim.stages.camera import IterableSource
from tests.helpers.builders import create_noisy_web, find_free_port, load_paper_settings
from tests.helpers.lines import wait_until


def test_a_restarted_camera_ends_its_previous_run_which_cannot_resume(tmp_path):
    settings = load_paper_settings(transport__outside=["camera"])
    store = RunStore(tmp_path)
    with Archive(str(tmp_path / "a.db"), create=True) as archive:
        for run_id in ("first", "first", "second"):
            register_external_run(archive, store, RunState.from_settings(settings, run_id))
        with archive.read() as connection:
            assert runs.has_ended(connection, "first")
            assert not runs.has_ended(connection, "second")
        assert store.load_run().id == "second"
        with pytest.raises(LineError, match="restart the camera"):
            register_external_run(archive, store, RunState.from_settings(settings, "first"))


def test_the_sigint_handler_is_restored_after_a_stage_ends():
    original_handler = signal.getsignal(signal.SIGINT)
    settings = load_paper_settings(
        transport__outside=["camera"], transport__port=find_free_port(), supervisor__start_s=2
    )
    with pytest.raises(LineError, match="no credit"):
        serve_camera([], settings)
    assert signal.getsignal(signal.SIGINT) is original_handler


def start_source(items):
    source = IterableSource(items, load_paper_settings())
    source.start_reading(lambda: None)
    wait_until(lambda: source.has_ended)
    return source


def test_an_iterable_source_numbers_its_arrays_and_lost_scan_lines_consecutively():
    web = create_noisy_web(12, load_paper_settings().camera.frame_px)

    def reuse_array():
        yield (array := web[:4].copy())
        yield 4
        array[:] = web[8:]
        yield array

    source = start_source(reuse_array())
    assert source.get_buffer(0).end_line == 4
    np.testing.assert_array_equal(source.read_frame(0, 3).pixels, web[:3])
    assert source.get_buffer(4).exposure.first_line == 8
    np.testing.assert_array_equal(source.read_frame(9, 256).pixels, web[9:])
    assert (source.get_buffer(12), source.produced_line) == (None, 12)


@pytest.mark.parametrize(
    ("item", "message"), [(create_noisy_web(4, 7), r"got uint8 \(4, 7\)"), (-1, "got -1")]
)
def test_an_iterable_source_rejects_an_invalid_item(item, message):
    with pytest.raises(InputError, match=message):
        start_source([item]).get_buffer(0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"timeline": [{"event": "speed", "at_s": 1, "speed_m_s": 1}]}, "follows the web's enc"),
        ({"timeline": [{"event": "drop_frames", "at_s": 1, "for_s": 1}]}, "drop_frames event"),
        ({"source__path": "web.png"}, "cannot replay source.path"),
        ({"source__kind": "pylon"}, "reads one camera"),
        ({"source__pylon__serial_number": 7}, 'set source.kind = "pylon"'),
    ],
)
def test_settings_that_a_real_camera_cannot_follow_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_paper_settings(transport__outside=["camera"], **overrides)
