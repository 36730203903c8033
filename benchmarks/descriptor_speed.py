"""The thesis's Fourier and co-occurrence descriptors, against PyWavelets and scikit-image.

Both sides start from the same crops and masks (seeded blobs in crops with sides of 15 to 80 px) and
trace the boundary once in the same way. The libraries use their cheapest call: one `pywt.cwt` of
the boundary for all scales, without tiling. Each round generates new blobs, so no cache can help.
With names on the command line, only those descriptors are timed.
"""

import time

import cv2
import numpy as np
import pywt
from measure import SEED
from skimage.feature import graycomatrix, graycoprops
from tables import is_selected, print_table

from linesim.descriptors.describer import Describer
from linesim.descriptors.registry import DESCRIPTORS
from linesim.domain.records import CROP_MARGIN_PX, Sample
from linesim.images.masks import trace_boundary

CORE_SPEC = "contour-fourier+multiscale-fourier+binary-cooccurrence"
EXTENDED_SPEC = f"{CORE_SPEC}+radius-fourier+area-fourier+wavelet-fourier+correlogram+haralick"
COLUMNS = ("Work", "linesim", "PyWavelets and scikit-image", "Ratio")
SAMPLE_COUNT = 300
ROUND_COUNT = 5
PROPERTIES = ("contrast", "entropy", "ASM", "correlation", "homogeneity")


def generate_blob(rng):
    sides = rng.integers(15, 81, 2)
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    waves = sum(np.cos(n * angles + rng.uniform(0, 7)) * rng.uniform(0, 0.5 / n) for n in (2, 3, 7))
    outline = (1 + waves)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    outline = (outline - outline.min(axis=0)) / np.ptp(outline, axis=0)
    outline = outline * (sides - 2 * CROP_MARGIN_PX - 1) + CROP_MARGIN_PX
    mask = cv2.fillPoly(np.zeros(sides[::-1], np.uint8), [outline.round().astype(np.int32)], 1)
    crop = rng.normal(150 - 80.0 * mask, 4 + 10.0 * mask).clip(0, 255).astype(np.uint8)
    return Sample(crop=crop, mask=mask > 0, bit_depth=8, pixel_mm=0.5)


def select_coefficients(signal, length):
    magnitudes = np.abs(np.fft.fft(signal))
    selected = magnitudes.take(
        np.r_[1 - length // 2 : 0, 2 : length // 2 + 1], axis=-1, mode="wrap"
    )
    return (selected / magnitudes[..., 1:2]).ravel()


def normalize_by_dc(signal):
    magnitudes = np.abs(np.fft.fft(signal))
    return magnitudes.take(range(1, 17), mode="wrap") / magnitudes[0]


def compute_cooccurrence(crop, levels, distances):
    matrices = graycomatrix(crop // (256 // levels), distances, [0, np.pi / 2], levels, True)
    return matrices.sum(axis=3, keepdims=True)


def describe_with_libraries(sample, extended):
    z = trace_boundary(sample.mask) @ np.array([1, 1j])
    z -= z.mean()
    coarse = compute_cooccurrence(sample.crop, 16, [1, 3, 5, 7] if extended else [1])
    parts = [
        select_coefficients(z, 16),
        select_coefficients(pywt.cwt(z, [10, 15, 20], "cgau2")[0], 16),
        coarse[:, :, 0] > 0,
    ]
    if extended:
        fine = compute_cooccurrence(sample.crop, 32, [1])
        parts += [normalize_by_dc(np.abs(z)), normalize_by_dc((z.conj() * np.roll(z, -1)).imag / 2)]
        parts += [select_coefficients(pywt.cwt(z, [16], "cgau1")[0], 8)]
        parts += [coarse / np.maximum(coarse.sum(axis=1, keepdims=True), 1)]
        parts += [graycoprops(fine, name) for name in PROPERTIES]
    return np.concatenate(parts, axis=None, dtype=np.float32)


def measure_us(*functions):
    """Return each function's median CPU time per sample. They alternate, to see the same load."""
    rng, times = np.random.default_rng(int(SEED)), []
    for round_index in range(ROUND_COUNT + 1):
        samples, row = [generate_blob(rng) for _ in range(SAMPLE_COUNT if round_index else 2)], []
        for function in functions:
            start = time.process_time()
            function(samples)
            row.append((time.process_time() - start) / len(samples) * 1e6)
        times.append(row)
    return np.median(times[1:], axis=0)  # the first round compiles


def generate_rows(*names):
    if names:
        for name in DESCRIPTORS:
            if is_selected(name, names):
                yield f"`{name}`", f"{measure_us(Describer(name).describe)[0]:.0f} µs", "", ""
        return
    for spec in (CORE_SPEC, EXTENDED_SPEC):

        def describe_batch(samples, extended=spec == EXTENDED_SPEC):
            return np.array([describe_with_libraries(sample, extended) for sample in samples])

        linesim_us, peer_us = measure_us(Describer(spec).describe, describe_batch)
        title = f"{spec.count('+') + 1} Fourier and co-occurrence descriptors of one crop"
        yield title, f"{linesim_us:.0f} µs", f"{peer_us:.0f} µs", f"{peer_us / linesim_us:.1f}×"


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
