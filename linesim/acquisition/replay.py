"""Replays image files as a web."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from linesim.acquisition.base import FrameSource
from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.domain.records import Exposure, Frame, Pixels
from linesim.errors import InputError
from linesim.images.annotations.layout import find_images_without_masks
from linesim.images.bit_depth import infer_common_bit_depth, resolve_bit_depth, select_bit_depth
from linesim.images.color import convert_to_gray, warn_of_color
from linesim.images.decoding import decode_image
from linesim.images.files import format_path, read_image_size
from linesim.util.progress import ProgressCallback, track_progress

_MAX_PRELOAD_BYTES = 512 * 2**20


class ImageReplay(FrameSource):
    """The images follow each other without spacing, and no frame spans two of them."""

    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self._paths, self._settings = paths, settings
        heights, widths = zip(*map(read_image_size, paths), strict=True)
        if settings.source.is_transposed:
            heights, widths = widths, heights
        self.line_count = sum(heights)
        for path, width in zip(paths, widths, strict=True):
            if settings.source.continuous and width != widths[0]:
                raise InputError(
                    f"{path} has scan lines of {width} px and {paths[0]} of {widths[0]} px; "
                    "source.continuous requires one width, so replay them as separate images"
                )
        self._first_lines = [0, *itertools.accumulate(heights)]
        self.end_line = None if settings.source.loop else self.line_count
        self.line_bytes = 2 * max(widths)
        self._bit_depth = settings.source.bit_depth
        self._warns_of_color = True
        self._preloaded: list[tuple[Pixels, int]] = []
        self._last_decoded: tuple[int, tuple[Pixels, int]] | None = None

    @property
    def paths(self) -> Sequence[Path]:
        return self._paths

    def check_input(self, progress: ProgressCallback) -> dict[str, object]:
        source, min_bit_depth = self._settings.source, self._settings.camera.bit_depth
        max_levels = []
        for path in track_progress(self._paths, "Checking the images", progress):
            image = decode_image(path)
            resolve_bit_depth(path, image, source.bit_depth, min_bit_depth)
            warn_of_color(path, image.pixels, source.channel)
            if image.bit_depth is None:
                max_levels.append(int(image.pixels.max()))
        if source.bit_depth or not max_levels:
            return {}
        return {"source.bit_depth": select_bit_depth(max(max_levels), min_bit_depth)}

    def warm_up(self) -> None:
        """Preload as many images as fit in memory, since decoding is slower than a fast line."""
        self._warns_of_color = False  # `check_input` has warned, in the supervisor
        self._bit_depth = self._bit_depth or infer_common_bit_depth(
            self._paths, self._settings.camera.bit_depth
        )
        remaining_bytes = _MAX_PRELOAD_BYTES
        for pixels, bit_depth in map(self._load_image, range(len(self._paths))):
            if (remaining_bytes := remaining_bytes - pixels.nbytes) < 0:
                break
            self._preloaded.append((pixels, bit_depth))

    def read_frame(
        self, first_line: int, line_count: int, memory: memoryview | None = None
    ) -> Frame:
        line = first_line % self.line_count
        index = bisect.bisect(self._first_lines, line) - 1
        image, bit_depth = self._load_image(index)
        row = line - self._first_lines[index]
        pixels = rows = image[row : row + line_count]
        if memory is not None:
            np.copyto(pixels := np.ndarray(rows.shape, rows.dtype, memory), rows)
        exposure = Exposure(
            first_line=first_line,
            bit_depth=bit_depth,
            pixel_mm=self._settings.camera.pixel_mm,
            new_piece=first_line == 0 if self._settings.source.continuous else row == 0,
            image=format_path(self._paths[index]),
            image_line=first_line - row,
        )
        return Frame(exposure, pixels)

    def _load_image(self, index: int) -> tuple[Pixels, int]:
        """Return the pixels and the bit depth of the image at `index`."""
        if index < len(self._preloaded):
            return self._preloaded[index]
        if self._last_decoded is None or self._last_decoded[0] != index:
            self._last_decoded = index, self._read_image(self._paths[index])
        return self._last_decoded[1]

    def _read_image(self, path: Path) -> tuple[Pixels, int]:
        """Return the gray levels with scan lines as rows, and their bit depth."""
        source, image = self._settings.source, decode_image(path)
        bit_depth = resolve_bit_depth(path, image, self._bit_depth, self._settings.camera.bit_depth)
        if self._warns_of_color:
            warn_of_color(path, image.pixels, source.channel)
        pixels = image.pixels
        if source.is_transposed:
            pixels = np.asarray(cv2.transpose(pixels), pixels.dtype)
        return convert_to_gray(pixels, source.channel), bit_depth


def assign_image_settings(paths: Sequence[Path], settings: Settings) -> dict[Path, Settings]:
    """Return `settings` for each image in `paths`, with the `source.bit_depth` of its group.

    A group is a directory in `paths` with its subdirectories, or the files that share a parent.
    """
    groups: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        groups[path if path.is_dir() else path.parent] += find_images_without_masks([path])
    image_settings: dict[Path, Settings] = {}
    for images in groups.values():
        image_settings |= dict.fromkeys(images, apply_common_bit_depth(images, settings))
    return image_settings


def apply_common_bit_depth(images: Sequence[Path], settings: Settings) -> Settings:
    """Return `settings` with the `source.bit_depth` that all `images` need, unless it is set."""
    if len(images) < 2 or settings.source.bit_depth:
        return settings
    bit_depth = infer_common_bit_depth(images, settings.camera.bit_depth)
    return override_settings(settings, {"source.bit_depth": bit_depth})
