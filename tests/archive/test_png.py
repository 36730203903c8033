import io

import numpy as np
import pytest
from PIL import Image

from linesim.archive.samples import encode_crop, encode_mask
from linesim.images.files import decode_png


@pytest.mark.parametrize("shape", [(1, 1), (1, 2000), (30, 17), (700, 300)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_opencv_and_pillow_read_the_same_pixels_back(shape, dtype):
    crop = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, True).T
    mask = crop > crop.mean() / 8
    for png, pixels in (encode_crop(crop), crop), (encode_mask(mask), np.uint8(255) * mask):
        Image.open(io.BytesIO(png)).verify()
        np.testing.assert_array_equal(decode_png(png), pixels, strict=True)
        np.testing.assert_array_equal(Image.open(io.BytesIO(png)), pixels)


def test_masks_and_large_crops_are_compressed():
    mask = np.tri(200, dtype=bool)
    assert max(len(encode_mask(mask)), len(encode_crop(mask * np.uint8(90)))) < mask.size / 10
