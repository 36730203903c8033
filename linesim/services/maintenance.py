"""The tasks that the archive service runs between commits.

The service calls a task's `run_step` once its `next_due_s` has passed. A step is short, so that it
does not delay the next commit, and it sets `next_due_s` again.
"""

import math
import time
from collections import deque
from collections.abc import Callable

from linesim.archive import coverage, retention, runs, scores
from linesim.archive.database import Archive
from linesim.archive.writer import BatchWriter, CommitResult
from linesim.config.settings import Settings
from linesim.evaluation.run_scoring import RunScorer, create_run_scorer, get_ground_truth
from linesim.services.line_metrics import LineMetrics
from linesim.util.timing import read_clock

_SCORING_DELAY_S = 0.5
_MAX_SCORING_LAG_S = 45.0
_MIN_CPU_SHARE = 0.6
_BACKOFF_FACTOR = 10  # a deferred step waits this many times the duration of the previous one
_OVERLOAD_DEFECT_COUNT = 128
_OVERLOAD_LATENCY_S = 0.2
_FLUSH_DELAY_S = 0.5
_RETENTION_INTERVAL_S = 3.0


def should_defer_scoring(
    lag_s: float, *, commit: CommitResult | None = None, cpu_share: float = 1.0
) -> bool:
    """Return whether scoring should yield the CPU to the rest of the line.

    It should after a large and late `commit`, which means that the line is behind, and after a step
    that got a low `cpu_share`, which means that all cores are busy. `lag_s`, the time since scoring
    last caught up, limits both rules.
    """
    is_line_behind = (
        commit is not None
        and len(commit.defects) >= _OVERLOAD_DEFECT_COUNT
        and commit.time_s > commit.defects[0].exposed_s + _OVERLOAD_LATENCY_S
    )
    return lag_s < _MAX_SCORING_LAG_S and (is_line_behind or cpu_share < _MIN_CPU_SHARE)


class ScoringTask:
    """Scores the committed web of a run against its ground truth, if it has one."""

    def __init__(
        self, archive: Archive, line_metrics: LineMetrics, on_busy: Callable[[float], None]
    ) -> None:
        """`on_busy` receives the duration of each range's scoring, in seconds."""
        self._archive, self._line_metrics = archive, line_metrics
        self._scorer: RunScorer | None = None
        self._caught_up_s = read_clock()
        self._on_busy = on_busy
        self.next_due_s = math.inf

    def set_run(self, run: runs.Run) -> None:
        self._run = run
        self._scorer = create_run_scorer(self._archive, run)

    def schedule_step(self, commit: CommitResult) -> None:
        due_s = read_clock() + _SCORING_DELAY_S
        is_deferred = should_defer_scoring(read_clock() - self._caught_up_s, commit=commit)
        self.next_due_s = due_s if is_deferred else min(self.next_due_s, due_s)

    def run_step(self) -> None:
        started_s, started_cpu_s = read_clock(), time.process_time()
        if self._score_next_range(has_ended=False):
            duration_s = read_clock() - started_s
            cpu_share = (time.process_time() - started_cpu_s) / duration_s
            is_deferred = should_defer_scoring(
                read_clock() - self._caught_up_s, cpu_share=cpu_share
            )
            self.next_due_s = read_clock() + (_BACKOFF_FACTOR * duration_s if is_deferred else 0)
        else:
            self._caught_up_s = read_clock()
            self.next_due_s = math.inf

    def score_to_end(self, timeout_s: float) -> None:
        deadline_s = read_clock() + timeout_s
        while self._score_next_range(has_ended=True) and read_clock() < deadline_s:
            pass

    def _score_next_range(self, has_ended: bool) -> bool:
        """Return whether more committed web remains to be scored."""
        if (scorer := self._scorer) is None:
            return False
        started_s = read_clock()
        with self._archive.read() as connection:
            committed_line = coverage.read_end_line(connection, self._run.id)
            was_restored = scores.read_scored_line(connection, self._run.id) != scorer.scored_line
            if was_restored or runs.refresh_run(connection, self._run) is not self._run:
                self._run = runs.load_run(connection, self._run.id)
                self._scorer = scorer = create_run_scorer(self._archive, self._run) or scorer
        has_more = scorer.score_next_range(committed_line, has_ended)
        scored_mm = scorer.scored_line * self._run.settings.camera.pixel_mm
        self._line_metrics.record_score(scorer.score, scored_mm)
        self._on_busy(read_clock() - started_s)
        return has_more


class LatencyFlushTask:
    """Writes a commit's latencies if no later commit, which would include them, follows soon."""

    def __init__(self, writer: BatchWriter) -> None:
        self._writer = writer
        self.next_due_s = math.inf

    def schedule_step(self) -> None:
        self.next_due_s = read_clock() + _FLUSH_DELAY_S

    def run_step(self) -> None:
        self.next_due_s = math.inf
        self._writer.flush_latencies()


class RetentionTask:
    """Prunes the defects that exceed the retention limits, in periodic passes of several steps."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._settings = archive, settings
        self.next_due_s = self.next_pass_s = math.inf

    def set_run(self, run: runs.Run) -> None:
        self._run = run
        self._is_scored = get_ground_truth(run.settings) is not None
        self._final_lines = deque([0], maxlen=2)
        """The scored or committed position at the start of the previous pass and of this one."""
        self.next_due_s = self.next_pass_s = min(self.next_pass_s, read_clock())

    def run_step(self) -> None:
        run, settings = self._run, self._settings
        if read_clock() >= self.next_pass_s:
            self.next_pass_s = read_clock() + _RETENTION_INTERVAL_S
            read_line = scores.read_scored_line if self._is_scored else coverage.read_end_line
            with self._archive.read() as connection:
                self._final_lines.append(read_line(connection, run.id))
        has_more = retention.prune_defects(
            self._archive, settings.archive, settings.line.name, run.id, self._final_lines[0]
        )
        self.next_due_s = 0 if has_more else self.next_pass_s
