"""The reels of a run, with the plant's identifiers."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypedDict

from linesim.config.events import Reel
from linesim.config.line import LineSettings


class ReelIdentifiers(TypedDict):
    """The fields that every defect, gap and reel record has. Each is None if it was not given."""

    reel_id: str | None
    order_id: str | None
    recipe: str | None


IDENTIFIER_FIELDS = tuple(ReelIdentifiers.__annotations__)


class ReelFields(ReelIdentifiers):
    reel: int


class ReelRange(ReelFields):
    """A range along the web, in meters from the start of its reel."""

    from_m: float
    to_m: float


class ReelStart(NamedTuple):
    number: int
    """Counts from 1 in each run."""
    first_line: int
    identifiers: ReelIdentifiers

    @property
    def record_fields(self) -> ReelFields:
        return {"reel": self.number, **self.identifiers}


def list_reel_starts(line: LineSettings, changes: Iterable[tuple[int, Reel]]) -> list[ReelStart]:
    """Return the first reel and one for each of `changes`, which are (first scan line, event).

    An order and a recipe continue until an event replaces them, or clears them with empty text.
    """
    identifiers = ReelIdentifiers(
        reel_id=line.reel_id or None, order_id=line.order_id or None, recipe=line.recipe or None
    )
    reels = [ReelStart(1, 0, identifiers)]
    for number, (first_line, event) in enumerate(changes, 2):
        order_id, recipe = identifiers["order_id"], identifiers["recipe"]
        identifiers = ReelIdentifiers(
            reel_id=event.reel_id or None,
            order_id=order_id if event.order_id is None else event.order_id or None,
            recipe=recipe if event.recipe is None else event.recipe or None,
        )
        reels.append(ReelStart(number, first_line, identifiers))
    return reels


def split_by_reel(reels: Sequence[ReelStart], lines: range) -> Iterator[tuple[ReelStart, range]]:
    """Yield each of `reels` that has some of the scan lines `lines`, with those scan lines."""
    first_line = lines.start
    while first_line < lines.stop:
        next_index = bisect.bisect(reels, first_line, key=attrgetter("first_line"))
        end_line = reels[next_index].first_line if next_index < len(reels) else lines.stop
        yield reels[next_index - 1], range(first_line, min(end_line, lines.stop))
        first_line = end_line


def list_reel_ranges(reels: Sequence[ReelStart], lines: range, pixel_mm: float) -> list[ReelRange]:
    """Return the part of the scan lines `lines` that is on each of `reels`, in meters into it.

    >>> reels = list_reel_starts(LineSettings(), [(1000, Reel(event="reel", at_s=1))])
    >>> [(part["reel"], part["from_m"], part["to_m"])
    ...  for part in list_reel_ranges(reels, range(800, 1500), pixel_mm=1)]
    [(1, 0.8, 1.0), (2, 0.0, 0.5)]
    """
    return [
        {
            **reel.record_fields,
            "from_m": round((part.start - reel.first_line) * pixel_mm / 1000, 7),
            "to_m": round((part.stop - reel.first_line) * pixel_mm / 1000, 7),
        }
        for reel, part in split_by_reel(reels, lines)
    ]
