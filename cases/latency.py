"""main_memory-latency: one dependent load, over buffer sizes that show the caches."""

from __future__ import annotations

from typing import Any

from chipmark.base.errors import Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.results.model import Outcome, Point
from chipmark.base.settings.values import GIB, KIB, MIB, Seconds
from chipmark.cases.bandwidth import CACHES, MIN_CACHES
from chipmark.cases.probing import skip_if_lacking, triton_kernels
from chipmark.cases.sizes import SizedCase, SizedSettings, given_size

LINE_BYTES = 128  # each load takes a cache line of its own
SMALLEST_BYTES, LEAST_LARGEST_BYTES, MAX_BYTES = 16 * KIB, 256 * MIB, 4 * GIB
LOADS = 50_000  # in one step: enough to hide the launch and the first lap's cold cache


class LatencySettings(SizedSettings):
    seconds: Seconds = 0.1  # for each size


class MemoryLatency(SizedCase):
    name = "main_memory-latency"
    summary = "one dependent load from memory, and from each cache"
    unit = "ns"
    settings = LatencySettings
    component = "memory"
    axes = {"bytes": "B"}
    by_default = False

    def measure(self, bench: Bench) -> Outcome:
        if (kernels := triton_kernels(bench)) is None:
            raise Skipped("needs Triton, which this device or environment lacks")
        with skip_if_lacking("Triton kernels"):
            _chase(bench, kernels, SMALLEST_BYTES).step()
        cache = bench.slot.device.cache_bytes or 0
        usual = 1 << (max(CACHES * cache, LEAST_LARGEST_BYTES) - 1).bit_length()
        sizes = [max(min(given_size(bench) or usual, MAX_BYTES), SMALLEST_BYTES)]
        bench.require_memory(2 * sizes[0])
        while sizes[0] // 2 >= SMALLEST_BYTES:
            sizes.insert(0, sizes[0] // 2)
        brief = min(bench.settings.seconds, 1)
        figures = [
            bench.timer.sustained(_chase(bench, kernels, size), brief) for size in sizes[:-1]
        ]
        figures.append(bench.sustained(_chase(bench, kernels, sizes[-1])))
        return Outcome.of(
            figures[-1],
            label="cache-resident" if sizes[-1] < MIN_CACHES * cache else "from memory",
            points=[
                Point(bytes=n, value=each.value) for n, each in zip(sizes, figures, strict=True)
            ],
            settings={"size": sizes[-1]},
        )


def _chase(bench: Bench, kernels: Any, size: int) -> Work:
    """One random cycle through all lines. Each step goes on where the last one stopped."""
    order = (torch.randperm(size // LINE_BYTES, device=bench.device) * (LINE_BYTES // 4)).int()
    chain = torch.zeros(size // 4, dtype=torch.int32, device=bench.device)
    chain[order] = order.roll(-1)
    position, loads = order[:1].clone(), 0
    launch = kernels.chase[(1,)]
    # A lap through a buffer that a cache may hold, so that the loads find it there.
    if size <= MIN_CACHES * (bench.slot.device.cache_bytes or 0):
        launch(chain, position, len(order), num_warps=1)

    def step() -> None:
        nonlocal loads
        loads += LOADS
        launch(chain, position, LOADS, num_warps=1)

    def check() -> None:
        if int(position) != int(order[loads % len(order)]):
            raise Wrong(f"the chain of {loads:,} loads ended at the wrong place")

    return Work(step, LOADS, "ns", check, kernel="triton", exact=True)
