"""Prints the gaps and alarms of an image for `detect`."""

import logging

from linesim.cli.output import print_record
from linesim.domain.causes import format_cause
from linesim.inference.coverage import CoverageRecord

log = logging.getLogger(__name__)

_MAX_WARNINGS = 20  # for gaps, and for alarms


def print_coverage(record: CoverageRecord, as_json: bool, with_coverage: bool) -> None:
    """Log a warning for each gap and alarm, and print the coverage unless the image has neither.

    In JSON, only `with_coverage` prints the record, since all other records are defects. It also
    prints the coverage of a fully inspected image, and removes the limit on the warnings.
    """
    image, gaps, alarms = record["image"], record["gaps"], record["alarms"]
    for intervals, outcome in (gaps, "were not inspected"), (alarms, "had an alarm"):
        listed = intervals if with_coverage else intervals[:_MAX_WARNINGS]
        for item in listed:
            lines = f"scan lines {item['first_line']} to {item['end_line']}"
            log.warning(
                "%s: %s %s (%s): %s", image, lines, outcome, item["cause"], item["description"]
            )
        if omitted_count := len(intervals) - len(listed):
            log.warning(
                "%s: %d more ranges %s; --coverage lists all", image, omitted_count, outcome
            )
    if with_coverage or ((gaps or alarms) and not as_json):
        print_record(record, as_json, _format_coverage(record))


def _format_coverage(record: CoverageRecord) -> str:
    gap_text, alarm_text = (
        ", ".join(map(format_cause, dict.fromkeys(item["cause"] for item in intervals)))
        for intervals in (record["gaps"], record["alarms"])
    )
    line_count = record["lines"]
    text = f"all {line_count:,} scan lines inspected"
    if gap_text:
        gap_count = line_count - record["inspected_lines"]
        text = f"{gap_count:,} of {line_count:,} scan lines NOT INSPECTED: {gap_text}"
    if alarm_text:
        text += f"; alarms: {alarm_text}"
    if record["degraded_lines"]:
        text += f"; defects may have been missed in {record['degraded_lines']:,} scan lines"
    return f"{record['image']}: {text}"
