"""One matrix product: its random operands, its kernels, and the proof of its precision."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from chipmark.base.errors import Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.precisions import PRECISIONS, Formats, Precision
from chipmark.base.measure.work import Step, Work
from chipmark.base.plugins.bench import Bench
from chipmark.cases.probing import on_the_device, skip_if_lacking

TORCH = "torch"
SAMPLE = 32  # rows and columns that are recomputed on the host
BEYOND_FP16 = 2.0**20


def _known_precision(name: str) -> str:
    if name.strip().upper() not in PRECISIONS:
        raise ValueError(f"choose from {', '.join(PRECISIONS)}")
    return name.strip().upper()


PrecisionName = Annotated[
    str, AfterValidator(_known_precision), Field(description=", ".join(PRECISIONS))
]


def enter_precision(bench: Bench, precision: Precision) -> None:
    if reason := bench.vendor.lacks.get(precision.name):
        raise Skipped(reason)
    bench.vendor.allow_tf32(precision.mode_of is not None)


def random_operand(bench: Bench, precision: Precision, *size: int) -> torch.Tensor:
    return precision.random(size, bench.device, bench.vendor.fp8)


def describe_product(settings: Mapping[str, Any]) -> str:
    shape = [settings.get(side) for side in Shape._fields]
    if not all(isinstance(side, int) for side in shape):
        return ""
    return f"{'x'.join(map(str, shape))} {settings.get('layout', '')}".strip()


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def footprint(self, precision: Precision) -> int:
        """The bytes of the operands and of the check's copies, at most."""
        element = 12 if precision.inputs == "float64" or precision.name not in PRECISIONS else 8
        return element * (self.m * self.k + self.k * self.n + self.m * self.n)

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


def poison(tensor: torch.Tensor) -> None:
    tensor.fill_(math.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max)


class Product:
    """out = a @ b."""

    def __init__(self, bench: Bench, precision: Precision, shape: Shape, layout: str) -> None:
        self._bench, self.precision, self.shape, self.layout = bench, precision, shape, layout
        bench.require_memory(shape.footprint(precision))
        with skip_if_lacking(precision.name):
            formats = Formats(bench.vendor.fp8, bench.vendor.tiled_scales)
            self._operands = precision.operands(shape, layout, bench.device, formats)
            dtype = getattr(torch, precision.output)
            self.out = torch.empty(shape.m, shape.n, dtype=dtype, device=bench.device)
        self.a, self.b = self._operands.a, self._operands.b

    @cached_property
    def offered(self) -> dict[str, Step]:
        """The vendor's kernels for these operands."""
        vendor = self._bench.vendor
        if self.precision.name not in PRECISIONS:  # the hook knows nothing of scales
            return {}
        return dict(vendor.matmul_kernels(self.precision.name, self.a, self.b, self.out))

    def work(self, kernel: str = TORCH, fast_accumulation: bool = False) -> Work:
        """Ready to time: the step has run once."""
        with skip_if_lacking(f"{self.precision.name} at {self.shape}"):
            if kernel == TORCH:
                step = self.precision.product(self._operands, self.out, fast_accumulation)
            else:
                step = self.offered[kernel]
            with on_the_device(self._bench, self.precision.operator if kernel == TORCH else kernel):
                step()
        amount, unit = self.shape.operations, self.precision.unit
        work = Work(step, amount, unit, self.check, partial(poison, self.out), kernel)
        work.outputs, work.rounding = lambda: [self.out], 4 * self.precision.bound
        return work

    def check(self, scale: float = 1) -> None:
        """A sample proves the precision, and a checksum of every row covers the rest."""
        (m, n, k), (a, b) = self.shape, self._operands.values()
        rows, columns = (slice((size - 1) % SAMPLE, None, -(-size // SAMPLE)) for size in (m, n))
        expected = a[rows].cpu().double() @ b[:, columns].cpu().double()
        where = " on values beyond FP16's range" if scale != 1 else ""
        self.precision.prove(self.out[rows, columns], expected, where)

        weights = torch.randn(n, device=self.a.device)
        sums = torch.mv(a.float(), torch.mv(b.float(), weights))
        gap = float((torch.mv(self.out.float(), weights) - sums).abs().max())
        typical = scale * math.sqrt(n * k) * self.precision.variance
        if not gap <= typical * (0.02 + 8 * self.precision.bound):
            raise Wrong("part of the product is wrong or was never written")

    def verify(self, work: Work) -> None:
        """Run a kernel once and check it. FP16 could pass for TF32, but not beyond its range."""
        scale = BEYOND_FP16 if self.a.dtype == torch.float32 else 1
        if scale != 1:
            self.a.mul_(scale)
        try:
            work.poison()
            work.step()
            self.check(scale)
        finally:
            if scale != 1:
                self.a.div_(scale)
