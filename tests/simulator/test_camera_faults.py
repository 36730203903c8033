"""Lamp sections, camera faults, shifts and slits: their pixels, ground truth and validation."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from linesim.acquisition.sources import open_source
from linesim.config.loading import load_settings, override_settings
from linesim.domain.records import Box
from linesim.errors import InputError
from linesim.simulator import optics
from linesim.simulator.defect_instances import STREAK
from linesim.simulator.defect_layout import DefectLayout
from linesim.simulator.truth import GroundTruth
from linesim.simulator.web import SimulatedWeb

LINE_RATE_HZ = 80_000  # at 40 m/s and 0.5 mm per pixel
SECTION, SECTION_COLUMNS = {"from_mm": 200, "to_mm": 300}, slice(400, 600)
DENSE = {"defects.per_m2": 60, "defects.streaks_per_km": 1000, "defects.streak_length_m": 8}
THREE_CAMERAS = {"camera.count": 3, "camera.width_px": 384}  # the same view of 1024 px
NOISELESS = {"camera.full_well_e": 1e9, "camera.gain_pattern": 0, "camera.bit_depth": 12}


def create_event(event, line=500, line_span=None, ramp_lines=None, **fields):
    """Return a timeline event whose times are given in scan lines."""
    lines = {"at_s": line, "for_s": line_span, "over_s": ramp_lines}
    times = {name: count / LINE_RATE_HZ for name, count in lines.items() if count is not None}
    return {"event": event} | times | fields


def build_settings(*timeline, **overrides):
    """Return settings for clean web in columns 112 to 912 of a view of 1024 px."""
    defaults = {
        "line.width_m": 0.4,
        "camera.width_px": 1024,
        "camera.dead_share": 0,
        "web.wander_mm": 0,
        "defects.per_m2": 0,
        "defects.max_size_mm": 40,
        "defects.streaks_per_km": 0,
        "defects.repeats_per_km": 0,
    }
    return load_settings(options=defaults | overrides | {"timeline": timeline})


def render_pixels(*timeline, line_count=1500, **overrides):
    web = SimulatedWeb(build_settings(*timeline, **overrides))
    return web.read_frame(0, line_count).pixels.astype(int)


def list_defects(*timeline, line_count=4000, **overrides):
    return GroundTruth(build_settings(*timeline, **overrides)).list_defects(0, line_count)


def find_boundaries(scan_line):
    """Return the columns at which paper and its saturated background alternate."""
    return (np.flatnonzero(np.diff(scan_line == 255)) + 1).tolist()


EVENTS = [
    create_event("lamp", 100, ramp_lines=300, brightness=0.3, **SECTION),
    create_event("haze", 200, 900, 300, share=0.6, from_mm=150.5),
    create_event("defocus", 300, 700, sigma_px=6, to_mm=400),
    create_event("slit", 400, 700, from_mm=170, to_mm=190),
    create_event("shift", 450, ramp_lines=400, offset_mm=-40, width_m=0.33),
    create_event("freeze", 700, 100, line_count=37, **SECTION),
    create_event("blackout", 750, 200, share=0.3, line_count=5, from_mm=250),
    create_event("slit", 900, 500, from_mm=150, to_mm=220),
    create_event("shift", 950, offset_mm=55),
    create_event("lamp", 1200, ramp_lines=200, brightness=4),
]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        THREE_CAMERAS | {"camera.bit_depth": 12, "web.material": "steel", "web.level": 0.4},
        {"camera.width_px": 4100, "camera.bit_depth": 10, "line.width_m": 1.8},
    ],
    ids=["paper", "three cameras", "two tiles"],
)
@pytest.mark.parametrize("frame_lines", [1, 77])
def test_frame_boundaries_and_order_do_not_change_the_pixels(overrides, frame_lines):
    other_events = create_event("dust", 50, cd_mm=180), create_event("break", 620, 30)
    settings = build_settings(*EVENTS, *other_events, **DENSE | {"web.wander_mm": 8} | overrides)
    web = SimulatedWeb(settings)
    frames = [web.read_frame(top, frame_lines).pixels for top in range(0, 1540, frame_lines)[::-1]]
    np.testing.assert_array_equal(
        np.vstack(frames[::-1]), SimulatedWeb(settings).read_frame(0, 1540).pixels
    )


@pytest.mark.parametrize(
    "command",
    [*(event | {"at_s": 0.02} for event in EVENTS), create_event("speed", 1600, speed_m_s=5)],
    ids=lambda event: event["event"],
)
def test_command_does_not_change_earlier_scan_lines(command):
    ramps = (
        create_event("shift", 100, ramp_lines=3000, offset_mm=30),
        create_event("haze", 1200, ramp_lines=3000, share=0.5, **SECTION),
    )
    source = open_source(build_settings(*ramps, **DENSE))
    expected = source.read_frame(0, 1600).pixels
    settings = build_settings(*ramps, command, **DENSE)
    pixels = source.apply_timeline(settings).read_frame(0, 2000).pixels
    np.testing.assert_array_equal(pixels[:1600], expected)
    np.testing.assert_array_equal(pixels, SimulatedWeb(settings).read_frame(0, 2000).pixels)


@pytest.mark.parametrize(
    "event",
    [
        create_event("lamp", brightness=0.3, **SECTION),
        create_event("freeze", line_span=500, **SECTION),
        create_event("blackout", line_span=500, **SECTION),
        create_event("defocus", line_span=500, sigma_px=5, **SECTION),
        create_event("haze", line_span=500, share=0.9, **SECTION),
        create_event("slit", line_span=500, **SECTION),
    ],
    ids=lambda event: event["event"],
)
def test_event_changes_exactly_its_section_in_every_camera_that_sees_it(event):
    overrides = THREE_CAMERAS | {"camera.bit_depth": 12}
    event |= {"from_mm": 170, "to_mm": 250}  # view columns 340 to 500; camera 2 starts at 320
    reset = create_event("lamp", 1000, brightness=1)
    is_changed = render_pixels(event, reset, **overrides) != render_pixels(**overrides)
    assert np.flatnonzero(is_changed.any(axis=0)).tolist() == [*range(340, 384), *range(404, 564)]
    assert np.flatnonzero(is_changed.any(axis=1)).tolist() == list(range(500, 1000))


@pytest.mark.parametrize("material", ["paper", "steel"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12])
def test_negligible_haze_matches_the_fixed_point_rendering(material, bit_depth):
    overrides = {"defects.per_m2": 20, "web.material": material, "camera.bit_depth": bit_depth}
    events = create_event("dust", cd_mm=100), create_event("slit", **SECTION)
    difference = render_pixels(
        *events, create_event("haze", 0, share=1e-6), **overrides
    ) - render_pixels(*events, **overrides)
    assert np.quantile(abs(difference), 0.999) <= 2 ** (bit_depth - 8)


def test_later_lamp_event_overrides_earlier_ones_in_its_section():
    pixels = render_pixels(
        create_event("lamp", 0, brightness=0.8),
        create_event("lamp", 0, brightness=0.4, **SECTION),
        create_event("lamp", 0, brightness=0, from_mm=250, to_mm=350),
        **{"camera.black_level": 0},
    )
    ratios = pixels.mean(axis=0) / render_pixels(**{"camera.black_level": 0}).mean(axis=0)
    assert ratios[[399, 400, 499, 500, 699, 700]] == pytest.approx(
        [0.8, 0.4, 0.4, 0, 0, 0.8], abs=0.005
    )


@pytest.mark.parametrize("preset", ["paper", "steel"])
@pytest.mark.parametrize("bit_depth", [8, 12])
def test_bright_lamp_saturates_the_whole_web(preset, bit_depth):
    options = {"camera.bit_depth": bit_depth, "camera.dead_share": 0, "defects.per_m2": 0}
    settings = load_settings(
        preset, options=options | {"timeline": [create_event("lamp", 0, brightness=4)]}
    )
    assert SimulatedWeb(settings).read_frame(0, 1000).pixels[:, 70:-70].min() == 2**bit_depth - 1


def test_overexposure_clips_after_defects_and_background_are_applied():
    overrides = {"web.material": "steel", "camera.black_level": 0, "defects.per_m2": 60}
    normal = render_pixels(**overrides)
    bright = render_pixels(create_event("lamp", 0, brightness=5), **overrides)
    assert bright[:, :100].mean() == pytest.approx(5 * normal[:, :100].mean(), rel=0.02)
    assert (bright[normal > 70] == 255).all()


@pytest.mark.parametrize("line_count", [1, 100])
def test_freeze_repeats_the_last_scan_lines(line_count):
    expected = render_pixels(**DENSE)
    expected[500:1000] = np.tile(expected[500 - line_count : 500], (500 // line_count, 1))
    freeze = create_event("freeze", line_span=500, line_count=line_count)
    np.testing.assert_array_equal(render_pixels(freeze, **DENSE), expected)


@pytest.mark.parametrize(("line", "period"), [(0, 1), (30, 30)])
def test_freeze_at_the_start_repeats_the_scan_lines_that_exist(line, period):
    pixels = render_pixels(create_event("freeze", line, line_count=256))
    np.testing.assert_array_equal(pixels, np.tile(render_pixels()[:period], (1500 // period, 1)))


def test_second_freeze_does_not_update_a_frozen_section():
    pixels = render_pixels(create_event("freeze", **SECTION), create_event("freeze", 800))
    assert (pixels[800:] == pixels[799]).all()


def test_blackout_pads_with_zero():
    assert not render_pixels(create_event("blackout"))[500:].any()


def test_blackout_loses_whole_packets_at_its_share():
    blackout = create_event("blackout", 0, share=0.2, line_count=8)
    is_black = ~render_pixels(blackout, line_count=8000).any(axis=1).reshape(-1, 8)
    assert (is_black == is_black[:, :1]).all()
    assert is_black.mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("sigma_px", [1, 4, 12])
def test_defocus_matches_a_gaussian_blur_of_texture_defects_and_edges(sigma_px):
    overrides = DENSE | NOISELESS | {"web.level": 0.3, "camera.vignetting": 0}
    events = create_event("slit", 600, 300, **SECTION), create_event("shift", 1000, offset_mm=20)
    sharp = render_pixels(*events, **overrides).astype(float)
    pixels = render_pixels(*events, create_event("defocus", 0, sigma_px=sigma_px), **overrides)
    error = (pixels - cv2.GaussianBlur(sharp, (0, 0), sigma_px))[50:-50, 50:-50]
    assert error.std() < 0.03 * (pixels - sharp).std()


@pytest.mark.parametrize(
    "event", [create_event("defocus", sigma_px=8), create_event("haze", share=0.9)], ids=str
)
def test_lens_faults_keep_the_sensor_noise(event):
    pixels, expected = (render_pixels(*events, **{"web.formation": 0}) for events in ([event], []))
    np.testing.assert_array_equal(pixels[:, 150:-150], expected[:, 150:-150])


def test_blur_kernel_matches_scipy():
    values = np.random.default_rng(0).normal(size=(20, 150))
    values[:, 40:120] = 1
    source = Box(7, 3, 150, 20)
    weights = optics._get_gaussian_weights(2)
    blurred = optics._blur_region(values, source, source.expand(6), weights)
    expected = ndimage.gaussian_filter(np.pad(values, 6), 2, mode="constant", radius=6)
    np.testing.assert_allclose(blurred, expected, atol=1e-5)


def test_haze_scales_every_contrast_about_the_level_of_clean_web():
    overrides = NOISELESS | {"web.level": 0.3}
    level = render_pixels(**overrides | {"web.formation": 0})[:, 200:-200]
    normal = render_pixels(**overrides | DENSE)[:, 200:-200]
    haze = create_event("haze", ramp_lines=500, share=0.8)
    shares = np.interp(np.arange(1500), [499, 999], [0, 0.8])[:, None]
    error = render_pixels(haze, **overrides | DENSE)[:, 200:-200] - (
        normal + shares * (level - normal)
    )
    assert np.quantile(abs(error), 0.995) < 4


@pytest.mark.parametrize(
    "event",
    [
        create_event("freeze"),
        create_event("blackout"),
        create_event("defocus", sigma_px=20),
        create_event("haze", share=1),
    ],
    ids=lambda event: event["event"],
)
def test_camera_fault_does_not_change_the_ground_truth(event):
    assert list_defects(event, **DENSE) == list_defects(**DENSE)


def test_defect_in_a_dark_section_is_planted_but_not_visible():
    defects = list_defects(create_event("lamp", 0, brightness=0, from_mm=256), **DENSE)
    assert [defect.box for defect in defects] == [defect.box for defect in list_defects(**DENSE)]
    assert not any(defect.visible for defect in defects if defect.box.x > 512)
    assert np.mean([defect.visible for defect in defects if defect.box.right < 512]) > 0.8


def test_shift_moves_and_resizes_the_web_at_once_or_over_time():
    pixels = render_pixels(
        create_event("shift", offset_mm=25), create_event("shift", 800, ramp_lines=400, width_m=0.2)
    )
    assert [find_boundaries(pixels[line]) for line in (499, 500, 799, 1200)] == [
        [112, 912],
        [162, 962],
        [162, 962],
        [362, 762],
    ]
    assert find_boundaries(pixels[999]) == pytest.approx([262, 862], abs=1)


def test_slits_overlap_follow_a_shift_and_close():
    pixels = render_pixels(
        create_event("slit", 100, 900, **SECTION),
        create_event("slit", 200, 100, from_mm=250, to_mm=350),
        create_event("shift", offset_mm=25),
        create_event("slit", 600, 100, from_mm=100, to_mm=110),
    )
    assert [find_boundaries(pixels[line]) for line in (100, 200, 500, 600, 1000)] == [
        [112, 400, 600, 912],
        [112, 400, 700, 912],
        [162, 450, 650, 962],
        [162, 200, 220, 450, 650, 962],
        [162, 962],
    ]


def test_planted_defect_keeps_its_cd_mm_on_a_shifted_web():
    (defect,) = list_defects(
        create_event("shift", offset_mm=-20, width_m=0.46),
        create_event("plant", 1000, kind="dirt", size_mm=5, cd_mm=430),
    )
    left_px = 512 - 40 - 460
    assert defect.box.x + defect.box.width / 2 == pytest.approx(left_px + 860, abs=2)


def test_defect_density_per_area_is_independent_of_the_width():
    shift = create_event("shift", 0, width_m=0.2)
    layout = DefectLayout(build_settings(shift, **{"defects.per_m2": 60}))
    assert len(list(layout.iter_defects(0, 100_000))) == pytest.approx(60 * 0.2 * 50, rel=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_ground_truth_matches_the_pixels_of_a_shifted_and_slit_web(seed):
    events = (
        create_event("shift", 1000, ramp_lines=1500, offset_mm=-90, width_m=0.3),
        create_event("slit", 3000, 2000, from_mm=150, to_mm=200),
        create_event("shift", 4000, offset_mm=90),
    )
    base = {"web.material": "steel", "web.level": 0.4, "line.seed": seed, "camera.bit_depth": 12}
    rolls = {"rolls": [{"name": "a", "circumference_m": 0.1}], "defects.repeats_per_km": 1000}
    clean = render_pixels(*events, line_count=6000, **base)
    is_changed = render_pixels(*events, line_count=6000, **base | DENSE | rolls) != clean
    is_web = clean > 600
    assert not is_changed[~ndimage.binary_dilation(is_web, iterations=3)].any()
    for defect in list_defects(*events, line_count=6000, **base | DENSE | rolls):
        slices = defect.box.to_slices(Box(0, 0, 1024, 6000))
        assert is_web[slices].any(axis=1).mean() > 0.9
    is_planted = np.zeros_like(is_web)
    for defect in DefectLayout(build_settings(*events, **base | DENSE | rolls)).iter_defects(
        0, 6000
    ):
        is_planted[defect.canvas.to_slices(Box(0, 0, 1024, 6000))] = True
    assert not is_changed[~is_planted].any()


def test_streak_follows_a_ramp_and_is_split_by_a_step_and_a_slit():
    overrides = {"defects.streaks_per_km": 5, "defects.streak_length_m": 100}
    box = list_defects(line_count=2_000_000, **overrides)[0].box
    x_mm = box.x / 2 - 20
    events = (
        create_event("shift", box.y + 1000, ramp_lines=1000, offset_mm=30),
        create_event("shift", box.y + 3000, offset_mm=-20),
        create_event("slit", box.y + 4000, 1000, from_mm=x_mm - 5, to_mm=x_mm + 10),
    )
    parts = list_defects(*events, line_count=box.y + 6000, **overrides)
    assert [(part.kind, part.box) for part in parts] == [
        (STREAK, Box(box.x, box.y, box.width + 60, 3000)),
        (STREAK, Box(box.x - 40, box.y + 3000, box.width, 1000)),
        (STREAK, Box(box.x - 40, box.y + 5000, box.width, box.height - 5000)),
    ]
    pixels, clean = (
        SimulatedWeb(build_settings(*events, **defects)).read_frame(box.y + 1499, 1).pixels
        for defects in (overrides, {})
    )
    center = np.flatnonzero(pixels != clean).mean()
    assert center == pytest.approx(box.x + 30 + (box.width - 1) / 2, abs=1)


def test_roll_marks_follow_a_shift():
    overrides = {"rolls": [{"name": "a", "circumference_m": 1}], "defects.repeats_per_km": 2}
    boxes = [mark.box for mark in list_defects(line_count=4_000_000, **overrides)[:4]]
    shift = create_event("shift", boxes[2].y - 500, offset_mm=25)
    marks = list_defects(shift, line_count=boxes[3].bottom, **overrides)
    assert [mark.box.x - box.x for mark, box in zip(marks, boxes, strict=True)] == [0, 0, 50, 50]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (create_event("lamp", brightness=1, from_mm=9, to_mm=4), "from_mm = 9 and to_mm = 4"),
        (create_event("blackout", to_mm=600), "within the view of 512 mm"),
        (create_event("freeze", from_mm=512), "from_mm = 512 and to_mm = 512"),
        (create_event("slit", from_mm=100), "to_mm is missing"),
        (create_event("defocus", sigma_px=31), "sigma_px = 31"),
        (create_event("shift"), "set offset_mm or width_m"),
        (create_event("shift", offset_mm=-57), "out of the view .* offset_mm = -57"),
        (create_event("shift", width_m=0.01), "width_m = 0.01; raise it to at least 0.064"),
    ],
)
def test_invalid_event_is_rejected(event, message):
    with pytest.raises(InputError, match=message):
        build_settings(event)


def test_camera_fault_is_rejected_for_image_files():
    with pytest.raises(InputError, match="a freeze event cannot be applied to image files"):
        override_settings(build_settings(create_event("freeze")), {"source.path": "web.png"})
