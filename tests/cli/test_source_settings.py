"""The `[source]` settings and their defaults, through the offline commands."""

import cv2
import numpy as np
import pytest

from linesim.images.files import read_image, write_image
from tests.helpers.builders import create_noisy_web

HORIZONTAL = "--set", "source.travel=horizontal"


@pytest.fixture
def strip():
    pixels = create_noisy_web(400, 300)
    pixels[200:230, 100:110] //= 3
    return pixels


def test_horizontal_travel_is_reported_in_the_axes_of_the_file(cli, tmp_path, strip):
    write_image(tmp_path / "vertical.png", strip)
    write_image(tmp_path / "horizontal.png", strip.T)
    (expected,) = cli.read_records("detect", "vertical.png", "--masks", "masks")
    (record,) = cli.read_records("detect", "horizontal.png", "--masks", "masks", *HORIZONTAL)
    x, y, width, height = expected["box_px"]
    assert record["box_px"] == [y, x, height, width]
    assert sorted(record["boundary_px"]) == sorted([y, x] for x, y in expected["boundary_px"])
    for key in ("md_m", "cd_mm", "length_mm", "width_mm"):
        assert record[key] == expected[key]
    np.testing.assert_array_equal(
        read_image(tmp_path / "masks/horizontal.png"), read_image(tmp_path / "masks/vertical.png").T
    )


def test_samples_are_described_in_the_axes_of_the_web(cli, tmp_path, strip):
    write_image(tmp_path / "vertical.png", crop := strip[180:250, 80:130])
    write_image(tmp_path / "horizontal.png", crop.T)
    (expected,) = cli.read_records("describe", "vertical.png", "--descriptor", "texture")
    (record,) = cli.read_records("describe", "horizontal.png", "--descriptor=texture", *HORIZONTAL)
    assert record["vector"] == expected["vector"]


@pytest.mark.parametrize(("channel", "defect_count"), [("auto", 1), ("blue", 1), ("luminance", 0)])
def test_a_patch_that_differs_only_in_color(cli, tmp_path, channel, defect_count):
    rgb = np.full((400, 300, 3), 200.0)
    rgb[200:230, 100:120] = 215, 215, 85
    rgb += np.random.default_rng(0).normal(0, 3, rgb.shape)
    cv2.imwrite(tmp_path / "a.png", rgb[..., ::-1].astype(np.uint8))
    records = cli.read_records("detect", "a.png", "--set", f"source.channel={channel}")
    assert [record["box_px"] for record in records] == (
        [pytest.approx([100, 200, 20, 30], abs=4)] * defect_count
    )


@pytest.mark.parametrize("descriptor", ["histogram", "correlogram"])
@pytest.mark.parametrize("bit_depth", [10, 12, 14])
def test_a_16_bit_file_is_described_like_its_8_bit_original(
    cli, tmp_path, strip, descriptor, bit_depth
):
    write_image(tmp_path / "8.png", crop := strip[180:250, 80:130])
    write_image(tmp_path / "16.png", crop.astype(np.uint16) << (bit_depth - 8))
    expected, record = cli.read_records("describe", "8.png", "16.png", "--descriptor", descriptor)
    assert record["vector"] == pytest.approx(expected["vector"], abs=0.02)
