"""Attention's forward pass for Hopper, in Triton's Gluon.

A program takes 128 queries. One warp copies keys and values into shared memory, and two warp
groups compute 64 queries each. While a group does the softmax of one block of keys, the tensor
cores multiply the block before it with its values (the method of FlashAttention-3's paper).
"""

import math
from typing import NamedTuple

import torch
import triton  # noqa: F401  # first: two threads must enter its circular imports at one place
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

SIZE = gl.constexpr(128)  # of a head, of a block of keys, and of a program's queries
ROWS = gl.constexpr(64)  # the queries of one warp group
STAGES = gl.constexpr(2)
SCALE = gl.constexpr(math.log2(math.e) / math.sqrt(SIZE.value))
RESULT = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, SIZE.value, 16]))
OPERAND = gl.constexpr(gl.DotOperandLayout(0, RESULT.value, 2))
# A row's largest score may lag by this power of two, so that its sums are seldom scaled again.
LAG = gl.constexpr(8)
# Triton 3.8 brought the new name, and 3.9 refuses the old one.
async_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared


class Ring(NamedTuple):
    """Buffers in shared memory, with barriers that say when each is filled and is free again."""

    buffers: gl.shared_memory_descriptor
    filled: gl.shared_memory_descriptor
    free: gl.shared_memory_descriptor


@gluon.jit
def _ring(source: tma.tensor_descriptor, readers: gl.constexpr) -> Ring:
    rows: gl.constexpr = source.block_shape[0]
    buffers = gl.allocate_shared_memory(source.dtype, [STAGES, rows, SIZE], source.layout)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(free.index(stage), count=readers)
    return Ring(buffers, filled, free)


@gluon.jit
def _fill(ring: Ring, number: gl.tensor, source: tma.tensor_descriptor, row: gl.tensor) -> None:
    stage = number % STAGES
    mbarrier.wait(ring.free.index(stage), (number // STAGES + 1) % 2)
    filled = ring.filled.index(stage)
    mbarrier.expect(filled, source.block_type.nbytes)
    async_load(source, [row, 0], filled, ring.buffers.index(stage))


@gluon.jit
def _await(ring: Ring, number: gl.tensor, exists: gl.tensor = True) -> None:
    mbarrier.wait(ring.filled.index(number % STAGES), number // STAGES % 2, pred=exists)


@gluon.jit
def _release(ring: Ring, number: gl.tensor) -> None:
    mbarrier.arrive(ring.free.index(number % STAGES), count=1)


@gluon.jit
def _copy(
    sources: gl.tuple, rings: gl.tuple, row: gl.tensor, last_key: gl.tensor, blocks: gl.tensor
) -> None:
    """Keys go from last to first, so that only the first block needs a mask."""
    for group in gl.static_range(2):
        _fill(rings[0], group, sources[0], row + group * ROWS)
    for block in range(blocks):
        _fill(rings[1], block, sources[1], last_key - block * SIZE)
        _fill(rings[2], block, sources[2], last_key - block * SIZE)


@gluon.jit
def _start_scores(q: gl.tensor, keys: Ring, block: gl.tensor) -> gl.base_value:
    transposed = keys.buffers.index(block % STAGES).permute((1, 0))
    unused = gl.zeros([ROWS, SIZE], gl.float32, RESULT)
    return hopper.warpgroup_mma(q, transposed, unused, use_acc=False, is_async=True)


@gluon.jit
def _start_sums(
    weights: gl.tensor, values: Ring, block: gl.tensor, sums: gl.tensor
) -> gl.base_value:
    _await(values, block)
    return hopper.warpgroup_mma(weights, values.buffers.index(block % STAGES), sums, is_async=True)


@gluon.jit
def _compute(
    out: gl.tensor,
    rings: gl.tuple,
    row: gl.tensor,
    blocks: gl.tensor,
    causal: gl.tensor,
    group: gl.constexpr,
) -> None:
    queries, keys, values = rings
    rows = group * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, RESULT))[:, None]
    columns = gl.arange(0, SIZE, gl.SliceLayout(0, RESULT))[None, :]
    _await(queries, group)
    q = queries.buffers.index(group).load(OPERAND)

    _await(keys, 0)
    scores = hopper.warpgroup_mma_wait(0, deps=[_start_scores(q, keys, 0)])
    _release(keys, 0)
    if causal:
        scores = gl.where(columns <= rows, scores, float("-inf"))
    top = gl.max(scores, 1) * SCALE
    powers = gl.exp2(scores * SCALE - top[:, None])
    total = gl.sum(powers, 1)
    weights = gl.convert_layout(powers.to(gl.bfloat16), OPERAND)
    sums = gl.zeros([ROWS, SIZE], gl.float32, RESULT)

    _await(keys, 1, blocks > 1)
    for block in range(1, blocks):
        coming_scores = _start_scores(q, keys, block)
        coming_sums = _start_sums(weights, values, block - 1, sums)
        scores = hopper.warpgroup_mma_wait(1, deps=[coming_scores])
        _release(keys, block)
        largest = gl.max(scores, 1) * SCALE
        new_top = gl.where(largest > top + LAG, largest, top)
        powers = gl.exp2(scores * SCALE - new_top[:, None])
        factor = gl.exp2(top - new_top)
        total = total * factor + gl.sum(powers, 1)
        top = new_top
        has_moved = gl.min(factor, 0) < 1
        # This wait also keeps the assembler from moving the softmax behind the next one.
        _await(keys, block + 1, block + 1 < blocks)
        sums, weights, powers = hopper.warpgroup_mma_wait(0, deps=[coming_sums, weights, powers])
        _release(values, block - 1)
        if has_moved:
            sums *= factor[:, None]
        weights = gl.convert_layout(powers.to(gl.bfloat16), OPERAND)

    sums = hopper.warpgroup_mma_wait(0, deps=[_start_sums(weights, values, blocks - 1, sums)])
    result = sums * (1 / total)[:, None]
    gl.store(out + row.to(gl.int64) * SIZE + rows * SIZE + columns, result.to(gl.bfloat16))


@gluon.jit(do_not_specialize=["heads_per_key", "causal"])  # so that it compiles once
def _forward(
    q: tma.tensor_descriptor,
    k: tma.tensor_descriptor,
    v: tma.tensor_descriptor,
    out: gl.tensor,
    heads_per_key: gl.tensor,
    causal: gl.tensor,
) -> None:
    count, head = gl.num_programs(0), gl.program_id(1)
    own = count - 1 - gl.program_id(0)  # under a mask, the longest programs start first
    row = (head * count + own) * SIZE
    blocks = own + 1 if causal else count
    last_key = (head // heads_per_key * count + blocks - 1) * SIZE
    rings = (_ring(q, 1), _ring(k, 2), _ring(v, 2))
    hopper.fence_async_shared()
    gl.warp_specialize(
        [
            (_compute, (out, rings, row, blocks, causal, 0)),
            (_compute, (out, rings, row, blocks, causal, 1)),
            (_copy, ((q, k, v), rings, row, last_key, blocks)),
        ],
        worker_num_warps=[4, 1],
        worker_num_regs=[240, 24],
    )


def _in_blocks(tensor: torch.Tensor, rows: int) -> TensorDescriptor:
    block = [rows, SIZE.value]
    layout = gl.NVMMASharedLayout.get_default_for(block, gl.bfloat16)
    return TensorDescriptor.from_tensor(tensor.contiguous().view(-1, SIZE.value), block, layout)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    batch, heads, tokens, size = q.shape
    if q.dtype != torch.bfloat16 or size != SIZE.value or tokens % SIZE.value:
        raise NotImplementedError("it takes BF16, heads of 128, and tokens in multiples of 128")
    out = q.new_empty(q.shape)
    inputs = _in_blocks(q, ROWS.value), _in_blocks(k, SIZE.value), _in_blocks(v, SIZE.value)
    grid = (tokens // SIZE.value, batch * heads)
    _forward[grid](*inputs, out, heads // k.shape[1], int(causal), num_warps=4)
    return out
