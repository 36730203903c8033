"""Search in a million defects, compared with an exact scan. Queries are other simulated defects."""

import time

import inputs
import numpy as np
from linesim.build_archive import samples
from tables import format_duration, is_selected, print_table

from linesim.api import Archive, ArchiveSearch

COLUMNS = (
    "Defects",
    "Opening",
    "A query, median",
    "Worst",
    "An exact scan",
    "Ratio",
    "Top-10 recall",
)


def find_exact_top_10(archive, search, queries):
    vectors, ids, distances = search.describer.describe(queries), [], []
    for rows in samples.iter_vector_pages(archive, search.describer.version):
        keys, stored = zip(*rows, strict=True)
        ids += keys
        stored = np.frombuffer(b"".join(stored), "<f4").reshape(len(rows), -1)
        distances.append(search.metric(vectors, stored))
    return [{ids[index] for index in row.argpartition(10)[:10]} for row in np.hstack(distances)]


def measure_row(count):
    queries, results, times = inputs.get_query_samples(), [], []
    with Archive(inputs.build_archive(2000)) as small_archive:
        ArchiveSearch(small_archive).nearest(queries[0])  # loads the kernels
    with Archive(inputs.build_archive(count)) as archive:
        start_s = time.perf_counter()
        search = ArchiveSearch(archive)
        opening_s = time.perf_counter() - start_s
        for query in queries:
            start_s = time.perf_counter()
            results.append({match.name for match in search.nearest(query)})
            times.append(time.perf_counter() - start_s)
        start_s = time.perf_counter()
        find_exact_top_10(archive, search, queries[:1])
        scan_s = time.perf_counter() - start_s
        exact = find_exact_top_10(archive, search, queries)
    recall = np.mean([len(a & b) / 10 for a, b in zip(results, exact, strict=True)])
    durations = map(format_duration, (opening_s, np.median(times), max(times), scan_s))
    return f"{count:,}", *durations, f"{scan_s / np.median(times):.0f}×", f"{recall:.1%}"


def generate_rows(*names):
    return (measure_row(count) for count in (2000, 10**6) if is_selected(str(count), names))


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
