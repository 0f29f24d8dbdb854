"""A rough upper bound on a plan's time, from each case's own schedule. No host is contacted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from chipmark.base.plugins.case import seconds_each
from chipmark.base.plugins.slots import Round, Slot, by_host
from chipmark.base.results.model import Device
from chipmark.base.run.burn_in import for_burn_in, in_pieces
from chipmark.base.run.plan import Job, Plan

USUAL_DEVICES = 8
START_SECONDS, SECONDS_A_HOST = 60, 0.3
SCREENING_SECONDS, TASK_SECONDS = 10, 3
SLOWEST_STEP_SECONDS = 0.25
SETTLED = 1.3  # a figure's time with its warm-up
OTHER_FIGURES, OTHER_FIGURE_SECONDS = 4, 5  # beside a headline; and each one's time, at most
FIGURES_OF_A_PAIR = 6


def devices_assumed(plan: Plan) -> int:
    return plan.ranks or len(plan.devices or ()) or USUAL_DEVICES


def case_seconds(plan: Plan) -> dict[str, float]:
    """For one round."""
    count = devices_assumed(plan)
    slots = [
        Slot(
            rank=host * count + n,
            host=str(host),
            machine=str(host),
            device=Device(index=n, name=""),
        )
        for host in range(max(len(plan.hosts), 1))
        for n in range(count)
    ]
    seconds = {}
    for job in (for_burn_in(job, plan) if plan.duration else job for job in plan.jobs):
        piece = in_pieces(job)
        counter = _Counter(piece or job, slots)
        job.case.schedule(counter)
        seconds[job.case.name] = counter.seconds + (
            job.settings.seconds if piece and counter.seconds else 0
        )
    return seconds


def total_seconds(plan: Plan, by_case: dict[str, float]) -> float:
    work = sum(by_case.values())
    if plan.duration:  # the first round is always whole, and the last case runs to its end
        work = max(work, plan.duration + max(by_case.values()))
    return START_SECONDS + SECONDS_A_HOST * len(plan.hosts) + work


class _Counter:
    """A scheduler that only adds up."""

    def __init__(self, job: Job, slots: list[Slot]) -> None:
        self._case, self.settings, self.slots = job.case, job.settings, slots
        self.seconds = 0.0

    def seconds_each(self, parts: int) -> float:
        return seconds_each(self._case, self.settings, parts)

    def has_two(self, slots: Sequence[Slot], of: Literal["ranks", "hosts"]) -> bool:
        return len(slots if of == "ranks" else by_host(slots)) > 1

    def measure_devices(
        self, rounds: Sequence[Sequence[Slot]] | None = None, seconds: float | None = None
    ) -> None:
        self.seconds += SCREENING_SECONDS * self._case.screens
        self._add(len(rounds or [self.slots]), seconds)

    def add_figures(self, method: str, seconds: float | None = None) -> None:
        self._add(1, seconds)

    def measure_groups(self, groups: Sequence[list[Slot]], seconds: float | None = None) -> None:
        self._add(min(len(groups), 1), seconds)

    def measure_pairs(
        self, groups: Sequence[list[Slot]], rounds: Sequence[Round], seconds: float | None = None
    ) -> None:
        self._add(len(rounds), FIGURES_OF_A_PAIR * (seconds or self.settings.seconds))

    def _add(self, tasks: int, seconds: float | None) -> None:
        iters = self.settings.iters
        each = iters * SLOWEST_STEP_SECONDS if iters else seconds or self.settings.seconds
        timed = self._case.timed_seconds(self.settings, each)
        others = OTHER_FIGURES * min(each, OTHER_FIGURE_SECONDS)
        self.seconds += tasks * (TASK_SECONDS + SETTLED * (timed + others))
