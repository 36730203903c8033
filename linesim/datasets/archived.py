"""Archived crops as examples and as image files."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from linesim.archive import queries, runs, samples
from linesim.archive.database import Archive
from linesim.datasets.examples import Example
from linesim.domain.records import Sample
from linesim.images.crops import require_empty_directory, write_sample
from linesim.images.labels import escape_directory_name
from linesim.util.progress import ProgressCallback, ignore_progress, track_progress


@dataclass(slots=True)
class _CropLoader:
    """An `Example.load` callable. There may be millions, and a closure is several times larger."""

    archive: Archive
    defect_id: str

    def __call__(self, _segment: bool) -> Sample:
        with self.archive.read() as connection:
            return samples.load_sample(connection, self.defect_id)


def create_archived_example(archive: Archive, defect_id: str, label: str) -> Example:
    return Example(defect_id, sys.intern(label), _CropLoader(archive, defect_id))


def iter_archived_examples(
    archive: Archive,
    task: str,
    progress: ProgressCallback,
    run_id: str | None = None,
    reel: int | None = None,
) -> Iterator[Example]:
    """Yield the defects of `run_id`, or of all runs, reporting progress under the name `task`.

    An example's label is the manual label if there is one, and otherwise the predicted class.
    """
    with archive.read() as connection:
        if run_id:
            runs.load_run(connection, run_id)  # raises if the run does not exist
        defect_count = queries.count_defects(connection, run_id, reel)
    rows = queries.iter_defect_classes(archive, run_id, reel)
    for defect_id, label in track_progress(rows, task, progress, defect_count):
        yield create_archived_example(archive, defect_id, label)


def export_images(
    archive: Archive,
    output_directory: Path,
    run_id: str | None = None,
    progress: ProgressCallback = ignore_progress,
    reel: int | None = None,
) -> Iterator[tuple[Example, Path]]:
    """Write each crop and its mask to a subdirectory per class, yielding the crop's path."""
    require_empty_directory(output_directory)
    for example in iter_archived_examples(archive, "Exporting", progress, run_id, reel):
        path = output_directory.joinpath(
            escape_directory_name(example.label), f"{escape_directory_name(example.name)}.png"
        )
        write_sample(path, example.load(False))
        yield example, path
