"""Gaps and alarms from a detector service to the outputs of a real line."""

import signal
import subprocess

import httpx

from tests.helpers.lines import LINESIM


def test_gaps_and_alarms_reach_the_metrics_the_status_and_the_summary(line):
    defocus = "{at_s = 1, event = 'defocus', sigma_px = 8}"
    blackout = "{at_s = 1, event = 'blackout', share = 0.02}"
    run = line(timeline=f"[{defocus}, {blackout}]", console__enabled="true")
    run.wait_until(lambda: run.read_metric("archive", "alarm_active", reduces_sensitivity="true"))
    run.wait_until(lambda: run.read_metric("archive", "gap_active", cause="no_signal"))
    conditions = run.wait_until(
        lambda: httpx.get(f"{run.console}/api/status", trust_env=False, timeout=60).json()[
            "conditions"
        ]
    )
    effects = {condition["effect"]: condition["cause"] for condition in conditions}
    assert effects["uninspected"] == "no_signal"
    summary = run.wait_for_summary(signal.SIGTERM)
    assert summary["gaps_m"]["no_signal"] > 0
    assert summary["alarms_m"][effects["degraded"]] > 0


def test_a_marking_rule_with_an_unknown_class_is_refused_at_startup(line):
    run = line(command=None, marking="[{classes = ['edge crack']}]", line__duration_s=1)
    result = subprocess.run([*LINESIM, "run", *run.options], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    message = result.stderr.splitlines()[-1]
    assert "marking.0.classes has 'edge crack'" in message
    assert message.endswith("did you mean 'edge_crack'?")
