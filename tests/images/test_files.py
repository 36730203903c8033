import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from linesim.errors import InputError
from linesim.images.bit_depth import infer_bit_depth
from linesim.images.files import find_images, read_image, write_image
from tests.helpers.builders import create_noisy_web

GRAY = create_noisy_web(40, 60, sigma=30)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[("é a.PNG", mode) for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[("a.bmp", mode) for mode in ("L", "P", "RGB")],
        *[("a.gif", mode) for mode in ("L", "P")],
        *[("a.TIFF", mode) for mode in ("L", "P", "RGB", "RGBA")],
    ],
)
def test_gray_levels_are_independent_of_format_and_mode(tmp_path, name, mode):
    Image.fromarray(GRAY).convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), GRAY)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_12_bit_pixels_in_a_16_bit_file_are_preserved(tmp_path, name, channels):
    expected = GRAY.astype(np.uint16) * 16 + 3
    cv2.imwrite(tmp_path / name, np.dstack([expected] * channels))
    pixels = read_image(tmp_path / name)
    np.testing.assert_array_equal(pixels, expected)
    assert (infer_bit_depth(pixels, 8), infer_bit_depth(pixels * 16, 8)) == (12, 16)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.jpg"])
@pytest.mark.parametrize("kept_fraction", [0, 0.6])
def test_a_truncated_file_is_rejected_without_output_on_stderr(
    tmp_path, name, kept_fraction, capfd
):
    path = tmp_path / name
    Image.fromarray(GRAY).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    with pytest.raises(InputError, match=f"{name}.*damaged"):
        read_image(path)
    assert not capfd.readouterr().err


def test_an_oversized_image_is_rejected_from_its_header(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(GRAY).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(InputError, match="100000×100000 px, above the limit"):
        read_image(path)


def test_a_multi_page_tiff_is_rejected(tmp_path):
    page = Image.fromarray(GRAY)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    with pytest.raises(InputError, match="several pages"):
        read_image(tmp_path / "a.tif")


def test_a_directory_lists_only_images_in_natural_order(tmp_path):
    for name in ("s10.png", "S2.JPG", "s1.bmp", "._s1.bmp", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_images([tmp_path])] == ["s1.bmp", "S2.JPG", "s10.png"]


def test_a_lossy_output_format_is_rejected(tmp_path):
    with pytest.raises(InputError, match="cannot store uint16 pixels losslessly"):
        write_image(tmp_path / "a.bmp", GRAY.astype(np.uint16))
