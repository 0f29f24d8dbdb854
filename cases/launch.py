"""computation-launch: the cost of one kernel launch, from Python and in a graph."""

from __future__ import annotations

from collections.abc import Callable

from chipmark.base.errors import Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step, Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case
from chipmark.base.results.model import Outcome
from chipmark.base.settings.values import Seconds, Settings
from chipmark.cases.screening import optional_kernel

LAUNCHES = 200  # in one step


class LaunchSettings(Settings):
    seconds: Seconds = 0.5


class Launch(Case):
    name = "computation-launch"
    summary = "the cost of one kernel launch"
    unit = "us"
    settings = LaunchSettings
    by_default = False

    def measure(self, bench: Bench) -> Outcome:
        count = torch.zeros(1, dtype=torch.int32, device=bench.device)
        addend = torch.randint(1, 100, (1,), dtype=torch.int32, device=bench.device)

        def launches(after_each: Callable[[], object] = tuple) -> None:
            for _ in range(LAUNCHES):
                count.add_(addend)
                after_each()

        brief = min(bench.settings.seconds / 2, 5)
        headline = bench.sustained(_counted(launches, count, addend))
        waiting = _counted(lambda: launches(bench.synchronize), count, addend)
        figures = {"round_trip": bench.timer.sustained(waiting, brief)}
        replay = None
        with optional_kernel(bench, "the device's graphs"):
            replay = bench.vendor.graph(launches)
        if replay:
            figures["in_graph"] = bench.timer.sustained(_counted(replay, count, addend), brief)
        return Outcome.of(headline, label="back to back, from Python", figures=figures)


def _counted(launches: Step, count: torch.Tensor, addend: torch.Tensor) -> Work:
    """Each launch adds to a counter, so a lost one shows."""
    steps = 0

    def step() -> None:
        nonlocal steps
        steps += 1
        launches()

    def reset() -> None:
        nonlocal steps
        steps = 0
        count.zero_()

    def check() -> None:
        if (int(count) - steps * LAUNCHES * int(addend)) % 2**32:
            raise Wrong(f"not all of {steps * LAUNCHES:,} launches added to the counter")

    return Work(step, LAUNCHES, "us", check, reset, exact=True)
