"""The causes of gaps and alarms, and their descriptions for operators."""

from collections.abc import Mapping

from linesim.domain.records import AlarmCause, GapCause

type Cause = GapCause | AlarmCause

CAUSES: tuple[Cause, ...] = (*GapCause, *AlarmCause)
IMAGE_GAP_CAUSES = frozenset(
    {GapCause.FLOOD, GapCause.DARK, GapCause.SATURATED, GapCause.NO_SIGNAL, GapCause.FROZEN}
)
"""The causes of gaps whose scan lines reached the detector in time."""
DESCRIPTIONS: Mapping[str, str] = {
    GapCause.CAMERA_LATE: "camera behind schedule",
    GapCause.OVERLOAD: "detector overloaded",
    GapCause.BACKLOG: "too many defects waiting to be archived",
    GapCause.FLOOD: "web missing or mostly abnormal",
    GapCause.DARK: "too little light",
    GapCause.SATURATED: "too much light",
    GapCause.NO_SIGNAL: "no signal from the camera",
    GapCause.FROZEN: "camera image frozen",
    GapCause.TOO_SHORT: "image too small",
    GapCause.DROPPED: "frames dropped by a test fault",
    GapCause.LOST: "images or results lost",
    AlarmCause.DEFOCUS: "camera out of focus",
    AlarmCause.LOW_CONTRAST: "image contrast too low",
    AlarmCause.FLICKER: "light flickering",
    AlarmCause.LEVEL_CHANGE: "web brightness changed",
}


def format_cause(cause: str) -> str:
    """
    >>> format_cause("dark")
    'dark (too little light)'
    """
    return f"{cause} ({DESCRIPTIONS[cause]})"
