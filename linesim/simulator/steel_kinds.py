"""The 8 kinds of metal defect in Kunttu's thesis, as they appear on steel in reflected light.

The thesis only names them; shapes, sizes and contrasts are our choice. The lamp is upstream, so a
slope that faces earlier scan lines is bright. Rolling elongates any defect of the slab.
"""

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


def draw_shell(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a flake of metal rolled flat: bright where it has lifted, over a dark oxide seam."""
    width = length_px / sample_log_uniform(rng, 2, 4.5)
    canvas = Canvas(rng, length_px, width, sample_symmetric(rng, 0.08))
    texture = canvas.sample_noise(2 + width / 6, 2.5)
    depth = canvas.sample_ellipse(0.28) + texture * (width / 30)
    contrast = sample_contrast(rng, 0.14, 0.75)
    lift = apply_ramp(0.55 + canvas.along * (float(rng.choice((-1.5, 1.5))) / length_px))
    oxide = canvas.sample_noise(1 + width / 5, 2)
    canvas.paint_contrast(canvas.rasterize_shape(depth, 2), -contrast * lift * (0.8 + 0.2 * oxide))
    flake = canvas.rasterize_shape(
        depth - (1 + width / 8) * lift * (1 + 0.7 * oxide), 2 + width / 12
    )
    canvas.paint_contrast(flake, contrast * (0.42 + 0.35 * lift + 0.3 * texture))
    return canvas.to_template()


def draw_slag_inclusion(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw dark stringers, elongated along the strip."""
    width = min(length_px / sample_log_uniform(rng, 4, 10), 40)
    canvas = Canvas(rng, length_px, width, sample_symmetric(rng, 0.04))
    texture = canvas.sample_noise(1.5 + width / 3, 5)
    depth = canvas.sample_ellipse(0.3) + (texture - 0.4) * (width / 7)
    canvas.paint_contrast(
        canvas.rasterize_shape(depth, 1.5 + width / 10),
        -sample_contrast(rng, 0.08, 0.52) * (1 + 0.22 * texture),
    )
    return canvas.to_template()


def draw_scratch(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw one to three parallel bright grooves with uneven reflectance."""
    deviation_px, width = min(0.005 * length_px, 3), sample_log_uniform(rng, 1, 3)
    angle = sample_symmetric(rng, min(0.3, 40 / length_px)) * rng.random()
    canvas = Canvas(rng, length_px, 4 * deviation_px + 4 * width + 4, angle, max_cells=100_000)
    offset = canvas.across + deviation_px * canvas.sample_noise(length_px, 0.6, smooth=True)
    modulation = canvas.sample_noise(3, 5)
    contrast = sample_contrast(rng, 0.06, 1.05) * (1 + 0.3 * modulation)
    for side in (-1, 1):
        if rng.random() < 0.4:
            taper = canvas.compute_taper(
                3, sample_symmetric(rng, 0.3), sample_log_uniform(rng, 0.4, 0.7)
            )
            groove = canvas.rasterize_curve(offset + side * (width + 0.8), 0.7 * width)
            canvas.paint_contrast(groove * taper, sample_log_uniform(rng, 0.5, 1) * contrast)
    taper = canvas.compute_taper(4)
    canvas.paint_contrast(
        canvas.rasterize_curve(offset, width * taper * (1 + 0.15 * modulation)) * taper, contrast
    )
    return canvas.to_template()


def draw_roll_imprint(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw the imprint of debris on a roll: angular, with a polished base and a shadowed wall."""
    canvas = create_spot_canvas(rng, length_px, 1.9, 1.6)
    depth, texture = (
        canvas.sample_polygon(int(rng.integers(4, 7)), 0.1),
        canvas.sample_noise(1.5 + length_px / 12),
    )
    contrast = sample_contrast(rng, 0.16, 0.85)
    shadow = apply_ramp(0.55 + 0.25 * texture - canvas.along * (1.2 / length_px))
    canvas.paint_contrast(canvas.rasterize_shape(depth + 0.5, 1.5), -contrast * shadow)
    interior = canvas.rasterize_shape(
        depth - (1.5 + length_px / 12) * (shadow - 0.4), 1 + length_px / 20
    )
    canvas.paint_contrast(interior, contrast * (1 + 0.28 * texture))
    return canvas.to_template()


def _draw_relief(
    rng: np.random.Generator, length_px: float, slope_gain: float, mean_contrast: float
) -> DefectTemplate:
    """Draw a bump, or a dent if `slope_gain` is negative, shaded by its slope along the web."""
    canvas = create_spot_canvas(rng, length_px, 1.6, 0.5)
    skew = canvas.along + sample_symmetric(rng, 0.3) * canvas.across
    slope = np.tanh(0.45 * canvas.sample_noise(1 + length_px / 4) - skew * (8 / length_px))
    canvas.paint_contrast(
        canvas.rasterize_shape(canvas.sample_ellipse(0.2), length_px / 7),
        slope_gain * slope + mean_contrast,
    )
    return canvas.to_template()


def draw_pimple(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a small bump: a highlight followed by a shadow."""
    contrast = sample_contrast(rng, 0.13, 1)
    return _draw_relief(rng, length_px, contrast, 0.4 * contrast)


def draw_indentation(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a dent: a shadow followed by a highlight."""
    contrast = sample_contrast(rng, 0.11, 0.66)
    return _draw_relief(rng, length_px, -contrast, -0.35 * contrast)


def draw_fleck(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a flat, dark spot of scale or stain with a rough outline."""
    canvas = create_spot_canvas(rng, length_px, 2, 1)
    texture = canvas.sample_noise(1.5 + length_px / 10)
    depth = canvas.sample_ellipse(0.33) + texture * (length_px / 28)
    canvas.paint_contrast(
        canvas.rasterize_shape(depth), -sample_contrast(rng, 0.08, 0.7) * (1 + 0.17 * texture)
    )
    return canvas.to_template()


def draw_hole(rng: np.random.Generator, length_px: float) -> DefectTemplate:
    """Draw a hole elongated along the strip, with a partly reflective burr."""
    canvas = create_spot_canvas(rng, length_px, 2.6, 0.25)
    depth, burr = (
        canvas.sample_ellipse(sample_log_uniform(rng, 0.15, 0.33)),
        canvas.sample_noise(1.5 + length_px / 8),
    )
    canvas.paint_contrast(
        canvas.rasterize_shape(depth + min(length_px / 25, 3) * (1 + 0.5 * burr)), 0.3 * burr - 0.1
    )
    canvas.paint_opening(
        canvas.rasterize_shape(
            depth + canvas.sample_noise(1.5 + length_px / 20, 2) * (length_px / 130)
        )
    )
    return canvas.to_template()


KINDS = {
    "fleck": DefectKind(draw_fleck, 0.7, 14),
    "hole": DefectKind(draw_hole, 0.9, 50),
    "indentation": DefectKind(draw_indentation, 2.5, 18),
    "pimple": DefectKind(draw_pimple, 1, 5),
    "roll_imprint": DefectKind(draw_roll_imprint, 3.5, 22),
    "scratch": DefectKind(draw_scratch, 10, 250),
    "shell": DefectKind(draw_shell, 9, 120),
    "slag_inclusion": DefectKind(draw_slag_inclusion, 7, 120),
}
