"""Work of a known length on a device, timed without trusting any of the vendor's hooks."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from chipmark.base.lazy import torch

FIRST_SIDE, LAST_SIDE = 256, 8192
STEP_SECONDS, BATCH_SECONDS = 0.002, 0.04
MAX_STEPS = 200  # a full launch queue would make the host wait
TRIES = 9  # a busy host can spoil some readings, but hardly most


def seconds(*actions: Callable[[], object]) -> float:
    began = time.perf_counter()
    for action in actions:
        action()
    return time.perf_counter() - began


def median_ratio(ratio: Callable[[], float]) -> float:
    """A pause of the host moves a ratio of two times either way, so no single try may decide."""
    return statistics.median(ratio() for _ in range(TRIES))


class Load:
    """Matrix products, large enough that the device is still busy when the last is queued."""

    def __init__(self, device: torch.device, side: int) -> None:
        self.side, self.steps = side, 1
        self._a = torch.rand(side, side).to(device)
        self._out = torch.empty_like(self._a)
        self.bytes = 2 * 4 * side * side
        self.finish()  # the first product also loads the library

    @classmethod
    def fitted(cls, device: torch.device, memory: int) -> Load:
        load = cls(device, FIRST_SIDE)
        while (step := load.fastest()) < STEP_SECONDS:
            if load.side == LAST_SIDE or 16 * load.bytes > memory:
                break
            load = cls(device, 2 * load.side)
        load.steps = min(max(round(BATCH_SECONDS / step), 1), MAX_STEPS)
        return load

    def queue(self) -> None:
        for _ in range(self.steps):
            torch.mm(self._a, self._a, out=self._out)

    def read_back(self) -> None:
        """torch cannot hand over a value before it exists, so this waits on any device."""
        self._out[0, :1].cpu()

    def finish(self) -> float:
        return seconds(self.queue, self.read_back)

    def share_left(self, action: Callable[[], object]) -> float:
        """The share of the work's time that comes after an action which queues it."""
        taken, left = seconds(action), seconds(self.read_back)
        return left / (taken + left)

    def fastest(self) -> float:
        return min(self.finish() for _ in range(TRIES))
