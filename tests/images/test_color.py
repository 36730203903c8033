import threading

import cv2
import numpy as np
import pytest

from linesim.images import color
from linesim.images.color import convert_to_gray, warn_of_color

PATCH = np.s_[100:120, 60:90]


def create_color_web(web_color, patch_color=None, sigma=2):
    pixels = np.full((300, 400, 3), web_color, float)
    if patch_color:
        pixels[PATCH] = patch_color
    return (pixels + np.random.default_rng(0).normal(0, sigma, pixels.shape)).astype(np.uint8)


def find_changed_pixels(pixels):
    return convert_to_gray(pixels, "auto") != convert_to_gray(pixels, "luminance")


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(16)], ids=["uint8", "uint16"])
@pytest.mark.parametrize(
    ("web_color", "patch_color"),
    [
        ((200, 200, 200), (215, 215, 85)),
        ((128, 128, 128), (200, 91, 128)),
        ((170, 130, 80), (110, 150, 134)),
        ((170, 130, 80), (137, 137, 137)),
    ],
)
def test_a_patch_with_the_luminance_of_the_web_is_darkened(web_color, patch_color, scale):
    pixels = create_color_web(web_color, patch_color) * scale
    luminance, gray = convert_to_gray(pixels), convert_to_gray(pixels, "auto")
    assert luminance[PATCH].mean() == pytest.approx(luminance.mean(), rel=0.01)
    assert gray[PATCH].mean() < 0.9 * luminance.mean()
    gray[PATCH] = luminance[PATCH]
    np.testing.assert_array_equal(gray, luminance)


def test_a_full_length_streak_is_darkened():
    pixels = create_color_web((200, 200, 200))
    pixels[:, 50:53] = 215, 215, 85
    assert np.flatnonzero(find_changed_pixels(pixels).all(axis=0)).tolist() == [50, 51, 52]


def test_a_patch_is_darkened_in_an_image_that_is_mostly_unlit():
    pixels = create_color_web((200, 200, 200), (215, 215, 85))
    pixels[130:] //= 50
    assert find_changed_pixels(pixels)[PATCH].all()


@pytest.mark.parametrize("patch_color", [(240, 240, 240), (60, 30, 20), (130, 80, 70)])
def test_a_defect_that_differs_in_luminance_is_unchanged(patch_color):
    assert not find_changed_pixels(create_color_web((170, 130, 80), patch_color)).any()


def test_noise_flicker_and_colored_margins_are_unchanged():
    pixels = create_color_web((170, 130, 80), sigma=8)
    pixels[:, :100], pixels[:, 300:] = (20, 40, 200), 0
    gains = 1 + 0.2 * np.sin(np.arange(300) / 3)
    assert not find_changed_pixels((pixels * gains[:, None, None]).astype(np.uint8)).any()


@pytest.mark.parametrize(("channel", "level"), [("red", 10), ("green", 20), ("blue", 30)])
def test_a_channel_is_selected_by_name(channel, level):
    assert convert_to_gray(np.uint8([[[10, 20, 30]]]), channel).tolist() == [[level]]


def test_only_the_first_file_with_color_causes_a_warning(caplog, monkeypatch):
    monkeypatch.setattr(color, "_warning_logged", threading.Event())
    pixels = create_color_web((200, 200, 200), (215, 215, 85))
    warn_of_color("gray.png", cv2.merge([pixels[..., 0]] * 3), "auto")
    warn_of_color("selected.png", pixels, "blue")
    for name in ("first.png", "second.png"):
        warn_of_color(name, pixels, "auto")
    (message,) = caplog.messages
    assert message.startswith("first.png has color")
