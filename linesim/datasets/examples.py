"""Labeled examples whose pixels are loaded on demand."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from linesim.domain.records import Sample

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    """The file path or the defect ID."""
    label: str
    load: Callable[[bool], Sample]
    """Returns the sample. The argument is whether to segment an example that has no mask."""
    has_drawn_mask: bool = False
    """Whether its mask comes from an annotation, which the line does not have."""

    @classmethod
    def from_sample(cls, name: str, label: str, sample: Sample) -> Example:
        return cls(name, label, lambda _segment: sample)


def group_by_class(examples: Sequence[Example]) -> list[list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.label].append(example)
    return list(groups.values())


def exclude_small_classes(examples: Sequence[Example], min_count: int = 2) -> Sequence[Example]:
    """Return `examples` without the classes that have fewer than `min_count`, and warn of those.

    All are returned, for the caller to reject, if fewer than two classes or half of the examples
    would remain. The classes are then probably not the intended ones.
    """
    counts = Counter(example.label for example in examples)
    small = sorted(label for label, count in counts.items() if count < min_count)
    kept = [example for example in examples if counts[example.label] >= min_count]
    if not small or len(counts) - len(small) < 2 or 2 * len(kept) < len(examples):
        return examples
    log.warning("skipped the classes with fewer than %d examples: %s", min_count, ", ".join(small))
    return kept


def subsample_examples(examples: list[Example], max_count: int = 12) -> list[Example]:
    """Return at most `max_count` evenly spaced examples.

    The default is enough to infer a class's framing and whether it has masks.
    """
    return examples[:: -(-len(examples) // max_count)]
