"""Variants of image and annotation files that other programs and operating systems produce."""

import struct
import subprocess
import sys
import unicodedata

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from linesim.domain.records import Box
from linesim.errors import InputError
from linesim.images.annotated import AnnotatedImage, Annotation, read_annotated_images
from linesim.images.bit_depth import infer_common_bit_depth
from linesim.images.files import find_images, read_image
from linesim.images.labels import infer_labels
from tests.helpers.builders import create_noisy_web

GRAY = create_noisy_web(32, 48, sigma=30)
GRAY_12_BIT = GRAY.astype(np.uint16) * 16 + 3
LEFT, RIGHT = np.zeros((2, 32, 48), bool)
LEFT[4:9, 3:12] = RIGHT[20:24, 30:40] = True
BOX = "<bndbox><xmin>1</xmin><ymin>3</ymin><xmax>4</xmax><ymax>9</ymax></bndbox>"


def patch_tiff_tag(path, tag, value):
    """Overwrite the SHORT `tag` of a TIFF with a `value` that the libraries cannot write."""
    before, entry, after = path.read_bytes().partition(struct.pack("<HHI", tag, 3, 1))
    path.write_bytes(before + entry + struct.pack("<H", value) + after[2:])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp"])
def test_alpha_is_not_premultiplied(tmp_path, name):
    Image.fromarray(np.dstack([GRAY, GRAY, GRAY, GRAY[::-1]])).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), GRAY)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("level", [0, 255])
def test_a_uniform_color_image_is_read_from_its_alpha_channel(tmp_path, name, level):
    color = np.full_like(GRAY, level)
    Image.fromarray(np.dstack([color] * 3 + [LEFT * np.uint8(255)])).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name) > 0, LEFT)


def test_an_opaque_black_image_stays_black(tmp_path):
    Image.new("RGBA", (4, 4), "black").save(tmp_path / "a.png")
    assert not read_image(tmp_path / "a.png").any()


@pytest.mark.parametrize("pixels", [GRAY, GRAY_12_BIT])
def test_a_white_is_zero_tiff_is_inverted(tmp_path, pixels):
    Image.fromarray(~pixels).save(path := tmp_path / "a.tif")
    patch_tiff_tag(path, ExifTags.Base.PhotometricInterpretation, 0)
    np.testing.assert_array_equal(read_image(path), pixels)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_the_orientation_tag_is_applied(tmp_path, name):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(GRAY).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.rot90(GRAY, -1))


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0II*\0\x08\0\0\0\x05\0"])
def test_damaged_exif_data_is_ignored(tmp_path, exif):
    Image.fromarray(GRAY).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), GRAY)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_common_bit_depth_includes_16_bit_color_files(tmp_path, suffix):
    for name, pixels in (("dark", GRAY_12_BIT), ("bright", GRAY_12_BIT * 4)):
        cv2.imwrite(tmp_path / f"{name}.{suffix}", np.dstack([pixels] * 3))
    assert infer_common_bit_depth(find_images([tmp_path]), 8) == 14


def test_a_large_image_is_read_without_a_copy(tmp_path):
    cv2.imwrite(tmp_path / "a.bmp", np.zeros((8000, 8000), np.uint8))
    script = """
import pathlib, re
from linesim.images.files import read_image
def read_peak_rss():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = read_peak_rss()
print(read_image(pathlib.Path("a.bmp")).nbytes / (read_peak_rss() - before))
"""
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) > 0.8


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((255, 255, 255), (0, 0, 255)),
        ((224, 224, 192), (0, 0, 128)),
        ((20, 20, 20), (1, 1, 1)),
    ],
)
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_every_color_and_class_index_of_a_mask_is_foreground(tmp_path, left, right, mode):
    mask = Image.fromarray((LEFT + 2 * RIGHT).astype(np.uint8))
    mask.putpalette([0, 0, 0, *left, *right])
    mask.convert(mode).save(tmp_path / "a_mask.PNG")
    Image.fromarray(GRAY).save(tmp_path / "a.png")
    (image,) = read_annotated_images(tmp_path)
    np.testing.assert_array_equal(image.draw_known_mask(), LEFT | RIGHT)


def touch_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_relative_images(root):
    return [path.relative_to(root).as_posix() for path in find_images([root])]


def test_hidden_and_system_files_are_skipped(tmp_path, caplog):
    touch_files(tmp_path, "a/1.png", "a/.DS_Store", "a/Thumbs.db", "__MACOSX/a/._1.png")
    touch_files(tmp_path, "a/@eaDir/1.png/thumb.jpg", "$RECYCLE.BIN/2.png", ".trash/3.png")
    assert (list_relative_images(tmp_path), caplog.text) == (["a/1.png"], "")


def test_unsupported_image_formats_are_skipped_with_a_warning(tmp_path, caplog):
    touch_files(tmp_path, "1.png", "2.PGM", "3.webp")
    assert list_relative_images(tmp_path) == ["1.png"]
    assert "skipped 2 image(s)" in caplog.text
    assert "2.PGM" in caplog.text


def test_a_symlinked_directory_is_read_once(tmp_path):
    touch_files(tmp_path, "set/a/1.png", "elsewhere/1.png")
    for name, target in {"b": "elsewhere", "c": "elsewhere", "latest": "set/a", "up": "."}.items():
        (tmp_path / "set" / name).symlink_to(tmp_path / target)
    assert list_relative_images(tmp_path / "set") == ["a/1.png", "b/1.png"]


def test_labels_are_unicode_normalized(tmp_path):
    decomposed = unicodedata.normalize("NFD", "éclat")
    touch_files(tmp_path, "train/éclat/1.png", f"val/{decomposed}/1.png", "val/trou/1.png")
    labels = infer_labels(
        [AnnotatedImage(path, Box(0, 0, 1, 1)) for path in find_images([tmp_path])], tmp_path
    )
    assert labels == ["éclat", "éclat", "trou"]


def test_a_non_utf_8_file_name_is_readable_and_yields_an_escaped_label(tmp_path):
    Image.fromarray(GRAY).save(path := tmp_path / "\udce9clat_1.png")
    np.testing.assert_array_equal(read_image(path), GRAY)
    assert infer_labels(read_annotated_images(tmp_path), tmp_path) == [r"\xe9clat"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1252"])
def test_voc_files_are_read_in_their_declared_encoding(tmp_path, encoding):
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>\n'
    text = (
        f"{declaration}<annotation><object><name> öl\xa0fleck\n</name>{BOX}</object></annotation>"
    )
    (tmp_path / "a.XML").write_text(text, encoding, newline="\r\n")
    Image.fromarray(GRAY).save(tmp_path / "a.png")
    assert read_annotated_images(tmp_path)[0].defects == (Annotation((0, 2, 4, 7), "öl fleck"),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no element found"),
        ('<?xml version="1.0" encoding="Windows"?><annotation/>', "unknown encoding"),
        ("<annotation><object><name>a</name></object></annotation>", "no bndbox with xmin"),
    ],
)
def test_an_invalid_voc_file_is_rejected_by_name(tmp_path, text, cause):
    (tmp_path / "a.xml").write_text(text)
    Image.fromarray(GRAY).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=f"a.xml is not Pascal VOC: .*{cause}"):
        read_annotated_images(tmp_path)
