"""Samples every scan line at a few chunks, the *probes*, and finds repeated scan lines.

Sensor noise makes the pixels of a probe unique, so equal hashes mean a frozen camera. A table maps
each probe's recent hashes to their scan lines, which gives the *lag* of a repeat of any length.
The samples' sums cover all chunks, and give the columns that a partial repeat extends over.
"""

from typing import NamedTuple

import numpy as np

from linesim.detection.monitoring.chunks import (
    CHUNK_PX,
    GROUP_LINES,
    HEALTHY,
    measure_chunk,
    sum_chunk,
)
from linesim.domain.records import Frame, Ints, Mask, Pixels
from linesim.kernels.jit import unmanaged_inline, unmanaged_kernel
from linesim.kernels.simd import (
    load_vector,
    prefetch_elements,
    reinterpret_vector,
    shift_lanes,
    sum_lanes,
)

MIN_REPEAT_LINES = GROUP_LINES
"""A repeat in part of the view must last this long. JPEG makes up to 8 scan lines equal."""
_MIN_PROBE_COUNT = 8
# A repeat of up to two frames is always found. A test camera may cycle through more on purpose.
_MAX_LIVE_LAG_LINES, _MAX_FILE_LAG_LINES = 1024, 4096
_MAX_LAG_LINES = 2**15
_MAX_CALL_LINES = 2048  # a call overwrites the records of as many scan lines before it compares any
_LINE_MASK = 2**16 - 1  # a table entry has the low bits of a scan line, and the hash's high bits
_TABLE_SIZE = 2**12
_MIN_WHOLE_LINE_PROBES = 4
_MIN_TRANSITIONS = 8  # between adjacent pixels; a chunk with fewer can repeat by chance
_PREFETCH_LINES = 2
_HASH_FACTOR = 0x2C1B_3C6D


class ProbeRecords(NamedTuple):
    """Ring buffers by scan line, whose length is a power of two."""

    chunks: Ints  # the index of each probe's chunk
    sums: Ints  # by scan line and probe; 0 if the chunk is not `HEALTHY`
    sample_sums: Ints  # by group and chunk
    is_frozen_line: Mask
    is_frozen: Mask  # by scan line and chunk


class _RepeatState(NamedTuple):
    hashes: Ints  # by scan line and probe
    table: Ints
    entries: Ints  # the ones that the current scan line has replaced in the table
    lags: Ints
    run_lengths: Ints  # the number of consecutive scan lines that each probe has repeated
    extents: Mask  # by probe and chunk: the chunks that repeat with it


class ProbeRecorder:
    """Records consecutive scan lines of one width."""

    def __init__(self, starts: Ints, frame: Frame) -> None:
        """`starts` has the frame column of each chunk, and `frame` is the first one."""
        self.starts = starts
        max_lag = _MAX_LIVE_LAG_LINES if frame.exposure.image is None else _MAX_FILE_LAG_LINES
        self._max_lag = min(max(max_lag, 2 * len(frame.pixels)), _MAX_LAG_LINES)
        line_count = 1 << (self._max_lag + _MAX_CALL_LINES).bit_length()
        probe_count = min(max(_MIN_PROBE_COUNT, frame.exposure.cameras), len(starts))
        self.records = ProbeRecords(
            chunks=(2 * np.arange(probe_count) + 1) * len(starts) // (2 * probe_count),
            sums=np.zeros((line_count, probe_count), np.int32),
            sample_sums=np.zeros((line_count // GROUP_LINES, len(starts)), np.int32),
            is_frozen_line=np.zeros(line_count, bool),
            is_frozen=np.zeros((line_count, len(starts)), bool),
        )
        self._state = _RepeatState(
            hashes=np.zeros((line_count, probe_count), np.int32),
            table=np.zeros((probe_count, _TABLE_SIZE), np.int32),
            entries=np.zeros(probe_count, np.int32),
            lags=np.zeros(probe_count, np.int64),
            run_lengths=np.zeros(probe_count, np.int64),
            extents=np.zeros((probe_count, len(starts)), bool),
        )
        self._oldest_line = 0

    def forget_before(self, line: int) -> None:
        """Let the scan lines from `line` on, which are recorded next, repeat earlier ones."""
        self._oldest_line = line
        self._state.run_lengths[:] = 0

    def clear_hashes(self) -> None:
        """Let scan lines that were already recorded be recorded again."""
        self._state.table[:] = self._state.run_lengths[:] = 0
        self.records.is_frozen_line[:] = self.records.is_frozen[:] = False

    def record_lines(self, pixels: Pixels, first_line: int, saturation_level: int) -> int:
        """Return the first scan line that a later call may still mark as frozen."""
        return _record_lines(
            pixels.ravel(),
            pixels.shape[1],
            first_line,
            self._oldest_line,
            self._max_lag,
            saturation_level,
            self.starts,
            self.records,
            self._state,
        )


@unmanaged_kernel
def _record_lines(
    pixels: Pixels,
    width: int,
    first_line: int,
    oldest_line: int,
    max_lag: int,
    saturation_level: int,
    starts: Ints,
    records: ProbeRecords,
    state: _RepeatState,
) -> int:
    """The first loop has no dependent loads, so that its cache misses overlap."""
    end_line = first_line + len(pixels) // width
    chunks, sums, hashes, table = records.chunks, records.sums, state.hashes, state.table
    ring_mask, repeat_count, entries = len(sums) - 1, 1, state.entries
    for line in range(first_line, end_line):
        offset, row = (line - first_line) * width, line & ring_mask
        for probe in range(len(chunks)):
            start = offset + starts[chunks[probe]]
            prefetch_elements(pixels, start + _PREFETCH_LINES * width, CHUNK_PX)
            total, chunk_state = measure_chunk(pixels, start, saturation_level)
            sums[row, probe] = total if chunk_state == HEALTHY else 0
            hashes[row, probe] = value = _hash_chunk(pixels, start)
            prefetch_elements(table, (probe, _compute_slot(value)), 1)
        if (line + 1) % GROUP_LINES == 0:
            sample_sums = records.sample_sums[row // GROUP_LINES]
            for chunk in range(len(starts)):
                sample_sums[chunk] = sum_chunk(pixels, offset + starts[chunk])
    for line in range(first_line, end_line):
        row, first_source = line & ring_mask, max(oldest_line, line - max_lag)
        if records.is_frozen_line[row]:
            records.is_frozen_line[row] = records.is_frozen[row] = False
        for probe in range(len(chunks)):
            value = hashes[row, probe]
            slot = _compute_slot(value)
            entries[probe] = entry = table[probe, slot]
            table[probe, slot] = value & ~_LINE_MASK | line & _LINE_MASK
            is_recent = line - entry & _LINE_MASK <= line - first_source
            is_listed = (entry ^ value) & ~_LINE_MASK == 0
            repeat_count += is_recent & is_listed & (sums[row, probe] > 0)
        if repeat_count:
            repeat_count = _follow_repeats(
                pixels[(line - first_line) * width :], line, first_source, starts, records, state
            )
    unconfirmed = 0
    for length in state.run_lengths:
        unconfirmed = max(unconfirmed, length * (length < MIN_REPEAT_LINES))
    return end_line - unconfirmed


@unmanaged_kernel
def _follow_repeats(
    pixels: Pixels,
    line: int,
    first_source: int,
    starts: Ints,
    records: ProbeRecords,
    state: _RepeatState,
) -> int:
    """Extend or start each probe's repeat on scan line `line`, and return how many there are."""
    chunks, hashes, ring_mask = records.chunks, state.hashes, len(state.hashes) - 1
    repeat_count, row = 0, line & ring_mask
    for probe in range(len(chunks)):
        length, lag, extent = state.run_lengths[probe], state.lags[probe], state.extents[probe]
        first = chunks[probe - 1] + 1 if probe else 0
        end = chunks[probe + 1] if probe + 1 < len(chunks) else len(starts)
        if not (length and _is_repeat(hashes, line, lag, probe)):
            lag = line - state.entries[probe] & _LINE_MASK
            if not (
                0 < lag <= line - first_source
                and _is_repeat(hashes, line, lag, probe)
                and _count_transitions(pixels[starts[chunks[probe]] :]) >= _MIN_TRANSITIONS
            ):
                state.run_lengths[probe] = 0
                continue
            # A collision in the table can hide the first scan lines of a repeat.
            limit = min(line % GROUP_LINES, line - lag - first_source)
            while length < limit and _is_repeat(hashes, line - length - 1, lag, probe):
                length += 1
            state.lags[probe], extent[first:end] = lag, True
        if (line - lag + 1) % GROUP_LINES == 0:
            source_sums = records.sample_sums[(line - lag & ring_mask) // GROUP_LINES]
            for step, stop in ((-1, first - 1), (1, end)):
                is_equal = True
                for chunk in range(chunks[probe], stop, step):
                    is_equal &= source_sums[chunk] == sum_chunk(pixels, starts[chunk])
                    extent[chunk] = is_equal
        state.run_lengths[probe] = length = length + 1
        repeat_count += 1
        is_whole = _is_whole_line_repeat(hashes, records.sums[row], line, lag)
        if is_whole or length >= MIN_REPEAT_LINES:
            for marked in range(line + 1 - (length if length <= MIN_REPEAT_LINES else 1), line + 1):
                records.is_frozen_line[marked & ring_mask] = True
                is_frozen = records.is_frozen[marked & ring_mask]
                for chunk in range(0 if is_whole else first, len(starts) if is_whole else end):
                    is_frozen[chunk] |= is_whole | extent[chunk]
    return repeat_count


@unmanaged_inline
def _hash_chunk(pixels: Pixels, start: int) -> int:
    """Hash the pixels as 32-bit words, which needs no widening."""
    words = reinterpret_vector(load_vector(pixels, start, CHUNK_PX), np.int32)
    mixed = (words + (words >> 13)) * np.int32(_HASH_FACTOR)
    return int(sum_lanes((mixed + (mixed >> 15)) * shift_lanes(mixed, mixed, 1)))


@unmanaged_inline
def _compute_slot(value: int) -> int:
    return value >> 3 & _TABLE_SIZE - 1


@unmanaged_inline
def _is_repeat(hashes: Ints, line: int, lag: int, probe: int) -> bool:
    ring_mask = len(hashes) - 1
    return bool(hashes[line & ring_mask, probe] == hashes[line - lag & ring_mask, probe])


@unmanaged_inline
def _is_whole_line_repeat(hashes: Ints, sums: Ints, line: int, lag: int) -> bool:
    healthy_count = 0
    for probe in range(len(sums)):
        if not _is_repeat(hashes, line, lag, probe):
            return False
        healthy_count += sums[probe] > 0
    return healthy_count >= _MIN_WHOLE_LINE_PROBES


@unmanaged_inline
def _count_transitions(pixels: Pixels) -> int:
    count = 0
    for x in range(1, CHUNK_PX):
        count += pixels[x] != pixels[x - 1]
    return count
