"""Clean web as the cameras see it, after the linear model of EMVA 1288.

    gray = full scale × (light × column gain + column offset + shot and read noise + black level)

A random number per pixel is far too slow, so scan lines are read from a texture bank and a noise
bank at hashed offsets. Each scan line blends two reads of the texture, which cross-fade over a band
of scan lines, so the web has neither seams nor a period. Shot noise depends on the brightness of
the scan line, not of the pixel.

Clean web is rendered in fixed point, and defects scale the clipped result. In an optical zone,
everything but clean web is instead rendered in floating point from its optical image, which is
slower but clips only at the end and keeps the noise sharp.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linesim.config.settings import Settings
from linesim.domain.records import Box, Floats, Ints, Pixels
from linesim.kernels.jit import copy_aligned, inline, kernel
from linesim.kernels.simd import (
    SimdVector,
    cast_vector,
    concatenate_vectors,
    interleave_halves,
    load_vector,
    prefetch_elements,
    reinterpret_vector,
    store_vector,
)
from linesim.kernels.threads import resolve_thread_count, run_in_parts
from linesim.simulator.banks import (
    BANK_SIGMA,
    LINE_STRIDE,
    TEXEL_COUNT,
    TILE_PX,
    Int8Array,
    blur_texture,
    build_bank,
    generate_texture,
)
from linesim.simulator.conditions import OpticalZone
from linesim.simulator.materials import MATERIALS

type Int16Array = NDArray[np.int16]

MAX_BLURRED_TEXTURES = 32

# The kernel's fixed-point scales. Full-scale light times unit gain, over 65536, is full scale.
_FULL_SCALE_LIGHT = 24_000
_SIGNAL_BITS = 13
_UNIT_GAIN = 2 ** (_SIGNAL_BITS + 16) / _FULL_SCALE_LIGHT
_MAX_BRIGHTNESS = 1.3  # the sum of light and texture must fit in 16 bits
_MAX_SIGNAL = 2 << _SIGNAL_BITS  # twice full scale, which leaves room for noise in 16 bits

_SIMD_WIDTH = 64  # a cache line, for which no processor runs out of registers
_MIN_THREAD_PX = 2**21  # less work gains too little for the cost of waking a thread
_BAND_LINES = 128
_NOISE_SIZE = 1 << 16
_CROSS_FADE = np.cos((np.arange(_BAND_LINES) + 0.5) / _BAND_LINES * np.pi / 2 - [[0], [np.pi / 2]])


class _CameraResponse(NamedTuple):
    left_px: int  # the x of its first column in the view
    gain: Int16Array
    offset: Int16Array
    vectors: Int16Array  # the gains and the offsets of each vector, in the order of its lanes

    @classmethod
    def create(cls, left_px: int, gain: Floats, offset: Floats) -> Self:
        rows, width = np.array([gain, offset], np.int16), len(gain)
        starts = np.minimum(np.arange(0, width, _SIMD_WIDTH), width - _SIMD_WIDTH)
        columns = starts[:, None] + np.r_[0:_SIMD_WIDTH:2, 1:_SIMD_WIDTH:2]
        return cls(left_px, rows[0], rows[1], rows.take(columns.ravel(), axis=1))


class Sensor:
    """Renders any scan lines of an unbounded clean web that covers the whole view."""

    def __init__(self, settings: Settings) -> None:
        self._settings = camera = settings.camera
        self._thread_count = resolve_thread_count(camera.threads)
        rng = np.random.default_rng([settings.line.seed, 0])
        self._hash_key = np.uint64(rng.integers(2**63))
        self._texture = build_bank(
            generate_texture(rng, MATERIALS[settings.web.material].texture_components, camera)
        )
        noise = rng.standard_normal(_NOISE_SIZE)
        self._noise = build_bank((noise - noise.mean()) / noise.std())
        self.camera_offsets_px = [
            index * (camera.width_px - camera.overlap_px) for index in range(camera.count)
        ]
        lamp_profile = _sample_lamp_profile(rng, settings)
        self._cameras = [
            self._sample_camera_response(rng, left, lamp_profile) for left in self.camera_offsets_px
        ]
        lefts, gains, offsets, vectors = map(np.array, zip(*self._cameras, strict=True))
        self._stacked_cameras = lefts, gains, offsets, copy_aligned(vectors, np.int16)
        self.get_blurred_texture = functools.lru_cache(MAX_BLURRED_TEXTURES)(
            functools.partial(blur_texture, self._texture)
        )

    def render_lines(
        self, first_line: int, brightness: Floats, formation: Floats, out: Pixels
    ) -> None:
        """Fill `out` with one scan line per element of `brightness`, all cameras side by side."""
        weights = _compute_line_weights(
            first_line, brightness, formation, self.compute_temporal_noise(brightness)
        )
        banks = self._hash_key, self._texture, self._noise

        def render_rows(start: int, stop: int) -> None:
            lines = out[start:stop], first_line + start, weights[start:stop]
            _render_cameras(*lines, self._stacked_cameras, *banks, self._settings.bit_depth)

        run_in_parts(render_rows, len(out), min(self._thread_count, out.size // _MIN_THREAD_PX))

    def render_zone(
        self, zone: OpticalZone, images: Iterable[tuple[Box, Floats]], out: Pixels
    ) -> None:
        """Render `zone` into `out`, which holds its scan lines of all cameras.

        `images` are its parts that are not clean web, each with its relative light before haze.
        """
        settings, region = self._settings, zone.region
        texture, texture_sigma = self.get_blurred_texture(zone.sigma_px)
        formation = zone.formation * texture_sigma
        noise = self.compute_temporal_noise(zone.brightness)
        self._render_clean_zone(
            region, zone.brightness, formation * (1 - zone.haze_share), noise, texture, out
        )
        full_scale = 2**settings.bit_depth
        light = zone.brightness * full_scale / _UNIT_GAIN
        direct_light = light * (1 - zone.haze_share)
        contrast = direct_light * formation * 256 / BANK_SIGMA
        fade_out, fade_in = _CROSS_FADE[:, np.arange(region.y, region.bottom) % _BAND_LINES]
        sigma = noise * full_scale * 256 / BANK_SIGMA
        weights = np.array(
            [
                direct_light,
                contrast * fade_out,
                contrast * fade_in,
                light * zone.haze_share,
                sigma * (1 - zone.haze_share),
                sigma * zone.haze_share,
            ],
            np.float32,
        )
        for box, image in images:
            for index, camera in enumerate(self._cameras):
                if -box.width < box.x - camera.left_px < settings.width_px:
                    _render_optical_image(
                        out,
                        index * settings.width_px,
                        region.y,
                        image,
                        box.x - camera.left_px,
                        weights,
                        camera,
                        self._hash_key,
                        texture,
                        self._noise,
                        settings.bit_depth,
                    )

    def compute_temporal_noise(self, brightness: Floats) -> Floats:
        """Return the standard deviation of shot and read noise, as a fraction of full scale."""
        full_well_e, read_e = self._settings.full_well_e, self._settings.read_noise_e
        return np.sqrt(np.minimum(brightness, 1) * full_well_e + read_e**2) / full_well_e

    def _render_clean_zone(
        self,
        region: Box,
        brightness: Floats,
        formation: Floats,
        noise: Floats,
        texture: Int8Array,
        out: Pixels,
    ) -> None:
        """Like `render_lines`, but only in the columns of `region`, and at any brightness."""
        width = self._settings.width_px
        multipliers = (brightness * (1 + 5 * formation) / _MAX_BRIGHTNESS).astype(np.int16) + 1
        weights = _compute_line_weights(region.y, brightness / multipliers, formation, noise)
        for index, camera in enumerate(self._cameras):
            start, stop = (
                max(region.x - camera.left_px, 0),
                min(region.right - camera.left_px, width),
            )
            if start >= stop:
                continue
            # The kernel writes whole vectors, which would overwrite the neighbors of a section.
            target = out if stop - start == width else np.empty_like(out)
            _render_camera(
                target,
                index * width,
                region.y,
                weights,
                camera,
                self._hash_key,
                texture,
                self._noise,
                self._settings.bit_depth,
                (start, stop),
                multipliers,
            )
            if target is not out:
                columns = slice(index * width + start, index * width + stop)
                out[:, columns] = target[:, columns]

    def _sample_camera_response(
        self, rng: np.random.Generator, left_px: int, lamp_profile: Floats
    ) -> _CameraResponse:
        camera = self._settings
        width = camera.width_px
        vignetting = 1 - camera.vignetting * np.linspace(-1, 1, width) ** 2
        gain = (
            lamp_profile[left_px : left_px + width]
            * vignetting
            * rng.normal(1, camera.gain_pattern, width)
        )
        gain[rng.random(width) < camera.dead_share] = 0
        black = rng.normal(camera.black_level, camera.offset_pattern_e / camera.full_well_e, width)
        # Compensates for the kernel, in which every operation rounds down.
        rounding = 0.5 / 2**camera.bit_depth + 1 / 2**_SIGNAL_BITS
        offset = np.round((black + rounding) * 2**_SIGNAL_BITS)
        return _CameraResponse.create(left_px, np.round(gain * _UNIT_GAIN), offset)


def _sample_lamp_profile(rng: np.random.Generator, settings: Settings) -> Floats:
    """Return the lamp's relative intensity in each column of the view."""
    across_m = np.arange(settings.camera.view_px) * settings.camera.pixel_mm / 1000
    waves = [np.sin(2 * np.pi * (across_m / period_m + rng.random())) for period_m in (1.3, 3.1)]
    return np.asarray(1 + 0.02 * sum(waves))


@kernel
def _compute_line_weights(
    first_line: int, brightness: Floats, formation: Floats, noise: Floats
) -> Int16Array:
    """Return each scan line's fixed-point weights: light, two texture reads, and noise."""
    weights = np.empty((len(brightness), 4), np.int16)
    for row in range(len(weights)):
        fade_out, fade_in = _CROSS_FADE[:, (first_line + row) % _BAND_LINES]
        light = min(brightness[row], _MAX_BRIGHTNESS / (1 + 5 * formation[row])) * _FULL_SCALE_LIGHT
        contrast = light * formation[row] * 2**16 / BANK_SIGMA
        sigma = noise[row] * 2 ** (_SIGNAL_BITS + 16) / BANK_SIGMA
        for column, weight in enumerate((light, contrast * fade_out, contrast * fade_in, sigma)):
            weights[row, column] = min(weight + 0.5, 32_767)
    return weights


@inline
def hash_counter(key: np.uint64, counter: int) -> int:
    """Return a 32-bit hash of `counter`, computed with the SplitMix64 finalizer."""
    mixed = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(mixed >> np.uint64(32)))


@inline
def _locate_bank_reads(
    key: np.uint64, line: int, view_x: int, frame_x: int
) -> tuple[int, int, int]:
    """Return the start of a tile's two reads of the texture bank, and of its read of the noise."""
    band, texel = line // _BAND_LINES, line % TEXEL_COUNT * LINE_STRIDE + view_x
    return (
        (32 * hash_counter(key, band) + texel) % TEXEL_COUNT,
        (32 * hash_counter(key, band + 1) + texel) % TEXEL_COUNT,
        hash_counter(~key, (line << 18) + frame_x) % _NOISE_SIZE,
    )


@inline
def _multiply_high(values: SimdVector, factors: SimdVector) -> SimdVector:
    """Return `values` × `factors` / 65536, which compiles to one instruction."""
    return cast_vector(
        cast_vector(values, np.int32) * cast_vector(factors, np.int32) >> 16, np.int16
    )


@inline
def _load_bank_vector(bank: Int8Array, start: int) -> SimdVector:
    """Return 256 times the even values and then the odd ones, which takes no shuffle."""
    pairs = reinterpret_vector(load_vector(bank, start, _SIMD_WIDTH), np.int16)
    return concatenate_vectors(pairs * 256, pairs & -256)


@kernel
def _render_cameras(
    out: Pixels,
    first_line: int,
    weights: Int16Array,
    cameras: tuple[Ints, Int16Array, Int16Array, Int16Array],
    key: np.uint64,
    texture: Int8Array,
    noise: Int8Array,
    bit_depth: int,
) -> None:
    """Render whole scan lines. `cameras` has each field of `_CameraResponse` by camera."""
    lefts, gains, offsets, vectors = cameras
    columns = 0, gains.shape[1]
    for index in range(len(lefts)):
        camera = _CameraResponse(lefts[index], gains[index], offsets[index], vectors[index])
        left = index * len(camera.gain)
        _render_camera(
            out, left, first_line, weights, camera, key, texture, noise, bit_depth, columns, None
        )


@kernel
def _render_camera(
    out: Pixels,
    first_column: int,
    first_line: int,
    weights: Int16Array,
    camera: _CameraResponse,
    key: np.uint64,
    texture: Int8Array,
    noise: Int8Array,
    bit_depth: int,
    columns: tuple[int, int],
    multipliers: Int16Array | None,
) -> None:
    """Render one camera's scan lines into `out`, starting at `first_column`.

    Only the vectors that overlap the camera's `columns` (start, stop) are written. `multipliers`
    scale each scan line's light beyond the range of `weights`; with None, that is compiled out.
    """
    width, zeros = len(camera.gain), load_vector(camera.gain, 0, _SIMD_WIDTH) & 0
    if np.iinfo(out.dtype).max == 255:
        bit_depth = 8  # with a constant, one instruction clips and narrows the pixels
    shift, max_gray = (_SIGNAL_BITS - bit_depth) & 15, 2**bit_depth - 1
    for tile in range(0, width, TILE_PX):
        left = min(tile, width - _SIMD_WIDTH)
        last_x = min(TILE_PX, width - left) - _SIMD_WIDTH
        first_step = max(columns[0] - left, 0) // _SIMD_WIDTH * _SIMD_WIDTH
        end_step = min(last_x + _SIMD_WIDTH, columns[1] - left)
        for row in range(len(out)):
            line, light = first_line + row, weights[row, 0]
            fade_out, fade_in, sigma = (
                zeros + weights[row, 1],
                zeros + weights[row, 2],
                zeros + weights[row, 3],
            )
            fade_out_start, fade_in_start, noise_start = _locate_bank_reads(
                key, line, camera.left_px + left, first_column + left
            )
            if multipliers is not None:
                multiplier, max_signal = multipliers[row], _MAX_SIGNAL // multipliers[row]
            for step in range(first_step, end_step, _SIMD_WIDTH):
                x = min(step, last_x)  # the last vector may overlap the previous one
                prefetch_elements(out, (row + 1, first_column + left + x), _SIMD_WIDTH)
                formation = _multiply_high(
                    _load_bank_vector(texture, fade_out_start + x), fade_out
                ) + _multiply_high(_load_bank_vector(texture, fade_in_start + x), fade_in)
                gain = load_vector(camera.vectors, (0, tile + step), _SIMD_WIDTH)
                signal = _multiply_high(formation + light, gain)
                if multipliers is not None:
                    signal = min(signal, max_signal) * multiplier
                signal += _multiply_high(_load_bank_vector(noise, noise_start + x), sigma)
                signal += load_vector(camera.vectors, (1, tile + step), _SIMD_WIDTH)
                gray = cast_vector(min(max(signal >> shift, 0), max_gray), out.dtype.type)
                store_vector(out, (row, first_column + left + x), interleave_halves(gray))


@kernel
def _render_optical_image(
    out: Pixels,
    first_column: int,
    first_line: int,
    image: Floats,
    image_left: int,
    weights: Floats,
    camera: _CameraResponse,
    key: np.uint64,
    texture: Int8Array,
    noise: Int8Array,
    bit_depth: int,
) -> None:
    """Render the part of `image` that one camera sees. It starts at its column `image_left`.

    The tiles are those of `_render_camera`, so that each pixel has the same texture and noise.
    Pixels of clean web keep their value, because the extent of `image` depends on the frame.
    """
    f32, width = np.float32, len(camera.gain)
    offset_scale, max_gray = f32(2.0 ** (bit_depth - _SIGNAL_BITS)), f32(2**bit_depth - 1)
    for tile in range(0, width, TILE_PX):
        left = min(tile, width - _SIMD_WIDTH)
        start, stop = (
            max(left, image_left),
            min(left + TILE_PX, width, image_left + image.shape[1]),
        )
        if start >= stop:
            continue
        gains, offsets = camera.gain[start:], camera.offset[start:]
        for row in range(len(out)):
            light, fade_out, fade_in, haze_light, sigma, haze_sigma = weights[:, row]
            fade_out_start, fade_in_start, noise_start = _locate_bank_reads(
                key, first_line + row, camera.left_px + left, first_column + left
            )
            fading_out = texture[fade_out_start + start - left :]
            fading_in = texture[fade_in_start + start - left :]
            noises = noise[noise_start + start - left :]
            source, target = image[row, start - image_left :], out[row, first_column + start :]
            for x in range(stop - start):
                relative_light = max(source[x], f32(0))
                web = light + f32(fading_out[x]) * fade_out + f32(fading_in[x]) * fade_in
                gray = (
                    (web * relative_light + haze_light) * f32(gains[x])
                    + (sigma * relative_light + haze_sigma) * f32(noises[x])
                    # Without the offset's compensation for fixed-point arithmetic.
                    + (f32(offsets[x]) - f32(1)) * offset_scale
                )
                clipped, clean = np.int32(min(max(gray, f32(0)), max_gray)), np.int32(target[x])
                target[x] = clean if source[x] == f32(1) else clipped
