"""The texture, background and defect kinds of each material."""

from collections.abc import Mapping
from typing import NamedTuple

from linesim.simulator import paper_kinds, steel_kinds
from linesim.simulator.canvas import DefectKind


class TextureComponent(NamedTuple):
    """One Gaussian random field in the texture of clean web, with its correlation radii."""

    along_mm: float
    across_mm: float
    variance_fraction: float


class Material(NamedTuple):
    texture_components: tuple[TextureComponent, ...]
    background: float
    """The light beside the web or through a hole, relative to clean web."""
    kinds: Mapping[str, DefectKind]
    repeating_kinds: tuple[str, ...]
    """The kinds that a roll can print."""


MATERIALS = {
    "paper": Material(
        (
            TextureComponent(0.35, 0.35, 0.35),
            TextureComponent(1, 1, 0.35),
            TextureComponent(2.5, 2.5, 0.22),
            TextureComponent(7, 7, 0.08),
        ),
        background=2.4,
        kinds=paper_kinds.KINDS,
        repeating_kinds=("dirt", "hole", "light_spot"),
    ),
    "steel": Material(
        (
            TextureComponent(0.03, 0.03, 0.22),  # roughness finer than a pixel
            TextureComponent(0.3, 0.25, 0.22),  # scale
            TextureComponent(1.5, 0.08, 0.16),  # rolling grain
            TextureComponent(10, 0.5, 0.09),  # grinding marks of the rolls
            TextureComponent(1.5, 0.9, 0.13),  # mottle
            TextureComponent(10, 4, 0.18),  # oxide patches
        ),
        background=0.12,
        kinds=steel_kinds.KINDS,
        repeating_kinds=("roll_imprint",),
    ),
}
