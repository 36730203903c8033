"""Search by example, in an archive or among image files."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linesim.archive import events, queries, runs, samples
from linesim.archive.database import Archive
from linesim.archive.events import EventCursor, get_cursor, read_event_page
from linesim.archive.paging import PAGE_ROWS, AnyRow
from linesim.datasets.examples import Example
from linesim.descriptors.describer import Describer
from linesim.descriptors.distances import Metric
from linesim.domain.records import Floats, Ints, Sample
from linesim.errors import InputError
from linesim.search.index import QuantizedIndex
from linesim.training.fitting import Framing, describe_examples
from linesim.util.progress import ProgressCallback, ignore_progress, track_progress

_CALIBRATION_COUNT = 1000  # defects from which metric weights and quantization ranges are taken


class Match(NamedTuple):
    name: str
    """The defect ID or the file path."""
    distance: float


class ExampleSearch:
    """Exact search among `examples`, which are described on construction."""

    def __init__(
        self,
        examples: Sequence[Example],
        descriptor: str | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self.describer = Framing.from_examples(examples).create_describer(descriptor)
        self._names = [example.name for example in examples]
        self._vectors = describe_examples(examples, self.describer, progress)
        self.metric = Metric.from_vectors(self.describer.blocks, self._vectors)

    def nearest(self, sample: Sample, top: int = 10) -> list[Match]:
        """Return the `top` examples nearest to `sample`, nearest first."""
        distances = self.metric(self.describer.describe([sample]), self._vectors)[0]
        order = distances.argsort(kind="stable")[:top]
        return [Match(self._names[index], float(distances[index])) for index in order]


class ArchiveSearch:
    """Search among the defects in `archive`. Construction reads all of them; queries are fast.

    `descriptor` defaults to that of the latest run. A defect whose stored vector has another
    descriptor version is described again from its crop, so versions are never mixed.
    """

    def __init__(
        self,
        archive: Archive,
        descriptor: str | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._archive = archive
        with archive.read() as connection:
            version = samples.read_latest_descriptor(connection)
            self._cursors = {
                run_id: get_cursor(connection, run_id, events.read_last_number(connection, run_id))
                for run_id in runs.list_run_ids(connection)
            }
            self._initial_count = queries.count_defects(connection)
            calibration_ids = queries.read_ids_at(
                connection, _choose_calibration_rows(self._initial_count)
            )
        if version is None:
            raise InputError(f"{archive.name} contains no described defects; run a line first")
        describer = Describer.from_version(version)
        self.describer = replace(describer, spec=descriptor) if descriptor else describer
        _, calibration_vectors = self._read_vectors(calibration_ids)
        self.metric = Metric.from_vectors(self.describer.blocks, calibration_vectors)
        self._ids: list[str] = []
        self._id_hashes = array("q")
        self._index = QuantizedIndex(self.metric, calibration_vectors)
        pages = samples.iter_vector_pages(archive, self.describer.version)
        for rows in track_progress(
            pages, "Indexing", progress, self._initial_count // PAGE_ROWS + 1
        ):
            self._add_vectors(*self._decode_rows(rows))

    def nearest(self, sample: Sample, top: int = 10, id_hashes: Ints | None = None) -> list[Match]:
        """Return the `top` defects nearest to `sample`, nearest first.

        `id_hashes` restricts the search to the defects whose `hash(id)` is in it.
        """
        query = self.describer.describe([sample])[0]
        is_allowed = None if id_hashes is None else np.isin(self._id_hashes, id_hashes)
        distances = {  # by ID, because a defect may have been indexed twice
            self._ids[row]: distance
            for row, distance in self._index.find_nearest(
                query, top, self._fetch_vectors, is_allowed
            )
            if not math.isnan(distance)
        }
        return [Match(*item) for item in distances.items()]

    def index_new_defects(self) -> None:
        """Add the defects that were archived since construction or the previous call."""
        while True:
            with self._archive.read() as connection:
                for run_id in runs.list_run_ids(connection):
                    cursor = self._cursors.get(run_id, EventCursor())
                    page = read_event_page(connection, run_id, cursor, PAGE_ROWS)
                    if page.events:
                        self._cursors[run_id] = page.cursor
                        break
                else:
                    return
            new_ids = [
                event.defect
                for _, event in page.events
                if event.defect and event.detail == {"revision": 0}
            ]
            self._add_vectors(*self._read_vectors(new_ids))

    def is_outdated(self) -> bool:
        """Return whether calibration used too few defects, or many indexed ones were deleted."""
        if self._initial_count < _CALIBRATION_COUNT:
            return len(self._ids) >= 2 * self._initial_count
        with self._archive.read() as connection:
            return len(self._ids) > 1.5 * queries.count_defects(connection)

    def _add_vectors(self, ids: Sequence[str], vectors: Floats) -> None:
        if ids:
            self._index.add_vectors(vectors)
            self._ids += ids
            self._id_hashes.extend(map(hash, ids))

    def _fetch_vectors(self, rows: Sequence[int]) -> Floats:
        """Return the exact vectors of index `rows`, with NaN for deleted defects."""
        ids = [self._ids[row] for row in rows]
        vectors_by_id = dict(zip(*self._read_vectors(ids), strict=True))
        nan_vector = np.full(self.describer.length, np.nan, np.float32)
        return np.array([vectors_by_id.get(defect_id, nan_vector) for defect_id in ids])

    def _read_vectors(self, ids: Sequence[str]) -> tuple[list[str], Floats]:
        """Return the `ids` that are still in the archive, and their vectors."""
        with self._archive.read() as connection:
            rows = samples.read_vectors(connection, ids, self.describer.version)
        return self._decode_rows(rows)

    def _decode_rows(self, rows: Sequence[AnyRow]) -> tuple[list[str], Floats]:
        data = b"".join([vector or self._recompute_vector(defect_id) for defect_id, vector in rows])
        vectors = np.frombuffer(data, "<f4").reshape(len(rows), self.describer.length)
        return [row[0] for row in rows], vectors

    def _recompute_vector(self, defect_id: str) -> bytes:
        with self._archive.read() as connection:
            sample = samples.load_sample(connection, defect_id)
        return samples.encode_vector(self.describer.describe([sample])[0])


def _choose_calibration_rows(defect_count: int) -> list[int]:
    """Sample randomly, because a fixed stride could alias with a roll or a looped source."""
    rng = np.random.default_rng(0)
    return sorted(
        rng.choice(defect_count, min(defect_count, _CALIBRATION_COUNT), replace=False).tolist()
    )
