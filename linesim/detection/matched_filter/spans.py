"""The inspected cells of a lane by scan line, as its edges move."""

from linesim.detection.matched_filter.tiles import CELL_PX
from linesim.detection.monitoring.chunks import GROUP_LINES

type Span = tuple[int, int]


def convert_to_cells(span_px: Span) -> Span:
    """Return the first and end cell within these columns. There is at least one.

    >>> convert_to_cells((9, 22))
    (3, 5)
    """
    end = max(span_px[1] // CELL_PX, 1)
    return min(-(-span_px[0] // CELL_PX), end - 1), end


def intersect_spans(spans: list[Span]) -> Span:
    first = max(span[0] for span in spans)
    return first, max(min(span[1] for span in spans), first + 1)


class SpanSchedule:
    """Spans change at cell rows, which begin at `first_line` and every `CELL_PX` scan lines."""

    def __init__(self, first_line: int, span: Span) -> None:
        self._first_line = first_line
        self._latest = span
        self._pending: list[tuple[int, int, int]] = []  # scan line, side and cell
        self._applied = [(first_line, span)]

    @property
    def next_line(self) -> int | None:
        return self._pending[0][0] if self._pending else None

    def add_span(self, line: int, span: Span) -> None:
        """Schedule `span`, which holds at the end of the group that begins at `line`.

        So a side moves inward before that group, and outward only after it.
        """
        for side in (0, 1):
            if span[side] != self._latest[side]:
                is_outward = (span[side] > self._latest[side]) == side
                due_line = line + is_outward * (GROUP_LINES + 2 * CELL_PX - 1)
                due_line -= (due_line - self._first_line) % CELL_PX
                self._pending = sorted([*self._pending, (due_line, side, span[side])])
        self._latest = span

    def take_due_span(self, line: int) -> Span | None:
        """Return the span that begins at `line`, or None if the current one continues."""
        if not self._pending or self._pending[0][0] > line:
            return None
        sides = list(self._applied[-1][1])
        while self._pending and self._pending[0][0] <= line:
            _, side, cell = self._pending.pop(0)
            sides[side] = cell
        self._applied.append((line, span := (sides[0], max(sides[1], sides[0] + 1))))
        return span

    def list_spans(self, first_line: int, end_line: int) -> list[tuple[int, Span]]:
        """Return the spans that held on these scan lines, each with its own first scan line."""
        spans = []
        for line, span in reversed(self._applied):
            if line < end_line:
                spans.append((line, span))
                if line <= first_line:
                    break
        return spans[::-1] or self._applied[:1]

    def discard_before(self, line: int) -> None:
        while len(self._applied) > 1 and self._applied[1][0] <= line:
            del self._applied[0]
