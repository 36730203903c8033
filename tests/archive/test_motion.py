from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.domain.records import EncoderReading, EncoderReport
from linesim.timeline.measured import UNREACHED_LINE
from tests.helpers.builders import commit_coverage, create_defect, start_run

TIMELINE = [{"event": "reel", "at_s": at_s} for at_s in (0, 1e5, 1e6)]


def start_encoder_run(archive):
    start_run(archive, "run", transport__outside=["camera"], timeline=TIMELINE)
    with archive.read() as connection:
        return runs.load_run(connection, "run")


def refresh_timeline(archive, run):
    with archive.read() as connection:
        return runs.refresh_run(connection, run).timeline


def test_a_report_locates_reels_before_its_defects_are_stored(archive_url):
    with Archive(archive_url, create=True) as archive:
        run = start_encoder_run(archive)
        # The start of reel 2 is missing, as it is after a restore from a backup.
        report = EncoderReport((EncoderReading(run.clock_start_s, 900),), False, ((3, 500),))
        for defects in ((create_defect(100), create_defect(600)), ()):
            commit_coverage(archive, "run", end_line=900, encoder=report, defects=defects)
        timeline = refresh_timeline(archive, run)
        with archive.read() as connection:
            rows = connection.exec_driver_sql("SELECT reel FROM defects ORDER BY md_m").all()
    assert timeline.reel_start_lines == [0, 500, 500, UNREACHED_LINE]
    assert (timeline.predict_lines_at(1e4), rows) == (900, [(1,), (3,)])


def test_the_motion_follows_the_coverage_of_a_detector_that_sends_no_report(tmp_path):
    with Archive(str(tmp_path / "a.db"), create=True) as archive:
        run = start_encoder_run(archive)
        commit_coverage(archive, "run", end_line=700)
        timeline = refresh_timeline(archive, run)
    assert (timeline.count_lines_at(1e4), timeline.get_line_rate_hz(1e4)) == (700, 0)
    assert timeline.reel_start_lines == [0, 0, UNREACHED_LINE, UNREACHED_LINE]
