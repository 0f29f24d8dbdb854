"""What a case hands to the timer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from chipmark.base.lazy import torch
from chipmark.base.settings import units

Step = Callable[[], object]


def _nothing() -> None:
    pass


@dataclass
class Work:
    """What is timed, and how its output is checked."""

    step: Step
    amount: float  # operations or bytes in one step
    unit: str  # a rate, or a time: that of one of `amount` events in a step
    check: Callable[[], object]  # raises Wrong
    poison: Callable[[], object] = _nothing  # spoils the output, so that stale data cannot pass
    kernel: str | None = None
    # For a step that feeds on its own output: `poison` restores it after so many, untimed.
    max_steps: int | None = None
    figure: Callable[[float], float] | None = None  # of a step's seconds, for a unit of your own
    # The last step's outputs, if every step should give the same. They are compared bit for bit.
    outputs: Callable[[], Sequence[torch.Tensor]] | None = None
    rounding: float = 0.02  # the most that another order of sums may change a value, as a share
    settle_share: float = 0.25  # of the timed seconds, under load before they begin
    exact: bool = False  # `check` itself compares bit for bit, after any step

    def rate(self, seconds_per_step: float) -> float:
        if self.figure:
            return self.figure(seconds_per_step)
        return units.figure(self.unit, self.amount, seconds_per_step)
