"""computation-search: the best shape, by the timing method of mamf-finder's published table."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Mapping
from statistics import fmean, geometric_mean, median
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, model_validator

from chipmark.base.errors import Skipped
from chipmark.base.lazy import torch
from chipmark.base.measure.figures import significant
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case
from chipmark.base.results.model import Figure, Outcome, Point
from chipmark.base.settings.values import (
    MIB,
    Count,
    Seconds,
    Settings,
    parse_count,
)
from chipmark.cases import shapes
from chipmark.cases.matmul import Product, Shape, describe_product, enter_precision

WARMUP_CALLS, TIMED_CALLS = 50, 100
FLUSH_BYTES = 256 * MIB
MAX_SHAPES = 100_000
WARM_SHARE, FINALS_SHARE = 0.15, 0.3  # of the time budget
FINALISTS, GUIDED_RUNS, MAX_FINAL_ROUNDS = 8, 2, 30
# A call of about this many flushes is long enough to hide its launch, and short enough to
# leave the chip under its power limit.
SEED_FLUSHES, MIN_SEED_K = 1.8, 4096
SHAPES_IN_BUDGET = 25  # at least: a slow device makes fewer calls for each


def _parse_sizes(value: Any) -> Any:
    """`4096`, `1024,2048`, or `start:stop:step` without its stop."""
    sizes: list[Any] = []
    for part in value if isinstance(value, list | tuple | range) else str(value).split(","):
        if ":" not in str(part):
            sizes.append(part)
            continue
        bounds = [parse_count(each) for each in str(part).split(":")]
        if len(bounds) != 3 or bounds[2] < 1:
            raise ValueError("a range is start:stop:step")
        sizes += range(bounds[0] or bounds[2], bounds[1], bounds[2])[: MAX_SHAPES + 1]
        if len(sizes) > MAX_SHAPES:
            raise ValueError(f"more sizes than the limit of {MAX_SHAPES:,}")
    if not sizes:
        raise ValueError("the range is empty")
    return sizes


def _known_precision(name: str) -> str:
    if name.upper() not in PRECISIONS:
        raise ValueError(f"choose from {', '.join(PRECISIONS)}")
    return name.upper()


Sizes = Annotated[list[Count], BeforeValidator(_parse_sizes)] | None


class ShapeRates(NamedTuple):
    mean: float
    median: float
    max: float


class SearchSettings(Settings):
    seconds: Seconds = 17.0
    precision: Annotated[str, AfterValidator(_known_precision)] = "BF16"
    m: Sizes = None
    n: Sizes = None
    k: Sizes = None

    @model_validator(mode="after")
    def _bounded(self) -> SearchSettings:
        if math.prod(len(sizes or [0]) for sizes in (self.m, self.n, self.k)) > MAX_SHAPES:
            raise ValueError(f"m, n and k give more shapes than the limit of {MAX_SHAPES:,}")
        return self


class ShapeSearch(Case):
    name = "computation-search"
    summary = "best matrix shape, timed call by call with a flushed cache"
    unit = "TFLOPS"
    settings = SearchSettings
    axes = dict.fromkeys(Shape._fields, "")
    swept = "mean"
    component = "compute"
    by_default = False

    def measure(self, bench: Bench) -> Outcome:
        return _Search(bench, bench.settings_as(SearchSettings)).run()

    def describe_workload(self, settings: Mapping[str, Any]) -> str:
        return describe_product(settings)


class _Search:
    def __init__(self, bench: Bench, settings: SearchSettings) -> None:
        self._bench, self._settings = bench, settings
        self._precision = PRECISIONS[settings.precision]
        enter_precision(bench, self._precision)
        self._began = self._reported = time.monotonic()
        self._exhaustive = bool(settings.m and settings.n and settings.k)
        self._found: dict[Shape, ShapeRates] = {}
        self._finals: dict[Shape, ShapeRates] = {}
        bench.require_memory(2 * FLUSH_BYTES)
        self._flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=bench.device)
        self._speed = shapes.speed(bench, self._precision, "nt", 0.03)
        self._calls = (WARMUP_CALLS, TIMED_CALLS)
        if settings.iters:
            self._calls = (min(WARMUP_CALLS, settings.iters), settings.iters)
        if "warmup" in settings.model_fields_set:
            self._calls = (settings.warmup, self._calls[1])

    def run(self) -> Outcome:
        settings = self._settings
        if self._exhaustive:
            grid = itertools.product(settings.m or [], settings.n or [], settings.k or [])
            queue: Iterator[Shape] = itertools.starmap(Shape, grid)
        else:
            queue = self._guided()
        for shape in queue:
            try:
                # A cold chip would flatter the first shapes.
                while not self._found and not settings.iters and self._spent() < WARM_SHARE:
                    self._time(shape)
                self._found[shape] = self._time(shape, 1 if self._exhaustive else GUIDED_RUNS)
            except Skipped as reason:
                self._bench.notes[:1] = [f"some shapes were left out: {reason}"]
            self._report()
        if not self._found:
            raise Skipped(self._bench.notes[0])
        if not self._exhaustive:
            self._hold_finals()
        return self._outcome()

    def _spent(self) -> float:
        return (time.monotonic() - self._began) / self._settings.seconds

    def _time(self, shape: Shape, runs: int = 1) -> ShapeRates:
        """Each call alone, after the cache is flushed and the output refilled.

        Of several runs the first is dropped: it carries the last shape's clock, or a rest's.
        """
        bench, (warmup, timed) = self._bench, self._calls
        product = Product(bench, self._precision, shape, "nt")
        work = product.work()
        refill = (100 * torch.randn(product.out.shape, device=bench.device)).to(product.out.dtype)

        def prepare() -> None:
            self._flush.zero_()
            product.out.copy_(refill)

        calls = warmup + timed
        runs = runs if self._calls == (WARMUP_CALLS, TIMED_CALLS) else 1
        bench.supervisor.expect(runs * calls * (shape.operations / self._speed + 0.05))
        each = [bench.timer.windows(work.step, [1] * calls, prepare)[-timed:] for _ in range(runs)]
        seconds = list(itertools.chain(*(each[1:] or each)))
        work.check()
        mean, middle, best = (significant(work.rate(f(seconds))) for f in (fmean, median, min))
        return ShapeRates(mean=mean, median=middle, max=best)

    def _guided(self) -> Iterator[Shape]:
        """Whole-wave shapes first, then the untried neighbours of the best so far."""
        bench = self._bench
        self._flush.zero_()
        flush = min(bench.timer.windows(self._flush.zero_, [1, 1]))
        operations = self._fit_calls_to_budget(flush)
        sizes = shapes.wave_sizes(bench, range(1, 4), 3)
        depth = SEED_FLUSHES * flush * self._speed / 2
        seeds = [
            Shape(m, n, max(round(depth / (m * n) / 1024) * 1024, MIN_SEED_K))
            for m, n in [*sizes, *((n, m) for m, n in sizes)]
        ]
        seeds = sorted(seeds, key=lambda each: each.operations)
        seeds = [each for each in seeds if each.operations <= operations] or [
            shapes.largest_cube(bench, self._precision, operations * share) for share in (1, 0.3)
        ]
        tried: set[Shape] = set()
        while not tried or self._spent() < 1 - FINALS_SHARE:
            leaders = sorted(self._found, key=lambda each: -self._found[each].mean)
            seeding = seeds if self._spent() < 0.5 or not leaders else []
            nearby = (each for leader in leaders for each in _neighbours(leader, bench.vendor.tile))
            options = map(self._allowed, itertools.chain(seeding, nearby))
            usable = (
                each
                for each in options
                if each not in tried
                and (not tried or each.operations <= 2 * operations or self._constrained)
                and (not tried or shapes.fits(bench, self._precision, each))
            )
            if (shape := next(usable, None)) is None:
                return
            tried.add(shape)
            yield shape

    @property
    def _constrained(self) -> bool:
        return bool(self._settings.m or self._settings.n or self._settings.k)

    def _allowed(self, shape: Shape) -> Shape:
        """The nearest shape within the sizes that the user listed."""
        listed = (self._settings.m, self._settings.n, self._settings.k)
        return Shape(
            *(
                min(sizes or [size], key=lambda each, size=size: abs(each - size))  # type: ignore[misc]
                for size, sizes in zip(shape, listed, strict=True)
            )
        )

    def _fit_calls_to_budget(self, flush: float) -> float:
        """Cut the calls where flushes alone would eat the budget. Returns a call's operations."""
        for_a_shape = self._settings.seconds / SHAPES_IN_BUDGET
        calls = max(int(for_a_shape / (3 * flush)), 4)
        if calls < sum(self._calls) and not self._settings.iters:
            self._calls = (calls // 4, calls - calls // 4)
        return self._speed * max(for_a_shape / sum(self._calls) - flush, 2 * flush)

    def _hold_finals(self) -> None:
        """The leaders again, in turn, so that a lucky sample cannot win. Only these runs count."""
        finalists = sorted(self._found, key=lambda each: -self._found[each].mean)[:FINALISTS]
        runs: dict[Shape, list[ShapeRates]] = {shape: [] for shape in finalists}
        for turn, shape in enumerate(itertools.cycle(finalists)):
            if turn >= min(2, len(finalists)) and (
                self._spent() > 1 or turn >= MAX_FINAL_ROUNDS * len(finalists)
            ):
                break
            runs[shape].append(self._time(shape))
        for shape, again in runs.items():
            if again:
                self._finals[shape] = self._found[shape] = ShapeRates(
                    mean=significant(fmean(each.mean for each in again)),
                    median=median(each.median for each in again),
                    max=max(each.max for each in again),
                )

    def _report(self) -> None:
        # The whole table travels each time, so a long sweep reports less often.
        if self._found and time.monotonic() - self._reported > len(self._found) / 2000:
            self._reported = time.monotonic()
            so_far = self._outcome()
            so_far.notes.append("the search was cut short")
            best = f"{so_far.value:.4g} {so_far.unit} at {so_far.figures['mean'].kernel}"
            self._bench.supervisor.say(f"{len(self._found)} shapes, best {best}", so_far)

    def _outcome(self) -> Outcome:
        unit, peak = self._precision.unit, self._bench.peak(self._precision.name)
        contenders = self._finals or self._found
        figures = {}
        for name in ("mean", "median", "max"):
            value, shape = max((getattr(rates, name), each) for each, rates in contenders.items())
            figures[name] = Figure(value=value, unit=unit, peak=peak, kernel=str(shape))
        best = max(contenders, key=lambda each: contenders[each].mean)
        if self._exhaustive:
            means = [rates.mean for rates in self._found.values()]
            figures["geomean"] = Figure(value=significant(geometric_mean(means)), unit=unit)
            figures["arithmetic_mean"] = Figure(value=significant(fmean(means)), unit=unit)
        warmup, timed = self._calls
        cut = [f"{warmup} + {timed} calls a shape, where the published method has 50 + 100"]
        return Outcome(
            value=contenders[best].mean,
            unit=unit,
            label=f"{self._precision.name}, best shape, mean of single calls",
            peak=peak,
            steps=timed,
            seconds=round(time.monotonic() - self._began, 2),
            kernel="torch",
            figures=figures,
            settings={**best._asdict(), "layout": "nt", "precision": self._precision.name},
            notes=[] if self._calls == (WARMUP_CALLS, TIMED_CALLS) else cut,
            shapes=[
                Point(**shape._asdict(), **rates._asdict()) for shape, rates in self._found.items()
            ],
        )


def _neighbours(shape: Shape, tile: tuple[int, int]) -> Iterator[Shape]:
    small = min(shape) < 1024
    steps = (64, -64, 256, -256) if small else (1024, -1024, 2048, -2048, 512, -512, 4096, -4096)
    moves = [shape._replace(k=shape.k + step) for step in steps]
    side = 64 if small else max(tile)
    moves += [shape._replace(m=shape.m + step) for step in (side, -side)]
    moves += [shape._replace(n=shape.n + step) for step in (side, -side)]
    return (move for move in moves if min(move) >= 64)
