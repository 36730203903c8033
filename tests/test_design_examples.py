"""The extension examples in docs/design.md work as the page describes."""

import re
from pathlib import Path

import numpy as np

from linesim.acquisition import inspection, sources
from linesim.acquisition.base import FrameSource
from linesim.detection.base import CoverageTracker
from linesim.domain.records import Exposure, Frame, GapCause, LineRange
from tests.helpers.builders import create_defect, create_noisy_web, load_paper_settings

DESIGN_PAGE = Path(__file__).parents[1] / "docs/design.md"


def test_the_example_source_and_detector_inspect_a_file(tmp_path, monkeypatch):
    namespace = {cls.__name__: cls for cls in (FrameSource, CoverageTracker, Exposure, Frame)}
    namespace |= {"np": np, "GapCause": GapCause}
    namespace["find_defects"] = lambda frame: [create_defect(frame.exposure.first_line)]
    for code in re.findall(r"```python\n(.*?)```", DESIGN_PAGE.read_text(), re.DOTALL):
        exec(code, namespace)
    file_sources = {"*.npy": namespace["NpySource"]} | sources._FILE_SOURCES
    monkeypatch.setattr(sources, "_FILE_SOURCES", file_sources)
    monkeypatch.setattr(inspection, "create_detector", namespace["FrameDetector"])
    np.save(path := tmp_path / "web.npy", web := create_noisy_web(250, 64))
    settings = load_paper_settings(source__path=path, camera__frame_lines=100)

    source = sources.open_source(settings)
    result = inspection.inspect_source(source, settings, source.end_line)

    np.testing.assert_array_equal(source.read_frame(200, 100).pixels, web[200:])
    assert result.line_ranges == [LineRange(0, 250)]
    assert [defect.box.y for defect in result.defects] == [0, 100, 200]
