"""Screens a short piece for signal faults, at a small part of the cost of learning its layout."""

import numpy as np

from linesim.detection.monitoring.chunks import (
    BLACK,
    CHUNK_PX,
    FLAT,
    GROUP_LINES,
    SATURATED,
    measure_chunks,
)
from linesim.detection.monitoring.lookahead import Lookahead
from linesim.detection.monitoring.segments import DARK_RATIO, MIN_LEVEL, WIDE_PX
from linesim.domain.records import Box, Floats, Ints, Pixels, View
from linesim.kernels.jit import kernel

_WIDE_CHUNKS = WIDE_PX // CHUNK_PX
_MAX_UNLIT_CHUNKS = 1024 // CHUNK_PX
_BLACK_RATIO = DARK_RATIO / 2  # of full scale
_UNLIT_RATIO = 0.15  # of the highest level in the chunk's column


def screen_piece(lookahead: Lookahead, piece: Box) -> View | None:
    """Return the web's position between any black margins, or None if there may be a fault."""
    lookahead.is_final = True
    lookahead.require_lines(piece.bottom)
    is_frozen = lookahead.probes.records.is_frozen_line
    if is_frozen.take(np.arange(piece.y, piece.bottom), mode="wrap").sum() >= GROUP_LINES:
        return None
    pixels = lookahead.read_lines(piece.y, piece.bottom)
    sums, states = measure_chunks(pixels, lookahead.probes.starts, lookahead.saturation_level)
    first, end = _find_healthy_web(sums, states, lookahead.full_scale)
    if first == end or (lookahead.seams and end - first < sums.shape[1]):
        return None
    return View(
        piece.width,
        _locate_edge(pixels, CHUNK_PX * first) if first else 0,
        _locate_edge(pixels, CHUNK_PX * end) if end < sums.shape[1] else piece.width,
    )


def _locate_edge(pixels: Pixels, column: int) -> int:
    """Return the column of the largest step in gray level within a chunk of `column`."""
    left = column - CHUNK_PX
    levels = pixels[::GROUP_LINES, left : column + CHUNK_PX].sum(axis=0, dtype=np.int32)
    return left + 1 + int(np.abs(levels[1:] - levels[:-1]).argmax())


@kernel
def _find_healthy_web(sums: Floats, states: Ints, full_scale: int) -> tuple[int, int]:
    """Return the web's first and end chunk, which are equal if a scan line may have a fault."""
    line_count, chunk_count = sums.shape
    peaks, flat_count, peak = np.zeros(chunk_count, np.float32), 0, np.float32(0)
    for line in range(line_count):
        for chunk in range(chunk_count):
            peaks[chunk] = max(peaks[chunk], sums[line, chunk])
            flat_count += states[line, chunk] == FLAT
    for chunk in range(chunk_count):
        peak = max(peak, peaks[chunk])
    if peak < DARK_RATIO * full_scale * CHUNK_PX:
        return 0, 0
    first, end, margin_sum = 0, chunk_count, _BLACK_RATIO * full_scale * CHUNK_PX
    while peaks[first] < margin_sum:
        first += 1
    while peaks[end - 1] < margin_sum:
        end -= 1
    has_noise = 2 * flat_count < line_count * chunk_count or end - first < chunk_count
    max_blank = min(_WIDE_CHUNKS, end - first)
    max_unlit = max(min((end - first) // 4, _MAX_UNLIT_CHUNKS), max_blank)
    dark_sums = np.maximum(_UNLIT_RATIO * peaks[first:end], MIN_LEVEL * CHUNK_PX)
    for line in range(line_count):
        line_sums, line_states = sums[line, first:end], states[line, first:end]
        blank_count = unlit_count = 0
        for chunk in range(len(line_sums)):
            state = line_states[chunk]
            blank_count += (state == BLACK) | (state == FLAT) & has_noise
            unlit_count += (line_sums[chunk] < dark_sums[chunk]) | (state == SATURATED)
        if blank_count >= max_blank or unlit_count >= max_unlit:
            return 0, 0
    return first, end
