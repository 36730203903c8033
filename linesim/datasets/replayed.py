"""The archived defects of replayed image files, as annotations of those files."""

import bisect
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from linesim.archive import coverage, export, runs
from linesim.archive.database import Archive
from linesim.domain.records import Box, GapCause
from linesim.errors import InputError
from linesim.images.annotations.layout import find_images_without_masks
from linesim.images.annotations.records import AnnotatedImage, Annotation
from linesim.images.files import format_path, read_image_size

log = logging.getLogger(__name__)

_LOST_FRAME_CAUSES = (
    GapCause.CAMERA_LATE,
    GapCause.OVERLOAD,
    GapCause.BACKLOG,
    GapCause.DROPPED,
    GapCause.LOST,
)


def read_replayed_images(
    archive: Archive, run_id: str | None, lines: range | None = None
) -> tuple[list[AnnotatedImage], list[str]]:
    """Return the images that run `run_id` or any run replayed, and the classifier's classes.

    Each image has the defects of its first complete inspection in the latest run that has one. An
    image without one is omitted, because it would pass for clean. With `lines`, only an
    inspection within those scan lines counts.
    """
    replays = [run for run in export.load_runs(archive, run_id) if run.settings.source.path]
    if not replays:
        raise InputError(
            f"{f'run {run_id}' if run_id else archive.name} has no replayed image files to "
            "annotate; run with --source, or export crops with --format images"
        )
    images, paths = dict[Path, AnnotatedImage](), set[Path]()
    for run in replays:
        replay = _Replay(run, lines)
        paths.update(replay.paths)
        images |= {image.path: image for image in replay.iter_images(archive)}
    if not images:
        raise InputError(f"{archive.name} has no completely inspected image; run the line longer")
    if omitted := sorted(paths - images.keys()):
        log.warning(
            "omitted %d image(s) that were not completely inspected, such as %s",
            len(omitted),
            omitted[0],
        )
    with archive.read() as connection:
        return list(images.values()), list(runs.read_run_classes(connection, replays[-1].id))


class _Replay:
    """The scan lines of a run's files. With `source.loop`, they repeat every `_line_count`."""

    def __init__(self, run: runs.Run, lines: range | None) -> None:
        self._run, self._source, self._lines = run, run.settings.source, lines
        assert self._source.path
        self.paths: list[Path] = find_images_without_masks([self._source.path])
        boxes = [Box(0, 0, *read_image_size(path)[::-1]) for path in self.paths]
        self._web_boxes = list(map(self._swap_axes, boxes))
        heights = (box.height for box in self._web_boxes)
        *self._first_lines, self._line_count = itertools.accumulate(heights, initial=0)

    def iter_images(self, archive: Archive) -> Iterator[AnnotatedImage]:
        windows = dict(self._iter_inspected_windows(archive))
        annotations = defaultdict(list)
        for record in export.iter_defect_records(archive, self._run.id):
            if record["ignored"]:
                continue
            box = self._locate_defect(record)
            line = box.y
            while line < box.bottom:  # in a continuous web, a defect may span several files
                index, window = self._locate_line(line)
                if windows.get(index) == window:
                    part = self._swap_axes(box.intersect(window).translate(0, -window.y))
                    label = record["label"] or record["class"]
                    annotations[index].append(Annotation(part, label, score=record["score"]))
                line = window.bottom
        for index in windows:
            image_box = self._swap_axes(self._web_boxes[index])
            yield AnnotatedImage(self.paths[index], image_box, tuple(annotations[index]))

    def _iter_inspected_windows(self, archive: Archive) -> Iterator[tuple[int, Box]]:
        """Yield each file's index with its first extent on the web that lost no frame."""
        with archive.read() as connection:
            lines = self._lines
            if lines is None:
                lines = range(coverage.read_end_line(connection, self._run.id))
            first_line = max(lines.start, self._run.pruned_line)
            for index, box in enumerate(self._web_boxes):
                last_start = lines.stop - box.height
                for start in range(self._first_lines[index], last_start + 1, self._line_count):
                    if start >= first_line and not any(
                        gap.gap_cause in _LOST_FRAME_CAUSES
                        for gap in coverage.read_gaps(
                            connection, self._run.id, start, start + box.height
                        )
                    ):
                        yield index, box.translate(0, start)
                        break

    def _locate_line(self, line: int) -> tuple[int, Box]:
        """Return the index of the file that contains scan line `line`, and its extent."""
        offset = line % self._line_count
        index = bisect.bisect(self._first_lines, offset) - 1
        return index, self._web_boxes[index].translate(0, line - offset + self._first_lines[index])

    def _locate_defect(self, record: export.Record) -> Box:
        """Return the defect's box on the web, and verify that the files are those of the run."""
        box = self._swap_axes(Box(*record["box_px"]))
        center_line = record["md_m"] * 1000 / self._run.settings.camera.pixel_mm
        first_line = round(center_line - box.height / 2)
        index, window = self._locate_line(image_line := first_line - box.y)
        if (record.get("image"), image_line) != (format_path(self.paths[index]), window.y):
            raise InputError(
                f"the images in {self._source.path} differ from those of run {self._run.id}; "
                "restore them, or select another run with --run"
            )
        return box._replace(y=first_line)

    def _swap_axes(self, box: Box) -> Box:
        """Convert between a file's axes and the web's."""
        return box.transpose() if self._source.is_transposed else box
