"""The similarity index, which a background thread keeps up to date after its first use."""

import contextlib
import threading
from typing import TYPE_CHECKING

import numpy as np

from linesim.archive.database import UNAVAILABLE_ERRORS, Archive
from linesim.archive.export import Record
from linesim.domain.records import Ints, Sample
from linesim.errors import InputError

if TYPE_CHECKING:
    from linesim.search.nearest import ArchiveSearch

_REFRESH_INTERVAL_S = 10.0


class SearchCache:
    def __init__(self, archive: Archive, closing: threading.Event) -> None:
        self._archive, self._closing = archive, closing
        self._lock = threading.Lock()
        self._search: ArchiveSearch | None = None
        self._start_once = threading.Lock()  # acquired once and never released

    def start_refresh(self) -> None:
        """Start indexing in the background, so that the first search need not wait; idempotent."""
        if self._start_once.acquire(blocking=False):
            threading.Thread(
                target=self._refresh_until_closed, name="console-index", daemon=True
            ).start()

    def find_nearest(
        self, sample: Sample, limit: int, excluded_id: str = "", id_hashes: Ints | None = None
    ) -> list[Record]:
        """Return the records of the `limit` defects nearest to `sample`, each with `distance`."""
        from linesim.search.similar_defects import find_nearest_records

        with self._lock:
            matches = find_nearest_records(
                self._archive, self._update_search(), sample, limit, excluded_id, id_hashes
            )
        return [{**record, "distance": distance} for distance, record in matches]

    def _update_search(self) -> ArchiveSearch:
        if self._search is None:
            self._search = self._build_search()
        self._search.index_new_defects()
        return self._search

    def _build_search(self) -> ArchiveSearch:
        """Index the archive, and run a warm-up query that loads every kernel."""
        from linesim.datasets.image_samples import sample_of  # these load Numba
        from linesim.search.nearest import ArchiveSearch

        search = ArchiveSearch(self._archive)
        dark_spot = np.random.default_rng(0).integers(150, 160, (64, 64), np.uint8)
        dark_spot[28:36, 28:36] //= 3
        search.nearest(sample_of(dark_spot, pixel_mm=1.0))
        return search

    def _refresh_until_closed(self) -> None:
        while not self._closing.is_set():
            with contextlib.suppress(*UNAVAILABLE_ERRORS, InputError):  # the archive may be empty
                with self._lock:
                    search = self._update_search()
                if search.is_outdated():
                    self._search = self._build_search()
            self._closing.wait(_REFRESH_INTERVAL_S)
