"""Runs your own camera, detector or classifier in a line. docs/stages.md shows how.

Each function serves until Ctrl-C or SIGTERM. `settings` are the line's, with that stage in
`transport.outside`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from linesim.config.settings import Settings
from linesim.detection.mask_detector import MaskDetector
from linesim.domain.records import Batch, Defect, Floats, Mask, Pixels, Tag
from linesim.inference.tagging import apply_isolating_errors
from linesim.runtime.metrics import Metrics
from linesim.services.detector import DetectorService
from linesim.services.relay import Relay
from linesim.stages.camera import ExternalCameraService, IterableSource
from linesim.stages.process import load_settings, serve_stage
from linesim.transport.sockets import PullSocket, PushSocket, SocketSet
from linesim.util.timing import read_clock

__all__ = ["Defect", "load_settings", "serve_camera", "serve_classifier", "serve_detector"]


def serve_camera(frames: Iterable[Pixels | int], settings: Settings) -> None:
    """Send `frames`, the consecutive scan lines of one web. Return once the last is archived.

    An integer in `frames` is a number of lost scan lines. `frames` is iterated on another thread.
    """
    source = IterableSource(frames, settings)
    serve_stage(
        "camera",
        partial(ExternalCameraService, source),
        settings,
    )


def serve_detector(find: Callable[[Pixels], Mask | Floats], settings: Settings) -> None:
    """`find` returns a frame's defect mask. Each connected component becomes a defect.

    The mask may hold scores, with 0 for clean web. A defect gets the highest of its pixels.
    """
    serve_stage("detector", partial(DetectorService, partial(MaskDetector, find)), settings)


def serve_classifier(
    tag: Callable[[Defect], tuple[str, float]], classes: Sequence[str], settings: Settings
) -> None:
    """`tag` returns a defect's class, one of `classes`, and its confidence."""

    def tag_defect(defect: Defect) -> Defect:
        label, confidence = tag(defect)
        if not math.isfinite(confidence):  # the archive would reject the batch on every attempt
            raise ValueError(f"confidence must be finite, got {confidence}")
        return replace(defect, tag=Tag(str(label), float(confidence)), tagged_s=read_clock())

    def classify_batch(batch: Batch) -> Batch:
        defects = apply_isolating_errors(
            "classifier", batch.defects, lambda group: list(map(tag_defect, group))
        )
        return replace(batch, defects=tuple(defects), classes=tuple(classes))

    def create_service(_: Settings, sockets: SocketSet, metrics: Metrics) -> Relay:
        return Relay(PullSocket(sockets), PushSocket(sockets, "archive"), metrics, classify_batch)

    serve_stage("classifier", create_service, settings)
