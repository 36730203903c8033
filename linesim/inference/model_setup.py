"""Loads the model that the settings name, and adapts the line's crops to it."""

from linesim.classification.model import Model
from linesim.config.inspection import MAX_CROP_SIDE_PX
from linesim.config.loading import override_settings
from linesim.config.settings import Settings
from linesim.descriptors.describer import Describer
from linesim.errors import InputError

# Bounds of pixel size / training pixel size. Downsampling is safe, but upsampling adds no detail.
_MIN_PIXEL_SIZE_RATIO = 1 / 8
_MAX_PIXEL_SIZE_RATIO = 2.5


def load_configured_model(settings: Settings) -> Model | None:
    """Load `classifier.model` and check it against `settings`. Return None if it is not set."""
    if not (path := settings.classifier.model):
        return None
    model = Model.load(path)
    check_pixel_size(model, settings.camera.pixel_mm)
    if (spec := settings.descriptor.spec) and Describer(spec).spec != model.describer.spec:
        raise InputError(f"{path} uses {model.describer.spec}; leave descriptor.spec unset")
    return model


def check_pixel_size(model: Model, pixel_mm: float) -> None:
    """Raise `InputError` if crops at `pixel_mm` cannot be resampled to the model's pixel size."""
    trained_mm = model.describer.pixel_mm
    if trained_mm and not _MIN_PIXEL_SIZE_RATIO <= pixel_mm / trained_mm <= _MAX_PIXEL_SIZE_RATIO:
        raise InputError(
            f"the model was trained at {trained_mm:g} mm per pixel and cannot be applied at "
            f"{pixel_mm:g} mm; correct the pixel size, or train on images from this camera"
        )


def adapt_crop_size(settings: Settings, model: Model | None) -> Settings:
    """Return `settings` with `detector.crop_px` set to a surface model's training image size.

    They are unchanged for a single-defect model, and if `detector.crop_px` is already set.
    """
    if model is None or model.frame_px is None or settings.detector.crop_px:
        return settings
    scale = (model.describer.pixel_mm or settings.camera.pixel_mm) / settings.camera.pixel_mm
    return override_settings(
        settings, {"detector.crop_px": min(round(model.frame_px * scale), MAX_CROP_SIDE_PX)}
    )
