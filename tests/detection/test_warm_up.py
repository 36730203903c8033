import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

from linesim.config.inspection import DetectorSettings
from linesim.detection.registry import warm_up_detector
from tests.helpers.detection import run_detector
from tests.helpers.strips import draw_strip


def list_loaded_kernels():
    return {
        (item.py_func.__qualname__, str(signature))
        for item in gc.get_objects()
        if issubclass(type(item), Dispatcher)
        for signature in item.signatures
    }


def list_late_kernels(model):
    warm_up_detector(DetectorSettings(model=model), [8], small_images=False)
    warm_kernels = list_loaded_kernels()
    assert warm_kernels
    for seed in range(12):
        run_detector(draw_strip(seed).pixels, model=model)
    return list_loaded_kernels() - warm_kernels


@pytest.mark.parametrize("model", [None, Path(__file__).parent / "trained" / "web.detector"])
def test_no_fault_or_flicker_waits_for_a_kernel_after_the_warm_up(model):
    """It needs a new process, because other tests have loaded the kernels into this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert executor.submit(list_late_kernels, model).result() == set()
