from linesim.archive.database import Archive
from linesim.domain.records import RunEnd
from linesim.runtime.run_state import RunState
from linesim.supervisor.line import _store_end
from tests.helpers.builders import commit_coverage, load_paper_settings, start_run


def test_the_views_split_the_final_gap_of_a_failed_run_by_reel(archive_url):
    timeline = [{"event": "reel", "at_s": at_s, "reel_id": f"R-{at_s}"} for at_s in (1, 9)]
    state = RunState.from_settings(load_paper_settings(timeline=timeline), "a")
    with Archive(archive_url, create=True) as archive:
        start_run(archive, "a", timeline=timeline)
        commit_coverage(archive, "a", end_line=60_000)
        _store_end(archive, state, RunEnd(160_000, 2))
        with archive.read() as connection:
            query = "SELECT reel, reel_id, from_m, length_m FROM report_gaps ORDER BY 1"
            rows = connection.exec_driver_sql(query).all()
    assert rows == [(1, None, 30, 10), (2, "R-1", 40, 40)]
