"""Every descriptor by name. To add one, write its function and list it here.

A function takes a `SampleCache` and keyword parameters with defaults. Their names are the spec
syntax, and their annotations define their bounds. It returns finite values, the same number for
every sample. Stored models and vectors depend on those values, and name every parameter, so the
values of a released spec never change: an improvement gets a new name or a new parameter value.
"""

from collections.abc import Callable
from typing import NamedTuple

from linesim.descriptors import (
    contrast,
    curvature,
    curvature_points,
    fourier,
    geometry,
    gray,
    shape,
    texture,
)
from linesim.domain.records import Floats

DistanceFunction = Callable[[Floats, Floats], Floats]
"""Maps n and m vectors to their n × m distances."""


class Descriptor(NamedTuple):
    function: Callable[..., Floats]
    metric: str | DistanceFunction = "euclidean"
    """The name of a SciPy metric, or a matching function that supports only ranking."""
    reads_mask: bool = True


DESCRIPTORS = {
    "contour-fourier": Descriptor(fourier.compute_contour_fourier),
    "radius-fourier": Descriptor(fourier.compute_radius_fourier),
    "area-fourier": Descriptor(fourier.compute_area_fourier),
    "multiscale-fourier": Descriptor(fourier.compute_multiscale_fourier),
    "wavelet-fourier": Descriptor(fourier.compute_wavelet_fourier),
    "boundary-scale-fourier": Descriptor(fourier.compute_boundary_scale_fourier),
    "padded-fourier": Descriptor(fourier.compute_padded_fourier),
    "color-area-fourier": Descriptor(fourier.compute_color_area_fourier),
    "binary-cooccurrence": Descriptor(
        gray.compute_binary_cooccurrence, "jaccard", reads_mask=False
    ),
    "correlogram": Descriptor(gray.compute_correlogram, "cityblock", reads_mask=False),
    "autocorrelogram": Descriptor(gray.compute_autocorrelogram, "cityblock", reads_mask=False),
    "histogram": Descriptor(gray.compute_histogram, reads_mask=False),
    "haralick": Descriptor(gray.compute_haralick, reads_mask=False),
    "simple-shape": Descriptor(geometry.compute_simple_shape),
    "chain-code-histogram": Descriptor(geometry.compute_chain_code_histogram),
    "css": Descriptor(curvature.compute_css, curvature.compute_css_distance),
    "curvature-points": Descriptor(curvature_points.compute_curvature_points),
    "size": Descriptor(geometry.compute_size),
    "shape": Descriptor(shape.compute_shape, "cityblock"),
    "texture": Descriptor(texture.compute_texture, reads_mask=False),
    "contrast": Descriptor(contrast.compute_contrast),
}
