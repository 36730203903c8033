"""Settings and pass thresholds of a soak test."""

from typing import Annotated, Literal

from pydantic import Field

from linesim.config.base import Section

Limit = Annotated[float, Field(ge=0)] | Literal["off"] | None
Share = Annotated[float, Field(ge=0, le=1)] | Literal["off"] | None


class WebThresholds(Section):
    """Thresholds that apply to a whole run or to a window of it."""

    tagged_p50_ms: Limit = None
    """Limit on the median latency from exposure to classification."""
    tagged_p99_ms: Limit = None
    """Limit on the 99th percentile of the latency from exposure to classification."""
    tagged_p999_ms: Limit = None
    """Limit on the 99.9th percentile of the latency from exposure to classification."""
    tagged_max_ms: Limit = None
    """Limit on the maximum latency from exposure to classification."""
    tagged_p99_m: Limit = None
    """Limit on the 99th percentile of the web travel from exposure to classification."""
    tagged_max_m: Limit = None
    """Limit on the maximum web travel from exposure to classification."""
    archived_p99_ms: Limit = None
    """Limit on the 99th percentile of the latency from exposure to archive commit."""
    archived_max_ms: Limit = None
    """Limit on the maximum latency from exposure to archive commit."""
    archived_p99_m: Limit = None
    """Limit on the 99th percentile of the web travel from exposure to archive commit."""
    gap_share: Share = None
    """Maximum fraction of the web that is not inspected."""
    unplanned_gap_share: Share = None
    """Like gap_share, but without gaps that a fault or another event on the timeline explains."""
    degraded_share: Share = None
    """Maximum fraction of the web that is inspected under an alarm that reduces sensitivity."""
    recall: Share = None
    """Minimum fraction of visible defects that are detected, including those in gaps."""
    inspected_recall: Share = None
    """Like recall, but excluding defects in gaps or under an alarm that reduces sensitivity."""
    found: Share = None
    """Minimum fraction of the annotated defective images in which a defect is detected."""
    clean_flagged: Share = None
    """Maximum fraction of the clean images of an annotated source that have a detection."""
    false_alarms_per_km: Limit = None
    """Maximum rate of detections that match no planted or annotated defect."""
    accuracy: Share = None
    """Minimum fraction of detected defects that are classified correctly."""


class Thresholds(WebThresholds):
    memory_growth: Limit = None
    """Maximum relative growth of the total memory of all processes."""
    latency_drift_ms: Limit = None
    """Maximum increase of the median latency from exposure to classification."""
    recovery_s: Limit = None
    """Maximum time for the line to clear its backlog after a fault."""
    unplanned_faults: Limit = None
    """Maximum number of crashes, hangs and write failures that the timeline did not inject."""
    missed_marks: Limit = None
    """Maximum number of Modbus marker commands that are late or not acknowledged by the PLC."""
    marker_margin_m: Limit = None
    """Minimum distance between a defect and the marker when its command is issued."""


class SoakSettings(Section):
    warm_up_s: float | None = Field(default=None, ge=0)
    """Initial period that is not evaluated. If unset, a tenth of the run, at most 60 s."""
    window_s: float = Field(default=60.0, ge=1, le=86_400)
    """Length of the sliding windows that soak.window_thresholds apply to."""
    stop_early: bool = False
    """Whether to end the soak test as soon as a threshold can no longer be met."""
    thresholds: Thresholds = Thresholds()
    window_thresholds: WebThresholds = WebThresholds()
