"""A custom detector. Start `linesim run --speed 5 --set transport.outside=detector` first."""

import sys

import cv2
import numpy as np

from linesim.stages import load_settings, serve_detector

EDGE_PX = 80


def detect_defects(pixels):
    """Return a mask of the pixels that differ from their column's median by over 15%."""
    blurred = cv2.blur(pixels, (3, 3))
    background = np.median(blurred[::16], axis=0).astype(pixels.dtype)
    mask = cv2.absdiff(blurred, np.tile(background, (len(pixels), 1))) > 0.15 * background.mean()
    mask[:, :EDGE_PX] = mask[:, -EDGE_PX:] = False
    return cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0


settings = load_settings("paper", ["transport.outside=detector", *sys.argv[1:]])
serve_detector(detect_defects, settings)
