import numpy as np
import pytest
import tifffile
from PIL import Image

from linesim.errors import InputError
from linesim.images.files import read_image
from tests.helpers.builders import create_noisy_web

GRAY = create_noisy_web(256, 256, sigma=8)
DAMAGE_FUNCTIONS = {
    "zeroed": lambda data, middle: data[:middle] + bytes(4096) + data[middle + 4096 :],
    "erased": lambda data, middle: data[:middle] + b"\xff\x01" * 2048 + data[middle + 4096 :],
    "end_missing": lambda data, middle: data[:middle],
    "end_missing_but_marker": lambda data, middle: data[:middle] + data[-2:],
    "middle_missing": lambda data, middle: data[: middle // 2] + data[middle + middle // 2 :],
}


def assert_is_rejected(path, damage, capfd, caplog):
    data = path.read_bytes()
    path.write_bytes(DAMAGE_FUNCTIONS[damage](data, len(data) // 2))
    with pytest.raises(InputError, match=f"{path.name} cannot be read: it is damaged"):
        read_image(path)
    assert not capfd.readouterr().err + caplog.text


@pytest.mark.parametrize("damage", ["zeroed", "end_missing", "middle_missing"])
@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd", "lzma", "packbits", "jpeg"])
@pytest.mark.parametrize("strip_rows", [16, 256])
def test_a_damaged_tiff_is_rejected(tmp_path, compression, strip_rows, damage, capfd, caplog):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, GRAY, compression=compression, rowsperstrip=strip_rows)
    assert_is_rejected(path, damage, capfd, caplog)


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[("a.jpg", mode, {"quality": 95}) for mode in ("L", "RGB", "CMYK")],
        ("a.jpg", "L", {"quality": 95, "progressive": True}),
        ("a.png", "L", {}),
        ("a.gif", "L", {}),
    ],
)
def test_other_damaged_formats_are_rejected(tmp_path, name, mode, options, damage, capfd, caplog):
    Image.fromarray(GRAY).convert(mode).save(path := tmp_path / name, **options)
    assert read_image(path).shape == GRAY.shape
    assert_is_rejected(path, damage, capfd, caplog)


def test_a_tiff_that_lost_its_second_page_is_rejected(tmp_path, capfd, caplog):
    for pixels in (GRAY, GRAY):
        tifffile.imwrite(path := tmp_path / "a.tif", pixels, append=True)
    with tifffile.TiffFile(path) as file:
        second_page_offset = file.pages[1].offset
    path.write_bytes(path.read_bytes()[:second_page_offset])
    with pytest.raises(InputError, match="damaged"):
        read_image(path)
    assert not capfd.readouterr().err + caplog.text


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits", "jpeg"])
def test_black_scan_lines_are_not_taken_for_damage(tmp_path, compression):
    pixels = GRAY.copy()
    pixels[64:192] = 0
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, compression=compression)
    np.testing.assert_array_equal(read_image(path) == 0, pixels == 0)


@pytest.mark.parametrize("ending", [b"\0\0\0\0\xff\xd9", b"\xff\xd9" + bytes(5000)], ids=len)
def test_padding_in_a_jpeg_is_not_taken_for_damage(tmp_path, ending):
    Image.fromarray(GRAY).save(path := tmp_path / "a.jpg")
    expected = read_image(path)
    path.write_bytes(path.read_bytes()[:-2] + ending)
    np.testing.assert_array_equal(read_image(path), expected)
