"""A custom camera. Start `linesim run --set transport.outside=camera`, then this script."""

import sys

import numpy as np

from linesim.stages import load_settings, serve_camera

settings = load_settings("paper", ["transport.outside=camera", *sys.argv[1:]])


def generate_frames():
    """Yield noise frames, every tenth with a dark spot. Read your frame grabber here instead."""
    noise = np.random.default_rng(0).normal(150, 4, (5, 256, settings.camera.width_px))
    for index, frame in enumerate([*noise.astype(np.uint8)] * 10):
        frame = frame.copy()
        if index % 10 == 5:
            frame[100:112, 500:512] = 40
        yield frame


serve_camera(generate_frames(), settings)
