"""The descriptor service: it computes the feature vector of each defect."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from linesim.config.settings import Settings
from linesim.domain.records import Batch, Defect
from linesim.inference.tagging import describe_defects, process_by_recipe
from linesim.runtime.metrics import Metrics
from linesim.services.relay import Relay
from linesim.training.line_model import load_or_train_model, map_line_models, resolve_describer
from linesim.transport.sockets import PullSocket, PushSocket, SocketSet


def create_service(settings: Settings, sockets: SocketSet, metrics: Metrics) -> Relay:
    processors = map_line_models(settings, _create_processor)

    def describe_batch(batch: Batch) -> Batch:
        return replace(batch, defects=process_by_recipe("descriptor", batch.defects, processors))

    return Relay(
        PullSocket(sockets),
        PushSocket(sockets, *settings.list_workers("classifier")),
        metrics,
        describe_batch,
    )


def _create_processor(settings: Settings) -> Callable[[Sequence[Defect]], list[Defect]]:
    describer = resolve_describer(settings, load_or_train_model(settings))
    describer.warm_up()
    return partial(describe_defects, describer=describer)
