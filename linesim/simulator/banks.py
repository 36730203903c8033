"""Builds the cyclic banks of texture and noise that the sensor reads scan lines from."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from linesim.config.camera import CameraSettings
from linesim.domain.records import Floats
from linesim.kernels.jit import copy_aligned
from linesim.simulator.materials import TextureComponent

type Int8Array = NDArray[np.int8]

# The texture is an unbounded 2-D field stored as one cyclic array: texel (y, x) is at index
# y × stride + x. The stride divides the cycle in the golden ratio, which keeps repeats far apart.
TEXEL_COUNT = 1 << 21
LINE_STRIDE = 32 * 25_033
_MAX_TEXTURE_RADIUS_PX = 48
BANK_SIGMA = 24 * 256  # banks store only the high byte, because reading them dominates the cost
TILE_PX = 4096  # a tile's gains and offsets fit in the L1 cache


def _compute_squared_frequencies() -> tuple[Floats, Floats]:
    """Return the squared MD and CD angular frequency of each bin of the texture's real FFT."""
    index = np.arange(TEXEL_COUNT // 2 + 1)
    md_frequency = 2 * np.pi * ((index * LINE_STRIDE / TEXEL_COUNT + 0.5) % 1 - 0.5)
    cd_frequency = 2 * np.pi * index / TEXEL_COUNT
    return (md_frequency**2).astype(np.float32), (cd_frequency**2).astype(np.float32)


def blur_texture(bank: Int8Array, sigma_px: float) -> tuple[Int8Array, float]:
    """Return `bank` blurred and normalized, and its relative standard deviation before that."""
    if not sigma_px:
        return bank, 1.0
    md_frequency_squared, cd_frequency_squared = _compute_squared_frequencies()
    exponent = -0.5 * sigma_px**2 * (md_frequency_squared + cd_frequency_squared)
    spectrum = fft.rfft(bank[:TEXEL_COUNT] * np.float32(256 / BANK_SIGMA))
    field: Floats = fft.irfft(spectrum * np.exp(np.maximum(exponent, -30)))
    field_sigma = float(field.std())
    return build_bank(field / field_sigma), field_sigma


def generate_texture(
    rng: np.random.Generator, components: Sequence[TextureComponent], camera: CameraSettings
) -> Floats:
    """Return the cyclic texture of clean web, with lens blur and unit variance."""
    md_frequency_squared, cd_frequency_squared = _compute_squared_frequencies()
    power = np.zeros_like(cd_frequency_squared)
    for component in components:
        md_variance, cd_variance = (
            min(radius_mm / camera.pixel_mm, _MAX_TEXTURE_RADIUS_PX) ** 2 + camera.blur_px**2
            for radius_mm in (component.along_mm, component.across_mm)
        )
        spectrum = np.exp(
            np.maximum(
                -md_variance * md_frequency_squared - cd_variance * cd_frequency_squared, -60
            )
        )
        power += component.variance_fraction * spectrum / spectrum.sum()
    white_noise = rng.standard_normal(2 * len(power), np.float32).view(np.complex64)
    field: Floats = fft.irfft(white_noise * np.sqrt(power))
    return (field - float(field.mean())) / float(field.std())


def build_bank(values: Floats) -> Int8Array:
    """Quantize `values` and append their first tile, so that a tile can start at any offset."""
    quantized = np.clip(np.round(values * (BANK_SIGMA / 256)), -127, 127)
    return copy_aligned(np.concatenate([quantized, quantized[:TILE_PX]]), np.int8)
