"""Which shapes a search tries, and in what order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from chipmark.base.plugins.bench import Bench
from chipmark.cases.matmul import Shape

MAX_WAVES, MAX_ASPECT = 6, 16
K_GRAIN, MIN_K = 1024, 2048
K_FACTORS = (1.25, 0.8, 1.6, 0.6, 2.2)


def whole_wave_sizes(bench: Bench) -> Iterator[tuple[int, int]]:
    """Sizes m x n whose tiles fill the device's units exactly: fewest waves and squarest first."""
    units, tile = bench.slot.device.units or 0, bench.vendor.tile
    for slots in (units * waves for waves in range(1, MAX_WAVES + 1)):
        sizes = {
            size
            for down in range(1, slots + 1)
            if slots % down == 0
            for size in itertools.permutations((down * tile[0], slots // down * tile[1]))
        }
        by_aspect = sorted((max(size) / min(size), size) for size in sizes)
        yield from ((m, n) for aspect, (m, n) in by_aspect if aspect <= MAX_ASPECT)


def with_operations(m: int, n: int, operations: float) -> Shape:
    return Shape(m, n, max(round(operations / (2 * m * n) / K_GRAIN) * K_GRAIN, MIN_K))


def neighbours(shape: Shape, tile: tuple[int, int]) -> Iterator[Shape]:
    small = min(shape) < 1024
    grain, side = (64, 64) if small else (K_GRAIN, max(tile))
    moves = [shape._replace(k=round(shape.k * each / grain) * grain) for each in K_FACTORS]
    moves += [shape._replace(m=shape.m + step) for step in (side, -side)]
    moves += [shape._replace(n=shape.n + step) for step in (side, -side)]
    return (move for move in moves if min(move) >= 64)
