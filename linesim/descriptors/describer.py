"""Converting samples from any source to feature vectors, at a common scale and cropping."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from linesim.descriptors.distances import Block
from linesim.descriptors.sample_cache import SampleCache
from linesim.descriptors.spec import SpecPart, parse_spec
from linesim.domain.records import CROP_MARGIN_PX, MAX_CROP_PX, Box, Sample
from linesim.errors import InputError

DEFAULT_DEFECT_SPEC = "simple-shape+radius-fourier+contrast+texture"
"""For one defect with a mask. `size` is appended if the pixel pitch is known."""

DEFAULT_SURFACE_SPEC = "texture"
"""For an image of a surface, described uncropped and without a mask."""

_ONE_PIXEL_SAMPLE = Sample(
    crop=np.ones((1, 1), np.uint8), mask=np.ones((1, 1), bool), bit_depth=8, pixel_mm=1
)


@dataclass(frozen=True)
class Describer:
    """Computes feature vectors. Its three fields fully determine the vector of a sample."""

    spec: str
    """One descriptor or several, such as `contour-fourier:length=32+histogram`."""
    tight: bool = False
    """Whether to crop each sample to its mask first, as the detector does."""
    pixel_mm: float | None = None
    """Resample each sample to this pixel pitch first."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "spec", "+".join(map(str, self.parts)))  # fills in the defaults

    @cached_property
    def parts(self) -> list[SpecPart]:
        return parse_spec(self.spec)

    @cached_property
    def blocks(self) -> list[Block]:
        offsets = [0, *itertools.accumulate(map(len, self._compute_descriptors(_ONE_PIXEL_SAMPLE)))]
        return [
            Block(part.name, slice(start, end), part.descriptor.metric)
            for part, (start, end) in zip(self.parts, itertools.pairwise(offsets), strict=True)
        ]

    @cached_property
    def version(self) -> str:
        """The fields as one string. Vectors are comparable only if their versions are equal."""
        pitch = f" {float(self.pixel_mm)}mm" if self.pixel_mm else ""
        return f"{self.spec} {'tight' if self.tight else 'whole'}{pitch}"

    @classmethod
    def from_version(cls, version: str) -> Describer:
        spec, cropping, *pitch = version.split()
        return cls(spec, cropping == "tight", float(pitch[0].removesuffix("mm")) if pitch else None)

    @property
    def length(self) -> int:
        return int(self.blocks[-1].columns.stop)

    @property
    def reads_mask(self) -> bool:
        return self.tight or any(part.descriptor.reads_mask for part in self.parts)

    @property
    def metric(self) -> str:
        """The SciPy metric for complete vectors: standardized Euclidean for several descriptors."""
        for block in self.blocks:
            if not isinstance(block.metric, str):
                raise InputError(
                    f"{block.name} supports only ranking; use it for retrieval evaluation or search"
                )
        return str(self.blocks[0].metric) if len(self.blocks) == 1 else "seuclidean"

    def describe(self, samples: Iterable[Sample]) -> NDArray[np.float32]:
        """Return a matrix with one row of `length` values for each of `samples`."""
        rows = [
            np.concatenate(self._compute_descriptors(self._normalize_sample(sample)))
            for sample in samples
        ]
        return np.array(rows, np.float32).reshape(len(rows), self.length)

    def warm_up(self) -> None:
        """Load kernels and lookup tables now, so that they do not delay the first defect."""
        disk = np.hypot(*np.mgrid[-12:13, -16:17]) < 9
        self.describe(
            [replace(_ONE_PIXEL_SAMPLE, crop=np.where(disk, 60, 160).astype(np.uint8), mask=disk)]
        )

    def _normalize_sample(self, sample: Sample) -> Sample:
        if self.pixel_mm:
            sample = resample_to_pitch(sample, self.pixel_mm)
        return crop_to_mask(sample) if self.tight else sample

    def _compute_descriptors(self, sample: Sample) -> list[np.ndarray]:
        cache = SampleCache(sample)
        return [part.descriptor.function(cache, **part.parameters) for part in self.parts]


def crop_to_mask(sample: Sample) -> Sample:
    """Crop `sample` to its mask's bounding box plus the margin that the detector adds."""
    height, width = sample.mask.shape
    x, y, box_width, box_height = cv2.boundingRect(sample.mask.view(np.uint8))
    if not box_width or max(x, y, width - x - box_width, height - y - box_height) <= CROP_MARGIN_PX:
        return sample
    bounds = Box(0, 0, width, height)
    slices = (
        Box(x, y, box_width, box_height).expand(CROP_MARGIN_PX).intersect(bounds).to_slices(bounds)
    )
    return replace(sample, crop=sample.crop[slices], mask=sample.mask[slices])


def resample_to_pitch(sample: Sample, pixel_mm: float) -> Sample:
    """Resample `sample` to the pitch `pixel_mm`. An unknown pitch is assumed to equal it."""
    if sample.pixel_mm is None:
        return replace(sample, pixel_mm=pixel_mm)
    if sample.pixel_mm == pixel_mm:
        return sample
    scale = min(sample.pixel_mm / pixel_mm, max(math.sqrt(MAX_CROP_PX / sample.crop.size), 1))
    if math.isclose(scale, 1, rel_tol=0.01):
        return sample
    size = [max(round(side * scale), 1) for side in sample.crop.shape[::-1]]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    coverage = cv2.resize(sample.mask.astype(np.float32), size, interpolation=interpolation)
    return replace(
        sample,
        crop=np.asarray(cv2.resize(sample.crop, size, interpolation=interpolation)),
        mask=coverage > coverage.max() / 2,
        pixel_mm=sample.pixel_mm / scale,
    )
