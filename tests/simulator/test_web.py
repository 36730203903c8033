import numpy as np
import pytest

from linesim.config.loading import override_settings
from linesim.simulator.defect_layout import DefectLayout
from linesim.simulator.paper_kinds import KINDS
from linesim.simulator.truth import GroundTruth
from linesim.simulator.web import SimulatedWeb
from tests.helpers.builders import load_paper_settings

DENSE_SETTINGS = load_paper_settings(
    defects__streaks_per_km=0, defects__repeats_per_km=0, camera__width_px=1024, defects__per_m2=30
)


def render_pixels(settings, first_line, line_count, frame_lines=None):
    web, frame_lines = SimulatedWeb(settings), frame_lines or line_count
    starts = range(first_line, first_line + line_count, frame_lines)
    return np.vstack(
        [
            web.read_frame(start, min(frame_lines, first_line + line_count - start)).pixels
            for start in starts
        ]
    )


@pytest.mark.parametrize("frame_lines", [1, 64, 256, 1000])
def test_frame_height_does_not_change_the_pixels(frame_lines):
    np.testing.assert_array_equal(
        render_pixels(DENSE_SETTINGS, 0, 2100, frame_lines), render_pixels(DENSE_SETTINGS, 0, 2100)
    )


def test_any_line_range_renders_independently():
    first_line = 10**10
    np.testing.assert_array_equal(
        render_pixels(DENSE_SETTINGS, first_line + 777, 300),
        render_pixels(DENSE_SETTINGS, first_line, 1077)[777:],
    )


@pytest.mark.parametrize("bit_depth", [8, 12])
def test_clean_paper_has_the_configured_level_and_noise(bit_depth):
    settings = load_paper_settings(
        defects__per_m2=0, camera__vignetting=0, camera__dead_share=0, camera__bit_depth=bit_depth
    )
    web = render_pixels(settings, 0, 1024)[:, 100:-100] / (2**bit_depth - 1)
    assert web.mean() == pytest.approx(0.67, rel=0.02)
    shot_noise = (0.66 * 20_000) ** -0.5
    assert (web / web.mean(axis=0)).std() == pytest.approx(np.hypot(0.025, shot_noise), rel=0.05)


def test_texture_has_no_period():
    clean = override_settings(DENSE_SETTINGS, {"defects.per_m2": 0, "camera.width_px": 256})
    column = render_pixels(clean, 0, 2**16)[:, 70:180].astype(float)
    power = (np.abs(np.fft.rfft(column - column.mean(axis=0), axis=0)) ** 2).sum(axis=1)
    correlation = np.fft.irfft(power)
    assert np.abs(correlation[200 : 2**15]).max() < 0.08 * correlation[0]


def test_defects_cover_all_kinds_at_the_configured_density_and_are_distinct():
    defects = list(DefectLayout(DENSE_SETTINGS).iter_defects(0, 100_000))
    assert {defect.kind for defect in defects} >= set(KINDS)
    assert len(defects) == pytest.approx(30 * 50 * 0.464, rel=0.1)
    assert len({defect.gain.tobytes() for defect in defects}) == len(defects)


def test_defect_length_is_limited_by_max_size_mm():
    defects = DefectLayout(
        override_settings(DENSE_SETTINGS, {"defects.max_size_mm": 10})
    ).iter_defects(0, 20_000)
    assert 15 < max(max(defect.box[2:]) for defect in defects) <= 27


def test_ground_truth_boxes_cover_all_differences_from_clean_paper():
    clean = render_pixels(override_settings(DENSE_SETTINGS, {"defects.per_m2": 0}), 0, 4000)
    difference = np.abs(render_pixels(DENSE_SETTINGS, 0, 4000).astype(int) - clean)
    planted = GroundTruth(DENSE_SETTINGS).list_defects(0, 4010)
    for x, y, width, height in (defect.box for defect in planted if defect.box.bottom < 4000):
        assert difference[y : y + height, x : x + width].any()
    for x, y, width, height in (defect.box.expand(6) for defect in planted):
        difference[max(y, 0) : y + height, max(x, 0) : x + width] = 0
    assert difference.max() < 25


def test_streaks_span_hundreds_of_meters_and_roll_marks_repeat_every_revolution():
    settings = load_paper_settings(
        defects__per_m2=0, defects__streaks_per_km=5, defects__repeats_per_km=0
    )
    longest = max(
        GroundTruth(settings).list_defects(0, 8_000_000), key=lambda defect: defect.box.height
    ).box
    assert 200 < longest.height / 2000 <= 400
    column_means = render_pixels(settings, longest.y + longest.height // 2, 256).mean(axis=0)
    assert (
        abs(column_means[longest.x + longest.width // 2] / column_means[longest.x - 20] - 1) > 0.08
    )

    roll = {"rolls": [{"name": "a", "circumference_m": 1.5}], "defects.repeats_per_km": 2}
    marks = GroundTruth(
        override_settings(settings, roll | {"defects.streaks_per_km": 0})
    ).list_defects(0, 8_000_000)
    tops = sorted(defect.box.y for defect in marks if defect.box.x == marks[0].box.x)
    assert set(np.diff(tops[:20])) == {3000}


def test_higher_formation_lowers_the_visible_fraction():
    def measure_visible_fraction(formation):
        planted = GroundTruth(
            load_paper_settings(defects__per_m2=5, web__formation=formation)
        ).list_defects(0, 20_000)
        return np.mean([defect.visible for defect in planted])

    assert measure_visible_fraction(0.01) > 0.97
    assert measure_visible_fraction(0.1) < 0.8
