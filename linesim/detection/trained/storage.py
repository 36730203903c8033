"""The detector file: the network's weights, with the threshold folded into its output biases."""

import functools
from pathlib import Path

import numpy as np
from pydantic import Field

from linesim.detection.trained.network import WEIGHT_SHAPES, Weights
from linesim.domain.records import Floats
from linesim.util.array_files import ArrayFileFormat, FileHeader


class DetectorHeader(FileHeader, frozen=True):
    kind: str = "linesim detector"
    format: int = 1
    """Changes with the features or the network's layers."""
    clean_flagged: float = Field(gt=0, lt=1)


_FORMAT = ArrayFileFormat("detector", DetectorHeader)


def save_detector(path: Path, header: DetectorHeader, weights: Weights[Floats]) -> str:
    """Return the file's version, which is a digest of its contents."""
    return _FORMAT.write_file(path, header, weights._asdict())


def load_detector(path: Path) -> Weights[Floats]:
    """Return the weights in `path`. They are read again only when the file has changed."""
    try:
        status = path.stat()
    except OSError as error:
        raise _FORMAT.create_read_error(path, error.strerror) from error
    return _read_weights(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=4)
def _read_weights(path: Path, _file_identity: tuple[int, ...]) -> Weights[Floats]:
    _, arrays = _FORMAT.read_file(path)
    # The kernels index the weights unchecked.
    if {key: array.shape for key, array in arrays.items()} != WEIGHT_SHAPES._asdict() or not all(
        array.dtype == np.float32 and np.isfinite(array).all() for array in arrays.values()
    ):
        raise _FORMAT.create_read_error(path, "its contents are inconsistent")
    return Weights(**{key: np.ascontiguousarray(array) for key, array in arrays.items()})
