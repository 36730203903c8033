"""Faults between the sensor and the frame: repeated scan lines, and black ones."""

from collections.abc import Callable, Iterator

import numpy as np

from linesim.config import events
from linesim.config.camera import CameraSettings
from linesim.domain.records import Mask, Pixels
from linesim.kernels.jit import kernel
from linesim.simulator.conditions import Conditions
from linesim.simulator.sensor import hash_counter

_PACKET_STREAM = 4  # the sensor and the defect layout have the random streams 0 to 3


class Readout:
    """Applies `freeze` and `blackout` events to rendered scan lines."""

    def __init__(self, camera: CameraSettings, seed: int) -> None:
        self._camera, self._seed = camera, seed
        self._frozen_pixels: dict[range, Pixels] = {}
        """The scan lines that the last frame repeated."""

    def apply_faults(
        self,
        pixels: Pixels,
        first_line: int,
        conditions: Conditions,
        render_lines: Callable[[range], Pixels],
    ) -> None:
        """Modify `pixels` in place. `render_lines` returns scan lines without these faults."""
        end_line = first_line + len(pixels)
        cached, self._frozen_pixels = self._frozen_pixels, {}
        # The earliest freeze is applied last, because a frozen camera acquires no new scan lines.
        for lines, freeze in reversed(conditions.freezes):
            if (top := max(lines.start, first_line)) < (bottom := min(lines.stop, end_line)):
                source = range(max(lines.start - freeze.line_count, 0), max(lines.start, 1))
                frozen = cached[source] if source in cached else render_lines(source)
                self._frozen_pixels[source] = frozen
                source_rows = (np.arange(top, bottom) - lines.start) % len(source)
                rows = slice(top - first_line, bottom - first_line)
                for columns in self._iter_frame_columns(freeze):
                    pixels[rows, columns] = frozen[source_rows, columns]
        for index, (lines, blackout) in enumerate(conditions.blackouts):
            if (top := max(lines.start, first_line)) < (bottom := min(lines.stop, end_line)):
                key = np.random.SeedSequence([self._seed, _PACKET_STREAM, index]).generate_state(1)
                packets = (np.arange(top, bottom) - lines.start) // blackout.line_count
                is_lost = _sample_lost_packets(np.uint64(key[0]), packets, blackout.share)
                for columns in self._iter_frame_columns(blackout):
                    pixels[top - first_line : bottom - first_line][is_lost, columns] = 0

    def warm_up(self) -> None:
        _sample_lost_packets(np.uint64(0), np.arange(1), 1.0)

    def _iter_frame_columns(self, event: events.SectionEvent) -> Iterator[slice]:
        """Yield the frame columns of each camera that sees the section of `event`."""
        camera, section = self._camera, self._camera.locate_section(event)
        for index in range(camera.count):
            left_px = index * (camera.width_px - camera.overlap_px)
            start, stop = max(section.start, left_px), min(section.stop, left_px + camera.width_px)
            if start < stop:
                yield slice(start + index * camera.overlap_px, stop + index * camera.overlap_px)


@kernel
def _sample_lost_packets(key: np.uint64, packets: np.ndarray, probability: float) -> Mask:
    """Return whether each of the numbered `packets` is lost."""
    is_lost = np.empty(len(packets), np.bool_)
    for index in range(len(packets)):
        is_lost[index] = hash_counter(key, packets[index]) < probability * 2**32
    return is_lost
