"""Settings and images for pylon's camera emulator, which is the only transport layer in tests."""

import importlib.util

import cv2

from tests.helpers.builders import skip_unless_ci


def create_emulator_settings(directory, images, **features):
    """Write `images`, and return the `section__key` settings that play them in a loop."""
    if importlib.util.find_spec("pypylon") is None:
        skip_unless_ci("pypylon is not installed")
    directory.mkdir(exist_ok=True)
    for index, image in enumerate(images):
        cv2.imwrite(directory / f"{index:03}.png", image)
    height, width = images[0].shape
    return {
        "source__kind": "pylon",
        "source__pylon__transport_layer": "BaslerCamEmu",
        "source__pylon__buffer_count": 1,  # so that the emulator is never ahead of a failure
        "source__pylon__features": {
            "TestImageSelector": "Off",
            "ImageFileMode": "On",
            "ImageFilename": str(directory),
            "Width": width,
            "Height": height,
            **features,
        },
    }
