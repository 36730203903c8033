import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linesim.analytics.repeats.series import find_nearest_roll, find_series


def generate_random_defects(rng, per_m2, length_m, width_m=1.0, from_m=0.0, cd_m=0.0):
    """Return uniformly distributed defects as rows of MD position, CD position and area."""
    count = rng.poisson(per_m2 * length_m * width_m)
    md, cd = from_m + rng.uniform(0, length_m, count), cd_m + rng.uniform(0, width_m, count)
    return np.column_stack([md, cd, rng.lognormal(3, 1, count)])


def generate_marks(
    rng, period_m, cycle_count, from_m=20.0, cd_m=0.5, area=30.0, miss_rate=1 / 3, jitter_m=0.002
):
    cycles = np.sort(rng.permutation(cycle_count)[round(cycle_count * miss_rate) :])
    md, cd = rng.normal(0, jitter_m, (2, len(cycles)))
    areas = area * rng.lognormal(0, 0.15, len(cycles))
    return np.column_stack([from_m + period_m * cycles + md, cd_m + cd, areas])


def detect_series(*parts, **options):
    return find_series(*np.concatenate(parts).T, **options)


def find_periods(*parts, **options):
    return sorted(series.period_m for series in detect_series(*parts, **options))


@pytest.mark.parametrize("per_m2", [0.12, 30])
@pytest.mark.parametrize(
    ("period_m", "cycle_count"), [(0.06, 300), (0.7, 3000), (3.14, 12), (11, 40)]
)
def test_period_is_detected_among_random_defects(per_m2, period_m, cycle_count):
    rng = np.random.default_rng(1)
    planted = generate_marks(rng, period_m, cycle_count)
    (series,) = detect_series(
        planted, generate_random_defects(rng, per_m2, period_m * cycle_count + 100)
    )
    assert series.period_m == pytest.approx(period_m, rel=0.005)
    true_positive_count = np.count_nonzero(series.members < len(planted))
    assert true_positive_count >= 0.95 * max(len(planted), len(series.members))


@given(st.integers(0, 2**32), st.floats(0.1, 100), st.integers(20, 200))
def test_detected_period_is_the_fundamental(seed, period_m, cycle_count):
    rows = generate_marks(np.random.default_rng(seed), period_m, cycle_count)
    assert find_periods(rows) == pytest.approx([period_m], rel=0.005)


@pytest.mark.parametrize(
    ("per_m2", "length_m", "width_m"),
    [(0.12, 50_000, 4), (3, 5000, 2), (30, 2000, 1), (3000, 60, 0.1), (5000, 1000, 0.001)],
)
def test_random_defects_produce_no_series(per_m2, length_m, width_m):
    assert not detect_series(
        generate_random_defects(np.random.default_rng(2), per_m2, length_m, width_m)
    )


def test_storms_and_fragmented_scratches_produce_no_series():
    rng = np.random.default_rng(3)
    scratches = [
        generate_random_defects(rng, 8000, 3, 0.001, 10 * index, rng.random())
        for index in range(100)
    ]
    assert not detect_series(
        generate_random_defects(rng, 0.12, 5000),
        generate_random_defects(rng, 500, 10, from_m=2000),
        *scratches,
    )


@pytest.mark.parametrize("count", [0, 1, 4, 50])
def test_coincident_defects_produce_no_series(count):
    assert not detect_series(np.ones((count, 3)))


@pytest.mark.parametrize(
    "second_mark",
    [{"cd_m": 0.7}, {"from_m": 20.74}, {"from_m": 21, "area": 90}, {"from_m": 20 + 2 / 3}],
    ids=["cd offset", "md offset", "half period offset and larger", "third period offset"],
)
def test_two_marks_on_one_roll_are_two_series(second_mark):
    rng = np.random.default_rng(4)
    parts = (
        generate_marks(rng, 2, 60),
        generate_marks(rng, 2, 60, **second_mark),
        generate_random_defects(rng, 3, 200),
    )
    assert find_periods(*parts, circumferences_m=[2]) == pytest.approx([2, 2], rel=0.005)


@pytest.mark.parametrize(("short_m", "long_m"), [(1.57, 2.2), (0.21, 9.4), (1, 2)])
def test_two_periods_at_one_cd_position_are_separated(short_m, long_m):
    rng = np.random.default_rng(5)
    parts = (
        generate_marks(rng, short_m, round(300 / short_m)),
        generate_marks(rng, long_m, 30, from_m=20.37),
    )
    periods_m = find_periods(*parts, generate_random_defects(rng, 3, 400))
    assert periods_m == pytest.approx([short_m, long_m], rel=0.005)


def test_missing_every_third_cycle_does_not_triple_the_period():
    planted = generate_marks(np.random.default_rng(6), 1.3, 30, miss_rate=0)
    assert find_periods(planted[np.arange(30) % 3 != 2]) == pytest.approx([1.3], rel=0.005)


@pytest.mark.parametrize("slip_m", [0, 0.4])
def test_a_series_continues_after_a_gap(slip_m):
    rng = np.random.default_rng(7)
    parts = generate_marks(rng, 1.5, 40), generate_marks(rng, 1.5, 40, from_m=620 + slip_m)
    (series,) = detect_series(*parts, gaps_m=[(80, 619)])
    assert len(series.members) == sum(map(len, parts))
    assert len(detect_series(*parts)) == 2


def test_mark_with_high_jitter_is_one_series():
    rng = np.random.default_rng(8)
    parts = [generate_marks(rng, 1.1, 30, cd_m=0.1 * band, jitter_m=0.004) for band in range(60)]
    assert find_periods(*parts) == pytest.approx([1.1] * 60, rel=0.005)


def test_outlier_at_half_period_does_not_halve_the_period():
    planted = generate_marks(np.random.default_rng(9), 2, 10, miss_rate=0)
    assert find_periods(planted, [[29, 0.5, 30]]) == pytest.approx([2], rel=0.005)


def test_nearest_roll_matches_within_one_percent():
    rolls = [find_nearest_roll(period_m, [2, 2.02]) for period_m in (1.97, 1.99, 2.015, 4)]
    assert rolls == [None, 0, 1, None]
    assert find_nearest_roll(2, []) is None
