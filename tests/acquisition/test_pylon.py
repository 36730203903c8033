import contextlib
import itertools
import sys

import numpy as np
import pytest

from linesim.acquisition.live import Buffer, LostLines, Outage
from linesim.acquisition.sources import create_source, open_source
from linesim.errors import InputError
from linesim.util.progress import ignore_progress
from tests.helpers.builders import create_noisy_web, load_paper_settings, skip_unless_ci
from tests.helpers.emulator import create_emulator_settings
from tests.helpers.lines import wait_until

pytestmark = pytest.mark.timeout(120, method="thread")  # the emulator takes over SIGALRM

IMAGES = [create_noisy_web(lines, 256, seed) for seed, lines in enumerate((64, 40, 64))]


@pytest.fixture
def create_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("PYLON_CAMEMU", "2")

    def create(features=None, **overrides):
        emulator = create_emulator_settings(tmp_path / "images", IMAGES, **features or {})
        pylon = {"serial_number": "0815-0001"} | overrides
        return load_paper_settings(
            **emulator | {f"source__pylon__{key}": value for key, value in pylon.items()}
        )

    return create


@pytest.fixture
def open_emulator(create_settings):
    with contextlib.ExitStack() as stack:
        yield lambda *features, **overrides: stack.enter_context(
            contextlib.closing(open_source(create_settings(*features, **overrides)))
        )


@pytest.fixture
def pylon():
    try:
        from linesim.acquisition.pylon import pylon
    except ImportError:
        skip_unless_ci("pypylon is not installed")
    return pylon


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
def test_whole_and_part_filled_buffers_have_the_cameras_bit_depth(open_emulator, bit_depth):
    source = open_emulator({"PixelFormat": f"Mono{bit_depth}"}, max_buffers=3)
    assert source.line_bytes == (256 if bit_depth == 8 else 512)
    for buffer, image in zip(source.iter_deliveries(), IMAGES, strict=True):
        assert (buffer.bit_depth, buffer.new_piece) == (bit_depth, False)
        np.testing.assert_array_equal(buffer.pixels, image.astype(int) << (bit_depth - 8))


def pack_low_bits_first(pixels, bit_depth):
    bits = (pixels.reshape(-1, 1) >> np.arange(bit_depth)) & 1
    return np.packbits(bits.astype(np.uint8), bitorder="little")


def pack_pairs(pixels, bit_depth):
    """GigE Vision's layout: each pixel's high byte, with the low bits of both between them."""
    high, low = np.divmod(pixels.reshape(-1, 2).T, 2 ** (bit_depth - 8))
    return np.stack([high[0], low[0] | low[1] << 4, high[1]], axis=1).astype(np.uint8)


@pytest.mark.parametrize("bit_depth", [10, 12])
@pytest.mark.parametrize(("suffix", "pack"), [("p", pack_low_bits_first), ("packed", pack_pairs)])
def test_packed_pixels_are_unpacked_up_to_the_end_of_the_payload(pylon, bit_depth, suffix, pack):
    from linesim.acquisition.pylon import read_buffer

    pixels = np.random.default_rng(0).integers(2**bit_depth, size=(8, 64), dtype=np.uint16)
    payload, image = bytearray(pack(pixels, bit_depth)), pylon.PylonImage()
    pixel_type = getattr(pylon, f"PixelType_Mono{bit_depth}{suffix}")
    image.AttachMemoryView(memoryview(payload), pixel_type, 64, 8, 0)
    for payload_bytes, line_count in ((len(payload), 8), (len(payload) // 2 + 5, 4)):
        buffer = read_buffer(image, payload_bytes)
        assert (buffer.bit_depth, buffer.pixels.dtype) == (bit_depth, np.uint16)
        np.testing.assert_array_equal(buffer.pixels, pixels[:line_count])


@pytest.mark.parametrize(
    ("previous_id", "block_id", "expected"),
    [(None, 9, 0), (4, 5, 0), (4, 8, 3), (65_534, 2, 2), (0, 0, 0), (4, 2**64 - 1, 0)],
)
def test_missing_block_ids_are_skipped_buffers(pylon, previous_id, block_id, expected):
    from linesim.acquisition.pylon import count_skipped_buffers

    assert count_skipped_buffers(previous_id, block_id) == expected


def test_a_failed_buffer_is_a_loss_of_its_scan_lines(open_emulator):
    deliveries = list(open_emulator(max_buffers=4, failed_buffers=[0, 2]).iter_deliveries())
    assert list(map(type, deliveries)) == [LostLines, Buffer, LostLines, Buffer]
    assert deliveries[0].line_count == deliveries[2].line_count == 64


def test_a_timeout_is_a_stopped_web_and_loses_nothing(open_emulator, monkeypatch, pylon):
    source = open_emulator({"TriggerMode": "On"}, max_buffers=2)
    retrieve_result, attempts = pylon.InstantCamera.RetrieveResult, itertools.count(1)

    def trigger_after_timeouts(device, *arguments):
        if next(attempts) % 3 == 0:
            device.ExecuteSoftwareTrigger()
        return retrieve_result(device, *arguments)

    monkeypatch.setattr(pylon.InstantCamera, "RetrieveResult", trigger_after_timeouts)
    assert [len(buffer.pixels) for buffer in source.iter_deliveries()] == [64, 40]
    assert source.error_message is None


def test_a_removed_camera_is_reopened_with_its_features_after_an_outage(open_emulator, monkeypatch):
    deliveries = (source := open_emulator()).iter_deliveries()
    next(deliveries)
    with monkeypatch.context() as patch:
        patch.setattr("linesim.acquisition.pylon._list_cameras", lambda _: (None, {}))
        source._device.GetNodeMap().GetNode("FirePnPCallback").Execute()
        outage = next(item for item in deliveries if not isinstance(item, Buffer))
        assert isinstance(outage, Outage)
        assert outage.duration_s > 0
        assert "camera 0815-0001 is disconnected: pylon finds no camera" in source.error_message
    assert isinstance(next(deliveries), Outage)
    np.testing.assert_array_equal(next(deliveries).pixels, IMAGES[0])
    assert source.error_message is None


def test_the_scan_lines_of_an_outage_are_skipped(open_emulator):
    source = open_emulator(max_buffers=1)
    source.skip_outage(2)  # at the nominal 80,000 scan lines a second
    source.start_reading(lambda: None)
    assert wait_until(lambda: source.get_buffer(0)).exposure.first_line == 160_000


def test_a_features_file_is_loaded_before_the_table(open_emulator, tmp_path, pylon):
    source = open_emulator({"PixelFormat": "Mono12", "Width": 128})
    pylon.FeaturePersistence.Save(str(path := tmp_path / "a.pfs"), source._device.GetNodeMap())
    source.close()
    assert open_emulator(features_file=path).line_bytes == 2 * 256


@pytest.mark.parametrize(
    ("features", "overrides", "message"),
    [
        ({"Gian": 2}, {}, "no feature Gian; correct source.pylon.features"),
        ({"Gamma": 99}, {}, r"cannot set Gamma to 99: .* equal 4\.0+; correct"),
        ({"PixelFormat": "BayerRG8"}, {}, "PixelFormat is BayerRG8; set one from Mono8"),
        ({}, {"serial_number": None}, "serial_number is unset; expected one of 0815-0000, 0815"),
        ({}, {"serial_number": "7"}, "serial_number is 7; expected one of"),
        ({}, {"features_file": "absent.pfs"}, "cannot load absent.pfs: .*features_file"),
    ],
)
def test_unusable_settings_are_refused_before_the_run(
    create_settings, features, overrides, message
):
    with pytest.raises(InputError, match=message):
        create_source(create_settings(features, **overrides)).check_input(ignore_progress)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypylon", None)
    monkeypatch.delitem(sys.modules, "linesim.acquisition.pylon", raising=False)
    settings = load_paper_settings(
        source__kind="pylon", source__pylon__transport_layer="BaslerCamEmu"
    )
    with pytest.raises(InputError, match=r"pypylon is not installed.* pip install '.\[pylon\]'"):
        create_source(settings)
