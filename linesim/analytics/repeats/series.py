"""The search for series: seeds are extended to tracks, which are tested, split and merged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from linesim.analytics.repeats.position_index import (
    BAND_SEPARATION_M,
    CD_TOLERANCE_M,
    MAX_PERIOD_M,
    MD_TOLERANCE_M,
    MIN_PERIOD_M,
    Indices,
    PositionIndex,
)
from linesim.analytics.repeats.tracks import (
    MAX_MISSES,
    MIN_MARKS,
    WINDOW_SIZE,
    Track,
    complete_track,
    divide_period,
    fit_track,
    is_significant,
    multiply_period,
    trim_track,
)
from linesim.domain.records import Floats

_PERIOD_TOLERANCE = 0.01  # relative
_MAX_ROUNDS = 12
_CHUNK_ENTRIES = 2**15
_PAIRS_PER_DEFECT = 20  # with the defects that follow it in its band
_CELL_ENTRIES = 32  # a cell is a group of consecutive entries in one band
_SEEDS_PER_CELL = 24


class Series(NamedTuple):
    period_m: float
    members: Indices
    """Defect indices in web order."""


def find_series(
    md_m: Floats,
    cd_m: Floats,
    areas: Floats,
    gaps_m: Sequence[tuple[float, float]] = (),
    circumferences_m: Sequence[float] = (),
) -> list[Series]:
    """Return the disjoint series among the defects at (`md_m`, `cd_m`), largest first.

    `gaps_m` are the uninspected ranges, in order. `circumferences_m` only decide whether equally
    spaced marks come from one mark on a roll or from several on a larger roll.

    >>> md_m = np.array([1.0, 3.5, 4.2, 6.0, 11.0, 13.5, 16.0, 18.5])
    >>> (series,) = find_series(md_m, np.ones(8), np.ones(8))
    >>> round(series.period_m, 3), len(series.members)
    (2.5, 7)
    """
    index = PositionIndex(md_m, cd_m, areas, gaps_m)
    all_series: list[Series] = []
    candidates = np.arange(len(md_m))
    for _ in range(_MAX_ROUNDS):  # a series masks those with longer periods until it is removed
        if len(candidates) < MIN_MARKS:
            break
        index.index_defects(candidates)
        if not (new_series := list(_search_index(index, circumferences_m))):
            break
        all_series += new_series
        bands = index.compute_bands(cd_m[[series.members[0] for series in new_series]])
        is_near = np.isin(index.compute_bands(cd_m), bands[:, None] + np.arange(-2, 3))
        candidates = np.flatnonzero(is_near & index.is_unassigned)
    return sorted(
        _merge_series(index, all_series),
        key=lambda series: (-len(series.members), md_m[series.members[0]]),
    )


def find_nearest_roll(period_m: float, circumferences_m: Sequence[float]) -> int | None:
    """Return the index of the circumference nearest to `period_m`, if it is within 1%."""
    errors = [abs(period_m / circumference_m - 1) for circumference_m in circumferences_m]
    return errors.index(min(errors)) if errors and min(errors) <= _PERIOD_TOLERANCE else None


def _search_index(index: PositionIndex, circumferences_m: Sequence[float]) -> Iterator[Series]:
    """Yield the series of one round, best seed first, and mark their defects as assigned."""
    chunks = [
        _find_best_seeds(index, first) for first in range(0, len(index.entries), _CHUNK_ENTRIES)
    ]
    scores, triples, cycle_steps = map(np.concatenate, zip(*chunks, strict=True))
    is_visited = np.zeros(len(index.md_m), bool)
    for seed in np.argsort(-scores, kind="stable"):
        triple = triples[seed]
        if not index.is_unassigned[triple].all() or is_visited[triple].sum() > 1:
            continue
        track = complete_track(index, triple, cycle_steps[seed] * np.arange(3))
        is_visited[track.members] = True
        if len(track.members) < MIN_MARKS:
            continue
        track = complete_track(index, track.members, track.cycles)
        track = multiply_period(index, divide_period(index, track))
        track = trim_track(index, complete_track(index, track.members, track.cycles))
        if is_significant(index, track):
            index.is_unassigned[track.members] = False
            yield from _split_track(index, track, circumferences_m)


def _find_best_seeds(index: PositionIndex, first_entry: int) -> tuple[Floats, Indices, Indices]:
    """Return the best seed of each cell in the chunk of `index` that starts at `first_entry`.

    The results are the scores, the (n, 3) defect triples, and the cycles between their defects.
    """
    entries = np.arange(first_entry, min(first_entry + _CHUNK_ENTRIES, len(index.entries)))
    primary_keys = index.compute_keys(index.md_m[index.entries[entries]], index.entry_cd_m[entries])
    cells = np.cumsum(
        (np.diff(index.keys[entries], prepend=index.keys[first_entry]) > BAND_SEPARATION_M / 2)
        | (entries % _CELL_ENTRIES == 0)
    )
    entries = entries[primary_keys == index.keys[entries]]  # each defect in its nearest band only
    seed_counts, seed_blocks = np.zeros(cells[-1] + 1, int), []
    for offset in range(1, _PAIRS_PER_DEFECT + 1):
        first = entries[(entries + offset < len(index.entries))]
        first = first[seed_counts[cells[first - first_entry]] < _SEEDS_PER_CELL]
        md_step = index.keys[first + offset] - index.keys[first]
        cd_step = index.entry_cd_m[first + offset] - index.entry_cd_m[first]
        is_pair = (
            (md_step >= MIN_PERIOD_M)
            & (md_step <= MAX_PERIOD_M)
            & (np.abs(cd_step) <= CD_TOLERANCE_M)
        )
        first = first[is_pair]
        third = index.find_nearest(
            index.md_m[index.entries[first]] + 2 * md_step[is_pair],
            index.entry_cd_m[first] + cd_step[is_pair] / 2,
            1.5 * MD_TOLERANCE_M,
        )
        first, third = first[third >= 0], third[third >= 0]
        cell = cells[first - first_entry]
        seed_counts += np.bincount(cell, minlength=len(seed_counts))
        seed_blocks.append(
            np.column_stack([index.entries[first], index.entries[first + offset], third, cell])
        )
    seeds = np.concatenate(seed_blocks)
    scores_by_step = np.stack([_score_seeds(index, seeds[:, :3], step) for step in (1, 2, 3)])
    scores, cycle_steps = scores_by_step.max(axis=0), scores_by_step.argmax(axis=0) + 1
    order = np.argsort(-scores, kind="stable")
    best = order[np.unique(seeds[order, 3], return_index=True)[1]]
    best = best[scores[best] >= MIN_MARKS]
    return scores[best], seeds[best, :3], cycle_steps[best]


def _score_seeds(index: PositionIndex, triples: Indices, cycle_step: int) -> Floats:
    """Return the mark count in the cycles around each seed, minus a penalty for off-phase defects.

    The defects of a triple are taken to be `cycle_step` cycles apart. The least-squares line is
    refitted after each mark, because three marks predict only a few cycles. Its sufficient
    statistics are n, t, tt, y and ty: the sums of 1, t, t², y and t·y over cycles t and offsets y.
    """
    md_m, cd_m = index.md_m[triples], index.cd_m[triples].mean(axis=1)
    center_m, offsets = md_m[:, 1], md_m - md_m[:, 1:2]
    n, t, tt = (np.full(len(triples), total) for total in (3.0, 0.0, 2.0 * cycle_step**2))
    y, ty = offsets.sum(axis=1), cycle_step * (offsets[:, 2] - offsets[:, 0])
    cycles = [sign * cycle for cycle in range(1, 9) if cycle != cycle_step for sign in (1, -1)]
    for cycle in cycles:
        period = (n * ty - t * y) / (n * tt - t * t)
        marks = index.find_nearest(center_m + (y - period * t) / n + period * cycle, cd_m)
        is_hit = marks >= 0
        offset = is_hit * (index.md_m[marks] - center_m)
        n, t, tt = n + is_hit, t + is_hit * cycle, tt + is_hit * cycle**2
        y, ty = y + offset, ty + offset * cycle
    scores = (n - (cycle_step > 1)) * (period >= MIN_PERIOD_M)
    viable = np.flatnonzero(scores >= MIN_MARKS)
    off_phase_hits = [  # at two phases, because one may coincide with a second mark on the roll
        [
            index.find_nearest(center_m[viable] + period[viable] * (cycle + phase), cd_m[viable])
            >= 0
            for cycle in cycles
        ]
        for phase in (0.29, 0.62)
    ]
    scores[viable] -= 2 * np.sum(off_phase_hits, axis=1).min(axis=0)
    return np.asarray(scores)


def _split_track(
    index: PositionIndex, track: Track, circumferences_m: Sequence[float]
) -> list[Series]:
    """Return one series, or n if the cycles differ modulo n, as n marks on a larger roll do."""
    if find_nearest_roll(track.period_m, circumferences_m) is None:
        cycles = track.list_inspected_cycles(index)
        for factor in range(2, 7):
            features = [  # cycles, values, and the minimum difference between the phases' means
                (track.cycles, np.log(index.areas[track.members]), 0.5),
                (track.cycles, index.cd_m[track.members], 0.003),
                (track.cycles, track.compute_residuals(index), 0.003),
            ]
            if find_nearest_roll(track.period_m * factor, circumferences_m) is not None:
                features.append((cycles, np.isin(cycles, track.cycles).astype(float), 0.4))
            if any(
                _has_distinct_means(numbers % factor, values, min_difference)
                for numbers, values, min_difference in features
            ):
                phase_tracks = [
                    fit_track(index, track.members[mask], track.cycles[mask] // factor)
                    for mask in [track.cycles % factor == phase for phase in range(factor)]
                    if mask.sum() >= max(MIN_MARKS, len(cycles) / factor / 4)
                ]
                if phase_tracks:
                    return [Series(phase.period_m, phase.members) for phase in phase_tracks]
    return [Series(track.period_m, track.members)]


def _has_distinct_means(groups: Indices, values: Floats, min_difference: float) -> bool:
    """Return whether the group means span `min_difference` and differ by one-way ANOVA."""
    _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
    means, within_dof = np.bincount(groups, values) / counts, len(values) - len(counts)
    if np.ptp(means) < min_difference or within_dof < MIN_MARKS:
        return False
    between_variance = counts @ (means - values.mean()) ** 2 / (len(counts) - 1)
    within_variance = max(((values - means[groups]) ** 2).sum() / within_dof, 1e-12)
    return bool(fdtrc(len(counts) - 1, within_dof, between_variance / within_variance) < 1e-5)


def _merge_series(index: PositionIndex, fragments: list[Series]) -> list[Series]:
    """Merge the `fragments` of a series whose phase was shifted by a long gap or encoder slip."""
    edges, md_m = index.gap_edges, index.md_m
    cumulative_gap_m = np.cumsum(np.diff(edges, prepend=0) * (np.arange(len(edges)) % 2))
    inspected_m = md_m - np.interp(md_m, edges, cumulative_gap_m) if len(edges) else md_m
    active, ended = list[Series](), list[Series]()
    for fragment in sorted(fragments, key=lambda series: md_m[series.members[0]]):
        previously_active, active = active, []
        for series in previously_active:
            distance_m = inspected_m[fragment.members[0]] - inspected_m[series.members[-1]]
            (ended if distance_m > 2 * MAX_MISSES * series.period_m else active).append(series)
        for position, series in enumerate(active):
            if _is_continuation(index, series, fragment):
                period_m = np.average(
                    [series.period_m, fragment.period_m],
                    weights=(len(series.members), len(fragment.members)),
                )
                members = np.append(series.members, fragment.members)
                active[position] = Series(float(period_m), members[np.argsort(md_m[members])])
                break
        else:
            active.append(fragment)
    return ended + active


def _is_continuation(index: PositionIndex, first: Series, second: Series) -> bool:
    """Return whether `second` follows `first`, or only fills cycles that `first` missed."""
    if abs(second.period_m / first.period_m - 1) > _PERIOD_TOLERANCE:
        return False
    cd_distance_m = abs(
        index.cd_m[first.members[-WINDOW_SIZE:]].mean()
        - index.cd_m[second.members[:WINDOW_SIZE]].mean()
    )
    if index.md_m[second.members[0]] > index.md_m[first.members[-1]]:
        return bool(cd_distance_m < CD_TOLERANCE_M)
    if cd_distance_m > 2 * CD_TOLERANCE_M:
        return False
    steps = np.diff(np.sort(index.md_m[np.append(first.members, second.members)])) / first.period_m
    errors_m = np.abs(steps - np.maximum(np.rint(steps), 1)) * first.period_m
    max_outlier_count = min(len(first.members), len(second.members)) / 5
    return bool(np.count_nonzero(errors_m > 2 * MD_TOLERANCE_M) <= max_outlier_count)
