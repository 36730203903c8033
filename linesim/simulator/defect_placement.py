"""Moves defects with a shifted web, and removes their parts that lie where there is no web.

Each scan line of a defect depends only on the events up to that scan line. A command therefore
never changes the ground truth of web that has already been rendered.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linesim.domain.records import Box
from linesim.simulator.defect_instances import Patch, Streak, StreakSegment
from linesim.simulator.geometry import WebGeometry


def clip_patch(patch: Patch, geometry: WebGeometry) -> Patch | None:
    """Return the part of `patch` that is on the web and in view.

    Return None if there is none, or if it overlaps an open slit, which could divide it in two.
    """
    canvas = patch.canvas
    if canvas.bottom <= geometry.first_changed_line:
        return patch
    lines = np.arange(canvas.y, canvas.bottom)
    boundaries = geometry.compute_boundaries(lines).clip(0, geometry.view_px)
    lefts, rights = boundaries[::2], boundaries[1::2]
    if ((lefts.max(axis=1) <= canvas.x) & (rights.min(axis=1) >= canvas.right)).any():
        return patch
    box, slit_lefts, slit_rights = patch.box, rights[:-1, 0], lefts[1:, 0]
    if (np.maximum(slit_lefts, box.x) < np.minimum(slit_rights, box.right)).any():
        return None
    columns = np.arange(canvas.x, canvas.right)
    is_on_web = np.any(
        np.maximum(lefts[..., None], columns) < np.minimum(rights[..., None], columns + 1), axis=0
    )
    is_on_web[lines < geometry.first_changed_line] = True
    mask = patch.mask * is_on_web
    return (
        replace(patch, gain=np.where(is_on_web, patch.gain, 1), mask=mask) if mask.any() else None
    )


def repeat_patch(patch: Patch, line_offset: int, geometry: WebGeometry) -> Patch | None:
    """Return `patch` as a roll prints it again `line_offset` scan lines later, if it does."""
    canvas, displacement_px = patch.canvas, 0.0
    if (top := canvas.y + line_offset) >= geometry.first_changed_line:
        x = canvas.x + canvas.width / 2
        reference_x = geometry.compute_reference_x(x, canvas.y)
        displacement_px = reference_x + float(geometry.compute_displacement(reference_x, top)) - x
    moved = replace(patch, canvas=canvas.translate(round(displacement_px), line_offset))
    return clip_patch(moved, geometry)


def split_streak(streak: Streak, geometry: WebGeometry) -> Iterator[Streak | StreakSegment]:
    """Yield the connected parts of `streak`, which a slit or a step of the web interrupts."""
    box = streak.box
    if box.bottom <= geometry.first_changed_line:
        yield streak
        return
    reference_x = geometry.compute_reference_x(box.x + box.width / 2, box.y)
    initial_px = geometry.compute_displacement(reference_x, box.y)

    def compute_displacement(lines: np.ndarray) -> np.ndarray:
        return np.asarray(geometry.compute_displacement(reference_x, lines) - initial_px)

    half_width = box.width / 2 / geometry.compute_width_ratio(box.y)
    interruptions = [
        slit.lines
        for slit in geometry.slits
        if slit.left_px - half_width < reference_x < slit.right_px + half_width
    ]
    # The displacement is monotonic between consecutive knots.
    knots = np.array([[lines.start, lines.stop] for lines in geometry.shifts], np.int64).ravel()
    knots = knots[(knots > box.y) & (knots < box.bottom)]
    steps = knots[abs(compute_displacement(knots) - compute_displacement(knots - 1)) > box.width]
    cuts = {box.y, box.bottom, *steps.tolist()}
    cuts.update(line for lines in interruptions for line in (lines.start, lines.stop))
    for top, bottom in itertools.pairwise(sorted(y for y in cuts if box.y <= y <= box.bottom)):
        if not any(top in lines for lines in interruptions):
            lines = np.concatenate([[top, bottom - 1], knots, knots - 1]).clip(top, bottom - 1)
            displacements = compute_displacement(lines)
            left = max(box.x + math.floor(displacements.min()), 0)
            right = min(box.right + math.ceil(displacements.max()), geometry.view_px)
            if left < right:
                segment_box = Box.from_edges(left, top, right, bottom)
                yield StreakSegment(streak, segment_box, compute_displacement)
