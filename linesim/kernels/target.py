"""The vector registers of the processor that Numba compiles for."""

import re

import numba
from llvmlite import binding
from numba.core import codegen

_PROBE = "define <64 x i8> @f(<64 x i8> %a) { %b = add <64 x i8> %a, %a  ret <64 x i8> %b }"


def _find_x86_register_bytes() -> int | None:
    """Return 64 for AVX-512, 32 for AVX2, and None for any other target.

    LLVM is asked to compile an addition, because `NUMBA_CPU_NAME` implies unlisted features.
    """
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name() if name is None else name,
        features=codegen.get_host_cpu_features() if features is None else features,
        opt=0,
    )
    match = re.search(r"vpaddb.*([yz])mm", machine.emit_assembly(binding.parse_assembly(_PROBE)))
    return match and {"y": 32, "z": 64}[match[1]]


X86_REGISTER_BYTES = _find_x86_register_bytes()
REGISTER_BYTES = X86_REGISTER_BYTES or 16
"""Kernels derive their vector widths from this. No result may depend on it."""
