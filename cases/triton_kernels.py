"""Portable Triton kernels. Imported only in a worker, and only where Triton is installed."""

import inspect
from typing import Any

import triton
import triton.language as tl

DOT_ACCUMULATES = "acc" in inspect.signature(tl.dot).parameters


def compile_ahead(kernel: Any, *arguments: object, **options: int) -> None:
    compiled = kernel.warmup(*arguments, grid=(1,), **options)
    # Otherwise the first launch would run the C compiler for its launcher.
    triton.runtime.driver.active.launcher_cls(compiled.src, compiled.metadata)


@triton.jit
def stream(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    scalar: tl.tensor,
    count: tl.tensor,
    OPERATION: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One pass over memory. `read` and `dot` leave one partial sum for each block."""
    block = tl.program_id(0)
    at = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    if OPERATION == "write":
        tl.store(out + at, tl.zeros((BLOCK,), tl.float32) + scalar, mask=inside)
    elif OPERATION == "copy":
        # Nothing is read twice, yet this policy is 0.7% faster on an H100.
        tl.store(out + at, tl.load(a + at, mask=inside, eviction_policy="evict_last"), mask=inside)
    else:
        x = tl.load(a + at, mask=inside, other=0.0)
        if OPERATION == "read":
            tl.store(out + block, tl.sum(x, 0))
        if OPERATION == "triad":
            tl.store(out + at, x + scalar * tl.load(b + at, mask=inside), mask=inside)
        if OPERATION == "dot":
            tl.store(out + block, tl.sum(x * tl.load(b + at, mask=inside, other=0.0), 0))


@triton.jit
def repeat_dot(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    rounds: tl.tensor,
    laps: tl.tensor,
    zero: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    IN_LAPS: tl.constexpr,
    ACCUMULATES: tl.constexpr,
) -> None:
    """out = laps * rounds * a @ b.T, from two tiles that are loaded once."""
    rows, columns, inner = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    x = tl.load(a + rows[:, None] * K + inner[None, :])
    y = tl.load(b + columns[None, :] * K + inner[:, None])
    total = tl.zeros((M, N), out.dtype.element_ty)
    if not ACCUMULATES:  # Triton 2.1 takes no accumulator, and finds it in this sum by itself
        for _round in range(laps * rounds):
            total += tl.dot(x, y)
    elif IN_LAPS:
        # FP8 units add up in few bits, so each lap's short sum moves to a full FP32 one.
        short = tl.zeros((M, N), tl.float32)
        for _ in range(laps):
            for _round in range(rounds):
                short = tl.dot(x, y, short)
            total += short
            short *= zero  # a zero that the compiler cannot see, or it would run one lap only
    else:
        for _round in range(rounds):
            total = tl.dot(x, y, total, out_dtype=out.dtype.element_ty)
    tl.store(out + (tl.program_id(0) * M + rows[:, None]) * N + columns[None, :], total)


@triton.jit
def repeat_fma(
    start: tl.tensor,
    terms: tl.tensor,
    out: tl.tensor,
    rounds: tl.tensor,
    BLOCK: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """x = x * terms[0] + terms[1], rounds * UNROLL times over, in registers."""
    at = tl.arange(0, BLOCK)
    x = tl.load(start + at)
    # With three vector operands the register file, not the unit, would set the rate.
    factor, offset = tl.load(terms), tl.load(terms + 1)
    for _round in range(rounds):
        for _ in tl.static_range(UNROLL):
            x = x * factor + offset
    tl.store(out + tl.program_id(0) * BLOCK + at, x)


@triton.jit
def chase(chain: tl.tensor, position: tl.tensor, loads: tl.tensor) -> None:
    """Follows a chain of indices, so that each load waits for the one before it."""
    at = tl.load(position)
    for _ in range(loads):
        at = tl.load(chain + at)
    tl.store(position, at)


@triton.jit
def matrix_vector(
    weights: tl.tensor,
    vector: tl.tensor,
    out: tl.tensor,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """out = weights @ vector. ROWS and BLOCK divide the sides."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        block = tl.load(weights + rows[:, None] * K + columns[None, :]).to(tl.float32)
        total += block * tl.load(vector + columns).to(tl.float32)[None, :]
    tl.store(out + rows, tl.sum(total, 1).to(out.dtype.element_ty))
