"""A Basler camera, or pylon's camera emulator, as a frame source. Needs the `pylon` extra."""

import contextlib
import logging
import math
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from linesim.acquisition.live import Buffer, Delivery, LiveSource, LostLines, Outage
from linesim.config.camera import MAX_FRAME_PX
from linesim.config.pylon import EMULATOR_TRANSPORT_LAYER, PylonSettings
from linesim.config.settings import Settings
from linesim.domain.records import MAX_BIT_DEPTH, MIN_BIT_DEPTH, get_pixel_dtype
from linesim.errors import InputError
from linesim.util.progress import ProgressCallback
from linesim.util.timing import read_clock

# If warnings are errors, one from SWIG crashes the interpreter during this import.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from pypylon import genicam, pylon

log = logging.getLogger(__name__)

_GRAB_TIMEOUT_MS = 100
_RECONNECT_INTERVAL_S = 0.5
_MAX_REMOVAL_DELAY_S = 5.0  # pylon notices that a GigE camera is gone only by its heartbeat
_MAX_GIGE_BLOCK_ID = 2**16 - 1
_INVALID_BLOCK_ID = 2**64 - 1


class PylonSource(LiveSource):
    """Each buffer holds the next scan lines. While the web stands still, none arrives."""

    MAY_BE_RECORDING = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._settings = settings.source.pylon
        self._device: Any = None
        self._buffer_count = 0

    def check_input(self, progress: ProgressCallback) -> dict[str, object]:
        """Select the camera for the whole run, and check that it accepts the features."""
        self.warm_up()
        self.close()
        return {"source.pylon.serial_number": self._settings.serial_number}

    def warm_up(self) -> None:
        self._device = open_camera(self._settings)
        serial_number = self._device.GetDeviceInfo().GetSerialNumber()  # for a reconnection
        self._settings = self._settings.model_copy(update={"serial_number": serial_number})
        width_px = self._device.Width.Value
        if width_px * self._camera.frame_lines > MAX_FRAME_PX:
            raise InputError(
                f"a frame of {self._camera.frame_lines} lines of {width_px} px exceeds the limit "
                f"of {MAX_FRAME_PX} px; lower camera.frame_lines"
            )
        self.line_bytes = width_px * get_pixel_dtype(_read_bit_depth(self._device)).itemsize

    def close(self) -> None:
        super().close()
        self._close_device()

    def iter_deliveries(self) -> Iterator[Delivery]:
        while self._is_grabbing():
            delivered_s = read_clock()
            try:
                for delivery in self._grab_buffers():
                    delivered_s = read_clock()
                    yield delivery
            except (genicam.GenericException, ConnectionError) as error:
                outage_start_s = max(delivered_s, read_clock() - _MAX_REMOVAL_DELAY_S)
                yield from self._reconnect_camera(_describe_error(error), outage_start_s)

    def _is_grabbing(self) -> bool:
        max_buffers = self._settings.max_buffers or math.inf
        return not self._stop_event.is_set() and self._buffer_count < max_buffers

    def _grab_buffers(self) -> Iterator[Delivery]:
        device, previous_id = self._device, None
        buffer_lines = device.Height.Value
        self._inject_failure()
        device.StartGrabbing(pylon.GrabStrategy_OneByOne)
        while self._is_grabbing():
            if device.IsCameraDeviceRemoved() or not device.IsGrabbing():
                raise ConnectionError("it was removed")
            result = device.RetrieveResult(_GRAB_TIMEOUT_MS, pylon.TimeoutHandling_Return)
            if not result.IsValid():
                continue  # the web stands still
            with result:
                skipped_count = count_skipped_buffers(previous_id, result.BlockID)
                previous_id = result.BlockID
                delivery = self._convert_result(result, buffer_lines)
                self._buffer_count += 1
                self._inject_failure()
            if skipped_count:
                yield LostLines(skipped_count * buffer_lines)
            yield delivery

    def _convert_result(self, result: Any, buffer_lines: int) -> Delivery:
        if not result.GrabSucceeded():
            log.debug("buffer %d failed: %s", self._buffer_count, result.ErrorDescription)
            return LostLines(buffer_lines, result.ErrorDescription.strip().rstrip("."))
        return read_buffer(result, result.PayloadSize)._replace(new_piece=self._settings.strips)

    def _inject_failure(self) -> None:
        if self._buffer_count in self._settings.failed_buffers:
            self._device.ForceFailedBufferCount.Value = 1
            self._device.ForceFailedBuffer.Execute()

    def _reconnect_camera(self, reason: str, outage_start_s: float) -> Iterator[Outage]:
        """Yield the outage in parts, so that a run which ends during it also records it."""
        name = f"camera {self._settings.serial_number}"
        self.error_message = f"{name} is disconnected: {reason}"
        log.warning("%s", self.error_message)
        self._close_device()
        line_bytes = self.line_bytes
        while self._device is None and not self._stop_event.wait(_RECONNECT_INTERVAL_S):
            try:
                self.warm_up()
            except InputError as error:
                self.error_message = f"{name} is disconnected: {error}"
            yield Outage((now_s := read_clock()) - outage_start_s)
            outage_start_s = now_s
        if self.line_bytes != line_bytes:
            raise InputError(
                f"{name} has another Width or PixelFormat since it reconnected; "
                "set both in source.pylon.features"
            )
        if self._device:
            log.warning("%s is connected again", name)
            self.error_message = None

    def _close_device(self) -> None:
        device, self._device = self._device, None
        if device is not None:
            device.DestroyDevice()


def open_camera(settings: PylonSettings) -> Any:
    """Return the open `InstantCamera` that `settings` select, with their features applied."""
    with _convert_errors(
        "cannot open the camera", "check its connection, and that it is not in use"
    ):
        device = pylon.InstantCamera(_create_device(settings))
        device.Open()
    with contextlib.ExitStack() as stack:
        stack.callback(device.DestroyDevice)
        if path := settings.features_file:
            with _convert_errors(f"cannot load {path}", "correct source.pylon.features_file"):
                pylon.FeaturePersistence.Load(str(path), device.GetNodeMap(), True)
        for name, value in settings.features.items():
            _set_feature(device, name, value)
        with _convert_errors("cannot configure the camera", "check its connection"):
            device.MaxNumBuffer.Value = settings.buffer_count
            _read_bit_depth(device)
        stack.pop_all()
    return device


def read_buffer(image: Any, payload_bytes: int) -> Buffer:
    """Return the unpacked scan lines of a pylon image that are within its first `payload_bytes`.

    A camera reports a part-filled buffer with a lower height, or with a shorter payload.
    """
    bit_depth = pylon.BitDepth(image.PixelType)
    if not image.Height:
        return Buffer(np.empty((0, image.Width), get_pixel_dtype(bit_depth)), bit_depth)
    return Buffer(image.GetArray()[: image.Height * payload_bytes // image.ImageSize], bit_depth)


def count_skipped_buffers(previous_id: int | None, block_id: int) -> int:
    """Return the number of buffers that the camera sent between two consecutive grab results.

    >>> count_skipped_buffers(7, 10), count_skipped_buffers(65_535, 1)
    (2, 0)
    """
    if previous_id in (None, block_id, _INVALID_BLOCK_ID) or block_id in (0, _INVALID_BLOCK_ID):
        return 0
    assert previous_id is not None
    step = block_id - previous_id
    return max(step - 1 if step > 0 else step + _MAX_GIGE_BLOCK_ID - 1, 0)


def _list_cameras(layer_name: str | None) -> tuple[Any, dict[str, Any]]:
    """Return the factory of the transport layer, and its cameras by serial number."""
    if layer_name == EMULATOR_TRANSPORT_LAYER:
        os.environ.setdefault("PYLON_CAMEMU", "1")  # the number of emulated cameras
    elif layer_name is None and "PYLON_CAMEMU" in os.environ:
        layer_name = EMULATOR_TRANSPORT_LAYER
    factory = pylon.TlFactory.GetInstance()
    if layer_name and (factory := factory.CreateTl(layer_name)) is None:
        raise InputError(
            f"pylon has no transport layer {layer_name!r}; set source.pylon.transport_layer "
            f"to one such as BaslerGigE, BaslerUsb or {EMULATOR_TRANSPORT_LAYER}"
        )
    return factory, {info.GetSerialNumber(): info for info in factory.EnumerateDevices()}


def _create_device(settings: PylonSettings) -> Any:
    factory, cameras = _list_cameras(settings.transport_layer)
    serial_number = settings.serial_number
    if not cameras:
        raise InputError(
            "pylon finds no camera; check its power and cable, and source.pylon.transport_layer"
        )
    if serial_number is None and len(cameras) == 1:
        (serial_number,) = cameras
    if serial_number not in cameras:
        raise InputError(
            f"source.pylon.serial_number is {serial_number or 'unset'}; "
            f"expected one of {', '.join(cameras)}"
        )
    return factory.CreateDevice(cameras[serial_number])


def _set_feature(device: Any, name: str, value: bool | float | str) -> None:
    feature = device.GetNodeMap().GetNode(name)
    if isinstance(feature, pylon.PlaceholderParameter):
        raise InputError(f"the camera has no feature {name}; correct source.pylon.features")
    with _convert_errors(f"cannot set {name} to {value!r}", "correct source.pylon.features"):
        if not isinstance(feature, pylon.CommandParameter):
            feature.FromString(str(int(value) if isinstance(value, bool) else value))
        elif value:
            feature.Execute()


def _read_bit_depth(device: Any) -> int:
    pixel_format = device.PixelFormat.Value
    match = re.fullmatch(r"Mono(\d+)(p|Packed)?", pixel_format)
    if not (match and MIN_BIT_DEPTH <= int(match[1]) <= MAX_BIT_DEPTH):
        raise InputError(
            f"the camera's PixelFormat is {pixel_format}; "
            "set one from Mono8 to Mono16, packed or not, in source.pylon.features"
        )
    return int(match[1])


@contextlib.contextmanager
def _convert_errors(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except genicam.GenericException as error:
        raise InputError(f"{problem}: {_describe_error(error)}; {remedy}") from error


def _describe_error(error: Exception) -> str:
    """Return pylon's message on one line, without the C++ source location that follows it."""
    return " ".join(re.split(r" : \w+ thrown", str(error))[0].split()).rstrip(".")
