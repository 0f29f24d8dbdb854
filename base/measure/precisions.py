"""The precisions. Each owns its operands, its torch call and its error bound."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from chipmark.base.errors import Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.work import Step


class Formats(NamedTuple):
    """Where vendors store numbers differently."""

    fp8: str = "float8_e4m3fn"
    tiled_scales: bool = False


@dataclass
class Operands:
    """Of out = a @ b, as the kernel takes them."""

    a: torch.Tensor
    b: torch.Tensor

    def values(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The numbers that they stand for."""
        return self.a, self.b


@dataclass(frozen=True)
class Precision:
    name: str
    inputs: str
    output: str
    bound: float  # on the relative error, given the rounded inputs
    unit: str = "TFLOPS"
    drawn: str = "float32"  # the type that inputs are drawn in, before they are rounded
    variance: float = 1  # of the inputs
    accumulator: str = "float32"
    # For a faster mode of another precision, which torch's TF32 switch turns on.
    mode_of: Precision | None = None
    fast_accumulation: bool = False  # it also has a mode that sums in fewer bits
    operator: str = "mm.out"  # that torch dispatches its product to
    layouts: tuple[str, ...] = ("nt", "nn", "tn")  # whether A and B are stored transposed
    peak_of: str | None = None  # another precision, whose datasheet peak holds for this one

    def operands(
        self, shape: tuple[int, int, int], layout: str, device: torch.device, formats: Formats
    ) -> Operands:
        (m, n, k), random = shape, partial(self.random, device=device, fp8=formats.fp8)
        a = random((k, m)).t() if layout[0] == "t" else random((m, k))
        return Operands(a, random((n, k)).t() if layout[1] == "t" else random((k, n)))

    def random(self, size: tuple[int, ...], device: torch.device, fp8: str) -> torch.Tensor:
        """`fp8` is the vendor's FP8 type."""
        dtype = getattr(torch, fp8 if self.inputs == "float8" else self.inputs)
        return torch.randn(size, dtype=getattr(torch, self.drawn), device=device).to(dtype)

    def product(self, operands: Operands, out: torch.Tensor, fast: bool) -> Step:
        return partial(torch.mm, operands.a, operands.b, out=out)

    def prove(self, got: torch.Tensor, expected: torch.Tensor, where: str = "") -> None:
        """Hold a device's output against float64 on the host."""
        error = float((got.cpu().double() - expected).norm() / expected.norm())
        if not error <= self.bound:
            raise Wrong(
                f"relative error {error:.1e}{where}, where {self.name} allows {self.bound:g}"
            )
        if self.mode_of and error <= self.mode_of.bound:
            raise Skipped(
                f"{self.name} proves as exact as {self.mode_of.name}: "
                f"this device has no {self.name} mode"
            )


class _Integer(Precision):
    def random(self, size: tuple[int, ...], device: torch.device, fp8: str) -> torch.Tensor:
        return torch.randint(-128, 128, size, dtype=torch.int8, device=device)

    def product(self, operands: Operands, out: torch.Tensor, fast: bool) -> Step:
        return partial(torch._int_mm, operands.a, operands.b, out=out)


class _Scaled(Precision):
    def product(self, operands: Operands, out: torch.Tensor, fast: bool) -> Step:
        a, b, one = operands.a, operands.b, torch.ones((), device=out.device)
        scaled = partial(torch._scaled_mm, a, b, scale_a=one, scale_b=one, out_dtype=out.dtype)
        if fast:
            scaled = partial(scaled, use_fast_accum=True)
        try:
            scaled(out=out)
        except TypeError:  # before torch 2.5 it also wrote the largest value
            return partial(scaled, out=(out, one.clone()))
        return partial(scaled, out=out)


_FP32 = Precision("FP32", "float32", "float32", 2e-5)
PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("FP64", "float64", "float64", 1e-12, drawn="float64", accumulator="float64"),
        _FP32,
        Precision("TF32", "float32", "float32", 2e-3, mode_of=_FP32),
        Precision("FP16", "float16", "float16", 2e-3),
        Precision("BF16", "bfloat16", "bfloat16", 1e-2),
        _Scaled(
            "FP8", "float8", "bfloat16", 1e-2, fast_accumulation=True, operator="_scaled_mm.out"
        ),
        _Integer(
            "INT8",
            "int8",
            "int32",
            0,
            "TOPS",
            variance=256**2 / 12,
            accumulator="int32",
            operator="_int_mm.out",
        ),
    )
}
