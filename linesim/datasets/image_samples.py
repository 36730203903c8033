"""Converts arrays and image files to samples."""

from pathlib import Path

import numpy as np

from linesim.config.camera import SourceSettings
from linesim.domain.records import CROP_MARGIN_PX, Mask, Pixels, Sample
from linesim.errors import InputError
from linesim.images.annotated import AnnotatedImage, Annotation, read_image_mask
from linesim.images.annotations.layout import AnnotationFinder
from linesim.images.annotations.records import draw_annotations
from linesim.images.bit_depth import infer_bit_depth, resolve_bit_depth
from linesim.images.color import convert_to_gray, warn_of_color
from linesim.images.crops import read_crop_metadata
from linesim.images.decoding import decode_image
from linesim.images.masks import extract_silhouette, mask_to_image


def sample_of(
    pixels: Pixels,
    mask: Mask | None = None,
    *,
    pixel_mm: float | None = None,
    bit_depth: int | None = None,
    segment: bool = True,
) -> Sample:
    """Return the whole grayscale image `pixels` as one sample.

    Without `mask`, a binary image is its own mask and any other image is segmented. The mask is
    empty if segmentation finds no defect or `segment` is false.
    """
    if pixels.ndim != 2 or pixels.dtype not in (np.uint8, np.uint16) or not pixels.size:
        raise InputError(
            "pixels must be a non-empty 2-D array of uint8 or uint16, "
            f"got {pixels.dtype} of shape {pixels.shape}"
        )
    if mask is not None and np.shape(mask) != pixels.shape:
        raise InputError(f"mask must have the image's shape {pixels.shape}, got {np.shape(mask)}")
    _validate_pixel_mm(pixel_mm)
    if mask is None and (mask := extract_silhouette(pixels)) is not None:
        pixels, bit_depth = mask_to_image(mask), 8  # identical for either polarity
    elif mask is None and segment:
        # Deferred, because importing Numba is slow.
        from linesim.detection.matched_filter.image_segmentation import segment_crop_or_image

        mask = segment_crop_or_image(pixels)
    return Sample(
        crop=pixels,
        mask=np.zeros(pixels.shape, bool) if mask is None else np.asarray(mask, bool),
        bit_depth=bit_depth or infer_bit_depth(pixels),
        pixel_mm=pixel_mm,
    )


class Pictures:
    """Reads image files together with their mask files.

    `pixel_mm` and `bit_depth` apply to files without crop metadata. `bit_depth` is a minimum: it
    is raised for a file whose values need more bits. `source` gives the direction of travel, the
    color channel, and an exact bit depth that replaces `bit_depth`.
    """

    def __init__(
        self,
        pixel_mm: float | None = None,
        bit_depth: int = 8,
        source: SourceSettings | None = None,
    ) -> None:
        _validate_pixel_mm(pixel_mm)
        self._pixel_mm = pixel_mm
        self._bit_depth = bit_depth
        self._source = source or SourceSettings()
        self._finder = AnnotationFinder()

    def read(self, path: str | Path, segment: bool = True) -> Sample:
        """Return the whole image, with the mask from its mask files if it has any."""
        return self._read_sample(Path(path), read_image_mask(Path(path), self._finder), segment)

    def read_annotated(self, image: AnnotatedImage, segment: bool = True) -> Sample:
        return self._read_sample(image.path, image.draw_known_mask(), segment)

    def read_defect(
        self, image: AnnotatedImage, defect: Annotation, segment: bool = True
    ) -> Sample:
        """Return the box of `defect` plus the detector's crop margin."""
        window = defect.box.expand(CROP_MARGIN_PX).intersect(image.box)
        mask = None if defect.mask is None else draw_annotations((defect,), window)
        return self._read_sample(image.path, mask, segment, window.to_slices(image.box))

    def _read_sample(
        self, path: Path, mask: Mask | None, segment: bool, slices: tuple[slice, ...] = ()
    ) -> Sample:
        """Return the part `slices` of the image, which `mask` covers."""
        source, image = self._source, decode_image(path)
        warn_of_color(path, image.pixels, source.channel)
        # `auto` needs the surrounding web as its reference, which a sample may not include.
        pixels = convert_to_gray(
            image.pixels, "luminance" if source.channel == "auto" else source.channel
        )
        metadata = read_crop_metadata(path)
        pixel_mm, bit_depth = metadata or (
            self._pixel_mm,
            resolve_bit_depth(path, image, source.bit_depth, self._bit_depth),
        )
        pixels = pixels[slices]
        if source.is_transposed and not metadata:  # an exported crop has the web's axes already
            pixels, mask = pixels.T.copy(), None if mask is None else mask.T.copy()
        return sample_of(pixels, mask, pixel_mm=pixel_mm, bit_depth=bit_depth, segment=segment)


def _validate_pixel_mm(pixel_mm: float | None) -> None:
    if pixel_mm is not None and not 0 < pixel_mm < np.inf:
        raise InputError(f"pixel_mm must be finite and greater than 0, got {pixel_mm:g}")
