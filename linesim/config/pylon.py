"""Settings of a camera that is read through Basler's pylon."""

from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from linesim.config.base import Section

EMULATOR_TRANSPORT_LAYER = "BaslerCamEmu"


class PylonSettings(Section):
    transport_layer: str | None = Field(default=None, min_length=1)
    """Where to look for the camera: BaslerGigE, BaslerUsb or BaslerCamEmu. If unset, on all."""
    serial_number: str | None = Field(default=None, coerce_numbers_to_str=True)
    """The camera to open. It may be unset if there is only one."""
    features_file: Path | None = None
    """File of feature values (.pfs) from the pylon Viewer, which is loaded first."""
    features: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Feature values by name, which are set in this order. `true` executes a command."""
    buffer_count: int = Field(default=64, ge=1, le=4096)
    """Number of buffers that the driver can fill while the line is busy."""
    strips: bool = False
    """Whether each buffer is a separate strip, instead of continuing the previous one."""
    max_buffers: int | None = Field(default=None, ge=1)
    """The run ends after this many buffers. If unset, there is no limit."""
    failed_buffers: tuple[NonNegativeInt, ...] = ()
    """Indices from 0 of the buffers that the emulator is told to fail, as a test."""

    @model_validator(mode="after")
    def _validate_failed_buffers(self) -> Self:
        if self.failed_buffers and self.transport_layer != EMULATOR_TRANSPORT_LAYER:
            raise ValueError(
                f"failed_buffers needs transport_layer = {EMULATOR_TRANSPORT_LAYER}; remove it"
            )
        return self
