"""Compiles kernels for another target, which must be chosen before they are imported."""

import hashlib
import pkgutil

import numpy as np
from llvmlite import binding


def compute_filter_digest():
    from linesim.detection.columns import ColumnMap
    from linesim.detection.matched_filter.filter_bank import FilterBank

    rng, digest = np.random.default_rng(0), hashlib.sha256()
    pixels = rng.normal(150, 8, (256, 9000)).astype(np.uint8)
    pixels[100:140, 4400:4600], pixels[200:, 100:150] = 255, 0
    level = rng.normal(149.5, 0.2, 2250).astype(np.float32)
    noise = np.outer([8, 1.5, 0.9, 0.5, 0.3, 0.55, 0.55], np.ones(2250)).astype(np.float32)
    filters = FilterBank(level, pixels.dtype)
    filters.set_thresholds(level, noise, 4.5, (11, 2247))
    hits = filters.apply_filters(pixels, ColumnMap.from_layout(9000))
    for array in (*hits, *filters.take_statistics()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def set_register_bytes(register_bytes):
    """Use that size on this processor, without the instructions that need real registers of it."""
    from linesim.kernels import target

    target.X86_REGISTER_BYTES, target.REGISTER_BYTES = None, register_bytes


def set_triple(triple):
    """Make Numba compile for another architecture, whose code must never be run."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.get_process_triple = binding.get_default_triple = lambda: triple


def compile_kernel(name, signature):
    """Return the assembly of the kernel `name`, which has the form module:function."""
    kernel = pkgutil.resolve_name(name)
    kernel.compile(signature)
    return kernel.inspect_asm(signature)
