"""The steps of a search: load the query, find hits with their records, render a contact sheet."""

from pathlib import Path
from typing import NamedTuple

from linesim.archive import samples
from linesim.archive.database import Archive
from linesim.archive.export import Record, read_defect_records
from linesim.datasets.archived import create_archived_example
from linesim.datasets.examples import Example
from linesim.datasets.image_samples import Pictures
from linesim.datasets.loading import Reading, list_labeled_examples, list_unlabeled_examples
from linesim.domain.records import Ints, Pixels, Sample
from linesim.errors import InputError
from linesim.images.contact_sheets import render_contact_sheet
from linesim.search.nearest import ArchiveSearch, ExampleSearch
from linesim.util.progress import ProgressCallback


class Hit(NamedTuple):
    example: Example
    distance: float
    record: Record


def load_query_sample(query: str, archive: Archive | None, pixel_mm: float | None) -> Sample:
    """Load `query`, which is an image path or the ID of a defect in `archive`."""
    if archive is None or Path(query).is_file():
        return Pictures(pixel_mm).read(query)
    with archive.read() as connection:
        return samples.load_sample(connection, query)


def search_archive(
    archive: Archive,
    query: str,
    sample: Sample,
    limit: int,
    descriptor: str,
    progress: ProgressCallback,
) -> list[Hit]:
    """Return the `limit` defects nearest to `sample`, excluding the defect with ID `query`."""
    search = ArchiveSearch(archive, descriptor, progress)
    return [
        Hit(
            create_archived_example(archive, record["id"], record["label"] or record["class"]),
            distance,
            record,
        )
        for distance, record in find_nearest_records(archive, search, sample, limit, query)
    ]


def find_nearest_records(
    archive: Archive,
    search: ArchiveSearch,
    sample: Sample,
    limit: int,
    excluded_id: str = "",
    id_hashes: Ints | None = None,
) -> list[tuple[float, Record]]:
    """Return (distance, record) for the `limit` defects nearest to `sample`."""
    distances = {
        name: distance
        for name, distance in search.nearest(sample, limit + 1, id_hashes)
        if name != excluded_id
    }
    with archive.read() as connection:
        return [
            (distances[record["id"]], record)
            for record in read_defect_records(connection, [*distances][:limit])
        ]


def search_directory(
    directory: Path,
    query: str,
    sample: Sample,
    limit: int,
    descriptor: str,
    pixel_mm: float | None,
    progress: ProgressCallback,
) -> list[Hit]:
    """Return the `limit` images nearest to `sample`, excluding the file `query`."""
    try:
        examples = list_labeled_examples(directory, Reading(pixel_mm=pixel_mm))
    except InputError:  # labels are only displayed, so a search also works without them
        examples = list_unlabeled_examples([directory], pixel_mm)
    by_name = {example.name: example for example in examples}
    return [
        Hit(by_name[name], distance, {"image": name, "class": by_name[name].label})
        for name, distance in ExampleSearch(examples, descriptor, progress).nearest(
            sample, limit + 1
        )
        if Path(name).resolve() != Path(query).resolve()
    ][:limit]


def render_hit_sheet(query: Sample, hits: list[Hit]) -> Pixels:
    tiles = [(query.crop, query.bit_depth, "query")]
    for rank, (example, distance, _) in enumerate(hits, 1):
        sample = example.load(False)
        caption = f"{rank}. {example.label}, {distance:.3g}\n{Path(example.name).name}"
        tiles.append((sample.crop, sample.bit_depth, caption))
    return render_contact_sheet(tiles)
