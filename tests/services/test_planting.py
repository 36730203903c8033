"""The `plant` command, which reports where its defect is or refuses to create it."""

import math

import pytest

from linesim.acquisition.sources import create_source
from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.errors import LineError
from linesim.runtime.run_state import RunState
from linesim.services.command_handler import CommandHandler, RunSchedule
from linesim.timeline.motion import Timeline
from linesim.transport.wire import Command
from linesim.util.timing import read_clock
from tests.helpers.builders import load_paper_settings

PLANT = Command("plant", {"kind": "hole", "size_mm": 30, "cd_mm": 500}, math.inf)


@pytest.fixture
def create_handler(tmp_path):
    def create_for_timeline(*timeline):
        settings = load_paper_settings(timeline=timeline, defects__per_m2=50)
        run = RunState.from_settings(settings, "a", read_clock())
        with archive.write() as connection:
            runs.start_run(connection, run.id, settings, run.started, run.clock_start_s)
        handler = CommandHandler(archive)
        handler.schedule = RunSchedule(run, settings, Timeline(settings), create_source(settings))
        return handler

    with Archive(tmp_path / "linesim.db", create=True) as archive:
        yield create_for_timeline


def test_the_response_has_the_box_of_the_rendered_defect(create_handler):
    handler = create_handler()
    box = handler.execute_command(PLANT).box_px
    defects = handler.schedule.source.layout.iter_defects(box.y, box.bottom)
    assert [defect.kind for defect in defects if defect.box == box] == ["hole"]
    assert 45 <= max(box.width, box.height) <= 75


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"event": "break", "for_s": 1000}, "during a web break"),
        ({"event": "slit", "from_mm": 300, "to_mm": 800}, "in a slit"),
    ],
)
def test_a_defect_without_web_is_refused(create_handler, event, message):
    handler = create_handler({"at_s": 0, **event})
    schedule = handler.schedule
    with pytest.raises(LineError, match=message):
        handler.execute_command(PLANT)
    assert handler.schedule is schedule
