"""Paginated reads return every row once, at a cost that is linear in the row count."""

import itertools
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec.structs import replace
from sqlalchemy import Engine, event

from linesim.analytics.summary import summarize_run
from linesim.analytics.table_cache import DefectTableCache
from linesim.archive import export, paging, queries, runs
from linesim.archive.database import Archive
from linesim.archive.writer import BatchWriter
from linesim.datasets.archived import iter_archived_examples
from linesim.descriptors.describer import Describer
from linesim.domain.records import Batch
from linesim.search.nearest import ArchiveSearch
from linesim.util.progress import ignore_progress, track_progress
from tests.helpers.builders import create_defect, load_paper_settings

READERS = {
    "table_cache": lambda archive: DefectTableCache(archive, "r").read_table()["id"].tolist(),
    "export": lambda archive: [record["id"] for record in export.iter_defect_records(archive, "r")],
    "reel": lambda archive: [
        record["id"] for record in export.iter_defect_records(archive, "r", 1)
    ],
    "crops": lambda archive: [
        example.name for example in iter_archived_examples(archive, "", ignore_progress, "r")
    ],
}
sqlite_only = pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)


@pytest.fixture
def archive(archive_url, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 4)
    with Archive(archive_url, create=True) as archive:
        yield archive


def insert_defects(archive, numbers, run="r"):
    """Insert three defects per scan line, so that pages split equal keys, and return the IDs."""
    with archive.write() as connection:
        runs.start_run(connection, run, load_paper_settings(), datetime.now(UTC), 0)
    defects = tuple(create_defect(number // 3, id=f"{number:04}{run}") for number in numbers)
    batch = Batch(detector=f"{run}{numbers}", number=0, run=run, defects=defects)
    BatchWriter(archive, lambda: 0).commit_batches([batch])
    return [defect.id for defect in defects]


def count_sqlite_steps(operation):
    """Return the number of SQLite VM instructions, in tens, that calling `operation` executes."""
    steps = []

    def install_progress_handler(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 10)

    event.listen(Engine, "checkout", install_progress_handler)
    try:
        operation()
    finally:
        event.remove(Engine, "checkout", install_progress_handler)
    return len(steps)


def test_each_reader_returns_every_defect_of_its_run_once(archive):
    ids = insert_defects(archive, range(30))
    insert_defects(archive, range(9), "other")
    assert {name: read(archive) for name, read in READERS.items()} == dict.fromkeys(READERS, ids)


@sqlite_only
@pytest.mark.parametrize("reader", READERS)
def test_query_cost_is_linear_in_the_defect_count(archive, reader):
    insert_defects(archive, range(50))
    baseline_step_count = count_sqlite_steps(lambda: READERS[reader](archive))
    insert_defects(archive, range(50, 400))
    step_count = count_sqlite_steps(lambda: READERS[reader](archive))
    assert 5 * baseline_step_count < step_count < 10 * baseline_step_count


def test_ids_are_selected_by_row_index(archive):
    ids = insert_defects(archive, range(20))
    with archive.read() as connection:
        selected = queries.read_ids_at(connection, [0, 1, 7, 19, 20])
    assert selected == [ids[0], ids[1], ids[7], ids[19]]


@sqlite_only
def test_search_is_exact_when_two_clusters_are_interleaved(archive):
    describer = Describer("size")
    query = create_defect(0).sample
    offsets = np.random.default_rng(0).normal(0, 0.1, (2000, 3)).astype(np.float32)
    offsets[::2] += 3
    defects = tuple(
        create_defect(0, id=f"{number:04}", vector=vector, descriptor=describer.version)
        for number, vector in enumerate(describer.describe([query]) + offsets)
    )
    insert_defects(archive, [])
    BatchWriter(archive, lambda: 0).commit_batches(
        [Batch(detector="d", number=0, run="r", defects=defects)]
    )
    nearest_indices = [int(match.name) for match in ArchiveSearch(archive).nearest(query)]
    assert nearest_indices == np.linalg.norm(offsets, axis=1).argsort()[:10].tolist()


@sqlite_only
def test_the_table_cache_recovers_from_a_partial_read(archive, monkeypatch):
    def fail_after_first_page(*arguments, **options):
        yield from itertools.islice(paging.iter_pages(*arguments, **options), 1)
        raise TimeoutError

    ids = insert_defects(archive, range(10))
    cache = DefectTableCache(archive, "r")
    with monkeypatch.context() as patch:
        patch.setattr(queries, "iter_pages", fail_after_first_page)
        with pytest.raises(TimeoutError):
            cache.read_table()
    assert cache.read_table()["id"].tolist() == ids


def test_progress_reaches_one_only_after_the_last_item_when_the_count_is_underestimated():
    fractions = []
    items = track_progress(iter("abc"), "", lambda _, fraction: fractions.append(fraction), 2)
    assert list(items) == list("abc")
    assert fractions == [0, 1 / 2, 2 / 3, 1]


def test_a_summary_aggregates_the_non_null_latencies_of_all_blocks(archive, monkeypatch):
    monkeypatch.setattr(queries, "_BLOCK_ROWS", 4)
    insert_defects(archive, range(3))  # these have no latency
    tagged_defects = tuple(
        create_defect(delay_ms, tagged_s=delay_ms / 1000, speed_m_s=10)
        for delay_ms in (1, 1, 2, 2, 2, 1, 2, 50)
    )
    tagged_defects = tuple(
        replace(defect, id=str(number)) for number, defect in enumerate(tagged_defects)
    )
    BatchWriter(archive, lambda: 0).commit_batches(
        [Batch(detector="d", number=0, run="r", defects=tagged_defects)]
    )
    summary = summarize_run(archive, "r")
    assert summary["latency_ms"]["tagged"] == {"p50": 2, "p99": 50, "max": 50}
    assert summary["latency_m"] == {
        "tagged": {"p50": 0.02, "p99": 0.5, "max": 0.5},
        "archived": dict.fromkeys(("p50", "p99", "max")),
    }
