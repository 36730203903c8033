from datetime import UTC, datetime

import pytest

from linesim.acquisition.inspection import inspect_source
from linesim.analytics.summary import summarize_run
from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.archive.writer import BatchWriter
from linesim.cli.watchers import PlainWatcher
from linesim.domain.records import Batch, Box, GapCause, LineRange, Tag
from linesim.simulator.web import SimulatedWeb
from tests.helpers.builders import create_defect, load_paper_settings

ROLLS = [{"name": "press", "circumference_m": 0.4}, {"name": "dryer", "circumference_m": 0.63}]


def archive_defects(defects, line_ranges=(), settings=None, run="r1"):
    """Store a run with `defects` in linesim.db, and return its summary."""
    batch = Batch(
        detector=run, number=0, run=run, defects=tuple(defects), stretches=tuple(line_ranges)
    )
    with Archive("linesim.db", create=True) as archive:
        with archive.write() as connection:
            runs.start_run(
                connection,
                run,
                settings or load_paper_settings(rolls=ROLLS),
                datetime.now(UTC),
                0.0,
            )
        BatchWriter(archive, lambda: 0.0).commit_batches([batch])
        return summarize_run(archive, run)


def create_repeats(period_lines, revolutions, x=100, labels=("dent",)):
    """Return a defect per revolution at a fixed column, while the web's edge drifts by 8 mm."""
    return [
        create_defect(
            0,
            id=f"{x}-{revolution}",
            box=Box(x, 500 + revolution * period_lines, 6, 4),
            web_left_px=42 + revolution % 17,
            tag=Tag(labels[revolution % len(labels)]),
        )
        for revolution in revolutions
    ]


@pytest.mark.parametrize("repeats_per_km", [0, 40])
def test_simulated_roll_is_reported_only_if_it_causes_repeats(cli, repeats_per_km):
    settings = load_paper_settings(
        rolls=ROLLS[1:],
        line__seed=1,
        camera__width_px=1024,
        camera__dead_share=0,
        defects__per_m2=5,
        defects__repeats_per_km=repeats_per_km,
    )
    result = inspect_source(SimulatedWeb(settings), settings, 160_000)
    assert archive_defects(result.defects, result.line_ranges, settings)["defects"] > 100
    groups = cli.read_records("repeats")
    assert bool(groups) == bool(repeats_per_km)
    for group in groups:
        assert (group["period_m"], group["roll"]) == (pytest.approx(0.63, rel=0.005), "dryer")


def test_groups_list_their_roll_class_and_defect_ids(cli):
    press_defects = create_repeats(
        804, range(34), labels=("unknown", "dent", "unknown", "dent", "unknown", "hole")
    )
    archive_defects(press_defects + create_repeats(2000, range(12), x=900))
    first, second = cli.read_records("repeats")
    assert first == {
        "run": "r1",
        "period_m": 0.402,
        "roll": "press",
        "cd_mm": 26.5,
        "from_m": 0.251,
        "to_m": 13.517,
        "count": 34,
        "class": "dent",
        "reel_ranges": [
            {
                "reel": 1,
                "from_m": pytest.approx(0.251, abs=0.001),
                "to_m": pytest.approx(13.517, abs=0.001),
            }
            | dict.fromkeys(("reel_id", "order_id", "recipe"))
        ],
        "ids": [defect.id for defect in press_defects],
    }
    assert (second["period_m"], second["roll"]) == (1.0, None)
    assert all(text in cli("repeats").out for text in ("press", "reel 1, 13.5 m"))


def test_coverage_gap_does_not_split_a_group(cli):
    coverage = [
        LineRange(0, 8000),
        LineRange(8000, 80_000, GapCause.OVERLOAD),
        LineRange(80_000, 90_000),
    ]
    archive_defects(create_repeats(800, [*range(10), *range(100, 110)]), coverage)
    assert [group["count"] for group in cli.read_records("repeats")] == [20]


def test_run_option_selects_one_run(cli):
    archive_defects(create_repeats(800, range(10)))
    archive_defects([], run="r2")
    assert [group["run"] for group in cli.read_records("repeats")] == ["r1"]
    assert cli("repeats", "--run", "r2").out == "No repeating defects.\n"
    assert "no run r3" in cli.read_input_error("repeats", "--run", "r3")


def test_summary_contains_the_20_largest_groups_without_ids(cli, capfd):
    summary = archive_defects(
        defect
        for index in range(22)
        for defect in create_repeats(800, range(10 + index), x=100 + 200 * index)
    )
    largest = cli.read_records("repeats")[:20]
    assert [len(group.pop("ids")) for group in largest] == list(range(31, 11, -1))
    assert summary["repeats"] == largest
    PlainWatcher().on_summary(summary)
    assert "Repeats   31 every 0.400 m (press)" in capfd.readouterr().out
    PlainWatcher().on_summary(archive_defects([], run="r2"))
    assert "Repeats" not in capfd.readouterr().out
