"""The only timing loop, and the ways of measuring that are built on it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any

from chipmark.base.errors import Wrong
from chipmark.base.measure.checking import Trust
from chipmark.base.measure.figures import make_figure
from chipmark.base.measure.sustained import Sustained
from chipmark.base.measure.telemetry import Sampler
from chipmark.base.measure.work import Step, Work
from chipmark.base.results.model import Figure, Fingerprint, Outcome
from chipmark.base.results.sensors import Telemetry
from chipmark.base.settings.values import Settings

BURST_GROUPS, BURST_SECONDS, REST_SECONDS = 4, 0.008, 0.03
PACE_SECONDS = 0.003
MAX_READINGS, READINGS_AGREE = 3, 1.2
LONG_STEP_SECONDS = 0.2  # twice the longest pause that a container's CPU quota makes
# A device's timer may differ from the host's clock by this factor plus the cost of waiting.
TIMER_FACTOR, TIMER_SLACK_SECONDS = 1.5, 0.25


@dataclass
class Clock:
    synchronize: Callable[[], object]
    mark: Callable[[], Any]
    elapsed: Callable[[Any, Any], float]

    @classmethod
    def on_host(cls, synchronize: Callable[[], object]) -> Clock:
        """For work on several queues or devices, which no one device's timer sees."""

        def mark() -> float:
            synchronize()
            return time.perf_counter()

        return cls(synchronize, mark, lambda start, end: end - start)


@dataclass
class Timer:
    clock: Clock
    settings: Settings
    expect: Callable[[float], None]  # tells the supervisor of planned work, in seconds
    sample: Callable[[float], Sampler] | None = None
    # In a group: the slowest rank's time, which also lines the ranks up, and a check by all.
    slowest: Callable[[float], float] = float
    together: Callable[[Callable[[], object]], object] = lambda check: check()
    waiting: Callable[[], float] = float  # the seconds so far without a CPU, where that matters
    trust: Trust = field(default_factory=Trust)
    ready: Callable[[], object] = lambda: None  # returns once nothing else works in this process
    progress: Callable[[Outcome], object] | None = None  # gets a long headline as it stands
    last_loaded: float = field(default=-math.inf, init=False)  # by a sustained figure
    # Of the last headline.
    telemetry: Telemetry | None = field(default=None, init=False)
    fingerprint: Fingerprint | None = field(default=None, init=False)

    def windows(
        self,
        step: Step,
        counts: Sequence[int],
        before: Callable[[], object] | None = None,
        after: Callable[[], object] | None = None,
    ) -> list[float]:
        """The seconds of each group of steps. `before` and `after` each group are not timed."""
        self.ready()
        mark = self.clock.mark
        self.clock.synchronize()
        began, untimed = time.perf_counter(), 0.0
        spans: list[tuple[Any, Any]] = []
        for count in counts:
            if before:
                before()
            start = spans[-1][1] if spans and not (before or after) else mark()
            for _ in range(count):
                step()
            spans.append((start, mark()))
            if after:
                self.clock.synchronize()
                paused = time.perf_counter()
                after()
                untimed += time.perf_counter() - paused
        self.clock.synchronize()
        on_host = time.perf_counter() - began
        seconds = [self.clock.elapsed(start, end) for start, end in spans]
        timed = sum(seconds)
        too_short = not before and on_host - untimed > timed * TIMER_FACTOR + TIMER_SLACK_SECONDS
        if too_short or min(seconds) <= 0 or timed > on_host * TIMER_FACTOR + 1e-3:
            raise Wrong(f"the device's timer read {timed:.3g} s, the host's clock {on_host:.3g} s")
        return seconds

    def pace(self, work: Work, seconds: float = PACE_SECONDS) -> float:
        """A quick reading of the seconds in one step, to plan or to screen by. Never a figure."""
        limit = min(self.settings.most_steps, work.max_steps or math.inf)
        count = 1
        while True:
            spent = self.slowest(self.windows(work.step, [count])[0])
            if spent >= seconds or count >= limit:
                return spent / count
            count = int(min(limit, max(2 * count, min(1.2 * count * seconds / spent, 50 * count))))

    def best_pace(self, work: Work, seconds: float = PACE_SECONDS) -> float:
        """A pace to decide by. A pause of the host can spoil a reading, so the best one counts."""
        best = self.pace(work, seconds)
        for _ in range(MAX_READINGS - 1):
            if best > LONG_STEP_SECONDS:
                break
            best, other = sorted((best, self.pace(work, seconds)))
            if other < READINGS_AGREE * best:
                break
        return best

    def minimum(self, value: int) -> int:
        """The least of the ranks' values."""
        return -int(self.slowest(-value))

    def sustained(
        self,
        work: Work,
        seconds: float | None = None,
        sample: bool = False,
        is_stalled: Callable[[Figure], bool] = lambda _: False,
    ) -> Figure:
        """Work over time, back to back, after the power limit has set in.

        `sample` is for a headline. A disturbed or stalled figure is measured once more, and the
        second one stands.
        """
        measurement = partial(Sustained, self, work, seconds or self.settings.seconds, sample)
        figure = measurement().measure()
        doubtful = bool(figure.disturbed or is_stalled(figure))
        if self.settings.iters is None and self.slowest(doubtful):
            return measurement().measure()
        return figure

    def burst(self, work: Work) -> Figure:
        """The median of short groups of calls, each after a rest."""
        pace = self.warm_up(work)
        budget = self.settings.seconds
        count = min(max(int(BURST_SECONDS / pace), 1), self.settings.most_steps)
        groups = min(max(int(budget / 5 / (count * pace)), 2), BURST_GROUPS)
        self.expect(2 * groups * count * pace)

        def rest() -> None:
            self.clock.synchronize()
            time.sleep(min(REST_SECONDS, budget / 15))
            if pace < BURST_SECONDS:
                work.step()  # keeps the first launch's delay out of a short group

        work.poison()
        counts = [count] * min(groups, self.settings.most_steps)
        spans = self.windows(work.step, counts, rest)
        work.check()
        return make_figure(work, work.rate(median(spans) / count), counts, spans, sum(spans))

    def warm_up(self, work: Work) -> float:
        """The seconds in one step."""
        began = time.perf_counter()
        for _ in range(min(self.settings.warmup, 1)):
            work.step()
        self.clock.synchronize()
        first = time.perf_counter() - began
        pace = self.pace(work)
        # Slower than the cold step: a pause, which would cut the settling short.
        if self.settings.iters is None and pace > 2 * self.slowest(first):
            pace = min(pace, self.pace(work))
        self.expect(pace * self.settings.warmup)
        for _ in range(self.settings.warmup - 1):
            work.step()
        return pace
