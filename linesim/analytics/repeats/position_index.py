"""A spatial index of defects."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from linesim.domain.records import Floats

Indices = NDArray[np.intp]

MIN_PERIOD_M = 0.045  # slightly beyond the allowed roll circumferences, as is the maximum
MAX_PERIOD_M = 205.0
MD_TOLERANCE_M = 0.010  # the maximum deviation of a mark from its predicted position
CD_TOLERANCE_M = 0.008
BAND_SEPARATION_M = 1000 * MAX_PERIOD_M  # the minimum distance between the keys of two bands
_MAX_CANDIDATES = 8  # per lookup


class PositionIndex:
    """Finds defects by position.

    The web is divided into cross-web bands that overlap by half, so that all defects within
    `CD_TOLERANCE_M` of any position are in one band. The bands are concatenated on one sorted axis
    of keys, so a lookup is a binary search. Lookups return only defects that are `is_unassigned`
    to a series.
    """

    def __init__(
        self, md_m: Floats, cd_m: Floats, areas: Floats, gaps_m: Sequence[tuple[float, float]]
    ) -> None:
        self.md_m, self.cd_m = md_m, cd_m
        self.areas, self.sorted_areas = areas, np.sort(areas)
        self.is_unassigned = np.ones(len(md_m), bool)
        self.gap_edges = np.array(gaps_m, float).ravel()
        self._band_stride = 2 * float(np.abs(md_m).max(initial=0)) + BAND_SEPARATION_M

    @staticmethod
    def compute_bands(cd_m: Floats | float) -> Floats:
        return np.asarray(np.rint(cd_m / (2 * CD_TOLERANCE_M)))

    def compute_keys(self, md_m: Floats, cd_m: Floats | float) -> Floats:
        return np.asarray(self.compute_bands(cd_m) * self._band_stride + md_m)

    def index_defects(self, defects: Indices) -> None:
        """Replace the index's entries with `defects`, each in the two bands that contain it."""
        left_bands = np.floor(self.cd_m[defects] / (2 * CD_TOLERANCE_M))
        keys = np.concatenate(
            [(left_bands + side) * self._band_stride + self.md_m[defects] for side in (0, 1)]
        )
        order = np.argsort(keys)
        self.keys, self.entries = np.append(keys[order], np.inf), np.tile(defects, 2)[order]
        self.entry_cd_m = self.cd_m[self.entries]

    def find_nearest(
        self, md_m: Floats, cd_m: Floats | float, md_tolerance_m: float = MD_TOLERANCE_M
    ) -> Indices:
        """Return the defect nearest to each position, or -1 if none is within the tolerances."""
        keys, query_cd_m = self.compute_keys(md_m, cd_m), np.broadcast_to(cd_m, md_m.shape)
        first_entries = np.searchsorted(self.keys, keys - md_tolerance_m)
        nearest, min_distances = np.full(len(md_m), -1), np.full(len(md_m), np.inf)
        active = np.flatnonzero(self.keys[first_entries] <= keys + md_tolerance_m)
        for offset in range(_MAX_CANDIDATES):
            if not len(active):
                break
            entries = first_entries[active] + offset
            defects = self.entries[entries]
            cd_errors = np.abs(self.entry_cd_m[entries] - query_cd_m[active])
            distances = np.hypot(self.keys[entries] - keys[active], cd_errors)
            is_nearer = (
                (cd_errors <= CD_TOLERANCE_M)
                & (distances < min_distances[active])
                & self.is_unassigned[defects]
            )
            nearest[active[is_nearer]] = defects[is_nearer]
            min_distances[active[is_nearer]] = distances[is_nearer]
            active = active[self.keys[entries + 1] <= keys[active] + md_tolerance_m]
        return nearest

    def find_in_range(self, start_m: float, end_m: float, cd_m: float) -> Indices:
        """Return the defects from `start_m` to `end_m` in the band at `cd_m`."""
        first, end = np.searchsorted(self.keys, self.compute_keys(np.array([start_m, end_m]), cd_m))
        defects = self.entries[first:end]
        return defects[self.is_unassigned[defects]]

    def is_inspected(self, md_m: Floats) -> NDArray[np.bool_]:
        return np.asarray(np.searchsorted(self.gap_edges, md_m) % 2 == 0)
