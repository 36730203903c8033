"""Strips as real cameras deliver them: random webs, lighting and faults, with planted defects."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from linesim.domain.records import Box

HEIGHT = 3072
SPOT_PX = 14
MIN_WEB_LEVEL = 30  # much darker web is not healthy
FAULT_KINDS = ("black", "dark", "saturated", "gray", "repeated line", "repeated frame", "packets")


@dataclass
class Strip:
    pixels: np.ndarray
    spots: list[Box]
    is_faulty: np.ndarray
    """By scan line: whether a fault has affected any of its web."""
    conditions: list[str] = field(default_factory=list)


def create_sheet(rng, height, width):
    """Return web with a mean of 1, and a formation of 2%."""
    coarse = rng.standard_normal((height // 6 + 1, width // 6 + 1), np.float32)
    formation = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return 1 + np.float32(0.022) * formation


def create_web(height=2560, width=1024, margin=255):
    """Return web at gray level 150. Unless `margin` is None, 64 px on each side have that level."""
    rng = np.random.default_rng(0)
    image = 150 * create_sheet(rng, height, width)
    if margin is not None:
        image[:, :64] = image[:, -64:] = margin + 10 * (margin == 255)
    image += 2 * rng.standard_normal(image.shape, np.float32)
    return image.round().clip(0, 255).astype(np.uint8)


def plant_spot(pixels, x, y, gain=0.5):
    pixels[y : y + SPOT_PX, x : x + SPOT_PX] = pixels[y : y + SPOT_PX, x : x + SPOT_PX] * gain
    return Box(x, y, SPOT_PX, SPOT_PX)


def draw_strip(seed):
    rng, conditions = np.random.default_rng(seed), []
    width = int(rng.choice([1024, 1400, 2048]))
    margin = rng.choice([255.0, 225.0, 12.0, 0.0])
    levels = _draw_webs(rng, width, conditions)
    conditions.insert(0, f"{width} px, margin {margin:g}")
    image = levels * create_sheet(rng, HEIGHT, width)
    spots = _plant_spots(rng, image, levels)
    image *= _draw_illumination(rng, width, levels, conditions)
    image[levels == 0] = margin
    noise = np.empty(image.shape, np.float32)
    cv2.setRNGSeed(seed)
    cv2.randn(noise, 0, rng.uniform(1, 2.5))
    image += noise * (levels > 0 if margin in (0, 255) else 1)
    pixels = np.rint(image).clip(0, 255).astype(np.uint8)
    is_faulty = np.zeros(HEIGHT, bool)
    fault_count = rng.choice([0, 1, 1, 2])
    starts = rng.integers(300, HEIGHT - 100, fault_count) * (rng.random(fault_count) < 0.85)
    for first in sorted(starts.tolist()):
        is_faulty |= _add_fault(rng, pixels, first, levels > 0, margin, conditions)
    return Strip(pixels, spots, is_faulty, conditions)


def _draw_webs(rng, width, conditions):
    """Return the gray level of each pixel's web, or 0 in the margin."""
    lines, columns = np.arange(HEIGHT)[:, None], np.arange(width)
    motion, start = rng.choice(["still", "shift", "resize", "wander"]), rng.integers(300, 2000)
    ramp_lines, distance = rng.choice([1, 150, 600]), rng.choice([-1, 1]) * rng.integers(20, 90)
    offset = distance * np.clip((lines - start) / ramp_lines, 0, 1) * (motion != "still")
    if motion == "wander":
        offset = distance / 3 * np.sin(2 * np.pi * (lines + start) / rng.uniform(1200, 4000))
    conditions.append(f"{motion} by {distance} px from {start} over {ramp_lines}")
    web_count = rng.integers(1, width // 600 + 2)
    bounds = np.linspace(100, width - 100 + (slit_px := rng.integers(50, 160)), web_count + 1)
    levels = np.zeros((HEIGHT, width), np.float32)
    for index in range(web_count):
        left, right = bounds[index] + offset, bounds[index + 1] - slit_px + offset
        if motion == "resize":
            left, right = left - offset * (index > 0), right - offset
        is_web = (columns >= left) & (columns < right)
        if index and rng.random() < 0.3:
            line, appears = rng.integers(300, 2000), rng.random() < 0.6
            is_web &= (lines >= line) == appears
            conditions.append(f"web {index} {'appears' if appears else 'ends'} at {line}")
        levels[is_web] = level = rng.uniform(85, 150)
        if rng.random() < 0.2:
            levels[is_web & (columns >= (left + right) / 2)] = level * 0.7
            conditions.append(f"web {index} has two lanes")
    conditions.append(f"{web_count} webs, slit {slit_px}")
    return levels


def _plant_spots(rng, image, levels):
    """Plant spots that are clear of each edge by more than the uninspected margin."""
    spots = []
    for y in range(int(rng.integers(20, 200)), HEIGHT - 40, 170):
        spot = Box(int(rng.integers(20, image.shape[1] - 40)), y, SPOT_PX, SPOT_PX)
        around = levels[spot.expand(14).to_slices(Box(0, 0, 0, 0))]
        if around.min() == around.max() > 0:
            image[spot.to_slices(Box(0, 0, 0, 0))] *= rng.choice([0.4, 0.5, 1.6])
            spots.append(spot)
    return spots


def _draw_illumination(rng, width, levels, conditions):
    lines, across = np.arange(HEIGHT)[:, None], np.linspace(-1, 1, width)
    profiles = {
        "even": np.ones(width),
        "vignetting": 1 - 0.2 * across**2,
        "fall-off": 1 - 0.5 * across**4,
        "column gain": rng.normal(1, 0.02, width),
        "highlight": 0.5 + 0.7 * np.exp(-(((across - rng.uniform(-0.5, 0.5)) * width / 80) ** 2)),
    }
    conditions.append(name := rng.choice(list(profiles)))
    light = np.tile(profiles[name].astype(np.float32), (HEIGHT, 1))
    if rng.random() < 0.2:
        line, column = rng.choice([0, rng.integers(300, 2000)]), rng.integers(350, width - 350)
        lowest = np.where(levels > 0, levels * light, np.inf).min()
        gain = min(max(rng.uniform(0.45, 0.8), MIN_WEB_LEVEL / lowest), 0.8)
        light[line:, column:] *= gain
        conditions.append(f"lamp at {gain:.2f} from line {line}, column {column}")
    if rng.random() < 0.35:
        line = rng.choice([0, rng.integers(300, 2500)])
        depth, period = rng.uniform(0.05, 0.25), np.exp(rng.uniform(1.5, 7))
        light[line:] *= 1 + depth * np.sin(2 * np.pi * lines[: HEIGHT - line] / period)
        conditions.append(f"flicker {depth:.2f}, period {period:.0f}, from {line}")
    return light


def _add_fault(rng, pixels, first, is_web, margin, conditions):
    """Overwrite part of `pixels`, and return for each scan line whether that hid any web."""
    kind, width = rng.choice(FAULT_KINDS), pixels.shape[1]
    if first == 0 and kind.startswith("repeated"):
        kind = "black"
    end = min(first + int(rng.choice([20, 48, 150, 500, 1200, HEIGHT])), HEIGHT)
    left, right = 0, width
    # Over part of the width, a fault that has the margin's level cannot be told from a margin.
    is_distinct = {"black": margin > 0, "dark": margin > 100, "saturated": margin < 100}
    if kind != "gray" and is_distinct.get(kind, True) and rng.random() < 0.4:
        left = int(rng.integers(200, width // 3))
        right = left + int(rng.integers(width // 2 - 100, width // 2))
    rows = np.arange(first, end)
    if kind == "packets":
        rows = rows[rng.random(len(rows)) < 0.05]
        left, right = (left, right) if margin else (0, width)
    if kind.startswith("repeated"):
        lag = 1 if kind == "repeated line" else int(rng.choice([64, 100, 256]))
        pixels[rows, left:right] = pixels[first - lag + (rows - first) % lag, left:right]
    elif kind == "dark":
        pixels[rows, left:right] = rng.normal(4, 1, (len(rows), right - left)).clip(0, 255)
    else:
        pixels[rows, left:right] = {"saturated": 255, "gray": 128}.get(kind, 0)
    conditions.append(f"{kind} in lines {first}:{end}, columns {left}:{right}")
    is_faulty = np.zeros(HEIGHT, bool)
    is_faulty[rows] = is_web[rows, left:right].any(axis=1)
    return is_faulty
