import pytest
from prometheus_client import generate_latest

from linesim.runtime.metrics import Metrics
from tests.helpers.lines import sum_samples


def test_a_declared_metric_sums_its_samples_and_an_undeclared_one_fails():
    metrics = Metrics("archive")
    metrics.create_counter("gap_meters", "Has no samples", "cause")
    metrics.stage_time.observe(2)
    exposition = generate_latest(metrics.registry).decode()
    assert sum_samples(exposition, "linesim_gap_meters_total", {}) == 0
    assert sum_samples(exposition, "linesim_stage_seconds_sum", {"service": "archive"}) == 2
    for name in ("linesim_gap_metres_total", "linesim_gap_meters", "linesim_queue_depth_total"):
        with pytest.raises(AssertionError, match=f"{name} is not declared"):
            sum_samples(exposition, name, {})
