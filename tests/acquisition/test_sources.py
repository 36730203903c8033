import numpy as np
import pytest
from PIL import Image

from linesim.acquisition.replay import assign_image_settings
from linesim.acquisition.sources import create_source, open_source
from linesim.config.loading import override_settings
from linesim.errors import InputError
from linesim.images.files import write_image
from linesim.simulator.web import SimulatedWeb
from linesim.util.progress import ignore_progress
from tests.helpers.builders import create_noisy_web, load_paper_settings


@pytest.fixture
def image_directory(tmp_path):
    for name, line_count in (("a", 5), ("b", 3)):
        pixels = create_noisy_web(line_count, 8, seed=line_count)
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    return tmp_path


@pytest.mark.parametrize("is_continuous", [False, True])
def test_each_looped_image_resets_the_detector_unless_continuous(image_directory, is_continuous):
    source = open_source(
        load_paper_settings(
            source__path=image_directory, source__loop=True, source__continuous=is_continuous
        )
    )
    frame = source.read_frame(13, 256)
    np.testing.assert_array_equal(frame.pixels, create_noisy_web(3, 8, seed=3))
    assert (source.end_line, frame.exposure.new_piece) == (None, not is_continuous)


def test_a_continuous_web_requires_one_width(image_directory):
    Image.fromarray(create_noisy_web(4, 9)).save(image_directory / "b.png")
    with pytest.raises(InputError, match="one width"):
        create_source(load_paper_settings(source__path=image_directory, source__continuous=True))


def test_a_truncated_image_is_rejected_before_the_run(image_directory):
    path = image_directory / "b.png"
    path.write_bytes(path.read_bytes()[:50])
    source = create_source(load_paper_settings(source__path=image_directory))
    with pytest.raises(InputError, match=r"b\.png"):
        source.check_input(ignore_progress)


def test_horizontal_travel_replays_columns_as_scan_lines(image_directory):
    source = open_source(
        load_paper_settings(source__path=image_directory, source__travel="horizontal")
    )
    np.testing.assert_array_equal(
        source.read_frame(8, 256).pixels, create_noisy_web(3, 8, seed=3).T
    )
    assert source.end_line == 16


def write_uniform_images(directory, *levels):
    for index, level in enumerate(levels):
        write_image(directory / f"{index}.png", np.full((1, 8), level, np.uint16))


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ((10, 700), 10),
        ((41, 2700), 12),
        ((160, 11_000), 14),
        ((650, 43_000), 16),
        ((41, 41), 12),
        ((700,) * 101 + (1024,), 12),
    ],
)
def test_a_directory_has_the_bit_depth_of_its_brightest_file(tmp_path, levels, expected):
    write_uniform_images(tmp_path, *levels)
    settings = load_paper_settings(source__path=tmp_path)
    assert open_source(settings).read_frame(0, 1).exposure.bit_depth == expected
    assert create_source(settings).check_input(ignore_progress) == {"source.bit_depth": expected}


def test_separate_directories_have_separate_bit_depths(tmp_path):
    write_uniform_images(tmp_path / "a", 10, 700)
    write_uniform_images(tmp_path / "b", 650, 43_000)
    paths = [tmp_path / "a", tmp_path / "b/0.png", tmp_path / "b/1.png"]
    image_settings = assign_image_settings(paths, load_paper_settings())
    assert [settings.source.bit_depth for settings in image_settings.values()] == [10, 10, 16, 16]


def test_a_configured_bit_depth_is_exact(tmp_path):
    write_uniform_images(tmp_path, 700)
    settings = load_paper_settings(source__path=tmp_path, source__bit_depth=12)
    assert open_source(settings).read_frame(0, 1).exposure.bit_depth == 12
    write_uniform_images(tmp_path, 4096)
    with pytest.raises(InputError, match=r"0\.png has the gray level 4096.*bit_depth = 12"):
        create_source(settings).check_input(ignore_progress)


def test_applying_a_timeline_changes_only_the_returned_source():
    settings = load_paper_settings()
    event = {"event": "lamp", "at_s": 0, "brightness": 0.5}
    extended = override_settings(settings, {"timeline": [event]})
    original = open_source(settings)
    applied = original.apply_timeline(extended)
    for source, expected in ((original, settings), (applied, extended)):
        np.testing.assert_array_equal(
            source.read_frame(4000, 8).pixels, SimulatedWeb(expected).read_frame(4000, 8).pixels
        )
