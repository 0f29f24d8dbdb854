"""Precisions in which each block of values has a scale of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from chipmark.base.errors import Skipped
from chipmark.base.lazy import torch
from chipmark.base.measure.precisions import Formats, Operands, Precision
from chipmark.base.measure.work import Step

GRAIN = 128  # of every side
FP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)  # by their three low bits; the fourth is the sign
FP4_VARIANCE = sum(value**2 for value in FP4_VALUES) / len(FP4_VALUES)
SCALE_VARIANCE = 1.75  # at most: the mean square of the scales


@dataclass
class Scaled:
    """One operand, with a row for each of its `m` or `n`, and a scale for each block of it."""

    data: torch.Tensor
    scales: torch.Tensor
    block: tuple[int, int]

    def values(self) -> torch.Tensor:
        packed = self.data.dtype == getattr(torch, "float4_e2m1fn_x2", None)
        rows, columns = self.block
        scales = self.scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        return (unpack_fp4(self.data) if packed else self.data.float()).mul_(scales)


@dataclass
class ScaledOperands(Operands):
    left: Scaled
    right: Scaled
    tiled: bool

    def values(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.left.values(), self.right.values().t()


def unpack_fp4(packed: torch.Tensor) -> torch.Tensor:
    """Each byte holds two values, the first in its low half."""
    table = torch.tensor([*FP4_VALUES, *(-each for each in FP4_VALUES)], device=packed.device)
    pairs = torch.stack([table.repeat(16), table.repeat_interleave(16)], 1)
    return pairs[packed.view(torch.uint8).int()].flatten(1)


def tile_scales(scales: torch.Tensor) -> torch.Tensor:
    """cuBLAS's layout: tiles of 128 rows by 4 scales, each stored as 32 x 4 x 4."""
    rows, columns = scales.shape
    tiles = scales.view(torch.uint8).view(rows // 128, 4, 32, columns // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(-1).view(scales.dtype)


@dataclass(frozen=True)
class BlockScaled(Precision):
    scale_type: str = "float32"
    blocks: tuple[tuple[int, int], tuple[int, int]] = ((1, 128), (128, 128))  # of A, and of B
    operator: str = "_scaled_mm_v2"
    layouts: tuple[str, ...] = ("nt",)

    def operands(
        self, shape: tuple[int, int, int], layout: str, device: torch.device, formats: Formats
    ) -> Operands:
        m, n, k = shape
        if any(side % GRAIN for side in shape):
            raise Skipped(f"{self.name} needs sides that are multiples of {GRAIN}")
        left = self._random(m, k, self.blocks[0], device, formats)
        right = self._random(n, k, self.blocks[1], device, formats)
        return ScaledOperands(left.data, right.data.t(), left, right, formats.tiled_scales)

    def _random(
        self, rows: int, k: int, block: tuple[int, int], device: torch.device, formats: Formats
    ) -> Scaled:
        if self.inputs == "float8":
            data = self.random((rows, k), device, formats.fp8)
        else:  # every byte is a valid pair of FP4 values
            data = torch.randint(256, (rows, k // 2), dtype=torch.uint8, device=device)
            data = data.view(getattr(torch, self.inputs))
        scales = 2 ** torch.empty(rows // block[0], k // block[1], device=device).uniform_(-1, 1)
        return Scaled(data, scales.to(getattr(torch, self.scale_type)), block)

    def product(self, operands: Operands, out: torch.Tensor, fast: bool) -> Step:
        assert isinstance(operands, ScaledOperands)
        functional: Any = torch.nn.functional
        multiply = functional.scaled_mm
        arguments: list[Any] = [operands.a, operands.b]
        tiled = operands.tiled and self.scale_type != "float32"
        for side in (operands.left, operands.right):
            recipe = getattr(functional.ScalingType, "BlockWise{}x{}".format(*side.block))
            arguments += [tile_scales(side.scales) if tiled else _by_column(side), recipe]
        swizzles = functional.SwizzleType
        arguments += [swizzles.SWIZZLE_32_4_4 if tiled else swizzles.NO_SWIZZLE] * 2
        # It takes no output, so `out` takes over the result's memory.
        return lambda: out.set_(multiply(*arguments, output_dtype=out.dtype))


def _by_column(side: Scaled) -> torch.Tensor:
    """The layouts that torch asks of scales that are not tiled."""
    if side.scales.dtype != torch.float32:
        return side.scales
    if side.block[0] == 1:
        return side.scales.t().contiguous().t()
    blocks = side.scales.shape[1]
    return torch.nn.functional.pad(side.scales, (0, 4 * math.ceil(blocks / 4) - blocks)).t()


def _format(name: str, inputs: str, **facts: Any) -> BlockScaled:
    is_fp8 = inputs == "float8"
    variance = SCALE_VARIANCE * (1 if is_fp8 else FP4_VARIANCE)
    peak_of = "FP8" if is_fp8 else None
    return BlockScaled(name, inputs, "bfloat16", 1e-2, variance=variance, peak_of=peak_of, **facts)


BLOCK_SCALED = [
    _format("BlockFP8", "float8"),
    _format("MXFP8", "float8", scale_type="float8_e8m0fnu", blocks=((1, 32), (1, 32))),
    _format("MXFP4", "float4_e2m1fn_x2", scale_type="float8_e8m0fnu", blocks=((1, 32), (1, 32))),
    _format("NVFP4", "float4_e2m1fn_x2", scale_type="float8_e4m3fn", blocks=((1, 16), (1, 16))),
]
