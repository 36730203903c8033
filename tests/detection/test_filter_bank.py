import numpy as np
import pytest
from scipy import ndimage

from linesim.detection.columns import ColumnMap
from linesim.detection.matched_filter import filter_bank
from linesim.detection.matched_filter.filter_bank import FilterBank
from linesim.detection.matched_filter.filter_kernel import MAX_BAND_CELLS
from linesim.detection.matched_filter.filter_thresholds import create_thresholds
from linesim.detection.matched_filter.filters import ALONG, BOX_CELLS, FILTER_COUNT, FINE, PIXEL
from linesim.detection.matched_filter.tiles import TILE_CELLS
from tests.helpers.builders import create_noisy_web

CELL_COUNT = MAX_BAND_CELLS + 40  # spans two column bands
COLUMNS = ColumnMap(np.arange(4 * CELL_COUNT))


def compute_reference_responses(pixels, level):
    """Return each filter's maximum magnitude per cell, computed in floating point."""

    def split_into_blocks(values, size):
        return values.reshape(len(values) // size, size, -1, size).transpose(0, 2, 1, 3)

    residual = pixels - float(level)
    pair_means = split_into_blocks(residual, 2).mean(axis=(2, 3))
    fine = ndimage.correlate1d(pair_means, [0.25, 0.5, 0.25], axis=0, mode="constant", origin=1)
    fine = ndimage.correlate1d(fine, [0.25, 0.5, 0.25], axis=1, mode="nearest")
    cells = split_into_blocks(fine, 2).mean(axis=(2, 3))
    responses = {
        PIXEL: np.abs(split_into_blocks(residual, 4)).max(axis=(2, 3)),
        FINE: np.abs(split_into_blocks(fine, 2)).max(axis=(2, 3)),
    }
    for index, size in BOX_CELLS.items():
        origin = (size[0] - 1) // 2, 0
        responses[index] = np.abs(
            ndimage.uniform_filter(cells, size, mode="constant", origin=origin)
        )
    return responses


def create_filter_bank(pixels, level, noise, threshold):
    levels = np.full(CELL_COUNT, level, np.float32)
    filters = FilterBank(levels, pixels.dtype)
    filters.set_thresholds(
        levels, np.outer(noise, np.ones(CELL_COUNT, np.float32)), threshold, (0, CELL_COUNT)
    )
    return filters


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_hits_match_numpy_reference(dtype, scale):
    pixels = create_noisy_web(128, 4 * CELL_COUNT, level=150.5, sigma=20).astype(dtype)
    pixels[40:80, 8100:8300], pixels[90:, :50] = 255, 0  # the extremes must not overflow
    pixels *= scale
    thresholds = scale * np.array([50, 9, 4, 2.5, 1.3, 3, 3])
    hits = (
        create_filter_bank(pixels, 150 * scale, thresholds, 1)
        .apply_filters(pixels, COLUMNS)
        .filters
    )
    hits = hits[:32, TILE_CELLS : TILE_CELLS + CELL_COUNT]
    # A response very near its threshold depends on integer rounding, and is not compared.
    for index, response in compute_reference_responses(pixels, 150 * scale).items():
        flagged = (hits >> index & 1).astype(bool)
        is_unambiguous = np.abs(response - thresholds[index]) > 0.1 * scale
        assert 0.005 < flagged.mean() < 0.5
        np.testing.assert_array_equal(
            flagged[is_unambiguous], (response > thresholds[index])[is_unambiguous]
        )


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
@pytest.mark.parametrize("index", range(FILTER_COUNT))
def test_screens_lose_no_hit(monkeypatch, dtype, scale, index):
    """The web is nearly noiseless, so that each bump decides its tile's screens alone."""
    rng = np.random.default_rng(index)
    level = 128 + np.cumsum(rng.normal(0, 0.3, CELL_COUNT)) + 8 * (np.arange(CELL_COUNT) // 96 % 2)
    web = level.repeat(4) + np.linspace(0, 6, 256)[:, None]
    for y, x in rng.integers(0, web.shape, (400, 2)):
        height, width = 2 ** rng.integers(0, 6, 2)
        web[y : y + height, x : x + width] += rng.uniform(-16, 16)
    pixels = (scale * web).round().astype(dtype)
    noise = np.full((FILTER_COUNT, CELL_COUNT), 1e6, np.float32)
    noise[index] = scale * rng.uniform(5, 9, CELL_COUNT // 12).repeat(12)

    def compute_hits():
        filters = FilterBank(np.float32(scale * level), dtype)
        filters.set_thresholds(np.float32(scale * level), noise, 1, (70, CELL_COUNT - 3))
        return filters.apply_filters(pixels, COLUMNS).filters

    def create_failing_screens(*arguments):
        thresholds = create_thresholds(*arguments)
        thresholds.screens[:], thresholds.pixel_screens[:] = -1, -(2**20)
        return thresholds

    hits = compute_hits()
    monkeypatch.setattr(filter_bank, "create_thresholds", create_failing_screens)
    assert np.count_nonzero(hits) > 100
    np.testing.assert_array_equal(hits, compute_hits())


def test_statistics_measure_noise_and_offset():
    pixels = create_noisy_web(256, 4 * CELL_COUNT, level=152.5, sigma=8)
    filters = create_filter_bank(pixels, 152, np.full(FILTER_COUNT, 99), np.inf)
    filters.apply_filters(pixels, COLUMNS, sample_interval=1)
    noise = filters.take_statistics().noise.mean(axis=1)
    assert noise[[PIXEL, FINE]] == pytest.approx([8, 8 * 3 / 16], rel=0.03)
    assert noise[ALONG] < noise[FINE] / 2
    pixels[:, :400] += 3
    filters.apply_filters(pixels, COLUMNS, sample_interval=8)
    assert filters.take_statistics().offset[:100].mean() == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("width", [4, 7, 116, 128, 130, 1001, 8200])
def test_hits_through_a_column_map_equal_hits_on_remapped_pixels(width):
    rng, level = np.random.default_rng(width), np.full(width // 4, 150, np.float32)
    pixels = create_noisy_web(64, width + 40, sigma=20)
    frame_columns = np.arange(width) + 40 * (np.arange(width) > width // 2)
    dead = rng.integers(1, width, 9)
    frame_columns[dead] = frame_columns[dead - 1]

    def compute_hits(lines, columns):
        filters = FilterBank(level, pixels.dtype)
        filters.set_thresholds(
            level, np.ones((FILTER_COUNT, len(level)), np.float32), 2, (0, len(level))
        )
        return filters.apply_filters(lines, columns).filters

    expected = compute_hits(pixels[:, frame_columns], ColumnMap.from_layout(width))
    assert expected.any()
    assert np.array_equal(compute_hits(pixels, ColumnMap(frame_columns)), expected)


def test_noise_ratio_is_the_median_across_the_web_since_the_last_call():
    pixels = create_noisy_web(256, 4 * CELL_COUNT, level=150.5, sigma=8)
    filters = create_filter_bank(pixels, 150, np.full(FILTER_COUNT, 8 * 3 / 16), np.inf)
    noisier = create_noisy_web(256, 4 * CELL_COUNT, level=150.5, sigma=10)
    pixels[:, :3000] = noisier[:, :3000]
    for lines, expected in ((pixels, 1), (noisier, 1.25)):
        filters.apply_filters(lines, COLUMNS)
        assert filters.take_noise_ratio() == pytest.approx(expected, abs=0.06)
