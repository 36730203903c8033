"""Compares scan lines with the learned layout: their faults, gain, edges and changed chunks.

Most groups of scan lines are cleared by their probes and their sample alone. Any other group has
every chunk of every scan line measured.
"""

from typing import NamedTuple

import numpy as np

from linesim.detection.monitoring.chunks import (
    CHUNK_PX,
    DARK,
    FLAT,
    FROZEN,
    GROUP_LINES,
    HEALTHY,
    MISSING,
    STATE_COUNT,
    measure_chunk,
)
from linesim.detection.monitoring.edge_search import locate_edge
from linesim.detection.monitoring.probes import ProbeRecords
from linesim.detection.monitoring.segments import DARK_GAIN
from linesim.domain.records import Floats, Ints, Mask, Pixels
from linesim.kernels.jit import kernel, unmanaged_inline, unmanaged_kernel

IGNORED, WEB, PROBABLE_MARGIN, MARGIN, BLIND = range(5)
"""The role of a chunk. One that is near an edge is ignored."""
NO_EVENT, EDGE_EVENT, CHANGE_EVENT, GAIN_EVENT = range(4)
FINE_TEXTURE, COARSE_TEXTURE, TEXTURE_COUNT, _LAST_FINE, _LAST_COARSE = range(TEXTURE_FIELDS := 5)
MIN_GAIN_CHUNKS = 4
"""On a narrower web, a defect cannot be told from a change of the illumination."""

_LEVEL_ERROR = 2  # in gray levels, which matters only near black
_DIM_GAIN = 0.6  # is dark too, below `Reference.dark_sum`
_MARGIN_TOLERANCE = 0.05
_MEDIAN_CHUNKS = 9
_MIN_AGREEMENT = 0.75  # the fraction of the web that a change of the illumination must affect
_MAX_PROBE_DEVIATION = 0.4
_MIN_APPEARANCE_CHUNKS = 3  # on a margin that has marks of its own
_MAX_FINE_CONTRAST = 0.15


class Reference(NamedTuple):
    """The layout by chunk, at a gain of 1."""

    starts: Ints  # in frame columns
    roles: Ints
    sums: Floats
    tolerances: Floats  # relative
    states: Ints  # as learned
    ignored_until: Ints  # the scan line before which a change has already been judged
    web_chunks: Ints
    min_fault_counts: Ints  # by state: the number of web chunks that make a scan line a gap
    min_change_chunks: int
    saturation_level: int
    dark_sum: float
    margin_sum: float  # or 0 if there is no margin
    has_noise: bool
    has_blind_span: bool


class GainRange(NamedTuple):
    """The expected gain of a scan line: its gray level, relative to the reference."""

    baseline: float
    low: float
    high: float
    is_corrected: bool
    ignored_until: int


class Measurement(NamedTuple):
    """The chunks of the scan line that was measured last."""

    sums: Floats
    states: Ints
    is_changed: Mask
    counts: Ints  # of web chunks, by state
    scratch: Floats

    @staticmethod
    def allocate(chunk_count: int) -> Measurement:
        return Measurement(
            np.zeros(chunk_count, np.float32),
            np.zeros(chunk_count, np.uint8),
            np.zeros(chunk_count, bool),
            np.zeros(STATE_COUNT, np.int64),
            np.zeros(_MEDIAN_CHUNKS, np.float32),
        )


class LineResults(NamedTuple):
    """By scan line."""

    gains: Floats
    faults: Ints  # the state that makes it a gap, or `HEALTHY`
    is_faulty: Mask  # by chunk too; valid only where `faults` is set

    @staticmethod
    def allocate(line_count: int, chunk_count: int) -> LineResults:
        return LineResults(
            np.empty(line_count, np.float32),
            np.empty(line_count, np.uint8),
            np.empty((line_count, chunk_count), bool),
        )

    def select_faults(self, line_count: int) -> Mask:
        """Return a copy of `is_faulty` for the first `line_count` scan lines."""
        return np.where(
            self.faults[:line_count, None] == HEALTHY, False, self.is_faulty[:line_count]
        )


@unmanaged_kernel
def check_lines(
    pixels: Pixels,
    first_line: int,
    reference: Reference,
    gain_range: GainRange,
    edges: np.ndarray,
    frame_columns: Ints,
    probes: ProbeRecords,
    measurement: Measurement,
    textures: Floats,
    results: LineResults,
) -> tuple[int, int, int, int]:
    """Fill `results` for the groups of `pixels` before the first one that has an event.

    Return their number of scan lines, the number of those with a fault, the event, and the index of
    its edge, its first changed chunk or its scan line in `pixels`.
    """
    start = fault_count = 0
    while start < len(pixels):
        end = min(start + GROUP_LINES - (first_line + start) % GROUP_LINES, len(pixels))
        is_clear = not gain_range.is_corrected and _check_probes(
            first_line, start, end, reference, gain_range, probes, results
        )
        sample, line = pixels[end - 1], first_line + end - 1
        gain, fault, change = float(results.gains[end - 1]), HEALTHY, -1
        if not (is_clear and _check_sample(line, gain, reference, probes, measurement)):
            gain, fault = measure_line(sample, line, reference, gain_range, probes, measurement)
            change = find_change(line, gain, reference, measurement)
        for index in range(len(edges)):
            edge = edges[index]
            if fault != HEALTHY and _is_hidden(edge.column, reference, measurement):
                edge.moved_line = line  # as far as anyone knows
            elif line >= edge.ignored_until:
                column = locate_edge(sample, frame_columns, edge, edge.column, gain)
                if abs(column - edge.column) >= edge.tolerance_px:
                    return start, fault_count, EDGE_EVENT, index
        if change >= 0:
            return start, fault_count, CHANGE_EVENT, change
        if fault == HEALTHY and line // GROUP_LINES % 2:
            _add_textures(sample, gain, reference, measurement, textures)
        if fault != HEALTHY or not is_clear:
            group_fault_count = 0
            for row in range(start, end):
                line = first_line + row
                gain, fault = measure_line(
                    pixels[row], line, reference, gain_range, probes, measurement
                )
                if not gain_range.low <= gain <= gain_range.high:
                    if line >= gain_range.ignored_until:
                        return start, fault_count, GAIN_EVENT, row
                    limited = min(max(gain, gain_range.low), gain_range.high)
                    gain = limited if gain_range.is_corrected else gain_range.baseline
                results.gains[row], results.faults[row] = gain, fault
                if fault != HEALTHY:
                    group_fault_count += 1
                    _mark_faulty_chunks(reference, measurement, results.is_faulty[row])
            fault_count += group_fault_count
        start = end
    return start, fault_count, NO_EVENT, 0


@kernel
def measure_gains(
    pixels: Pixels,
    first_line: int,
    reference: Reference,
    gain_range: GainRange,
    probes: ProbeRecords,
    measurement: Measurement,
) -> Floats:
    """Return the gain of each scan line, or NaN where it has a fault."""
    gains = np.empty(len(pixels), np.float32)
    for row in range(len(pixels)):
        gain, fault = measure_line(
            pixels[row], first_line + row, reference, gain_range, probes, measurement
        )
        gains[row] = gain if fault == HEALTHY else np.nan
    return gains


@unmanaged_kernel
def measure_line(
    pixels: Pixels,
    line: int,
    reference: Reference,
    gain_range: GainRange,
    probes: ProbeRecords,
    measurement: Measurement,
) -> tuple[float, int]:
    """Fill `measurement`, and return the scan line's gain and the state that makes it a gap."""
    starts, expected_sums, roles = reference.starts, reference.sums, reference.roles
    sums, states, counts = measurement.sums, measurement.states, measurement.counts
    row = line & len(probes.sums) - 1
    is_frozen_line, is_frozen = probes.is_frozen_line[row], probes.is_frozen[row]
    baseline, dark_sum = np.float32(gain_range.baseline), np.float32(reference.dark_sum)
    # Under flicker, the web can pass through the level of the margin.
    margin_sum = np.float32(0 if gain_range.is_corrected else reference.margin_sum)
    margin_tolerance = np.float32(_MARGIN_TOLERANCE) * margin_sum
    for chunk in range(len(starts)):
        sums[chunk], states[chunk] = measure_chunk(
            pixels, starts[chunk], reference.saturation_level
        )
    flat_state = np.uint8(FLAT if reference.has_noise else HEALTHY)
    for chunk in range(len(starts)):
        total, expected = sums[chunk], baseline * expected_sums[chunk]
        state = flat_state if states[chunk] == FLAT else states[chunk]
        limit = max(
            np.float32(DARK_GAIN) * expected, min(dark_sum, np.float32(_DIM_GAIN) * expected)
        )
        is_missing = (abs(total - margin_sum) < margin_tolerance) & (
            abs(expected - margin_sum) > 5 * margin_tolerance
        )
        judged = np.uint8(DARK if total < limit else MISSING if is_missing else HEALTHY)
        states[chunk] = judged if state == HEALTHY else state
    if is_frozen_line:
        for chunk in range(len(starts)):
            if is_frozen[chunk] and states[chunk] == HEALTHY:
                states[chunk] = FROZEN
    healthy_count = 0
    for chunk in range(len(starts)):
        healthy_count += (roles[chunk] == WEB) & (states[chunk] == HEALTHY)
    counts[:] = 0
    counts[HEALTHY], fault = healthy_count, HEALTHY
    if healthy_count < len(reference.web_chunks):
        for chunk in reference.web_chunks:
            counts[states[chunk]] += states[chunk] != HEALTHY
        for state in range(HEALTHY + 1, STATE_COUNT):
            if counts[state] >= reference.min_fault_counts[state] and (
                fault == HEALTHY or counts[state] > counts[fault]
            ):
                fault = state
    return _estimate_gain(reference, gain_range, measurement), fault


@unmanaged_kernel
def find_change(line: int, gain: float, reference: Reference, measurement: Measurement) -> int:
    """Fill `measurement.is_changed`, and return the first chunk of a run to be judged, or -1.

    A narrow change of level on the web is a defect however long it lasts, so it needs no judging.
    """
    roles, states, is_changed = reference.roles, measurement.states, measurement.is_changed
    ignored_until, change_count = (
        reference.ignored_until,
        _mark_changes(gain, reference, measurement),
    )
    length = first = 0
    for chunk in range(len(roles) if change_count else 0):
        if roles[chunk] == IGNORED or line < ignored_until[chunk]:
            continue
        first, length = first if length else chunk, (length + 1) * is_changed[chunk]
        if length and (
            length >= reference.min_change_chunks
            or roles[chunk] >= MARGIN
            or (roles[chunk] == PROBABLE_MARGIN and length >= _MIN_APPEARANCE_CHUNKS)
            or (states[chunk] != HEALTHY and states[chunk] != FLAT)
            or chunk in (0, len(roles) - 1)
        ):
            return first
    return -1


@unmanaged_inline
def _mark_changes(gain: float, reference: Reference, measurement: Measurement) -> int:
    """Fill `measurement.is_changed`, and return the number of changed chunks."""
    roles, expected_sums, tolerances = reference.roles, reference.sums, reference.tolerances
    sums, states, is_changed = measurement.sums, measurement.states, measurement.is_changed
    learned_states, scale, change_count = reference.states, np.float32(gain), np.int32(0)
    for chunk in range(len(roles)):
        total, learned, role = sums[chunk], expected_sums[chunk], roles[chunk]
        expected, is_web = scale * learned, role == np.uint8(WEB)
        unscaled = expected if is_web else learned  # a margin need not be lit by the web's lamp
        low, high = min(expected, unscaled), max(expected, unscaled)
        tolerance = tolerances[chunk] * high + np.float32(_LEVEL_ERROR * CHUNK_PX)
        is_healthy, was_healthy = states[chunk] == HEALTHY, learned_states[chunk] == HEALTHY
        is_changed[chunk] = is_different = (role != np.uint8(IGNORED)) & (
            (total < low - tolerance)
            | (total > high + tolerance)
            | (is_web & ~is_healthy)
            | ((role == np.uint8(BLIND)) & is_healthy & ~was_healthy)
        )
        change_count = np.int32(change_count + np.int32(is_different))
    return int(change_count)


@unmanaged_inline
def _check_sample(
    line: int, gain: float, reference: Reference, probes: ProbeRecords, measurement: Measurement
) -> bool:
    """Return whether the recorded sums alone show that no chunk of sample `line` has changed."""
    if (line + 1) % GROUP_LINES or reference.has_blind_span:
        return False
    recorded = probes.sample_sums[(line & len(probes.sums) - 1) // GROUP_LINES]
    sums, states = measurement.sums, measurement.states
    for chunk in range(len(sums)):
        sums[chunk], states[chunk] = recorded[chunk], HEALTHY
    return _mark_changes(gain, reference, measurement) == 0


@unmanaged_inline
def _is_hidden(column: int, reference: Reference, measurement: Measurement) -> bool:
    """Return whether a chunk at or beside `column` has lost the signal that it had."""
    states, chunk = measurement.states, column // CHUNK_PX
    for index in range(max(chunk - 2, 0), min(chunk + 3, len(states))):
        if reference.roles[index] == WEB and states[index] != HEALTHY:
            return True
    return False


@unmanaged_inline
def _check_probes(
    first_line: int,
    start: int,
    end: int,
    reference: Reference,
    gain_range: GainRange,
    probes: ProbeRecords,
    results: LineResults,
) -> bool:
    """Return whether the probes of rows `start:end` are all as expected, and store their gains."""
    chunks, sums, roles, expected_sums = probes.chunks, probes.sums, reference.roles, reference.sums
    gains, ring_mask, probe_count = results.gains, len(sums) - 1, 0
    gains[start:end], results.faults[start:end] = 0, HEALTHY
    for probe in range(len(chunks)):
        if roles[chunks[probe]] == WEB:
            probe_count += 1
            scale = np.float32(1 / (gain_range.baseline * expected_sums[chunks[probe]]))
            for row in range(start, end):
                ratio = np.float32(sums[first_line + row & ring_mask, probe]) * scale
                if abs(ratio - 1) > _MAX_PROBE_DEVIATION:
                    return False
                gains[row] += ratio
    for row in range(start, end):
        gains[row] *= gain_range.baseline / probe_count
        is_expected = gain_range.low <= gains[row] <= gain_range.high
        if not is_expected or probes.is_frozen_line[first_line + row & ring_mask]:
            return False
    return probe_count >= MIN_GAIN_CHUNKS


@unmanaged_inline
def _estimate_gain(reference: Reference, gain_range: GainRange, measurement: Measurement) -> float:
    """Return the mean ratio of the healthy web chunks that are near the median ratio.

    Return the baseline if too few of them agree, because the change is then not the illumination.
    """
    web_chunks, expected_sums, tolerances = (
        reference.web_chunks,
        reference.sums,
        reference.tolerances,
    )
    sums, states, ordered = measurement.sums, measurement.states, measurement.scratch
    healthy_count, count, index = measurement.counts[HEALTHY], 0, 0
    if healthy_count < MIN_GAIN_CHUNKS:
        return gain_range.baseline
    while index < len(web_chunks) and count < _MEDIAN_CHUNKS:
        chunk = web_chunks[index]
        if states[chunk] != HEALTHY:
            index += 1
            continue
        ratio, rank = sums[chunk] / expected_sums[chunk], count
        while rank and ordered[rank - 1] > ratio:
            ordered[rank], rank = ordered[rank - 1], rank - 1
        ordered[rank], count = ratio, count + 1
        index += max(healthy_count // _MEDIAN_CHUNKS, 1)
    median, roles = ordered[count // 2], reference.roles
    total = agreeing_count = np.int32(0)
    for chunk in range(len(roles)):  # integer sums, so that the loop vectorizes
        expected = median * expected_sums[chunk]
        is_agreeing = np.int32(
            (abs(sums[chunk] - expected) <= tolerances[chunk] * expected)
            & (roles[chunk] == WEB)
            & (states[chunk] == HEALTHY)
        )
        ratio = np.int32(np.float32(4096) * sums[chunk] / max(expected, np.float32(1)))
        total = np.int32(total + is_agreeing * ratio)
        agreeing_count = np.int32(agreeing_count + is_agreeing)
    if agreeing_count < _MIN_AGREEMENT * healthy_count and not gain_range.is_corrected:
        return gain_range.baseline
    return float(median * total / (4096 * max(int(agreeing_count), 1)))


@unmanaged_inline
def _mark_faulty_chunks(reference: Reference, measurement: Measurement, is_faulty: Mask) -> None:
    """Mark the chunks of each faulty state, and their neighbors, which it may cover in part."""
    roles, states, counts = reference.roles, measurement.states, measurement.counts
    is_faulty[:] = False
    for chunk in range(len(roles)):
        state = states[chunk]
        is_new = state != HEALTHY and (roles[chunk] == WEB or state != reference.states[chunk])
        if is_new and counts[state] >= reference.min_fault_counts[state]:
            for step in (-1, 1):
                neighbor = chunk
                is_faulty[chunk] = True
                while 0 <= neighbor + step < len(roles):
                    neighbor += step
                    is_faulty[neighbor] = True
                    if roles[neighbor] != IGNORED:
                        break


@unmanaged_inline
def _add_textures(
    pixels: Pixels, gain: float, reference: Reference, measurement: Measurement, textures: Floats
) -> None:
    """Add how much the contrast over 4 px and the level of a chunk differ from the last sample's.

    `textures` has rows for evenly spaced chunks. Differences over time exclude the column profile.
    """
    chunk_count = len(reference.starts)
    for index in range(min(len(textures), chunk_count)):
        chunk = max(index * chunk_count // len(textures), index)
        if reference.roles[chunk] != WEB or measurement.is_changed[chunk]:
            continue
        start, difference = reference.starts[chunk], np.int64(0)
        for x in range(start, start + 4):
            difference += np.int64(pixels[x]) - np.int64(pixels[x + 4])
        total, row = measurement.sums[chunk], textures[index]
        fine = min(max(CHUNK_PX / 4 * float(difference) / (total + 1), -1), 1)
        coarse = total / (gain * reference.sums[chunk])
        if row[_LAST_COARSE]:
            row[FINE_TEXTURE] += min(abs(fine - row[_LAST_FINE]), _MAX_FINE_CONTRAST)
            row[COARSE_TEXTURE] += abs(coarse - row[_LAST_COARSE])
            row[TEXTURE_COUNT] += 1
        row[_LAST_FINE], row[_LAST_COARSE] = fine, coarse
