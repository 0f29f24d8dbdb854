"""Which shapes are worth trying on a device."""

from __future__ import annotations

import math

from chipmark.base.measure.precisions import Precision
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.cases.matmul import Product, Shape

FIRST_SIDE, MAX_SIDE = 128, 8192
# The longer k is, the less it costs to write and to compare the output.
MIN_WAVE_K, MAX_K, MAX_INTEGER_K = 1024, 65536, 131072
MIN_OUTPUT = 4_000_000  # elements: fewer leave a fast chip waiting for memory
MAX_ASPECT = 4
MIN_WAVE_FILL = 0.96
MEMORY_SHARE = 0.4


def whole_waves(units: int, tile: tuple[int, int], waves: int) -> list[tuple[int, int]]:
    """Sizes m x n whose tiles fill the units `waves` times over: the fullest and squarest first."""
    slots = units * waves
    ranked = []
    for down in range(1, slots + 1):
        across = slots // down
        m, n = down * tile[0], across * tile[1]
        aspect = max(m, n) / min(m, n)
        if aspect <= MAX_ASPECT and down * across >= MIN_WAVE_FILL * slots:
            ranked.append((slots - down * across, aspect, (m, n)))
    return [size for _, _, size in sorted(ranked)]


def wave_sizes(
    bench: Bench, tile: tuple[int, int], multiples: range, each: int
) -> list[tuple[int, int]]:
    if not (units := bench.slot.device.units):
        return []
    fewest = math.ceil(MIN_OUTPUT / (units * tile[0] * tile[1]))
    return [size for n in multiples for size in whole_waves(units, tile, fewest * n)[:each]]


def fits(bench: Bench, precision: Precision, shape: Shape) -> bool:
    return shape.footprint(precision) <= MEMORY_SHARE * bench.memory


def cube(side: int) -> Shape:
    return Shape(side, side, side)


def speed(bench: Bench, precision: Precision, layout: str, step_seconds: float) -> float:
    """Operations a second, from cubes that grow until one is slow enough to tell."""
    side, last = FIRST_SIDE, 0.0
    while True:
        work: Work = Product(bench, precision, cube(side), layout).work()
        pace = bench.timer.best_pace(work)
        side, rate = 2 * side, work.amount / pace
        # While the rate still leaps, a call's time is overhead, such as threads on a busy machine.
        telling = pace > step_seconds or (pace > step_seconds / 8 and rate < 2 * last)
        if telling or side >= MAX_SIDE or not fits(bench, precision, cube(side)):
            return rate
        last = rate


def largest_cube(bench: Bench, precision: Precision, operations: float) -> Shape:
    side = min(int((operations / 2) ** (1 / 3)), MAX_SIDE)
    grain = 256 if side >= 1024 else 64
    side = max(side // grain * grain, grain)
    while side > 64 and not fits(bench, precision, cube(side)):
        side = side // 128 * 64
    return cube(side)


def longest(
    bench: Bench, precision: Precision, sizes: list[tuple[int, int]], operations: float
) -> list[Shape]:
    """Each m x n with the longest k that time and memory allow."""
    shapes = []
    for m, n in sizes:
        k = MAX_INTEGER_K if precision.inputs == "int8" else MAX_K
        while k >= MIN_WAVE_K and not (
            2 * m * n * k <= operations and fits(bench, precision, Shape(m, n, k))
        ):
            k //= 2
        if k >= MIN_WAVE_K:
            shapes.append(Shape(m, n, k))
    return shapes


def for_vendors_kernel(bench: Bench, precision: Precision, operations: float) -> list[Shape]:
    """Shapes for a kernel that has a tile of its own, if the vendor has one."""
    tile = bench.vendor.kernel_tiles.get(precision.name)
    sizes = wave_sizes(bench, tile, range(1, 3), 1) if tile else []
    return longest(bench, precision, sizes, operations)


def candidates(bench: Bench, precision: Precision, operations: float) -> list[Shape]:
    """Shapes of at most about this many operations, likeliest first."""
    multiples, each = (range(1, 5), 3) if bench.tuning else (range(1, 3), 2)
    sizes = wave_sizes(bench, bench.vendor.tile, multiples, each)
    shapes = []
    for shape in longest(bench, precision, sizes, operations):
        shapes += [shape, shape._replace(k=shape.k // 2)]
    shapes.append(largest_cube(bench, precision, operations))
    if bench.tuning and len(shapes) == 1:
        shapes += [largest_cube(bench, precision, operations * share) for share in (0.1, 0.4, 2)]
    return list(dict.fromkeys(shapes))
