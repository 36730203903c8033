"""Learns the layout of the view from a block of scan lines."""

from typing import NamedTuple

import numpy as np

from linesim.detection.columns import ColumnMap
from linesim.detection.medians import MAD_TO_SIGMA, compute_median
from linesim.detection.monitoring.chunks import (
    BLACK,
    CHUNK_PX,
    FLAT,
    FROZEN,
    GROUP_LINES,
    HEALTHY,
    SATURATED,
    measure_chunks,
)
from linesim.detection.monitoring.layout import Layout, build_layout
from linesim.detection.monitoring.lookahead import PERSISTENCE_LINES, Lookahead
from linesim.detection.monitoring.profiles import Profiles, measure_profiles
from linesim.detection.monitoring.segments import MIN_LEVEL, split_view
from linesim.domain.records import Box, Floats, Ints, Mask

LEARNING_LINES = 256
_MAX_REFINEMENT = 0.08


class LearnedBlock(NamedTuple):
    layout: Layout
    profiles: Profiles
    states: Ints
    """The usual state of each chunk."""
    scatter: Floats
    """The standard deviation of each chunk's sum, relative to its level."""
    lines: Ints
    """The first scan line without a fault, and then one for each group of such scan lines."""
    gains: Floats
    """The gain of each of `lines`."""


def learn_block(
    lookahead: Lookahead,
    block: Box,
    columns: ColumnMap,
    previous: Layout | None,
    peak_level: float,
    edge_margin_px: int,
) -> LearnedBlock:
    """Learn from `block`, or from as much of it as there is. `columns` joins the cameras.

    `peak_level` is the highest gray level that the web has had, or 0.
    """
    history, probes = lookahead.history, lookahead.probes
    block = block._replace(height=lookahead.require_lines(block.bottom) - block.y)
    lines = np.arange(block.y, block.bottom)
    sums, states = measure_chunks(
        lookahead.read_lines(block.y, block.bottom), probes.starts, lookahead.saturation_level
    )
    rows = lines % len(probes.records.sums)
    if probes.records.is_frozen_line[rows].any():
        states[probes.records.is_frozen[rows] & (states == HEALTHY)] = FROZEN
    pixels = columns.read_columns(history.read_lines(block.y, block.bottom), 0, block.width)
    if not (is_usable := _select_usable_lines(sums, states)).all():
        pixels, lines = pixels[is_usable], lines[is_usable]
        sums, states = sums[is_usable], states[is_usable]
    follows_fault = previous is None and block.y > lookahead.first_line
    is_static = bool((states == FLAT).all()) and (follows_fault or _is_static(lookahead, block.y))
    history.set_columns(block.y, columns.replace_dead_columns(pixels))
    profiles = measure_profiles(pixels)
    if history.columns is not columns:
        working = np.searchsorted(columns.frame_columns, history.columns.frame_columns)
        profiles = Profiles(*(profile[working] for profile in profiles))

    samples = np.r_[0, GROUP_LINES - 1 : len(lines) : GROUP_LINES]
    usual_states = np.sort(states[samples], axis=0)[len(samples) // 2]
    # A minority of scan lines with another state must not disguise the usual one.
    column_states = usual_states.repeat(CHUNK_PX)[: block.width]
    profiles.level[column_states == SATURATED] = lookahead.full_scale
    profiles.level[column_states == BLACK] = profiles.noise[column_states == FLAT] = 0
    # A frozen range may end anywhere in the next chunk.
    is_frozen = np.convolve(usual_states == FROZEN, np.ones(3, bool))[1:-1]
    segments = split_view(
        profiles,
        is_frozen.repeat(CHUNK_PX)[: block.width],
        lookahead.full_scale,
        peak_level,
        lookahead.seams,
    )
    layout = build_layout(segments, previous, is_static, edge_margin_px)

    ratios = (sums[samples] + 1) / (compute_median(sums[samples].T) + 1)
    lanes = [lane for lane in layout.lanes if lane.is_web]
    in_lanes = [ratios[:, lane.left // CHUNK_PX : -(-lane.right // CHUNK_PX)] for lane in lanes]
    gains = compute_median(np.hstack(in_lanes or [ratios]))
    # A margin may or may not follow the gains. Differences exclude a change within the block.
    steps = np.abs(np.diff([ratios / gains[:, None], ratios], axis=1, prepend=np.float32(1)))
    steps = steps.min(axis=0)
    scatter = MAD_TO_SIGMA / np.sqrt(2, dtype=np.float32) * compute_median(steps.T)
    return LearnedBlock(layout, profiles, usual_states, scatter, lines[samples], gains)


def refine_levels(short: LearnedBlock, long: LearnedBlock) -> LearnedBlock:
    """Return `short` with the more precise levels of `long`, in the columns where the two agree."""
    level = short.profiles.level
    ratios = (long.profiles.level + 1) / (level + 1)
    in_lanes = [ratios[lane.left : lane.right] for lane in short.layout.lanes if lane.is_web]
    if not in_lanes:
        return short
    ratios /= compute_median(np.concatenate(in_lanes))
    is_refined = (np.abs(ratios - 1) < _MAX_REFINEMENT) & (short.profiles.noise > 0)
    level = np.where(is_refined, level * ratios, level)
    return short._replace(profiles=short.profiles._replace(level=level))


def _select_usable_lines(sums: Floats, states: Ints) -> Mask:
    """Exclude the scan lines that are blank or have lost packets, unless too few would remain."""
    is_visible = ((states == HEALTHY) & (sums >= MIN_LEVEL * CHUNK_PX)).any(axis=1)
    if not is_visible.all() and _is_drawn(states[is_visible]):
        is_visible |= (states == FLAT).any(axis=1)
    if np.count_nonzero(is_visible) < GROUP_LINES:
        return np.ones(len(sums), bool)
    black_counts = np.count_nonzero(states == BLACK, axis=1)
    usual_count = np.sort(black_counts[is_visible])[max(np.count_nonzero(is_visible) // 8, 8)]
    is_usable: Mask = is_visible & (black_counts <= usual_count + 2)
    return is_usable


def _is_drawn(states: Ints) -> bool:
    """Return whether scan lines with these chunk states have no sensor noise."""
    return bool(np.count_nonzero(states == FLAT) >= np.count_nonzero(states == HEALTHY))


def _is_static(lookahead: Lookahead, first_line: int) -> bool:
    """Return whether a view of one gray level is padding, and not the start of a drawn image.

    It is if it lasts too long, or if scan lines with sensor noise follow.
    """
    end_line = lookahead.require_lines(first_line + PERSISTENCE_LINES)
    pixels = lookahead.read_lines(first_line, end_line)
    _, states = measure_chunks(pixels, lookahead.probes.starts, lookahead.saturation_level)
    is_visible = (states == HEALTHY).any(axis=1) & ~(states == BLACK).any(axis=1)
    is_visible |= (
        2 * np.count_nonzero(states == HEALTHY, axis=1)
        > np.count_nonzero(states == FLAT, axis=1) + 4
    )
    if is_visible.any():
        return not _is_drawn(states[is_visible])
    return len(pixels) == PERSISTENCE_LINES
