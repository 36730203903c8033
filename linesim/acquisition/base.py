"""The interface of a frame source."""

from typing import Protocol, Self

from linesim.config.settings import Settings
from linesim.domain.records import Box, Frame
from linesim.errors import InputError
from linesim.util.progress import ProgressCallback


class FrameReader(Protocol):
    """The part of a source that offline inspection needs. `SimulatedWeb` satisfies it as it is."""

    def read_frame(
        self, first_line: int, line_count: int, memory: memoryview | None = None, /
    ) -> Frame:
        """Return 1 to `line_count` scan lines from `first_line`, in `memory` if it is given.

        Successive calls may skip scan lines, which a camera sheds under overload. The camera fills
        in the exposure's times and gap cause.
        """


class FrameSource(FrameReader):
    """The pixels of a web. A subclass inherits defaults for all methods but `read_frame`."""

    line_bytes: int
    """The maximum size of a scan line."""
    end_line: int | None = None
    """The number of scan lines, or None if it is unlimited or unknown."""

    def check_input(self, progress: ProgressCallback) -> dict[str, object]:
        """Raise `InputError` for input that would fail during a run. The supervisor calls this.

        Return the settings that were inferred from the input, by dotted key, for the camera.
        """
        return {}

    def warm_up(self) -> None:
        """Do the slow initialization, so that the first frame is not delayed by it."""

    def apply_timeline(self, settings: Settings) -> Self:
        """Return the source for the extended `settings.timeline`.

        This runs on the command thread while the camera reads frames, so it must not modify `self`.
        """
        return self

    def locate_planted_defect(self, line: int) -> Box:
        """Return the bounding box of the defect of the last `plant` event at scan line `line`.

        Raise `LineError` if there is no web for it.
        """
        raise InputError("only a simulated web accepts planted defects")
