"""Settings of the detector, the descriptor and the classifier."""

from pathlib import Path

from pydantic import Field

from linesim.config.base import MAX_THREAD_COUNT, Section

MAX_CROP_SIDE_PX = 1000
NOT_A_DEFECT = "not_a_defect"
"""The class of a false alarm, which is ignored under all settings."""


class DetectorSettings(Section):
    model: Path | None = None
    """File from `train-detector`. If unset, the built-in detector, which needs no training."""
    threshold_score: float = Field(default=0.5, gt=0, lt=1)
    """Lowest score that a trained detector reports. At 0.5 it meets its `--clean-flagged`."""
    threshold_sigma: float = Field(default=7.25, ge=3, le=100)
    """Threshold in standard deviations of filter noise. Lower raises recall and false alarms."""
    min_contrast: float = Field(default=0.02, ge=0, le=1)
    """Minimum contrast of a defect, as a fraction of the web's brightness, at any noise level."""
    min_area_px: int = Field(default=1, ge=1)
    """Smaller defects are not reported."""
    edge_margin_px: int = Field(default=8, ge=4, le=4096)
    """Columns inside each edge of the web that are not inspected."""
    crop_px: int = Field(default=0, ge=0, le=MAX_CROP_SIDE_PX)
    """Minimum side of a crop. If 0, the model's training size, or the defect plus a margin."""
    threads: int | None = Field(default=None, ge=1, le=MAX_THREAD_COUNT)
    """Maximum threads that inspect a frame. If unset, it follows the allowed cores."""


class DescriptorSettings(Section):
    spec: str | None = None
    """Descriptors as `a+b:key=value`, used if there is no model file. If unset, the default."""
    workers: int = Field(default=1, ge=1, le=32)
    """Number of descriptor processes."""


class ClassifierSettings(Section):
    kind: str | None = None
    """Type of classifier that a simulated line trains at startup. If unset, the default."""
    model: Path | None = None
    """Model file. If unset, a simulated line trains a model, and real images are unclassified."""
    ignore_classes: tuple[str, ...] = ()
    """Classes that mean "not a defect": archived for review, but not counted, marked or sent."""
    workers: int = Field(default=1, ge=1, le=32)
    """Number of classifier processes."""

    def is_ignored(self, class_name: str, label: str | None = None) -> bool:
        """Return whether a defect is ignored. A user's `label` overrides the predicted class."""
        return (label or class_name) in (NOT_A_DEFECT, *self.ignore_classes)
