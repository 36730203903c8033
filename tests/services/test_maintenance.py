import math
from unittest.mock import Mock

import pytest

from linesim.archive.writer import CommitResult
from linesim.services.maintenance import LatencyFlushTask, should_defer_scoring
from tests.helpers.builders import create_defect


def create_commit(defect_count, latency_s):
    defects = [create_defect(0, exposed_s=7.0)] * defect_count
    return CommitResult(defects=defects, time_s=7 + latency_s)


@pytest.mark.parametrize(
    ("defect_count", "latency_s", "expected"),
    [(250, 0.3, True), (250, 0.1, False), (3, 5.0, False), (0, 5.0, False)],
    ids=["large and late", "large and on time", "small and late", "empty"],
)
def test_only_a_large_and_late_commit_defers_scoring(defect_count, latency_s, expected):
    assert should_defer_scoring(0, commit=create_commit(defect_count, latency_s)) == expected


@pytest.mark.parametrize(("cpu_share", "expected"), [(0.3, True), (0.6, False), (1.0, False)])
def test_a_low_cpu_share_defers_scoring(cpu_share, expected):
    assert should_defer_scoring(0, cpu_share=cpu_share) == expected


@pytest.mark.parametrize(("lag_s", "expected"), [(44, True), (45, False)])
def test_the_scoring_lag_limits_both_rules(lag_s, expected):
    assert should_defer_scoring(lag_s, commit=create_commit(250, 0.3)) == expected
    assert should_defer_scoring(lag_s, cpu_share=0.1) == expected


def test_latencies_are_flushed_once_after_the_last_commit(monkeypatch):
    monkeypatch.setattr("linesim.services.maintenance.read_clock", iter([10, 10.2]).__next__)
    task = LatencyFlushTask(writer := Mock())
    task.schedule_step()
    task.schedule_step()
    assert task.next_due_s == pytest.approx(10.7)
    task.run_step()
    assert (writer.flush_latencies.call_count, task.next_due_s) == (1, math.inf)
