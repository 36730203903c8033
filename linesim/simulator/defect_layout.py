"""The layout of defects on the web, as a pure function of settings, seed and position.

The web is divided into blocks of scan lines, each with its own random generator, so any range can
be generated without the ranges before it. Streaks and roll marks span many such blocks, so they
use longer blocks and separate random streams.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from linesim.config.settings import Settings
from linesim.domain.records import Box
from linesim.errors import LineError
from linesim.simulator.canvas import DefectKind
from linesim.simulator.conditions import Conditions
from linesim.simulator.defect_generator import DefectGenerator, load_defect_kinds
from linesim.simulator.defect_instances import STREAK, DefectInstance, Patch, Streak
from linesim.simulator.defect_placement import clip_patch, repeat_patch, split_streak

_MIN_BLOCK_LINES = 512
_BLOCKS_PER_SPAN = 4  # the longest streak or series of roll marks spans this many of its blocks
_MIN_REPEATS, _MAX_REPEATS = 20, 80
_PATCH_STREAM, _STREAK_STREAM, _ROLL_MARK_STREAM = 1, 2, 3  # the sensor has random stream 0


class _RollMarks(NamedTuple):
    """A defect that a roll prints once per revolution."""

    first_mark: Patch
    period_lines: float
    repeat_count: int


class _BlockCache[T]:
    """Generates items per block of scan lines, and caches the blocks of the last query."""

    def __init__(
        self,
        seed: list[int],
        block_lines: int,
        max_item_lines: int,
        generate_items: Callable[[np.random.Generator, range], Iterable[T]],
    ) -> None:
        """`generate_items` returns the items that start in a block, given its `rng` and range."""
        self._seed = seed
        self._block_lines, self._max_item_lines = block_lines, max_item_lines
        self._generate_items = generate_items
        self._blocks: dict[int, list[T]] = {}

    def iter_candidates(self, first_line: int, end_line: int) -> Iterator[T]:
        """Return the items of every block whose items can overlap [`first_line`, `end_line`)."""
        first_index = max(first_line - self._max_item_lines, 0) // self._block_lines
        self._blocks = {
            index: self._blocks[index] if index in self._blocks else self._generate_block(index)
            for index in range(first_index, -(-end_line // self._block_lines))
        }
        return itertools.chain(*self._blocks.values())

    def seed_block(self, line: int) -> tuple[np.random.Generator, range]:
        """Return the random generator and the range of the block that contains `line`."""
        index = line // self._block_lines
        lines = range(index * self._block_lines, (index + 1) * self._block_lines)
        return np.random.default_rng([*self._seed, index]), lines

    def _generate_block(self, index: int) -> list[T]:
        return list(self._generate_items(*self.seed_block(index * self._block_lines)))


class DefectLayout:
    """The defects of an unbounded web, generated on demand for any range of scan lines."""

    def __init__(self, settings: Settings, kinds: Mapping[str, DefectKind] | None = None) -> None:
        self._settings = settings
        self._pitch_m = settings.camera.lines_to_m(1)
        self.conditions = Conditions(settings)
        self._kinds = kinds = kinds or load_defect_kinds(settings)
        self._generator = DefectGenerator(settings, self.conditions, kinds)
        self._storms = [
            (lines, storm.per_m2, DefectGenerator(settings, self.conditions, kinds, storm))
            for lines, storm in self.conditions.storms
        ]
        self._plant_events = [
            (line, DefectGenerator(settings, self.conditions, kinds, event))
            for line, event in self.conditions.plant_events
        ]
        generators = [
            self._generator,
            *(generator for *_, generator in self._storms),
            *(generator for _, generator in self._plant_events),
        ]
        self.classes = list(
            dict.fromkeys(name for generator in generators for name in generator.kind_names)
        )
        if settings.defects.streaks_per_km:
            self.classes.append(STREAK)
        self.max_defect_lines = max(generator.max_height_px for generator in generators)
        """An upper bound on the height of every defect except streaks."""
        self._max_streak_lines = math.ceil(settings.defects.streak_length_m / self._pitch_m)
        max_circumference_m = max((roll.circumference_m for roll in settings.rolls), default=0)
        self._patches = self._create_block_cache(_PATCH_STREAM, 0, self._generate_patches)
        self._streaks = self._create_block_cache(
            _STREAK_STREAM, self._max_streak_lines, self._generate_streaks
        )
        self._roll_marks = self._create_block_cache(
            _ROLL_MARK_STREAM,
            _MAX_REPEATS * max_circumference_m / self._pitch_m,
            self._generate_roll_marks,
        )

    def extend_timeline(self, settings: Settings) -> DefectLayout:
        """Return the layout for `settings`, which differ only by additional timeline events."""
        return DefectLayout(settings, self._kinds)

    def iter_defects(self, first_line: int, end_line: int) -> Iterator[DefectInstance]:
        """Yield the defects whose canvas overlaps scan lines [`first_line`, `end_line`)."""
        geometry = self.conditions.geometry
        roll_marks = [
            repeat_patch(mark, round(repeat * period), geometry)
            for mark, period, count in self._roll_marks.iter_candidates(first_line, end_line)
            for repeat in range(
                max(math.ceil((first_line - mark.canvas.bottom) / period), 0),
                min(math.floor((end_line - mark.canvas.y) / period) + 1, count),
            )
        ]
        candidates: Iterable[DefectInstance] = itertools.chain(
            self._patches.iter_candidates(first_line, end_line),
            self._streaks.iter_candidates(first_line, end_line),
            filter(None, roll_marks),
        )
        breaks = geometry.breaks
        for defect in candidates:
            _, top, _, height = defect.canvas
            if first_line - height < top < end_line and not (
                breaks and _is_in_break(defect.canvas, breaks)
            ):
                yield defect

    def locate_planted_defect(self, line: int) -> Box:
        """Return the bounding box of the defect of the last `plant` event at scan line `line`."""
        geometry = self.conditions.geometry
        patches = self._generate_unclipped_patches(*self._patches.seed_block(line))
        *_, patch = (patch for patch in patches if patch.canvas.y == line)
        if _is_in_break(patch.canvas, geometry.breaks):
            raise LineError("cannot plant a defect during a web break; retry when the web is back")
        if (clipped := clip_patch(patch, geometry)) is None:
            raise LineError("the defect would lie in a slit or off the web; try another position")
        return clipped.box

    def warm_up(self) -> None:
        self._generator.warm_up()

    def _create_block_cache[T](
        self,
        stream: int,
        span_lines: float,
        generate_items: Callable[[np.random.Generator, range], Iterable[T]],
    ) -> _BlockCache[T]:
        """Return a cache for items that are at most `span_lines` longer than a single defect."""
        return _BlockCache(
            seed=[self._settings.line.seed, stream],
            block_lines=max(math.ceil(span_lines / _BLOCKS_PER_SPAN), _MIN_BLOCK_LINES),
            max_item_lines=math.ceil(span_lines) + self.max_defect_lines,
            generate_items=generate_items,
        )

    def _generate_patches(self, rng: np.random.Generator, block: range) -> Iterator[Patch]:
        for patch in self._generate_unclipped_patches(rng, block):
            if clipped := clip_patch(patch, self.conditions.geometry):
                yield clipped

    def _generate_unclipped_patches(
        self, rng: np.random.Generator, block: range
    ) -> Iterator[Patch]:
        line_area_m2 = (
            self._settings.web_px
            * self.conditions.geometry.compute_width_ratio(block.start)
            * self._pitch_m**2
            / self.conditions.compute_encoder_ratio(block.start)
        )
        baseline = block, self._settings.defects.per_m2, self._generator
        for lines, per_m2, generator in (baseline, *self._storms):
            overlap = range(max(lines.start, block.start), min(lines.stop, block.stop))
            for top in _sample_start_lines(rng, overlap, per_m2 * line_area_m2):
                yield generator.generate_patch(rng, top)
        for top, generator in self._plant_events:
            if top in block:
                yield generator.generate_patch(rng, top)

    def _generate_streaks(self, rng: np.random.Generator, block: range) -> Iterator[DefectInstance]:
        per_line = self._settings.defects.streaks_per_km * self._pitch_m / 1000
        for top in _sample_start_lines(rng, block, per_line):
            left, right = self.conditions.compute_edges(top)
            x, width = left + (right - left) * rng.uniform(0.05, 0.95), rng.integers(3, 13)
            height = math.ceil(self._max_streak_lines * 10 ** -rng.random())
            streak = Streak.from_box(rng, Box(int(x), top, int(width), height))
            yield from split_streak(streak, self.conditions.geometry)

    def _generate_roll_marks(self, rng: np.random.Generator, block: range) -> list[_RollMarks]:
        rolls, per_km = self._settings.rolls, self._settings.defects.repeats_per_km
        return [
            _RollMarks(
                self._generator.generate_patch(rng, top, repeating=True),
                rolls[rng.integers(len(rolls))].circumference_m / self._pitch_m,
                int(rng.integers(_MIN_REPEATS, _MAX_REPEATS, endpoint=True)),
            )
            for top in _sample_start_lines(rng, block, per_km * self._pitch_m / 1000)
        ]


def _is_in_break(canvas: Box, breaks: Iterable[range]) -> bool:
    return any(canvas.y in lines or canvas.bottom in lines for lines in breaks)


def _sample_start_lines(rng: np.random.Generator, lines: range, per_line: float) -> list[int]:
    """Sample a Poisson process over `lines` with a mean of `per_line` events per scan line."""
    count = rng.poisson(per_line * len(lines))
    return rng.integers(lines.start, lines.stop, count).tolist() if count else []
