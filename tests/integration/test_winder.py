"""The winder's rolls and stops for a running line, against the simulator's ground truth."""

import pytest

from tests.helpers.winder import check_winder_records

SLIT_WIDTHS_MM, TRIM_MM, ROLL_LENGTH_M = (400, 250, 260), 40, 7
OPTIONS = "--slit-widths-mm=400,250,260", f"--trim-mm={TRIM_MM}", f"--roll-length-m={ROLL_LENGTH_M}"
RECIPES = """[{name = "coated", marking = [{min_size_mm = 12}], reel_grades = [
    {name = "prime", limits = [{max_per_1000_m2 = 0, min_size_mm = 40}, {max_per_1000_m2 = 5000}]},
    {name = "second", limits = [{max_per_1000_m2 = 6000}]},
]}]"""


@pytest.fixture(scope="module")
def archive_path(line):
    """Two reels of about 30 m. The second has its own recipe."""
    run = line(
        line__speed_m_s=20,
        line__duration_s=3,
        defects__kinds='["hole"]',
        defects__max_size_mm=80,
        recipes=RECIPES,
        timeline='[{event = "reel", at_s = 1.53, reel_id = "R-2", recipe = "coated"}]',
    )
    run.wait_for_summary()
    return run.archive


@pytest.mark.parametrize("reel", [1, 2])
def test_rolls_and_stops_match_the_planted_defects(cli, archive_path, reel):
    records = cli.read_records("winder", "--archive", archive_path, "--reel", reel, *OPTIONS)
    pattern = SLIT_WIDTHS_MM, TRIM_MM, ROLL_LENGTH_M
    assert check_winder_records(records, archive_path, reel, *pattern) > 100
    assert sum(record["event"] == "stop" for record in records) > 10


def test_the_check_rejects_stops_that_are_off_by_15_mm(cli, archive_path):
    records = cli.read_records("winder", "--archive", archive_path, *OPTIONS)
    records[-1]["unwind_m"] += 0.015
    with pytest.raises(AssertionError, match="unwind_m"):
        check_winder_records(records, archive_path, 2, SLIT_WIDTHS_MM, TRIM_MM, ROLL_LENGTH_M)
