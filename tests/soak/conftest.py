import json

import pytest


@pytest.fixture
def run_soak(line, tmp_path):
    """A function that runs `linesim soak` at low load and returns its report."""

    def run_to_completion(*arguments, status, **overrides):
        command = ["soak", "--out", tmp_path, *arguments]
        running_line = line(command, archive=tmp_path / "linesim.db", **overrides)
        summary = running_line.wait_for_summary(status=status)
        report = json.loads((tmp_path / "report.json").read_text())
        assert (summary["verdict"], summary["length_m"]) == (report["verdict"], report["length_m"])
        return report

    return run_to_completion
