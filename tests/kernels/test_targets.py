"""The kernels on other processors. Each target is compiled in a new process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from linesim.detection.matched_filter.filter_kernel import filter_bands
from linesim.detection.trained import network
from linesim.simulator import sensor
from tests.helpers.builders import load_paper_settings
from tests.helpers.kernel_targets import (
    compile_kernel,
    compute_filter_digest,
    set_register_bytes,
    set_triple,
)


@pytest.fixture
def executor(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def compile_for(executor, monkeypatch):
    def compile_assembly(kernel, triple, processor):
        monkeypatch.setenv("NUMBA_CPU_NAME", processor)
        monkeypatch.setenv("NUMBA_CPU_FEATURES", "")
        name = f"{kernel.py_func.__module__}:{kernel.__name__}"
        signature = next(s for s in kernel.signatures if "uint8" in str(s[:3]))
        executor.submit(set_triple, triple).result()
        return executor.submit(compile_kernel, name, signature).result()

    return compile_assembly


@pytest.mark.parametrize("register_bytes", [16, 64])
def test_filter_results_do_not_depend_on_the_register_size(executor, register_bytes):
    executor.submit(set_register_bytes, register_bytes).result()
    assert executor.submit(compute_filter_digest).result() == compute_filter_digest()


@pytest.mark.parametrize(("processor", "register"), [("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")])
def test_vectors_fill_the_registers_of_the_named_processor(compile_for, processor, register):
    compute_filter_digest()
    assembly = compile_for(filter_bands, "x86_64-linux-gnu", processor)
    pair_sums = [line for line in assembly.splitlines() if "vpmaddubsw" in line]
    assert pair_sums
    assert all(register in line for line in pair_sums)


def test_kernels_compile_to_vector_instructions_for_64_bit_arm(compile_for):
    compute_filter_digest()
    pixels = np.empty((16, 256), np.uint8)
    camera = sensor.Sensor(load_paper_settings(camera__width_px=256))
    camera.render_lines(0, np.ones(16), np.zeros(16), pixels)
    weights = network.Weights(*(np.zeros(shape, np.float32) for shape in network.WEIGHT_SHAPES))
    network.NetworkStream(weights, 256).evaluate_image(pixels, 8)
    instructions = {
        filter_bands: "umin",
        sensor._render_cameras: "smull",
        network._evaluate_rows: "fmla",
    }
    for kernel, instruction in instructions.items():
        assert f"{instruction}\tv" in compile_for(kernel, "aarch64-linux-gnu", "generic")
