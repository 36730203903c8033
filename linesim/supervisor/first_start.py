"""Trains a simulated line's model before its services start, and compiles kernels meanwhile.

Numba compiles on one thread, so a worker process runs this module and compiles half of the kernels.
The two share only the kernel cache, whose locks keep them from compiling the same kernel. The
worker only saves time: whatever it leaves undone is compiled by the process that needs it.
"""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

from linesim.acquisition.sources import open_source
from linesim.config.settings import Settings
from linesim.kernels.threads import resolve_thread_count
from linesim.simulator.truth import GroundTruth
from linesim.training.line_model import is_model_missing, load_or_train_model, resolve_describer
from linesim.util.progress import ProgressCallback


def prepare_model(settings: Settings, progress: ProgressCallback) -> None:
    """Train the model now unless it is validly cached, so that no service does."""
    if is_model_missing(settings):
        with _run_worker(settings):
            progress("Compiling", 0)
            _compile_defect_kernels(settings)
            progress("Compiling", 1)
            load_or_train_model(settings, progress)


@contextlib.contextmanager
def _run_worker(settings: Settings) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if resolve_thread_count(None) > 1:
            settings_file = stack.enter_context(tempfile.TemporaryFile())
            settings_file.write(settings.model_dump_json().encode())
            settings_file.seek(0)
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=settings_file,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # training or a service reports the same error
                process_group=0,
            )
            stack.enter_context(worker)
            stack.callback(worker.kill)  # the cache replaces its files atomically
        yield


def _compile_defect_kernels(settings: Settings) -> None:
    """Compile the kernels that training needs last: those that segment and describe a defect."""
    from linesim.detection.matched_filter.image_segmentation import segment_crop  # slow to import

    segment_crop(np.pad(np.zeros((8, 8), np.uint8), 16, constant_values=100))
    resolve_describer(settings, None).warm_up()


def _compile_frame_kernels(settings: Settings) -> None:
    """Compile the detector, which training needs first, and then what only the services need."""
    from linesim.detection.registry import warm_up_detector  # slow to import

    warm_up_detector(settings.detector, [settings.camera.bit_depth], small_images=False)
    open_source(settings)
    GroundTruth(settings)


if __name__ == "__main__":
    _compile_frame_kernels(Settings.model_validate_json(sys.stdin.buffer.read()))
