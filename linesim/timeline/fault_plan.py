"""The faults of a timeline in time order, with the random ones derived from the seed."""

import heapq
import random
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter

from linesim.config.events import DropFrames, Fault, RandomFaults, StallArchive
from linesim.config.settings import Settings

_JITTER = 0.5  # as a fraction of `every_s`; below 1, so that random faults keep a minimum distance


def iter_faults(settings: Settings) -> Iterator[Fault]:
    """Return the scheduled and random faults in time order. The iterator may be unbounded."""
    scheduled_faults = [event for event in settings.timeline if isinstance(event, Fault)]
    random_streams = [
        _generate_random_faults(event, settings, random.Random(f"{settings.line.seed} {index}"))
        for index, event in enumerate(settings.timeline)
        if isinstance(event, RandomFaults)
    ]
    return heapq.merge(
        sorted(scheduled_faults, key=attrgetter("at_s")), *random_streams, key=attrgetter("at_s")
    )


def get_target_service(fault: Fault) -> str:
    """Return the name of the service that `fault` affects."""
    if isinstance(fault, StallArchive | DropFrames):
        return "archive" if isinstance(fault, StallArchive) else "camera"
    return fault.service


def _generate_random_faults(
    plan: RandomFaults, settings: Settings, rng: random.Random
) -> Iterator[Fault]:
    validator = TypeAdapter[Fault](Fault)
    for index in range(plan.count):
        fields: dict[str, Any] = {
            "event": rng.choice(plan.faults),
            "at_s": plan.at_s + (index + _JITTER * rng.random()) * plan.every_s,
        }
        if fields["event"] in ("kill", "pause", "slow"):
            fields["service"] = rng.choice(plan.services or settings.supervised_services)
        if fields["event"] != "kill":
            fields["for_s"] = plan.longest_s * rng.uniform(0.1, 1)
        yield validator.validate_python(fields)
