"""main_memory-bandwidth: copy, read, write, triad and dot on buffers far larger than the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from chipmark.base.errors import Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.bits import difference, require_same
from chipmark.base.measure.work import Step, Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.results.model import Outcome
from chipmark.base.settings.values import GIB, MIB, Seconds, format_size
from chipmark.cases.matmul import TORCH, poison
from chipmark.cases.probing import on_the_device, tuned_kernels
from chipmark.cases.screening import Kernels, compilation, pick_kernels, triton_name, triton_options
from chipmark.cases.sizes import SizedCase, SizedSettings, flagperf_counterpart, given_size

# The buffers that each operation reads or writes once.
PASSES = {"copy": 2, "read": 1, "write": 1, "triad": 3, "dot": 2}
# Elements and warps.
BLOCKS = [(1024, 8), (2048, 8), (1024, 4), (2048, 16), (2048, 4), (4096, 8), (512, 4)]
OPERATORS = {
    "copy": "copy_",
    "read": "sum.IntList_out",
    "write": "fill_.Scalar",
    "triad": "add.out",
    "dot": "dot",
}
SCALAR = 0.4
DEVICE_BYTES, MIN_HOST_BYTES = 4 * GIB, 256 * MIB
CACHES, MIN_CACHES = 8, 4  # a buffer's size in last-level caches: by default, and to count as RAM
CHECKED_AT_ONCE = 1 << 23


class BandwidthSettings(SizedSettings):
    seconds: Seconds = 0.5


class MemoryBandwidth(SizedCase):
    name = "main_memory-bandwidth"
    summary = "memory copy, bytes read plus written"
    unit = "GB/s"
    settings = BandwidthSettings
    component = "memory"
    floor = 0.6
    flagperf = flagperf_counterpart("main_memory-bindwidth")  # as FlagPerf spells it
    screens = True
    adds_up = True

    def choose(self, bench: Bench, stored: Sequence[StoredChoice]) -> Outcome:
        if tuned_kernels(bench) is None:
            return Outcome(choice=dict.fromkeys(PASSES, TORCH))
        return pick_kernels(bench, _Buffers(bench).parts(), 2, stored)

    def compilations(self, choice: Mapping[str, Any]) -> Iterator[Callable[[], object]]:
        for operation in PASSES:
            if options := triton_options(choice.get(operation)):
                block, warps = options
                arguments = (*[torch.float32] * 3, SCALAR, DEVICE_BYTES // 4, operation, block)
                yield compilation("stream", *arguments, num_warps=warps)

    def measure(self, bench: Bench) -> Outcome:
        buffers = _Buffers(bench)
        size, cache = buffers.size, bench.slot.device.cache_bytes or 0
        in_cache = size * bench.slot.sharers < MIN_CACHES * cache
        if in_cache:
            bench.notes.append(
                f"cache-resident: {format_size(size)} buffers, {format_size(cache)} of cache"
            )
        figures = {}
        for operation, kernels in buffers.parts().items():
            try:
                work = kernels[bench.choice.get(operation, TORCH)]()
            except Skipped as reason:
                if operation == "copy":
                    raise
                bench.notes.append(f"left out {operation}: {reason}")
                continue
            if operation == "copy":
                figures[operation] = bench.sustained(work)
            else:
                figures[operation] = bench.timer.sustained(work, min(bench.settings.seconds / 4, 5))
            figures[operation].peak = None if in_cache else bench.peak("memory_gbps")
        return Outcome.of(
            figures["copy"],
            label="copy, cache-resident" if in_cache else "copy",
            figures=figures,
            settings={"size": size},
            choice=bench.choice,
        )


def _buffer_size(bench: Bench) -> int:
    if given := given_size(bench):
        return given // 4 * 4
    beyond_cache = CACHES * (bench.slot.device.cache_bytes or 0) // bench.slot.sharers
    floor = MIN_HOST_BYTES // bench.slot.sharers if bench.vendor.shared_memory else DEVICE_BYTES
    return max(min(max(beyond_cache, floor), bench.memory // 7) // MIB, 1) * MIB


class _Buffers:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._triton = tuned_kernels(bench)
        self.size = _buffer_size(bench)
        bench.require_memory(3 * self.size + min(3 * self.size, 12 * CHECKED_AT_ONCE))
        self._has_room = 6 * self.size < bench.memory  # for the check's two copies of an output
        bench.supervisor.expect(self.size / 1e8)
        self.a, self.b, self.out = (torch.empty(self.size // 4, device=bench.device) for _ in "abc")
        self.a.uniform_(-1, 1)
        self.b.uniform_(-1, 1)

    def parts(self) -> dict[str, Kernels]:
        blocks = BLOCKS if self._triton else []
        return {
            operation: {
                TORCH: partial(self._by_torch, operation),
                **{
                    triton_name((block, warps)): partial(self._by_triton, operation, block, warps)
                    for block, warps in blocks
                },
            }
            for operation in PASSES
        }

    def _by_torch(self, operation: str) -> Work:
        a, b, out = self.a, self.b, self.out
        steps: dict[str, Step] = {
            "copy": partial(out.copy_, a),
            "read": partial(torch.sum, a, 0, out=out[0]),
            "write": partial(out.fill_, SCALAR),
            "triad": partial(torch.add, a, b, alpha=SCALAR, out=out),
            "dot": partial(torch.dot, a, b, out=out[0]),
        }
        with on_the_device(self._bench, OPERATORS[operation]):
            steps[operation]()
        return self._work(operation, steps[operation], TORCH, sums=1)

    def _by_triton(self, operation: str, block: int, warps: int) -> Work:
        blocks = math.ceil(len(self.a) / block)
        arguments = (self.a, self.b, self.out, SCALAR, len(self.a), operation, block)
        step = partial(self._triton.stream[(blocks,)], *arguments, num_warps=warps)
        return self._work(operation, step, triton_name((block, warps)), sums=blocks)

    def _work(self, operation: str, step: Step, kernel: str, sums: int) -> Work:
        adds_up = operation in ("read", "dot")
        out = self.out[:sums] if adds_up else self.out
        check = (
            partial(self._check_sum, operation, out)
            if adds_up
            else partial(self._check_each, operation)
        )
        work = Work(
            step, PASSES[operation] * self.size, "GB/s", check, partial(poison, out), kernel
        )
        if operation in ("copy", "write"):
            work.exact = True
        elif adds_up or self._has_room:
            work.outputs = lambda: [out]
        return work

    def _pieces(self) -> Iterator[tuple[torch.Tensor, ...]]:
        return zip(
            *(each.split(CHECKED_AT_ONCE) for each in (self.a, self.b, self.out)), strict=True
        )

    def _check_each(self, operation: str) -> None:
        if operation == "triad":
            gaps = [(SCALAR * b).add_(a).sub_(out).abs_().max() for a, b, out in self._pieces()]
            if not float(torch.stack(gaps).max()) <= 1e-6:
                raise Wrong("triad left wrong or unwritten values")
        elif operation == "copy":
            require_same(self.out, self.a, "copy left wrong or unwritten values")
        else:
            scalar = torch.full((1,), SCALAR, device=self.out.device)
            if not bool(self.out.min() == scalar) or not bool(self.out.max() == scalar):
                wrong = difference(self.out, scalar.expand_as(self.out))
                raise Wrong(f"write left wrong or unwritten values: {wrong}")

    @cached_property
    def _sums(self) -> dict[str, float]:
        pieces = [torch.stack([a.sum(), (a * b).sum()]) for a, b, _ in self._pieces()]
        read, dot = torch.stack(pieces).cpu().double().sum(0).tolist()
        return {"read": read, "dot": dot}

    def _check_sum(self, operation: str, out: torch.Tensor) -> None:
        # The values have mean zero, so leaving out one in ten thousand already shows.
        gap = float(out.cpu().double().sum()) - self._sums[operation]
        if not abs(gap) <= 1e-3 * math.sqrt(len(self.a)):
            raise Wrong(f"{operation} gave a wrong sum")
