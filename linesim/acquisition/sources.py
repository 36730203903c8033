"""Creates the frame source that the settings select."""

import copy
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

from linesim.acquisition.base import FrameSource
from linesim.acquisition.replay import ImageReplay
from linesim.config.settings import Settings
from linesim.domain.records import Box
from linesim.errors import require_extra
from linesim.images.annotations.layout import find_images_without_masks
from linesim.simulator.web import SimulatedWeb

_FILE_SOURCES: dict[str, Callable[[Path, Settings], FrameSource]] = {
    "*": lambda path, settings: ImageReplay(find_images_without_masks([path]), settings),
}
"""The first pattern that matches the name of `source.path` selects the source."""


def create_source(settings: Settings) -> FrameSource:
    if settings.source.kind == "pylon":
        with require_extra("pylon"):
            from linesim.acquisition.pylon import PylonSource
        return PylonSource(settings)
    if (path := settings.source.path) is None:
        return SimulatedSource(settings)
    pattern = next(pattern for pattern in _FILE_SOURCES if fnmatch(path.name, pattern))
    return _FILE_SOURCES[pattern](path, settings)


def open_source(settings: Settings) -> FrameSource:
    """Return the source that `settings` select, ready to deliver frames at full speed."""
    source = create_source(settings)
    source.warm_up()
    return source


class SimulatedSource(SimulatedWeb, FrameSource):
    """The constructor checks the input: it rejects unknown kinds and unusable defect images."""

    end_line = None

    def apply_timeline(self, settings: Settings) -> Self:
        source = copy.copy(self)
        source.layout = self.layout.extend_timeline(settings)
        source.prepare_textures()
        return source

    def locate_planted_defect(self, line: int) -> Box:
        return self.layout.locate_planted_defect(line)
