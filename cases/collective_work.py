"""Each collective's data, expected result and bus bandwidth, with the formulas of nccl-tests."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from chipmark.base.errors import Wrong
from chipmark.base.lazy import torch
from chipmark.base.measure.bits import require_same
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.cases.matmul import poison

# Bus bandwidth over algorithm bandwidth (bytes over time), for n ranks.
BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "all_reduce": lambda n: 2 * (n - 1) / n,
    "all_gather": lambda n: (n - 1) / n,
    "reduce_scatter": lambda n: (n - 1) / n,
    "all_to_all": lambda n: (n - 1) / n,
    "broadcast": lambda n: 1,
}
NOISE_VALUES = 262_147  # a prime, so that no chunk of a message equals another
# A sum in place grows n-fold each step. It starts this low, and float32 ends at 2^127.
FIRST_EXPONENT, LAST_EXPONENT = -110, 100
EXACT_BELOW = 1 << 24


def collective(bench: Bench, operation: str, size: int) -> Work:
    """`size` is the larger of one rank's two buffers. The data are checked exactly."""
    rank, ranks = bench.group.rank, bench.group.size
    everyone = range(ranks)
    if operation == "all_reduce":
        return _all_reduce(bench, size)
    if operation == "reduce_scatter":
        part = size // 4 // ranks or 1
        source = _summand(bench, part * ranks)
        own = slice(rank * part, (rank + 1) * part)

        def expected() -> torch.Tensor:
            return _sum(bench, len(source))[own]

        length = part
    else:
        sent, received = {
            "all_gather": ([rank], list(everyone)),
            "all_to_all": (
                [rank * ranks + to for to in everyone],
                [n * ranks + rank for n in everyone],
            ),
            "broadcast": ([0], [0]),
        }[operation]
        part = size // 4 // max(len(sent), len(received)) or 1
        source, length = _chunks(bench, sent, part), len(received) * part
        expected = partial(_chunks, bench, received, part)
    in_place = operation == "broadcast"
    target = source if in_place else torch.empty(length, device=bench.device)
    bench.synchronize()
    return Work(
        bench.group.transport.collective(operation, source, target),
        4 * max(len(source), len(target)),
        "GB/s",
        lambda: _check(operation, target, expected()),
        lambda: None if in_place and rank == 0 else poison(target),
        exact=True,
    )


def _all_reduce(bench: Bench, size: int) -> Work:
    """The timed steps feed on each other and round, so one more step is checked exactly."""
    ranks = bench.group.size
    summand = _summand(bench, size // 4 or 1)
    target = torch.empty_like(summand)
    reduce = bench.group.transport.collective("all_reduce", target, target)
    total, steps = _sum(bench, len(target)), 0

    def restore() -> None:
        nonlocal steps
        steps = 0
        torch.mul(summand, 2.0**FIRST_EXPONENT, out=target)

    def step() -> None:
        nonlocal steps
        steps += 1
        reduce()

    def check() -> None:
        if steps == 1:  # it has not rounded yet
            _check("all_reduce", target.mul_(2.0**-FIRST_EXPONENT), total)
            return
        grown = 2.0**FIRST_EXPONENT * ranks ** (steps - 1)
        error = float(target.div_(total).div_(grown).sub_(1).abs_().max())
        target.copy_(summand)
        bench.synchronize()
        reduce()  # on every rank, before any of them raises
        bench.synchronize()
        _check("all_reduce", target, total)
        if not error <= (ranks * steps + 8) * 2.0**-24:
            raise Wrong(f"all_reduce gave wrong data (relative error {error:.1e})")

    restore()
    bench.synchronize()
    most = int((LAST_EXPONENT - FIRST_EXPONENT) / math.log2(ranks))
    return Work(step, 4 * len(target), "GB/s", check, restore, max_steps=most, exact=True)


def _noise(bench: Bench, count: int, below: int) -> torch.Tensor:
    """Whole numbers, the same on every rank."""
    generator = torch.Generator().manual_seed(bench.settings.seed)
    block = torch.randint(
        below, (min(count, NOISE_VALUES),), dtype=torch.int32, generator=generator
    )
    return block.to(bench.device).repeat(math.ceil(count / len(block)))[:count]


def _chunks(bench: Bench, numbers: list[int], length: int) -> torch.Tensor:
    """For data that is only moved: each chunk's bits depend on its number."""
    marks = torch.tensor(numbers, dtype=torch.int32, device=bench.device)[:, None]
    return (marks ^ _noise(bench, length, 1 << 30)).view(-1).view(torch.float32)


def _summand(bench: Bench, count: int) -> torch.Tensor:
    """Never zero, and so small that float32 holds any sum of them exactly."""
    half = EXACT_BELOW // (2 * bench.group.size)
    return _noise(bench, count, half).add_(1 + bench.group.rank % half).float()


def _sum(bench: Bench, count: int) -> torch.Tensor:
    ranks = bench.group.size
    half = EXACT_BELOW // (2 * ranks)
    own_parts = sum(1 + rank % half for rank in range(ranks))
    return _noise(bench, count, half).mul_(ranks).add_(own_parts).float()


def _check(operation: str, got: torch.Tensor, expected: torch.Tensor) -> None:
    require_same(got, expected, f"{operation} gave wrong data")
