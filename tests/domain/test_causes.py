from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from linesim.config.points import FLAG_BITS
from linesim.domain.causes import CAUSES, DESCRIPTIONS
from linesim.domain.intervals import LineSet
from linesim.domain.records import AlarmCause, GapCause, LineRange

DOCS = Path(__file__).parents[2] / "docs"
BOUNDS = st.lists(st.integers(0, 30), min_size=2, max_size=2).map(sorted)


def test_every_cause_has_a_distinct_name_and_a_documented_description():
    assert len(set(CAUSES)) == len(CAUSES)
    text = (DOCS / "running.md").read_text()
    assert [cause for cause in CAUSES if f"| `{cause}` | {DESCRIPTIONS[cause]} |" not in text] == []


def test_every_cause_has_its_documented_bit():
    text = (DOCS / "plant.md").read_text()
    for causes, names in zip((GapCause, AlarmCause), FLAG_BITS.values(), strict=True):
        assert sorted(names) == sorted(causes)
        assert f"From bit 0: `{'`, `'.join(names)}` |" in text


@given(st.lists(BOUNDS, max_size=6), BOUNDS)
def test_a_line_set_counts_as_a_set_of_integers_does(bounds, query):
    lines = {line for interval in bounds for line in range(*interval)}
    line_set = LineSet(LineRange(*interval) for interval in bounds)
    assert line_set.count_lines(*query) == len(lines.intersection(range(*query)))
