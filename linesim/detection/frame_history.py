"""The most recent scan lines, copied only when their frame is about to expire."""

from collections import deque

import numpy as np

from linesim.detection.columns import ColumnMap
from linesim.domain.records import Box, Exposure, Frame, Pixels


class FrameHistory:
    """Consecutive frames. Call `retain_from` after each `append`, before a frame is overwritten."""

    def __init__(self, columns: ColumnMap) -> None:
        self.columns = columns
        """The latest map."""
        self._column_maps = deque([(0, columns)])
        """Each map that retained scan lines may need, with the scan line from which it applies."""
        self._frames: deque[tuple[int, Pixels, Exposure]] = deque()
        """For each frame: its first retained scan line, the pixels from there on, its exposure."""
        self._copied_count = 0
        self._lifetime_frames = 1

    def append(self, frame: Frame) -> None:
        self._frames.append((frame.exposure.first_line, frame.pixels, frame.exposure))
        self._lifetime_frames = frame.lifetime_frames

    def set_columns(self, first_line: int, columns: ColumnMap) -> None:
        """Use `columns` for the windows that begin at `first_line` or later."""
        self.columns = columns
        self._column_maps.append((first_line, columns))

    def get_columns(self, line: int) -> ColumnMap:
        """Return the map that applies at scan line `line`, however many have arrived since."""
        if self._column_maps[-1][0] <= line:
            return self.columns
        return next(columns for top, columns in reversed(self._column_maps) if top <= line)

    def read_lines(self, first_line: int, end_line: int) -> Pixels:
        """Return whole scan lines in frame columns, as the cameras sent them."""
        return _concatenate_rows(self._slice_frames(first_line, end_line))

    def read_window(self, box: Box) -> Pixels:
        """Return the pixels in `box`, which is in view coordinates."""
        parts, columns = self._slice_frames(box.y, box.bottom), self.get_columns(box.y)
        left, right = box.x, box.right
        return _concatenate_rows([columns.read_columns(part, left, right) for part in parts])

    def get_exposure(self, line: int) -> Exposure:
        """Return the exposure of the frame that contains scan line `line`."""
        for top, _, exposure in reversed(self._frames):
            if top <= line:
                return exposure
        raise LookupError(f"scan line {line} is no longer in the frame history")

    def find_frame_end(self, line: int, limit: int) -> int:
        """Return the end of the frame that contains scan line `line`, at most `limit`."""
        for top, _, _ in reversed(self._frames):
            if top <= line:
                break
            limit = min(limit, top)
        return limit

    def find_read_end(self, line: int, limit: int, unit_lines: int, origin: int) -> int:
        """Return how far to read from `line`, up to `limit`, so that little has to be copied.

        Reads are multiples of `unit_lines` from `origin`. A unit across two frames is read alone.
        """
        if (frame_end := self.find_frame_end(line, limit)) == limit:
            return limit
        unit_end = line + unit_lines - (line - origin) % unit_lines
        return min(max(frame_end - (frame_end - origin) % unit_lines, unit_end), limit)

    def retain_from(self, line: int) -> None:
        """Discard the scan lines before `line`, and copy the later ones out of expiring frames."""
        frames = self._frames
        while len(frames) > 1 and frames[1][0] <= line:
            frames.popleft()
            self._copied_count = max(self._copied_count - 1, 0)
        while len(self._column_maps) > 1 and self._column_maps[1][0] <= frames[0][0]:
            self._column_maps.popleft()
        for index in range(self._copied_count, len(frames) - self._lifetime_frames):
            top, pixels, exposure = frames[index]
            frames[index] = max(top, line), pixels[max(line - top, 0) :].copy(), exposure
            self._copied_count += 1

    def _slice_frames(self, first_line: int, end_line: int) -> list[Pixels]:
        parts = []
        for top, pixels, _ in reversed(self._frames):
            if top < end_line:
                parts.append(pixels[max(first_line - top, 0) : end_line - top])
            if top <= first_line:
                break
        return parts[::-1]


def view_read_only(pixels: Pixels) -> Pixels:
    """Return `pixels` in the one array layout that the kernels are compiled for."""
    view = np.ascontiguousarray(pixels).view()
    view.setflags(write=False)
    return view


def _concatenate_rows(parts: list[Pixels]) -> Pixels:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
