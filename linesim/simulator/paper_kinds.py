"""The 14 kinds of paper defect in Kunttu's thesis, as they appear in transmitted light.

The thesis lists their causes and short descriptions; shapes, sizes and contrasts are our choice.
Each function draws one defect that is `length_px` long. To add a kind, write its function and
register it in `KINDS`, whose keys are the class names that users see.
"""

import math

import numpy as np

from linesim.simulator.canvas import (
    Canvas,
    DefectKind,
    DefectTemplate,
    apply_ramp,
    create_spot_canvas,
    sample_contrast,
    sample_log_uniform,
    sample_symmetric,
)


def draw_loose_scrap(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a loose fragment that passes under the camera: defocused, and darker where it curls."""
    canvas = create_spot_canvas(rng, length_px, 2.8, 1.6, max_cells=5_000)
    coverage = canvas.rasterize_shape(
        canvas.sample_polygon(int(rng.integers(3, 6)), 0.04), 1.5 + length_px / 12
    )
    curl = 1 + 0.16 * canvas.sample_noise(length_px / 2, 2, smooth=True)
    canvas.paint_contrast(
        coverage * coverage * (3 - 2 * coverage), -sample_log_uniform(rng, 0.3, 0.6) * curl
    )
    return canvas.to_template()


def draw_scrap(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a torn fragment pressed in by the calender: sharp, crushed, and often folded."""
    canvas = create_spot_canvas(rng, length_px, 2.8, 1.2)
    depth = canvas.sample_polygon(int(rng.integers(3, 7)), sample_log_uniform(rng, 0.035, 0.08))
    texture = canvas.sample_noise(2 + length_px / 14, 1.5)
    fold = canvas.rasterize_shape(
        canvas.along + sample_symmetric(rng, 1.5) * canvas.across - length_px * rng.random() / 2
    )
    ply_transmission = 1 - sample_log_uniform(rng, 0.36, 0.58)
    canvas.paint_contrast(
        canvas.rasterize_shape(depth),
        (ply_transmission + 0.055 * texture) * (1 - fold * (1 - ply_transmission)) - 1,
    )
    return canvas.to_template()


def draw_dirt(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a dark particle in a wet, translucent halo, which blur hides around small ones."""
    canvas = create_spot_canvas(rng, length_px, 1.6, 1)
    texture, halo_contrast = canvas.sample_noise(1 + length_px / 9), sample_contrast(rng, 0.1, 0.4)
    canvas.paint_contrast(
        canvas.rasterize_shape(canvas.sample_ellipse(0.14), length_px / 12),
        halo_contrast * (1 + 0.25 * texture),
    )
    core_scale = min(sample_log_uniform(rng, 0.35, 0.6) + 1.8 / length_px, 1.15)
    core = canvas.sample_ellipse(
        0.33, core_scale, (sample_symmetric(rng, 0.15), sample_symmetric(rng, 0.2))
    )
    canvas.paint_contrast(
        canvas.rasterize_shape(core), 0.07 * texture - sample_contrast(rng, 0.25, 1)
    )
    return canvas.to_template()


def draw_flutter(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw broad, soft, diverging folds that alternate between light and dark."""
    width = length_px / sample_log_uniform(rng, 2.2, 4.5)
    canvas = Canvas(rng, length_px, width, sample_symmetric(rng, 0.6), max_cells=4_000)
    phase_noise = canvas.sample_noise(width / 3, 4, smooth=True)
    amplitude_noise = canvas.sample_noise(width / 4, 4)
    divergence = 1 + canvas.along * (sample_symmetric(rng, 0.6) / length_px)
    phase = canvas.across * divergence * (2 * math.pi * sample_log_uniform(rng, 1.8, 3.6) / width)
    folds = np.sin(phase + 1.5 * phase_noise + sample_symmetric(rng, math.pi))
    coverage = canvas.rasterize_shape(
        canvas.sample_ellipse(0.25, 0.95) - 0.04 * width * (1 + folds), width / 4
    )
    canvas.paint_contrast(
        coverage, sample_contrast(rng, 0.025, 0.26) * (folds - 0.35) * (1 + 0.3 * amplitude_noise)
    )
    return canvas.to_template()


def draw_dirt_hole(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a hole left by a dirt spot, with black residue on one side."""
    canvas = create_spot_canvas(rng, length_px, 1.8, 0.7)
    texture = canvas.sample_noise(1 + length_px / 8)
    canvas.paint_contrast(
        canvas.rasterize_shape(canvas.sample_ellipse(0.25, 0.9) + texture * (length_px / 40)),
        0.12 * texture - sample_log_uniform(rng, 0.7, 0.92),
    )
    direction, distance = sample_symmetric(rng, math.pi), sample_log_uniform(rng, 0.18, 0.34)
    hole_depth = canvas.sample_ellipse(
        0.25,
        sample_log_uniform(rng, 0.55, 0.72) * length_px / (length_px + 1.5),
        (distance * math.cos(direction), distance * math.sin(direction)),
    )
    canvas.paint_opening(canvas.rasterize_shape(hole_depth))
    return canvas.to_template()


def draw_edge_crack(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a jagged tear that is widest at the web's edge, with a border of pulled fibers."""
    canvas = Canvas(rng, length_px, 0.6 * length_px + 4, math.pi / 2)
    edge_proximity = apply_ramp(0.5 - canvas.along * (1 / length_px))
    path_noise = canvas.sample_noise(40 * length_px, 1 / 130) * (0.035 * length_px)
    offset = canvas.across + sample_symmetric(rng, 0.45) * canvas.along + path_noise
    width_noise = canvas.sample_noise(2 + length_px / 15)
    gap_px = (
        edge_proximity
        * np.sqrt(edge_proximity)
        * (1 + sample_log_uniform(rng, 0.05, 0.2) * length_px)
        * (1 + 0.12 * width_noise)
    )
    extent = canvas.rasterize_shape(length_px / 2 - np.abs(canvas.along))
    canvas.paint_contrast(canvas.rasterize_curve(offset, gap_px + 1 + width_noise) * extent, 0.25)
    canvas.paint_opening(
        canvas.rasterize_curve(offset, gap_px) * extent * apply_ramp(0.15 + 2 * edge_proximity)
    )
    return canvas.to_template()


def draw_thin_area(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a mottled area with too little fiber and no sharp outline."""
    canvas = create_spot_canvas(rng, length_px, 2.6, 0.35, max_cells=8_000)
    texture = canvas.sample_noise(5 + length_px / 12, 1.5)
    coverage = canvas.rasterize_shape(
        canvas.sample_ellipse(0.3, 0.85) + texture * (length_px / 40), length_px / 7
    )
    canvas.paint_contrast(coverage, sample_contrast(rng, 0.04, 0.27) * (1 + 0.36 * texture))
    return canvas.to_template()


def draw_hole(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a clean hole with a thin, fibrous border."""
    canvas = create_spot_canvas(rng, length_px, 2.3, 0.45)
    depth = canvas.sample_ellipse(sample_log_uniform(rng, 0.15, 0.36))
    fibers = canvas.sample_noise(2 + length_px / 12) * (length_px / 70)
    canvas.paint_contrast(
        canvas.rasterize_shape(depth + min(length_px / 25, 2) + 0.5 * fibers), 0.2
    )
    canvas.paint_opening(canvas.rasterize_shape(depth - fibers))
    return canvas.to_template()


def draw_wrinkle(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a narrow, sharp fold, often with a light flank and sometimes with a branch."""
    deviation_px, width = min(0.012 * length_px, 4), sample_log_uniform(rng, 1, 3)
    angle = sample_symmetric(rng, min(0.45, 50 / length_px))
    canvas = Canvas(rng, length_px, 8 * deviation_px + 3 * width, angle, max_cells=100_000)
    offset = canvas.across + deviation_px * canvas.sample_noise(length_px, 0.4, smooth=True)
    modulation = canvas.sample_noise(12, 2)
    taper, contrast = (
        canvas.compute_taper(3),
        -sample_contrast(rng, 0.09, 0.62) * (1 + 0.2 * modulation),
    )
    widths = width * taper * (1 + 0.22 * modulation)
    if rng.random() < 0.6:
        flank = canvas.rasterize_curve(offset + math.copysign(width, angle), widths)
        canvas.paint_contrast(flank * taper, -0.4 * contrast)
    if rng.random() < 0.35:
        branch_offset = apply_ramp(canvas.along * (2 / length_px) + sample_symmetric(rng, 0.3)) * (
            sample_symmetric(rng, 4) * deviation_px
        )
        canvas.paint_contrast(
            canvas.rasterize_curve(offset + branch_offset, 0.6 * widths) * taper, 0.8 * contrast
        )
    canvas.paint_contrast(canvas.rasterize_curve(offset, widths) * taper, contrast)
    return canvas.to_template()


def _create_slime_canvas(rng: np.random.Generator, length_px: float) -> Canvas:
    canvas = create_spot_canvas(rng, length_px, 2.4, 0.5)
    texture = canvas.sample_noise(2 + length_px / 8, 1.6)
    depth = canvas.sample_ellipse(0.36) + texture * (length_px / 45)
    thickness = 0.6 + 0.4 * apply_ramp(depth * (10 / length_px))
    translucency = 0.55 * np.maximum(texture - 0.7, 0)
    contrast = sample_contrast(rng, 0.14, 0.62) * (thickness * (0.22 * texture - 1) + translucency)
    canvas.paint_contrast(canvas.rasterize_shape(depth, 1.3), contrast)
    return canvas


def draw_slime(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a smeared, lumpy deposit that replaces the fiber and is translucent where thinnest."""
    return _create_slime_canvas(rng, length_px).to_template()


def draw_slime_hole(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw slime with one to three holes in it."""
    canvas = _create_slime_canvas(rng, length_px)
    for _ in range(rng.integers(1, 4)):
        depth = canvas.sample_ellipse(
            0.35,
            sample_log_uniform(rng, 0.14, 0.32),
            (sample_symmetric(rng, 0.3), sample_symmetric(rng, 0.45)),
        )
        canvas.paint_opening(canvas.rasterize_shape(depth + 0.3))
    return canvas.to_template()


def draw_light_spot(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a small, irregular spot where fiber has been picked off."""
    canvas = create_spot_canvas(rng, length_px, 1.9, 1)
    contrast = sample_contrast(rng, 0.2, 0.56) * (1 + 0.2 * canvas.sample_noise(1.5))
    canvas.paint_contrast(canvas.rasterize_shape(canvas.sample_ellipse(0.3)), contrast)
    return canvas.to_template()


def draw_water_drop(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw an elliptical crater with an uneven border of fiber, sometimes with a central hole."""
    width = length_px / sample_log_uniform(rng, 1.3, 2.2)
    canvas = Canvas(rng, length_px, width, sample_symmetric(rng, 0.2))
    depth, texture = canvas.sample_ellipse(0.06), canvas.sample_noise(1 + width / 4)
    contrast = sample_contrast(rng, 0.1, 0.5)
    border_gain = 1 + 0.3 * texture + canvas.along * (sample_symmetric(rng, 1.2) / length_px)
    canvas.paint_contrast(canvas.rasterize_shape(depth, width / 10), -0.9 * contrast * border_gain)
    interior = canvas.rasterize_shape(depth - 0.13 * width * border_gain, width / 6)
    canvas.paint_contrast(interior, contrast * (0.65 + depth * (0.5 / width) - 0.12 * texture))
    if rng.random() < 0.25:
        canvas.paint_opening(
            canvas.rasterize_shape(canvas.sample_ellipse(0.3, sample_log_uniform(rng, 0.1, 0.25)))
        )
    return canvas.to_template()


def draw_oil_spot(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a round, very translucent spot with no border, whose edge has spread along fibers."""
    canvas = create_spot_canvas(rng, length_px, 1.45, 0.3)
    fibers = canvas.sample_noise(2.5)
    depth = canvas.sample_ellipse(0.05) + fibers * min(length_px / 50, 0.7)
    saturation = 0.8 + depth * (0.8 / length_px) + 0.04 * fibers
    canvas.paint_contrast(
        canvas.rasterize_shape(depth, 1 + length_px / 9),
        sample_contrast(rng, 0.18, 0.55) * saturation,
    )
    return canvas.to_template()


KINDS = {
    "dirt": DefectKind(draw_dirt, 0.9, 35),
    "dirt_hole": DefectKind(draw_dirt_hole, 4, 40),
    "edge_crack": DefectKind(draw_edge_crack, 8, 90, at_edge=True),
    "flutter": DefectKind(draw_flutter, 60, 400),
    "hole": DefectKind(draw_hole, 0.8, 120),
    "light_spot": DefectKind(draw_light_spot, 0.85, 6),
    "loose_scrap": DefectKind(draw_loose_scrap, 14, 160),
    "oil_spot": DefectKind(draw_oil_spot, 4.5, 16),
    "scrap": DefectKind(draw_scrap, 8, 100),
    "slime": DefectKind(draw_slime, 6, 70),
    "slime_hole": DefectKind(draw_slime_hole, 10, 90),
    "thin_area": DefectKind(draw_thin_area, 18, 140),
    "water_drop": DefectKind(draw_water_drop, 9, 45),
    "wrinkle": DefectKind(draw_wrinkle, 25, 300),
}
