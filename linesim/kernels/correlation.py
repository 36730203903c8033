"""One pass of a separable filter over a flattened image."""

import numpy as np
from numpy.typing import NDArray

from linesim.kernels.jit import unmanaged_kernel
from linesim.kernels.simd import load_vector, multiply_add, store_vector

UNROLLED_WIDTH = 64
"""`correlate_taps` computes this many values at once, so its arrays need that much padding."""


@unmanaged_kernel
def correlate_taps(
    source: NDArray[np.float32],
    spacing: int,
    taps: NDArray[np.float32],
    count: int,
    target: NDArray[np.float32],
) -> None:
    """Compute target[i] = Σ taps[n] × source[i + n × spacing] for i < `count`, rounded up."""
    for i in range(0, count, UNROLLED_WIDTH):
        total = load_vector(source, i, UNROLLED_WIDTH) * taps[0]
        for n in range(1, len(taps)):
            total = multiply_add(
                load_vector(source, i + n * spacing, UNROLLED_WIDTH), taps[n], total
            )
        store_vector(target, i, total)
