"""A line that replays annotated images is scored as `evaluate-detector` scores them."""

import json
import signal

import httpx
import pytest
from playwright.sync_api import expect

from tests.helpers.annotated import write_mixed_images
from tests.helpers.browser import launch_chromium


def test_a_soak_is_judged_by_the_annotations(line, tmp_path):
    source = write_mixed_images(tmp_path / "data")
    soak = line(
        ("soak", "--source", source, "--out", tmp_path / "out"),
        line__speed_m_s=0.25,
        soak__warm_up_s=0,
        soak__thresholds__found=0.9,
    )
    summary = soak.wait_for_summary(status=3)
    expected = {"found": 2 / 3, "clean_flagged": 0.5, "recall": 0.5, "accuracy": None}
    figures = json.loads((tmp_path / "out/report.json").read_text())["figures"]
    for actual in summary["truth"], figures:
        assert {key: actual[key] for key in expected} == expected
    checks = {check["name"]: check["passed"] for check in summary["thresholds"]}
    assert checks["found"] is False
    assert "false_alarms_per_km" not in checks
    assert "evaluate-detector" in (tmp_path / "out/report.html").read_text()


def test_the_metrics_and_the_console_show_live_recall(line, tmp_path):
    source = write_mixed_images(tmp_path / "data") / "images"
    run = line(("run", "--source", source, "--loop"), line__speed_m_s=2, console__enabled="true")
    run.wait_until(lambda: run.read_metric("archive", "inspected_meters_total") > 20)
    for name, expected in ("recall", 0.5), ("found", 2 / 3), ("clean_flagged", 0.5):
        run.wait_until(
            lambda name=name, expected=expected: (
                run.read_metric("archive", f"{name}_ratio") == pytest.approx(expected, abs=0.05)
            )
        )
    assert httpx.get(f"{run.console}/api/status", trust_env=False).json()["truth"]["planted"] > 0
    with launch_chromium() as browser:
        page = browser.new_page()
        page.goto(run.console)
        expect(page.locator("#recall")).to_contain_text("of clean images", timeout=60_000)
        expect(page.locator("#recall")).to_be_visible()
    run.wait_for_summary(signal.SIGTERM)
