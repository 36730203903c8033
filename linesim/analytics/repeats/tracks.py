"""Tracks of marks: extending them, finding their fundamental period and testing significance."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from linesim.analytics.repeats.position_index import (
    CD_TOLERANCE_M,
    MD_TOLERANCE_M,
    MIN_PERIOD_M,
    Indices,
    PositionIndex,
)
from linesim.domain.records import Floats

MIN_MARKS = 5
MAX_MISSES = 14  # consecutive; at a miss rate of 1/3, that occurs once in five million cycles
WINDOW_SIZE = 64  # the number of marks or cycles in a local fit, prediction or sample
_PRIMES = [n for n in range(2, 60) if all(n % d for d in range(2, n))]
_MIN_ERROR_M = 0.001  # a closer fit adds no significance
_MAX_EXPECTED_COUNT = 1e-8
_MAX_BURST_PROBABILITY = 1e-3


class Track(NamedTuple):
    """Marks with their cycle numbers, and the least-squares line through them."""

    members: Indices
    cycles: Indices
    origin_m: float
    period_m: float
    cd_m: float

    def predict_positions(self, cycles: Indices) -> Floats:
        return self.origin_m + self.period_m * cycles

    def list_inspected_cycles(self, index: PositionIndex) -> Indices:
        """Return the cycles between the track's ends that have a mark or lie outside all gaps."""
        cycles = np.arange(self.cycles[0], self.cycles[-1] + 1)
        is_inspected = index.is_inspected(self.predict_positions(cycles))
        is_inspected[self.cycles - self.cycles[0]] = True
        return cycles[is_inspected]

    def compute_residuals(self, index: PositionIndex) -> Floats:
        return index.md_m[self.members] - self.predict_positions(self.cycles)


def fit_track(index: PositionIndex, members: Indices, cycles: Indices) -> Track:
    md_m, mean_cycle = index.md_m[members], cycles.mean()
    period_m = float((cycles - mean_cycle) @ (md_m - md_m[0]) / ((cycles - mean_cycle) ** 2).sum())
    return Track(
        members,
        cycles,
        md_m.mean() - period_m * mean_cycle,
        period_m,
        float(index.cd_m[members].mean()),
    )


def complete_track(index: PositionIndex, members: Indices, cycles: Indices) -> Track:
    """Return the track through `members`, with all other marks between and beyond them."""
    track = fit_track(index, members, cycles)
    all_cycles = np.arange(cycles[0], cycles[-1] + 1)
    marks = index.find_nearest(track.predict_positions(all_cycles), track.cd_m)
    marks[np.isin(marks, members)] = -1
    marks[cycles - cycles[0]] = members
    members, cycles = marks[marks >= 0], all_cycles[marks >= 0]
    for _pass in range(2):  # twice, because extending one end improves the fit for the other
        previous_count = len(members)
        for _direction in range(2):
            members, cycles = _extend_forward(index, members, cycles)
            members, cycles = members[::-1], -cycles[::-1]
        if len(members) == previous_count:
            break
    return fit_track(index, members, cycles)


def _extend_forward(
    index: PositionIndex, members: Indices, cycles: Indices
) -> tuple[Indices, Indices]:
    """Append the marks after the last of `members`, until `MAX_MISSES` is exceeded.

    Predictions come from a fit to the latest marks, which follows slow drift, and reach no further
    than the cycles that this fit spans.
    """
    segments, last_cycle, miss_count = [(members, cycles)], int(cycles[-1]), 0
    fit = fit_track(index, members[-WINDOW_SIZE:], cycles[-WINDOW_SIZE:])
    while miss_count <= MAX_MISSES:
        horizon = min(max(fit.cycles[-1] - fit.cycles[0], 4), WINDOW_SIZE)
        next_cycles = last_cycle + 1 + np.arange(horizon)
        positions, last_cycle = fit.predict_positions(next_cycles), int(next_cycles[-1])
        marks = index.find_nearest(positions, fit.cd_m)
        is_hit = marks >= 0
        total_misses = miss_count + np.cumsum(~is_hit & index.is_inspected(positions))
        miss_runs = total_misses - np.maximum.accumulate(total_misses * is_hit)
        is_hit &= np.maximum.accumulate(miss_runs) <= MAX_MISSES
        miss_count = int(miss_runs.max() if miss_runs.max() > MAX_MISSES else miss_runs[-1])
        if is_hit.any():
            segments.append((marks[is_hit], next_cycles[is_hit]))
            fit = fit_track(
                index,
                np.append(fit.members, marks[is_hit])[-WINDOW_SIZE:],
                np.append(fit.cycles, next_cycles[is_hit])[-WINDOW_SIZE:],
            )
        if (edge := np.searchsorted(index.gap_edges, positions[-1])) % 2:  # inside a gap
            gap_end_m = index.gap_edges[edge - (fit.period_m < 0)]
            last_cycle = max(last_cycle, math.floor((gap_end_m - fit.origin_m) / fit.period_m))
    members, cycles = map(np.concatenate, zip(*segments, strict=True))
    return members, cycles


def divide_period(index: PositionIndex, track: Track) -> Track:
    """Divide the period of `track` repeatedly, while the intermediate positions have marks too."""
    for divisor in _PRIMES:
        if track.period_m / divisor < MIN_PERIOD_M:
            break
        cycles = track.list_inspected_cycles(index)[:-1]
        fractions = (
            cycles[:: len(cycles) // WINDOW_SIZE + 1, None] + np.arange(1, divisor) / divisor
        )
        positions = np.interp(fractions.ravel(), track.cycles, index.md_m[track.members])
        positions = positions[index.is_inspected(positions)]
        hit_count = np.count_nonzero(index.find_nearest(positions, track.cd_m) >= 0)
        if hit_count < max(2, len(positions) / 4):
            continue
        # Off-phase positions distinguish a shorter period from a band with a high defect density.
        off_phase = index.find_nearest(positions + 0.41 * track.period_m / divisor, track.cd_m)
        if hit_count > 2 * np.count_nonzero(off_phase >= 0):
            middle = len(track.members) // 2
            center = slice(max(middle - 2, 0), middle + 3)
            divided = complete_track(index, track.members[center], track.cycles[center] * divisor)
            if len(divided.members) > len(track.members):
                return divide_period(index, divided)
    return track


def multiply_period(index: PositionIndex, track: Track) -> Track:
    """Multiply the period of `track` repeatedly, while the omitted cycles hold only outliers."""
    for factor in (2, 3):
        phases = track.cycles % factor
        is_dominant = phases == np.bincount(phases).argmax()
        if np.count_nonzero(~is_dominant) <= len(is_dominant) / 6:
            members, cycles = track.members[is_dominant], track.cycles[is_dominant] // factor
            return multiply_period(index, fit_track(index, members, cycles))
    return track


def trim_track(index: PositionIndex, track: Track) -> Track:
    """Drop end marks for which a random defect is likelier than the misses that isolate them."""
    start_m, end_m = index.md_m[track.members[[0, -1]]]
    in_band = index.find_in_range(start_m - MD_TOLERANCE_M, end_m + MD_TOLERANCE_M, track.cd_m)
    p_random = max(len(in_band) - len(track.members), 0.01) * MD_TOLERANCE_M / (end_m - start_m)
    cycle_steps = np.diff(np.searchsorted(track.list_inspected_cycles(index), track.cycles))
    plausible = np.flatnonzero(3.0 ** (1 - cycle_steps) > p_random)  # at a miss rate of 1/3
    kept = slice(plausible[0], plausible[-1] + 2) if len(plausible) else slice(None)
    return fit_track(index, track.members[kept], track.cycles[kept])


def is_significant(index: PositionIndex, track: Track) -> bool:
    """Test `track` against random defects, and its best subsets too, as it may have outliers."""
    count = len(track.members)
    if count < max(MIN_MARKS, len(track.list_inspected_cycles(index)) / 4):
        return False
    errors = np.hypot(track.compute_residuals(index), index.cd_m[track.members] - track.cd_m)
    for subset_size in {count, max(count - 1, MIN_MARKS), max(count * 4 // 5, MIN_MARKS)}:
        best = np.sort(np.argsort(errors)[:subset_size])
        expected_count, burst_probability = _estimate_false_positives(
            index, fit_track(index, track.members[best], track.cycles[best]), track.members
        )
        if expected_count < _MAX_EXPECTED_COUNT and burst_probability < _MAX_BURST_PROBABILITY:
            return True
    return False


def _estimate_false_positives(
    index: PositionIndex, track: Track, all_members: Indices
) -> tuple[float, float]:
    """Return the expected count of equally good random tracks, and their probability in a burst.

    `all_members`, a superset of the track's members, are excluded from the background density.

    Two of the k marks fix the series. With B(p) the probability that k - 2 or more of the other
    cycles hold a defect, each with probability p, the first result is N·λL·B(2aλ)·S. There are N
    defects to start from, λ other defects per meter within the marks' cross-web spread, L meters
    of series, and the marks fit within ±a. S = k·q^(k-1) bounds the probability that k sizes span
    as small a fraction q of all sizes. The second result is B with the marks counted in λ.
    """
    count, cycle_count = len(track.members), len(track.list_inspected_cycles(index))
    md_error = min(max(np.abs(track.compute_residuals(index)).max(), _MIN_ERROR_M), MD_TOLERANCE_M)
    cd_error = max(np.abs(index.cd_m[track.members] - track.cd_m).max(), _MIN_ERROR_M)
    start_m, end_m = index.md_m[track.members[[0, -1]]]
    length_m = cycle_count * track.period_m

    def estimate_density(margin_m: float) -> float:
        in_band = index.find_in_range(start_m - margin_m, end_m + margin_m, track.cd_m)
        others = np.setdiff1d(in_band, all_members, assume_unique=True)
        near_count = np.count_nonzero(np.abs(index.cd_m[others] - track.cd_m) <= cd_error)
        uniform_count = max(len(others), 1) * cd_error / (2 * CD_TOLERANCE_M)
        return float(max(near_count, uniform_count)) / (length_m + 2 * margin_m)

    def compute_tail_probability(per_m: float) -> float:
        return float(bdtrc(count - 3, cycle_count - 2, -math.expm1(-2 * md_error * per_m)))

    density = max(estimate_density(margin_m) for margin_m in (0, 5 * length_m))
    p_hit = -math.expm1(-2 * md_error * (density + len(all_members) / length_m))
    if count / cycle_count < 2 * p_hit:
        return math.inf, 1.0  # at this density, an adaptive fit finds marks among random defects

    areas = index.areas[track.members]
    low, high = np.searchsorted(index.sorted_areas, [areas.min() / 1.1, areas.max() * 1.1])
    p_sizes = min(count * ((high - low) / len(index.md_m)) ** (count - 1), 1)
    # The defects of one burst have similar sizes too, so sizes contribute a factor of 1000 at most.
    return (
        len(index.md_m)
        * max(density * length_m, 1)
        * compute_tail_probability(density)
        * max(p_sizes, 1e-3),
        compute_tail_probability(density + count / length_m),
    )
