import numpy as np
import pytest

from linesim.simulator import banks, sensor
from linesim.simulator.web import SimulatedWeb
from tests.helpers.builders import load_paper_settings

FLAT_FIELD_OVERRIDES = {
    "web__formation": 0,
    "camera__vignetting": 0,
    "camera__bit_depth": 12,
    "camera__dead_share": 0,
    "defects__per_m2": 0,
    "defects__streaks_per_km": 0,
    "defects__repeats_per_km": 0,
}


def render_flat_field(line_count=1024, **overrides):
    return (
        SimulatedWeb(load_paper_settings(**FLAT_FIELD_OVERRIDES | overrides))
        .read_frame(0, line_count)
        .pixels[:, 100:-100]
        .astype(float)
    )


def test_render_kernel_matches_numpy():
    def hash_counter(key, counter):
        mixed = (key + counter * 0x9E3779B97F4A7C15) % 2**64
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        return (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64 >> 32

    rng, key, line, x = np.random.default_rng(0), 12345, 1000, np.arange(300)
    texture, noise = (
        rng.integers(-35, 35, size + 300, np.int8)
        for size in (banks.TEXEL_COUNT, sensor._NOISE_SIZE)
    )
    camera = sensor._CameraResponse.create(
        40, rng.integers(15_000, 32_000, 300, np.int16), rng.integers(0, 99, 300, np.int16)
    )
    weights, out = np.int16([[18_000, 5000, 7000, 900]]), np.empty((1, 300), np.uint8)
    sensor._render_camera(
        out, 0, line, weights, camera, np.uint64(key), texture, noise, 8, (0, 300), None
    )

    starts = [
        (32 * hash_counter(key, line // 128 + band_offset) + line * banks.LINE_STRIDE + 40)
        % banks.TEXEL_COUNT
        for band_offset in (0, 1)
    ]
    light = 18_000 + (5000.0 * texture[starts[0] + x] + 7000.0 * texture[starts[1] + x]) / 2**8
    temporal_noise = (
        256 * 900.0 * noise[hash_counter(key ^ 2**64 - 1, line << 18) % sensor._NOISE_SIZE + x]
    )
    gray = ((light * camera.gain + temporal_noise) / 2**16 + camera.offset) / 32
    np.testing.assert_allclose(out[0], np.minimum(gray - 0.5, 255), atol=0.6)


@pytest.mark.parametrize(
    ("full_well_e", "read_e", "offset_e", "gain_pattern"),
    [(20_000, 25, 15, 0.005), (6000, 10, 30, 0.02)],
)
def test_photon_transfer_curve_recovers_the_sensor_parameters(
    full_well_e, read_e, offset_e, gain_pattern
):
    camera = {
        "camera__full_well_e": full_well_e,
        "camera__read_noise_e": read_e,
        "camera__offset_pattern_e": offset_e,
        "camera__gain_pattern": gain_pattern,
        "camera__black_level": 0.04,
    }
    fields = [render_flat_field(web__level=level, **camera) for level in (0, 0.1, 0.3, 0.5, 0.7)]
    means, variances = np.array([(field.mean(), field.var(axis=0).mean()) for field in fields]).T
    gray_per_e = np.polyfit(means, variances, 1)[0]
    assert gray_per_e == pytest.approx(4096 / full_well_e, rel=0.05)
    assert np.sqrt(variances[0] - 1 / 12) / gray_per_e == pytest.approx(read_e, rel=0.05)

    dark, bright = fields[0].mean(axis=0), fields[-1].mean(axis=0)
    assert dark.std() / gray_per_e == pytest.approx(offset_e, rel=0.05)
    column_differences = np.diff(np.log(bright - dark))  # removes the lamp's smooth profile
    assert column_differences.std() / np.sqrt(2) == pytest.approx(gain_pattern, rel=0.1)


def test_short_line_period_limits_the_exposure():
    means = [
        render_flat_field(64, line__speed_m_s=speed, camera__black_level=0).mean()
        for speed in (1, 40, 95)
    ]
    assert means == pytest.approx([means[0], means[0], means[0] / 2], rel=0.01)


def test_vignetting_darkens_the_borders_and_dead_pixels_are_black():
    profile = (
        render_flat_field(camera__vignetting=0.3, camera__dead_share=0.002).mean(axis=0) / 4096
    )
    assert 8 <= np.count_nonzero(profile < 0.02) <= 28
    assert np.median(profile[:50]) / np.median(profile[3970:4020]) == pytest.approx(0.72, abs=0.05)


def test_overlapping_cameras_share_texture_but_not_noise():
    pixels = render_flat_field(camera__count=2, camera__width_px=512, web__formation=0.025)
    left, right = (side - side.mean(axis=0) for side in (pixels[:, 348:412], pixels[:, 412:476]))
    assert 0.8 < np.corrcoef(left.ravel(), right.ravel())[0, 1] < 0.95


def test_motion_blur_acts_only_along_the_web():
    def measure_sharpness(speed):
        overrides = {"line__speed_m_s": speed, "defects__per_m2": 100, "camera__blur_px": 0.3}
        pixels = render_flat_field(
            defects__kinds=["hole"], web__level=0.3, camera__full_well_e=1e7, **overrides
        )
        return [(np.diff(pixels, axis=axis) ** 2).mean() for axis in (0, 1)]

    along, across = np.divide(measure_sharpness(45), measure_sharpness(1))
    assert along < min(across, 1) - 0.02
