"""Runs the detector over a frame source without pacing, for the offline commands."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from linesim.acquisition.base import FrameReader
from linesim.config.settings import Settings
from linesim.detection.base import DetectionResult
from linesim.detection.registry import create_detector
from linesim.domain.records import Defect


def inspect_source(
    source: FrameReader,
    settings: Settings,
    end_line: int,
    progress: Callable[[float], None] | None = None,
) -> DetectionResult:
    """Return the result for the scan lines before `end_line`. `progress` takes a fraction."""
    detector = create_detector(settings.detector)
    result = DetectionResult()
    line = 0
    while line < end_line:
        frame = source.read_frame(line, min(settings.camera.frame_lines, end_line - line))
        result.extend(detector.feed(frame))
        line = frame.end_line
        if progress:
            progress(line / end_line)
    result.extend(detector.finish())
    return result


def merge_revisions(revisions: Iterable[Defect]) -> list[Defect]:
    """Return each defect as the archive stores it: its first revision with its last extent.

    The last revision also has the highest `score`.
    """
    defects: dict[str, Defect] = {}
    for revision in revisions:
        defects[revision.id] = replace(
            defects.get(revision.id, revision),
            revision=revision.revision,
            box=revision.box,
            area_px=revision.area_px,
            truncated=revision.truncated,
            score=revision.score,
        )
    return sorted(defects.values(), key=lambda defect: (defect.box.y, defect.box.x))
