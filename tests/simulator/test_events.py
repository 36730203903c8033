"""The effect of each timeline event on the web, and the detector's response to it."""

from pathlib import Path

import numpy as np
import pytest

from linesim.acquisition.inspection import inspect_source, merge_revisions
from linesim.config.loading import load_settings, override_settings
from linesim.domain.records import GapCause
from linesim.errors import InputError
from linesim.evaluation.scoring import ReportedDefect, compute_score
from linesim.simulator.defect_layout import DefectLayout
from linesim.simulator.truth import GroundTruth
from linesim.simulator.web import SimulatedWeb
from linesim.timeline.motion import Timeline
from tests.helpers.builders import load_paper_settings

LINE_RATE_HZ = 80_000  # at 40 m/s and 0.5 mm per pixel
SCENARIOS = sorted((Path(__file__).parents[2] / "configs/scenarios").glob("*.toml"))


def build_settings(event, at_s=0.1, baseline_per_m2=0, speed=40, **fields):
    return load_paper_settings(
        timeline=[{"event": event, "at_s": at_s, **fields}],
        line__speed_m_s=speed,
        camera__width_px=2048,
        camera__black_level=0,
        defects__per_m2=baseline_per_m2,
        defects__streaks_per_km=0,
        defects__repeats_per_km=0,
    )


def render_web_at(settings, time_s, line_count=1024):
    return (
        SimulatedWeb(settings)
        .read_frame(round(time_s * LINE_RATE_HZ), line_count)
        .pixels[:, 100:-100]
        .astype(float)
    )


def run_detector(settings, line_count):
    """Return the detector's score on the first `line_count` scan lines, and its line ranges."""
    detection = inspect_source(SimulatedWeb(settings), settings, line_count)
    reports = [ReportedDefect(defect.box, "") for defect in merge_revisions(detection.defects)]
    return compute_score(
        GroundTruth(settings).list_defects(0, line_count), reports, range(line_count)
    ), detection.line_ranges


def test_speed_ramp_covers_the_distance_of_its_mean_speed():
    timeline = Timeline(build_settings("speed", at_s=1, speed_m_s=10, over_s=6))
    assert [timeline.get_line_rate_hz(t) / 2000 for t in (0.5, 4, 8)] == pytest.approx(
        [40, 25, 10], abs=0.3
    )
    assert timeline.count_lines_at(8) / 2000 == pytest.approx(40 + 6 * 25 + 10)


def test_reel_change_starts_a_new_reel():
    timeline = Timeline(build_settings("reel"))
    assert [timeline.find_reel(line)[:2] for line in (7999, 8000)] == [(1, 0), (2, 8000)]


def test_grade_change_ramps_level_and_formation():
    settings = build_settings("grade", level=0.44, formation=0.05)
    before, midway, after = (render_web_at(settings, time_s) for time_s in (0, 0.6, 2))
    assert [midway.mean(), after.mean()] / before.mean() == pytest.approx([5 / 6, 2 / 3], rel=0.01)
    assert (after / after.mean(axis=0)).std() == pytest.approx(0.051, rel=0.05)


def test_storm_adds_defects_only_during_its_duration():
    tops = [
        defect.canvas.y
        for defect in DefectLayout(build_settings("storm", per_m2=30, for_s=0.3)).iter_defects(
            0, LINE_RATE_HZ
        )
    ]
    assert len(tops) == pytest.approx(30 * 12 * 0.976, rel=0.15)
    assert 8000 <= min(tops) < max(tops) < 32_000


def test_storm_uses_its_own_kinds_and_log_uniform_sizes():
    settings = build_settings("storm", per_m2=30, for_s=0.3, kinds=["oil_spot"], size_mm=[10, 40])
    defects = list(DefectLayout(settings).iter_defects(0, LINE_RATE_HZ))
    lengths_mm = [0.5 * max(defect.box.width, defect.box.height) for defect in defects]
    assert {defect.kind for defect in defects} == {"oil_spot"}
    assert np.quantile(lengths_mm, [0, 0.5, 1]) == pytest.approx([10, 20, 40], rel=0.12)


def test_storm_can_add_other_and_larger_kinds_than_the_baseline():
    settings = build_settings("storm", per_m2=5, for_s=0.1, kinds=["hole"], size_mm=[100, 100])
    layout = DefectLayout(override_settings(settings, {"defects.kinds": ["light_spot"]}))
    assert layout.classes == ["light_spot", "hole"]
    assert (
        150
        < max(defect.canvas.height for defect in layout.iter_defects(0, LINE_RATE_HZ))
        < layout.max_defect_lines
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kinds": ["hail"]}, "storm at 0.1 s has unknown kind hail"),
        ({"size_mm": [9, 4]}, "ascending order"),
    ],
)
def test_invalid_storm_is_rejected(fields, message):
    with pytest.raises(InputError, match=message):
        DefectLayout(build_settings("storm", per_m2=1, for_s=1, **fields))


def test_lamp_event_ramps_brightness():
    settings = build_settings("lamp", brightness=0.8, over_s=100)
    means = np.array([render_web_at(settings, time_s).mean() for time_s in (0, 50.1, 200)])
    assert means / means[0] == pytest.approx([1, 0.9, 0.8], rel=0.01)


def test_flicker_has_the_configured_depth_and_frequency():
    settings = build_settings("flicker", for_s=0.1, depth=0.05)
    during, after = (
        np.abs(np.fft.rfft(render_web_at(settings, t, 8000).mean(axis=1))) for t in (0.1, 0.2)
    )
    assert (during[1:].argmax() + 1, 2 * during[10] / during[0]) == (
        10,
        pytest.approx(0.05, rel=0.05),
    )
    assert after[10] < during[10] / 20


def test_dust_casts_a_shadow_at_cd_mm():
    settings = build_settings("dust", cd_mm=300, depth=0.2)
    shadow = render_web_at(settings, 0.1).mean(axis=0) / render_web_at(settings, 0).mean(axis=0)
    left = DefectLayout(settings).conditions.compute_edges(8000)[0]
    assert (shadow.min(), shadow.argmin() + 100) == (
        pytest.approx(0.8, abs=0.02),
        pytest.approx(left + 600, abs=2),
    )


def test_encoder_slip_reduces_the_line_count_and_compresses_the_image():
    settings = build_settings("slip", at_s=0, baseline_per_m2=20, share=0.3, for_s=2)
    assert Timeline(settings).count_lines_at(3) == (2 * 0.7 + 1) * LINE_RATE_HZ

    def measure_aspect_ratio(first_line):
        defects = DefectLayout(settings).iter_defects(first_line, first_line + LINE_RATE_HZ)
        return np.median([defect.box.height / defect.box.width for defect in defects])

    assert measure_aspect_ratio(0) / measure_aspect_ratio(2 * LINE_RATE_HZ) == pytest.approx(
        0.75, abs=0.08
    )


@pytest.mark.parametrize("material", ["paper", "steel"])
def test_web_break_is_one_gap_and_inspection_resumes(material):
    settings = build_settings("break", baseline_per_m2=1, for_s=0.2)
    settings = settings.model_copy(update={"web": load_settings(material).web})
    score, (before, gap, after) = run_detector(settings, 60_000)
    assert (before.gap_cause, gap.gap_cause, after.gap_cause) == (None, GapCause.FLOOD, None)
    assert (gap.first_line, gap.end_line) == (
        pytest.approx(8000, abs=300),
        pytest.approx(24_150, abs=150),
    )
    assert score.false_alarms == 0
    assert score.recall > 0.85


@pytest.mark.parametrize(
    "event",
    [
        {"event": "grade", "level": 0.45, "formation": 0.04, "over_s": 0.2},
        {"event": "grade", "level": 0.78, "formation": 0.015, "over_s": 0.05},
        {"event": "grade", "formation": 0.05, "over_s": 0.3},
        {"event": "lamp", "brightness": 0.93},
        {"event": "lamp", "brightness": 0.5, "over_s": 0.3},
        {"event": "flicker", "for_s": 1},
        {"event": "flicker", "for_s": 5, "speed": 8},
        {"event": "speed", "speed_m_s": 80, "over_s": 0.3},
    ],
    ids=str,
)
def test_lighting_and_grade_changes_cause_no_false_alarm_burst_or_gap(event):
    score, line_ranges = run_detector(build_settings(baseline_per_m2=3, **event), 60_000)
    assert (len(line_ranges), line_ranges[0].gap_cause) == (1, None)
    assert score.false_alarms <= 1
    assert score.recall > 0.93


def test_web_break_in_dim_light_is_a_long_gap_but_dimming_is_not():
    dim = override_settings(build_settings("break", for_s=0.2), {"web.level": 0.3})
    gap = run_detector(dim, 40_000)[1][1]
    assert gap.end_line - gap.first_line == pytest.approx(16_000, abs=500)
    line_ranges = run_detector(build_settings("lamp", brightness=0.2), 20_000)[1]
    assert [line_range.gap_cause for line_range in line_ranges] == [None]


@pytest.mark.parametrize("over_s", [0, 0.5])
def test_lamp_outage_is_a_gap(over_s):
    timeline = [
        {"event": "lamp", "at_s": 0.1, "brightness": 0, "over_s": over_s},
        {"event": "lamp", "at_s": 1, "brightness": 1},
    ]
    settings = override_settings(build_settings("reel"), {"timeline": timeline})
    *_, gap, after = run_detector(settings, 100_000)[1]
    assert (gap.gap_cause, after.gap_cause) == ("dark", None)
    assert gap.first_line <= (0.1 + over_s) * LINE_RATE_HZ
    assert LINE_RATE_HZ <= gap.end_line < LINE_RATE_HZ + 1000


def test_dust_shadow_is_reported_as_one_defect():
    settings = build_settings("dust", cd_mm=300)
    assert (
        len(merge_revisions(inspect_source(SimulatedWeb(settings), settings, 80_000).defects)) == 1
    )


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_every_scenario_loads_by_name(path):
    assert load_settings(path.stem).timeline
