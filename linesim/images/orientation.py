"""The orientation tag of TIFF and EXIF, which maps stored pixels to the displayed image."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linesim.domain.records import Box


class Orientation(NamedTuple):
    """An optional transposition, followed by a flip of each axis whose step is -1."""

    is_transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    def orient_size(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.is_transposed else (height, width)

    def orient_pixels[T: NDArray[Any]](self, pixels: T) -> T:
        transposed = pixels.swapaxes(0, 1) if self.is_transposed else pixels
        return np.ascontiguousarray(transposed[:: self.row_step, :: self.column_step])  # type: ignore[return-value]

    def orient_box(self, box: Box, displayed: Box) -> Box:
        """Return the stored `box` in the coordinates of the image with the extent `displayed`."""
        box = box.transpose() if self.is_transposed else box
        return box._replace(
            x=box.x if self.column_step > 0 else displayed.width - box.right,
            y=box.y if self.row_step > 0 else displayed.height - box.bottom,
        )


_ORIENTATIONS: dict[object, Orientation] = {
    2: Orientation(False, 1, -1),
    3: Orientation(False, -1, -1),
    4: Orientation(False, -1, 1),
    5: Orientation(True, 1, 1),
    6: Orientation(True, 1, -1),
    7: Orientation(True, -1, -1),
    8: Orientation(True, -1, 1),
}


def parse_orientation(tag_value: object) -> Orientation:
    """A missing or invalid `tag_value` leaves the pixels as stored."""
    return _ORIENTATIONS.get(tag_value, Orientation())
