import numpy as np
import pytest
import tifffile
from PIL import Image

from linesim.errors import InputError
from linesim.images.decoding import decode_image
from linesim.images.files import read_image, read_image_size
from tests.helpers.builders import create_noisy_web

GRAY = create_noisy_web(40, 61, sigma=30)
GRAY_12_BIT = GRAY.astype(np.uint16) * 16 + 3
THUMBNAIL = GRAY[::4, ::4]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def assert_reads_as(path, expected):
    np.testing.assert_array_equal(read_image(path), expected, strict=True)
    assert read_image_size(path) == expected.shape


@pytest.mark.parametrize("pixels", [GRAY, GRAY_12_BIT], ids=["uint8", "uint16"])
@pytest.mark.parametrize(
    "options",
    [
        *[{"compression": name} for name in ("lzw", "zlib", "zstd", "lzma", "packbits")],
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
        {"compression": "zstd", "tile": (16, 16)},
        {"bigtiff": True, "byteorder": ">"},
    ],
    ids=str,
)
def test_pixels_are_independent_of_compression_and_layout(path, pixels, options):
    tifffile.imwrite(path, pixels, **options)
    assert_reads_as(path, pixels)


@pytest.mark.parametrize("bit_depth", [10, 12, 14])
def test_packed_samples_keep_their_values_and_declared_bit_depth(path, bit_depth):
    tifffile.imwrite(path, pixels := GRAY.astype(np.uint16), bitspersample=bit_depth)
    assert_reads_as(path, pixels)
    assert decode_image(path).bit_depth == bit_depth


@pytest.mark.parametrize(("bit_depth", "scale"), [(1, 255), (2, 85), (4, 17)])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_samples_below_8_bits_are_scaled_to_8(path, bit_depth, scale, photometric):
    levels = GRAY % 2**bit_depth
    tifffile.imwrite(path, levels, bitspersample=bit_depth, photometric=photometric)
    assert_reads_as(path, levels * scale if photometric == "minisblack" else 255 - levels * scale)


def test_16_bit_color_in_separate_planes_is_read(path):
    planes = np.stack([GRAY_12_BIT, GRAY_12_BIT // 2, GRAY_12_BIT // 4])
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(decode_image(path).pixels, np.moveaxis(planes, 0, 2))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("L", "jpeg"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "raw"), ("1", "group4")],
)
def test_gray_levels_match_those_that_pillow_saved(path, mode, compression):
    image = Image.fromarray(GRAY).convert(mode)
    image.save(path, compression=compression, **({"quality": 100} if compression == "jpeg" else {}))
    np.testing.assert_allclose(read_image(path).astype(int), np.array(image.convert("L")), atol=2)


@pytest.mark.parametrize("mode", ["L", "CMYK"])
@pytest.mark.parametrize(
    ("orientation", "expected"),
    list(
        enumerate(
            [
                *(GRAY, np.fliplr(GRAY), np.rot90(GRAY, 2), np.flipud(GRAY)),
                *(GRAY.T, np.rot90(GRAY, -1), np.rot90(GRAY, 2).T, np.rot90(GRAY)),
            ],
            start=1,
        )
    ),
)
def test_each_orientation_is_applied(path, mode, orientation, expected):
    Image.fromarray(GRAY).convert(mode).save(path, tiffinfo={274: orientation})
    assert_reads_as(path, expected)


@pytest.mark.parametrize("subfile_type", [0, 1])
@pytest.mark.parametrize("step", [1, -1], ids=["last", "first"])
def test_a_thumbnail_is_ignored(path, subfile_type, step):
    with tifffile.TiffWriter(path) as writer:
        for pixels, page_type in [(GRAY_12_BIT, 0), (THUMBNAIL, subfile_type)][::step]:
            writer.write(pixels, subfiletype=page_type)
    assert_reads_as(path, GRAY_12_BIT)


def test_an_image_that_is_a_child_of_its_thumbnail_is_read(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(THUMBNAIL, subfiletype=1, subifds=1)
        writer.write(GRAY)
    assert_reads_as(path, GRAY)


@pytest.mark.parametrize("channel_count", [3, 8])
def test_a_multispectral_image_is_rejected(path, channel_count):
    pixels = np.dstack([GRAY] * channel_count)
    tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
    with pytest.raises(InputError, match=f"has {channel_count} channel"):
        read_image(path)


def test_a_short_second_strip_is_not_taken_for_a_thumbnail(path):
    for pixels in (GRAY, GRAY[:4]):
        tifffile.imwrite(path, pixels, append=True)
    with pytest.raises(InputError, match="several pages"):
        read_image(path)


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint32"])
def test_other_sample_types_are_rejected_from_the_header(path, dtype):
    tifffile.imwrite(path, GRAY.astype(dtype))
    with pytest.raises(InputError, match=f"a.tif has {dtype} pixels"):
        read_image_size(path)
