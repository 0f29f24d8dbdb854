"""computation-peak: the rate of the matrix and vector units alone. It is no matrix product."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from chipmark.base.errors import Skipped, Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.precisions import PRECISIONS, Precision
from chipmark.base.measure.sustained import PERIOD_SECONDS
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case, StoredChoice
from chipmark.base.results.model import Figure, Outcome
from chipmark.base.settings.values import Seconds, Settings
from chipmark.base.text import number
from chipmark.cases.matmul import poison, random_operand
from chipmark.cases.probing import triton_kernels
from chipmark.cases.screening import Kernels, compilation, pick_kernels, triton_name, triton_options

PROGRAMS_PER_UNIT = 12
DOT_DEPTH = 65536  # the inner size that a program's rounds add up to
FP8_LAP_DEPTH = 2048
FMA_ROUNDS, FMA_FACTOR = 16384, 1 - 2.0**-14

# M, N, K and warps, likeliest first. M = 64 uses only half of a Blackwell's data path.
TILES = {
    "BF16": [(64, 256, 128, 4), (128, 256, 128, 8), (64, 64, 64, 4), (64, 256, 256, 4)],
    "FP16": [(64, 256, 128, 4), (128, 256, 128, 8), (64, 64, 64, 4), (64, 256, 256, 4)],
    "TF32": [(64, 256, 64, 4), (128, 256, 64, 8), (64, 64, 32, 4), (64, 256, 128, 4)],
    "FP8": [(64, 128, 256, 4), (128, 128, 256, 8), (64, 64, 128, 4), (64, 128, 512, 4)],
    "INT8": [(64, 256, 256, 4), (128, 128, 256, 4), (64, 64, 128, 4)],
    "FP64": [(64, 64, 32, 4), (64, 64, 16, 4)],
}
EMULATED = 1.5  # times the vector rate, at most: Triton makes do without a matrix unit
# Block, unrolling and warps.
CHAINS = [(1024, 64, 4), (2048, 32, 8), (1024, 128, 8), (512, 128, 4)]


class PeakSettings(Settings):
    seconds: Seconds = PERIOD_SECONDS


class InstructionRate(Case):
    name = "computation-peak"
    summary = "instruction rate of the matrix and vector units"
    unit = "TFLOPS"
    settings = PeakSettings
    component = "compute"
    screens = True
    adds_up = True

    def choose(self, bench: Bench, stored: Sequence[StoredChoice]) -> Outcome:
        return pick_kernels(bench, _parts(bench), 2, stored)

    def compilations(self, choice: Mapping[str, Any]) -> Iterator[Callable[[], object]]:
        for part, kernel in choice.items():
            name, _, unit = part.partition("_")
            precision, (*sizes, warps) = PRECISIONS[name], triton_options(kernel)
            inputs = getattr(torch, "float8_e4m3fn" if name == "FP8" else precision.inputs)
            if unit == "matrix":
                types = (inputs, inputs, getattr(torch, precision.accumulator))
                yield compilation(
                    "repeat_dot", *types, *_dot_loop(precision, *sizes), True, num_warps=warps
                )
            else:
                rounds = FMA_ROUNDS // sizes[1]
                yield compilation("repeat_fma", *[inputs] * 3, rounds, *sizes, num_warps=warps)

    def measure(self, bench: Bench) -> Outcome:
        parts = _parts(bench)
        works = {part: parts[part][bench.choice[part]] for part in parts if part in bench.choice}
        if not works:
            raise Skipped("; ".join(["no Triton kernel runs here", *bench.notes[:1]]))
        figures = {}
        for part, make in works.items():
            figures[f"{part}_burst"] = bench.timer.burst(make())
            figures[f"{part}_burst"].peak = _datasheet(bench, part)
        for part in _emulated(bench, figures):
            del works[part], figures[f"{part}_burst"]
        if _misses_fp64_matrix_unit(figures):
            rate = number(figures.pop("FP64_matrix_burst").value)
            del works["FP64_matrix"]
            bench.notes.append(
                f"FP64 matrix is left out: Triton's dot ran at {rate} TFLOPS, about the vector "
                "unit's rate. computation-FP64 shows what the matrix unit delivers"
            )
        part = next(iter(works))
        return Outcome.of(
            bench.sustained(works[part]()),
            label=f"instruction rate, {part.replace('_', ' ')}, sustained",
            peak=_datasheet(bench, part),
            figures=figures,
            choice=bench.choice,
        )


def _emulated(bench: Bench, figures: dict[str, Figure]) -> list[str]:
    """Matrix units that the chip's table lacks, and that are no faster than its vector unit."""
    peaks, vector = bench.slot.device.peaks, figures.get("FP32_vector_burst")
    return [
        f"{name}_matrix"
        for name in TILES
        if (burst := figures.get(f"{name}_matrix_burst")) and peaks and name not in peaks
        if vector and burst.value < EMULATED * vector.value
    ]


def _misses_fp64_matrix_unit(figures: dict[str, Figure]) -> bool:
    """From 3.8 on, Triton uses an FP64 instruction (m8n8k4) that Hopper runs at half rate."""
    matrix, vector = figures.get("FP64_matrix_burst"), figures.get("FP64_vector_burst")
    if not (matrix and matrix.peak and vector):
        return False
    return matrix.value < EMULATED * vector.value < matrix.peak


def _datasheet(bench: Bench, part: str) -> float | None:
    precision = part.partition("_")[0]
    # Datasheets give FP64's best unit, which need not be the vector one.
    return None if part == "FP64_vector" else bench.peak(precision)


def _parts(bench: Bench) -> dict[str, Kernels]:
    kernels = triton_kernels(bench)
    if kernels is None:
        raise Skipped("needs Triton, which this device or environment lacks")
    peaks = bench.slot.device.peaks
    parts: dict[str, Kernels] = {}

    def add(name: str, unit: str, make: Callable[..., Work], options: list[Any]) -> None:
        # Triton may run FP8 on the FP16 unit, which no rate would give away.
        if name not in bench.vendor.lacks and (name != "FP8" or name in peaks or not peaks):
            parts[f"{name}_{unit}"] = {
                triton_name(option): partial(make, bench, kernels, PRECISIONS[name], *option)
                for option in options
            }

    for name, tiles in TILES.items():
        add(name, "matrix", _dots, tiles)
    for name in ("FP32", "FP64"):
        add(name, "vector", _chains, CHAINS)
    return parts


def _dots(
    bench: Bench, kernels: Any, precision: Precision, m: int, n: int, k: int, warps: int
) -> Work:
    a, b = random_operand(bench, precision, m, k), random_operand(bench, precision, n, k)
    total = getattr(torch, precision.accumulator)
    out = torch.empty(_programs(bench), m, n, dtype=total, device=bench.device)
    rounds, laps, *rest = _dot_loop(precision, m, n, k)
    arguments = (a, b, out, rounds, laps, *rest, kernels.DOT_ACCUMULATES)
    step = partial(kernels.repeat_dot[(len(out),)], *arguments, num_warps=warps)
    expected = a.cpu().double() @ b.cpu().double().t() * (laps * rounds)
    return _work(step, 2 * out.numel() * k * rounds * laps, precision, out, expected)


def _dot_loop(precision: Precision, m: int, n: int, k: int) -> tuple[Any, ...]:
    """The arguments of `repeat_dot` that follow its tensors."""
    in_laps = precision.fast_accumulation
    depth = DOT_DEPTH // 4 if precision.name == "FP64" else DOT_DEPTH
    rounds = (FP8_LAP_DEPTH if in_laps else depth) // k
    return rounds, depth // (rounds * k), 0.0, m, n, k, in_laps


def _chains(
    bench: Bench, kernels: Any, precision: Precision, block: int, unroll: int, warps: int
) -> Work:
    start = random_operand(bench, precision, block)
    terms = torch.tensor([FMA_FACTOR, 1e-5], dtype=start.dtype)
    out = torch.empty(8 * _programs(bench), block, dtype=start.dtype, device=bench.device)
    launch = kernels.repeat_fma[(len(out),)]
    arguments = (start, terms.to(bench.device), out, FMA_ROUNDS // unroll, block, unroll)
    factor, offset = terms.tolist()
    decay = factor**FMA_ROUNDS
    expected = start.cpu().double() * decay + offset * (1 - decay) / (1 - factor)
    step = partial(launch, *arguments, num_warps=warps)
    return _work(step, 2 * out.numel() * FMA_ROUNDS, precision, out, expected)


def _programs(bench: Bench) -> int:
    return PROGRAMS_PER_UNIT * (bench.slot.device.units or 64)


def _work(
    step: Callable[[], object],
    operations: int,
    precision: Precision,
    out: torch.Tensor,
    expected: torch.Tensor,
) -> Work:
    def check() -> None:
        precision.prove(out[0], expected)
        if not bool((out == out[0]).all()):
            raise Wrong("units that did the same sums gave different results")

    work = Work(step, operations, precision.unit, check, partial(poison, out), "triton")
    work.outputs, work.rounding = lambda: [out], 4 * precision.bound
    return work
