"""The focus monitor on synthetic measurements, with the noise of those of healthy web."""

import numpy as np
import pytest

from linesim.detection.monitoring.checks import COARSE_TEXTURE, FINE_TEXTURE, TEXTURE_COUNT
from linesim.detection.monitoring.focus import FocusMonitor
from linesim.domain.records import AlarmCause

SAMPLES_PER_CHUNK = 32
HEALTHY_FINE, HEALTHY_COARSE = 0.025, 0.015


def list_alarm_causes(fine_ratios):
    """Return the cause after each measurement of the fine texture, relative to the healthy one."""
    monitor, causes = FocusMonitor(), []
    for fine_ratio in fine_ratios:
        monitor.textures[:, FINE_TEXTURE] = SAMPLES_PER_CHUNK * HEALTHY_FINE * fine_ratio
        monitor.textures[:, COARSE_TEXTURE] = SAMPLES_PER_CHUNK * HEALTHY_COARSE
        monitor.textures[:, TEXTURE_COUNT] = SAMPLES_PER_CHUNK
        causes.append(monitor.take_alarm_cause())
    return causes


def test_a_high_first_measurement_causes_no_later_alarm():
    noisy_ratios = np.random.default_rng(0).normal(1, 0.085, 3000)
    assert not any(list_alarm_causes([1.35, *noisy_ratios]))


@pytest.mark.parametrize(
    ("fine_ratios", "expected"),
    [
        ([0.55, 1, 0.55, 1], [False, False, False, False]),
        ([0.55, 0.55, 0.55, 1], [False, True, True, False]),
        ([0.4, 0.65, 1, 0.65], [True, True, False, False]),
    ],
)
def test_a_measurement_near_the_limit_needs_a_second_one(fine_ratios, expected):
    causes = list_alarm_causes([1] * 20 + fine_ratios)[20:]
    assert [cause is AlarmCause.DEFOCUS for cause in causes] == expected


def test_a_fade_does_not_become_the_reference():
    assert list_alarm_causes([1] + [0.55] * 100)[-1] is AlarmCause.DEFOCUS
    assert list_alarm_causes(np.linspace(1, 0.5, 1000))[-1] is AlarmCause.DEFOCUS
