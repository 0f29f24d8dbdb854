"""Timing one product call by call, after a flush of the cache, as mamf-finder does."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from chipmark.base.lazy import torch
from chipmark.base.measure.figures import significant
from chipmark.base.measure.precisions import Precision
from chipmark.base.plugins.bench import Bench
from chipmark.base.settings.values import MIB
from chipmark.cases.matmul import Product, Shape

FLUSH_BYTES, MIN_FLUSH_BYTES = 256 * MIB, 8 * MIB
SLOW_FLUSH_SECONDS = 2e-3
BURST_CALLS, FASTEST_CALLS = 20, 5
TOP_CLOCK_SHARE = 0.97
STEADY = 0.99  # the second half of a window over its first, at least


class ShapeRates(NamedTuple):
    mean: float
    median: float
    max: float


class Flush:
    """256 MiB, as published. A device that is slow at that flushes twice its cache."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._allocate(min(FLUSH_BYTES, bench.memory // 4))
        if self.seconds > SLOW_FLUSH_SECONDS and (cache := bench.slot.device.cache_bytes):
            self._allocate(min(max(2 * cache, MIN_FLUSH_BYTES), self.buffer.nbytes))

    def _allocate(self, size: int) -> None:
        self.buffer = torch.zeros(size // 4, dtype=torch.int32, device=self._bench.device)
        self.seconds = min(self._bench.timer.windows(self.buffer.zero_, [1, 1]))


class SingleCalls:
    """Of one shape. Every method checks the output of its last call."""

    def __init__(self, bench: Bench, precision: Precision, shape: Shape, flush: Flush) -> None:
        self._bench, self._flush = bench, flush
        product = Product(bench, precision, shape, "nt")
        self._work, self._out = product.work(), product.out
        self._refill = (100 * torch.randn(product.out.shape, device=bench.device)).to(
            product.out.dtype
        )

    def in_a_row(self, warmup: int, timed: int) -> ShapeRates:
        seconds = self._time(warmup + timed)[-timed:]
        self._work.check()
        return ShapeRates(*(self._rate(each(seconds)) for each in (fmean, median, min)))

    def burst(self, rest: float, calls: int) -> ShapeRates:
        self._rest(rest)
        return self.in_a_row(0, calls)

    def mamf(self, bursts: int, rest: float, calls: int) -> float:
        """The median of the fastest calls, among bursts that ran near the top clock."""
        timed = []
        for _ in range(bursts):
            self._rest(rest)
            clock = list[float]()
            timed.append((self._time(calls, clock), max(clock, default=0)))
        self._work.check()
        top = max(clock for _, clock in timed)
        seconds = [
            each for burst, clock in timed if clock >= TOP_CLOCK_SHARE * top for each in burst
        ]
        return self._rate(median(sorted(seconds)[:FASTEST_CALLS]))

    def msmf(self, settle: float, window: float) -> tuple[float, bool]:
        """Work over time after `settle` seconds of load, and whether the rate held."""
        settled = self._calls_for(settle)
        seconds = self._time(settled + self._calls_for(window))[settled:]
        self._work.check()
        half = len(seconds) // 2
        steady = fmean(seconds[:half]) >= STEADY * fmean(seconds[half:])
        return self._rate(fmean(seconds)), steady

    @cached_property
    def _cycle(self) -> float:
        """The seconds of a call with its flush."""
        calls, began = 2 if self._flush.seconds > SLOW_FLUSH_SECONDS else 100, time.perf_counter()
        self._time(calls)
        return (time.perf_counter() - began) / calls

    def _calls_for(self, seconds: float) -> int:
        self._bench.supervisor.expect(2 * seconds)
        return max(min(round(seconds / self._cycle), self._bench.settings.most_steps), 2)

    def _time(self, calls: int, clock: list[float] | None = None) -> list[float]:
        """`clock` gets a reading from while the calls are under way."""
        bench, left = self._bench, calls

        def prepare() -> None:
            nonlocal left
            left -= 1
            if clock is not None and not left:
                with suppress(Exception):
                    reading = bench.vendor.sensors(bench.slot.device)
                    clock.extend([reading.clock_mhz] if reading and reading.clock_mhz else [])
            self._flush.buffer.zero_()
            self._out.copy_(self._refill)

        return bench.timer.windows(self._work.step, [1] * calls, prepare)

    def _rest(self, seconds: float) -> None:
        self._bench.synchronize()
        time.sleep(seconds)

    def _rate(self, seconds: float) -> float:
        return significant(self._work.rate(seconds))
