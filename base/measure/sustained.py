"""Measuring a sustained figure: settle, time window by window, and check between them."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from chipmark.base.measure.checking import Checker
from chipmark.base.measure.figures import make_figure
from chipmark.base.measure.work import Step, Work
from chipmark.base.results.model import Checked, Figure, Outcome
from chipmark.base.results.samples import LONG_SECONDS, disturbance

if TYPE_CHECKING:
    from chipmark.base.measure.timing import Timer

# A power controller swings with this period, so only whole periods give the true mean.
PERIOD_SECONDS = 1.0
WINDOWS, BRIEF_WINDOWS, BRIEF_SECONDS = 5, 2, 0.25  # of a figure that is shorter than five periods
MAX_RESETS = 200  # windows of a workload that limits their length
MAX_SETTLE_SECONDS = 5.0
STILL_LOADED_SECONDS = 0.1  # a figure so soon after another one needs little settling
PROGRESS_SECONDS = 4  # a long figure is reported so often while it is measured
# A comparison that takes more than this share of a step stays outside the timer.
# Timed alone, a queued one seems dearer than it is: behind a step, its launch is hidden.
CHEAP, CHEAP_IF_QUEUED = 0.03, 0.3
MAX_WAITING_SHARE, MIN_WAITING_SECONDS = 0.15, 0.1


class Sustained:
    """One measurement of a sustained figure."""

    def __init__(self, timer: Timer, work: Work, seconds: float, headline: bool) -> None:
        self._timer, self._work, self._seconds, self._headline = timer, work, seconds, headline
        self._checker = Checker(work, timer.trust, timer.settings.seed)
        self._step: Step = self._checker.step
        self._checked: Checked = "last step"
        # A group's timer samples no sensors, and its ranks must all settle alike.
        rested = time.perf_counter() - timer.last_loaded
        self._follows_load = (
            timer.sample is not None and not headline and rested < STILL_LOADED_SECONDS
        )
        self._in_timer = False  # the comparisons are timed with the steps
        self._check_seconds = 0.0  # that each step costs beside its own time

    def measure(self) -> Figure:
        timer, work = self._timer, self._work
        pace = timer.warm_up(work)
        self._choose_checks(pace)
        counts, pace = self._settle(pace)
        self._restart()
        sampler = timer.sample(sum(counts) * pace) if self._headline and timer.sample else None
        waited, spans = timer.waiting(), list[float]()
        batch = math.ceil(PROGRESS_SECONDS / (counts[0] * pace))
        try:
            for first in range(0, len(counts), batch):
                if spans and timer.progress and self._headline and self._seconds > LONG_SECONDS:
                    so_far = self._figure(counts[:first], spans, sum(spans))
                    timer.progress(Outcome.of(so_far, telemetry=sampler and sampler.summary()))
                spans += self._time(counts[first : first + batch], sum(counts))
        finally:
            if sampler:
                timer.telemetry = sampler.stop()
        waited = timer.waiting() - waited
        total, timer.last_loaded = timer.slowest(sum(spans)), time.perf_counter()
        if self._checked == "last step":
            timer.together(self._checker.check)
        if self._headline:
            timer.fingerprint = self._checker.fingerprint()

        figure = self._figure(counts, spans, total)
        less_is_better = work.rate(2) > work.rate(1)
        speeds = [1 / each if less_is_better else each for each in figure.samples]
        figure.disturbed = disturbance(speeds, total)
        planned = sum(counts) * (pace - self._check_seconds)
        if not timer.settings.iters and self._seconds > BRIEF_SECONDS and total < planned / 2:
            figure.disturbed = "a pause before the timed steps"
        if waited > max(MAX_WAITING_SHARE * total, MIN_WAITING_SECONDS):
            figure.disturbed = "other load on the processor"
        capped = sampler and timer.telemetry and "power_cap" in (timer.telemetry.throttle or ())
        if capped and total < WINDOWS * PERIOD_SECONDS * 0.9:
            figure.spread = None  # its windows show the power controller's swing, not noise
        return figure

    def _choose_checks(self, pace: float) -> None:
        timer, work, checker = self._timer, self._work, self._checker
        if work.outputs and not work.exact:
            timer.expect(4 * pace)
            checker.prove(timer.clock.synchronize, timer.together, timer.settings.most_steps)
        if timer.slowest(not checker.bit_for_bit):
            return
        self._checked = "every window"
        if timer.settings.check_every == "window":
            return
        self._checked = "every step"
        if not work.exact:
            cheap = CHEAP_IF_QUEUED if checker.stop_waiting() else CHEAP
            self._in_timer = timer.pace(replace(work, step=checker.compare)) < cheap * pace
        if self._in_timer:
            self._step = checker.step_and_compare
        else:
            self._restart()
            began = time.perf_counter()
            timed = self._time([1], 1)[0]
            self._check_seconds = timer.slowest(time.perf_counter() - began - timed)

    def _settle(self, pace: float) -> tuple[list[int], float]:
        """Load the device, and plan the windows. Returns their steps, and a step's whole cost."""
        timer, seconds, iters = self._timer, self._seconds, self._timer.settings.iters
        share = self._work.settle_share / (4 if self._follows_load else 1)
        settle = min(
            int(min(seconds * share, MAX_SETTLE_SECONDS) / pace), timer.settings.most_steps
        )
        timer.expect(pace * settle)
        if settle:
            pace = timer.slowest(timer.windows(self._step, [settle])[0]) / settle
        pace += self._check_seconds
        steps = iters or max(math.ceil(seconds / pace), 2)
        windows = BRIEF_WINDOWS if seconds <= BRIEF_SECONDS else WINDOWS
        windows = min(max(round(steps * pace / PERIOD_SECONDS), windows), steps)
        if (most := self._work.max_steps) and not self._check_seconds:
            steps = iters or min(steps, most * max(MAX_RESETS, int(seconds * 50)))
            windows = max(min(windows, steps), math.ceil(steps / most))
        timer.expect(pace * steps)
        return [steps // windows + (index < steps % windows) for index in range(windows)], pace

    def _time(self, counts: list[int], all_steps: int) -> list[float]:
        timer = self._timer
        if self._in_timer:
            spans = timer.windows(self._step, counts)
            timer.together(self._checker.conclude)
            if timer.slowest(not self._checker.bit_for_bit):
                self._checked, self._in_timer, self._step = "last step", False, self._checker.step
            return spans
        if self._checked == "last step":
            outgrown = all_steps > (self._work.max_steps or all_steps)
            return timer.windows(self._step, counts, self._restart if outgrown else None)
        if self._checked == "every window":
            return timer.windows(self._step, counts, after=self._check)
        return [sum(timer.windows(self._step, [1] * count, after=self._check)) for count in counts]

    def _check(self) -> None:
        self._timer.expect(0)  # a slow check must not use up the deadline
        self._timer.together(self._checker.check)
        if self._work.exact:  # its check may use the data up
            self._restart()
        elif self._timer.slowest(not self._checker.bit_for_bit):
            self._checked = "last step"

    def _restart(self) -> None:
        self._work.poison()
        self._timer.clock.synchronize()
        self._timer.slowest(0)

    def _figure(self, counts: list[int], spans: list[float], total: float) -> Figure:
        figure = make_figure(self._work, self._work.rate(total / sum(counts)), counts, spans, total)
        figure.checked = self._checked
        return figure
