"""model-decode: products of a few rows with weights that are far larger than the cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from chipmark.base.errors import Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step, Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.results.model import Outcome, Point
from chipmark.base.settings.values import Seconds, format_size
from chipmark.cases.bandwidth import MIN_CACHES
from chipmark.cases.exams import BF16, FULL, ModelCase, ModelSettings, exam_label
from chipmark.cases.matmul import SAMPLE, TORCH, enter_precision, poison, random_operand
from chipmark.cases.probing import skip_if_lacking, tuned_kernels
from chipmark.cases.screening import (
    Kernels,
    compilation,
    pick_kernels,
    replayed,
    triton_name,
    triton_options,
)

ROWS = (4, 16, 32, 64, 128, 256)  # beside the headline's one
BLOCKS = [(2, 2048, 8), (1, 4096, 8), (4, 1024, 8), (2, 1024, 4), (1, 2048, 4), (8, 512, 8)]
SLOWEST_POINT_SECONDS = 0.5  # of a step. Beyond it, more rows would only measure arithmetic


class Size(NamedTuple):
    matrices: int
    n: int
    k: int

    @property
    def bytes(self) -> int:
        return 2 * self.matrices * self.n * self.k

    def __str__(self) -> str:
        return f"{self.matrices} x {self.n:,} x {self.k:,} weights, {format_size(self.bytes)}"


# The full one has the MLP's weights of a 70B-class model.
EXAMS = {FULL: Size(4, 28672, 8192), "medium": Size(4, 7168, 4096), "small": Size(2, 512, 4096)}


class DecodeSettings(ModelSettings):
    seconds: Seconds = 0.4


class ModelDecode(ModelCase):
    name = "model-decode"
    summary = "BF16 weights read for one token"
    unit = "GB/s"
    settings = DecodeSettings
    component = "memory"
    axes = {"rows": "rows"}

    def choose(self, bench: Bench, stored: Sequence[StoredChoice]) -> Outcome:
        enter_precision(bench, BF16)
        if tuned_kernels(bench) is None:
            return Outcome(choice={"kernel": TORCH})
        kernels = _Weights(bench, EXAMS[_exam(bench)]).kernels()
        return pick_kernels(bench, {"kernel": kernels}, 3, stored)

    def compilations(self, choice: Mapping[str, Any]) -> Iterator[Callable[[], object]]:
        if options := triton_options(choice.get("kernel")):
            rows, block, warps = options
            types = [torch.bfloat16] * 3
            yield compilation("matrix_vector", *types, EXAMS[FULL].k, rows, block, num_warps=warps)

    def measure(self, bench: Bench) -> Outcome:
        enter_precision(bench, BF16)
        exam = _exam(bench)
        size, cache = EXAMS[exam], bench.slot.device.cache_bytes or 0
        weights = _Weights(bench, size)
        in_cache = size.bytes * bench.slot.sharers < MIN_CACHES * cache
        headline = bench.sustained(weights.kernels()[bench.choice["kernel"]]())
        points, seconds = [Point(rows=1, value=headline.value)], min(bench.settings.seconds / 4, 1)
        for rows in ROWS:
            figure = bench.timer.sustained(weights.by_torch(rows), seconds)
            points.append(Point(rows=rows, value=figure.value))
            if size.bytes / (figure.value * 1e9) > min(SLOWEST_POINT_SECONDS, seconds) / 2:
                break
        return Outcome.of(
            headline,
            label=exam_label("one row, cache-resident" if in_cache else "one row", exam),
            peak=None if in_cache else bench.peak("memory_gbps"),
            points=points,
            settings={"exam": str(size)},
            choice=bench.choice,
        )


def _exam(bench: Bench) -> str:
    """Memory alone decides: reading the weights takes no device long."""
    names = list(EXAMS)[bench.vendor.device_type == "cpu" :]
    if bench.slot.sharers > 1 and bench.vendor.shared_memory:
        return names[-1]
    return next((name for name in names if 3 * EXAMS[name].bytes < bench.memory), names[-1])


class _Weights:
    def __init__(self, bench: Bench, size: Size) -> None:
        bench.require_memory(2 * size.bytes)
        self._bench, self._size = bench, size
        with skip_if_lacking(BF16.name):
            first = random_operand(bench, BF16, size.n, size.k)  # a CPU draws numbers slowly
        self._matrices = [first, *(first.roll(n, 0) for n in range(1, size.matrices))]
        self._columns = slice(SAMPLE - 1, None, size.n // SAMPLE)

    def kernels(self) -> Kernels:
        """For one row."""
        triton = tuned_kernels(self._bench)
        own = {
            triton_name(each): partial(self._by_triton, triton, *each) for each in BLOCKS if triton
        }
        return {TORCH: partial(self.by_torch, 1), **own}

    def by_torch(self, rows: int) -> Work:
        def product(x: torch.Tensor, matrix: torch.Tensor, out: torch.Tensor) -> Step:
            return partial(torch.mm, x, matrix.t(), out=out)

        return self._work(rows, product, TORCH)

    def _by_triton(self, triton: Any, rows: int, block: int, warps: int) -> Work:
        def product(x: torch.Tensor, matrix: torch.Tensor, out: torch.Tensor) -> Step:
            launch = triton.matrix_vector[(self._size.n // rows,)]
            return partial(launch, matrix, x, out, self._size.k, rows, block, num_warps=warps)

        return self._work(1, product, triton_name((rows, block, warps)))

    def _work(self, rows: int, product: Callable[..., Step], kernel: str) -> Work:
        bench, size = self._bench, self._size
        x = random_operand(bench, BF16, rows, size.k)
        out = torch.empty(size.matrices, rows, size.n, dtype=x.dtype, device=bench.device)
        products = [product(x, *each) for each in zip(self._matrices, out, strict=True)]

        def check() -> None:
            some = slice(None, None, -(-rows // SAMPLE))
            BF16.prove(out[:, some, self._columns], x[some].cpu().double() @ self._sample)
            if not bool(out.isfinite().all()):
                raise Wrong("part of the product was never written")

        with skip_if_lacking(BF16.name):
            step = replayed(bench, lambda: [each() for each in products])
        work = Work(step, size.bytes, "GB/s", check, partial(poison, out), kernel)
        work.outputs, work.rounding = lambda: [out], 4 * BF16.bound
        return work

    @cached_property
    def _sample(self) -> torch.Tensor:
        return torch.stack([each[self._columns].cpu().double().t() for each in self._matrices])
