"""The exceptions that are reported to the user as one line, without a traceback."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Self


class InputError(Exception):
    """An invalid setting, file or resource. The message names the cause and the remedy."""


class NotFoundError(InputError):
    """The requested record is not in the archive."""


class ImageFileError(InputError):
    """An unusable image file. `problem` is the part of the message that follows `path`."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.problem = problem

    def __str__(self) -> str:
        return " ".join(map(str, self.args))

    @classmethod
    def from_decoder_error(cls, path: Path, error: Exception) -> Self:
        reason = getattr(error, "strerror", None) or (
            "it is damaged or truncated, or not PNG, TIFF, BMP, JPEG or GIF"
        )
        return cls(path, f"cannot be read: {reason}; replace or remove it")


class LineError(Exception):
    """A running line cannot continue."""


class FatalError(LineError):
    """A service failure that a restart would not fix, so the run ends immediately."""


class StoppedError(LineError):
    """The user stopped the line before it could finish."""


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` to an `InputError` with the command that installs `extra`."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{error.name or 'a library'} is not installed; "
            f"in linesim's source directory, run: pip install '.[{extra}]'"
        ) from error
