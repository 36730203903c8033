"""Writes a soak report as JSON, JUnit XML and HTML."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from linesim.reports.charts import Axis, Chart, Point
from linesim.reports.formatting import format_comparison, select_time_unit
from linesim.reports.pages import render_page
from linesim.util.writing import replace_unprintable, write_atomically

type Report = Mapping[str, Any]
"""A `linesim.soak.report.SoakReport`, which this lower layer cannot import."""


def remove_reports(output_directory: Path) -> None:
    for file_name in _RENDERERS:
        (output_directory / file_name).unlink(missing_ok=True)


def write_reports(output_directory: Path, report: Report) -> None:
    """Write `report` in every format. Each file is replaced atomically."""
    for file_name, render_report in _RENDERERS.items():
        with write_atomically(output_directory / file_name) as file:
            file.write(render_report(report) + "\n")


def _render_json(report: Report) -> str:
    return json.dumps(report, indent=1, allow_nan=False)


def _render_junit(report: Report) -> str:
    """Return XML with one test case for the verdict and one per threshold."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name="linesim soak", time=str(report["duration_s"])
    )

    def add_test_case(name: str, failure_tag: str | None, message: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname="soak", name=name)
        if failure_tag:
            ElementTree.SubElement(case, failure_tag, message=replace_unprintable(message))
        ElementTree.SubElement(case, "system-out").text = replace_unprintable(message)

    failure_tags = {"fail": "failure", "inconclusive": "error"}
    add_test_case("verdict", failure_tags.get(report["verdict"]), report["reason"])
    for check in report["thresholds"]:
        unit = report["measures"][check["name"]]["unit"]
        value, limit = format_comparison(check["value"], check["limit"], unit)
        is_unmeasured = check["default"] and check["value"] is None
        add_test_case(
            check["name"] + (" in each window" if check["window_s"] else ""),
            None if check["passed"] else "error" if is_unmeasured else "failure",
            f"{value}, limit {limit}",
        )
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _render_html(report: Report) -> str:
    confusion = {(cell["true"], cell["tag"]): cell["count"] for cell in report["confusion"]}
    unit_s, unit = select_time_unit(report["duration_s"])
    time_axis = Axis.create_linear(
        f"time, {unit}", report["duration_s"] / unit_s, end_on_tick=False
    )
    return render_page(
        "soak.html",
        report=report,
        latency_chart=_build_latency_chart(report, time_axis, unit_s),
        percentile_chart=_build_percentile_chart(report),
        cpu_chart=_build_process_chart(report, time_axis, unit_s, "cpu_percent", "% of a core"),
        memory_chart=_build_process_chart(report, time_axis, unit_s, "mb", "MB"),
        confusion=confusion,
    )


def _build_latency_chart(report: Report, time_axis: Axis, unit_s: int) -> Chart:
    """Plot the tagging latency over time. `unit_s` is the unit of `time_axis` in seconds."""
    points = report["tagged_over_time"]
    series = {
        label: [(point["at_s"] / unit_s, point[key]) for point in points]
        for label, key in (("maximum", "max"), ("99%", "p99"), ("median", "p50"))
    }
    limits = [check["limit"] for check in report["thresholds"] if check["name"] == "tagged_p99_ms"]
    values = [y for curve in series.values() for _, y in curve if y is not None]
    start_times_s = [0, *(point["at_s"] for point in points)]
    bands = [
        (0.0, report["warm_up_s"] / unit_s, "warm-up"),
        *(
            (start_s / unit_s, point["at_s"] / unit_s, "gap")
            for start_s, point in zip(start_times_s, points, strict=False)
            if point["gap_m"]
        ),
        *((fault["at_s"] / unit_s, fault["at_s"] / unit_s, "fault") for fault in report["faults"]),
    ]
    y_axis = Axis.create_logarithmic("ms", values + limits)
    return Chart(time_axis, y_axis, series, bands, min(limits, default=None))


def _build_percentile_chart(report: Report) -> Chart:
    """Plot latency against 0%, 90%, 99% and so on, up to what the number of defects resolves."""
    defect_count = max(report["latency_ms"]["tagged"]["count"], 10)
    decade_count = min(math.ceil(math.log10(defect_count)), 6)
    ticks = {
        float(decade): f"{100 - 10 ** (2 - decade):.{max(decade - 2, 0)}f}%"
        for decade in range(decade_count + 1)
    }
    series: dict[str, list[Point]] = {
        milestone: [
            (-math.log10(max(1 - percentile / 100, 1 / defect_count)), latency_ms)
            for percentile, latency_ms in distribution["percentiles"]
        ]
        for milestone, distribution in reversed(report["latency_ms"].items())
    }
    values = [y for curve in series.values() for _, y in curve if y is not None]
    return Chart(
        Axis("percentile", 0, decade_count, ticks), Axis.create_logarithmic("ms", values), series
    )


def _build_process_chart(
    report: Report, time_axis: Axis, unit_s: int, key: str, y_title: str
) -> Chart:
    """Plot `key` of `processes_over_time`, with one series per process."""
    series = {
        name: [
            (point["at_s"] / unit_s, point[key].get(name))
            for point in report["processes_over_time"]
        ]
        for name in report["processes"]
    }
    maximum = max((y for curve in series.values() for _, y in curve if y), default=1)
    y_axis = Axis.create_linear(y_title, maximum)
    return Chart(time_axis, y_axis, series, [(0, report["warm_up_s"] / unit_s, "warm-up")])


_RENDERERS = {"report.json": _render_json, "junit.xml": _render_junit, "report.html": _render_html}
