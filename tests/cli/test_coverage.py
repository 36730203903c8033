"""The gaps and alarms in the output of `detect`."""

import pytest

from linesim.acquisition import inspection
from linesim.detection.base import DetectionResult
from linesim.domain.records import Alarm, AlarmCause, GapCause, LineRange
from linesim.images.files import write_image
from tests.helpers.builders import create_noisy_web

DARK = LineRange(0, 40, GapCause.DARK)


class FakeDetector:
    def __init__(self, result):
        self._result = result

    def feed(self, _frame):
        return DetectionResult()

    def finish(self):
        return self._result


@pytest.fixture
def set_result(monkeypatch, tmp_path):
    """A function that sets the ranges and alarms that the detector reports for `a.png`."""
    write_image(tmp_path / "a.png", create_noisy_web(100, 64))
    return lambda line_ranges, alarms=(): monkeypatch.setattr(
        inspection,
        "create_detector",
        lambda _: FakeDetector(DetectionResult([], line_ranges, alarms)),
    )


def test_the_text_output_names_the_gaps_and_alarms(cli, set_result, caplog):
    set_result([DARK, LineRange(40, 100)], [Alarm(30, 60, AlarmCause.DEFOCUS)])
    assert cli("detect", "a.png").out == (
        "a.png: 40 of 100 scan lines NOT INSPECTED: dark (too little light); alarms: "
        "defocus (camera out of focus); defects may have been missed in 20 scan lines\n"
    )
    assert caplog.messages == [
        "a.png: scan lines 0 to 40 were not inspected (dark): too little light",
        "a.png: scan lines 30 to 60 had an alarm (defocus): camera out of focus",
    ]


def test_the_json_output_has_only_defects_unless_coverage_is_requested(cli, set_result, caplog):
    set_result([DARK, LineRange(40, 100)])
    assert (cli.read_records("detect", "a.png"), len(caplog.messages)) == ([], 1)
    gap = {"cause": "dark", "description": "too little light", "first_line": 0, "end_line": 40}
    assert cli.read_records("detect", "a.png", "--coverage") == [
        {"event": "coverage", "image": "a.png", "lines": 100, "inspected_lines": 60}
        | {"degraded_lines": 0, "gaps": [gap], "alarms": []}
    ]


def test_a_clean_image_has_output_only_with_coverage(cli, set_result):
    set_result([LineRange(0, 100)])
    assert cli("detect", "a.png").out == ""
    assert cli("detect", "a.png", "--coverage").out == "a.png: all 100 scan lines inspected\n"


def test_the_number_of_warnings_is_limited(cli, set_result, caplog):
    set_result([LineRange(n, n + 1, GapCause.NO_SIGNAL if n % 2 else None) for n in range(100)])
    assert "50 of 100 scan lines NOT INSPECTED" in cli("detect", "a.png").out
    assert caplog.messages[20:] == [
        "a.png: 30 more ranges were not inspected; --coverage lists all"
    ]
