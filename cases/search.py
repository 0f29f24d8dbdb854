"""computation-search: the best shapes by mamf-finder's two definitions, MAMF and MSMF."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from statistics import fmean, geometric_mean
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from chipmark.base.errors import Skipped
from chipmark.base.measure.figures import significant
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.plugins.bench import CUT_SHORT, Bench
from chipmark.base.plugins.case import Case
from chipmark.base.results.model import Figure, Outcome, Point
from chipmark.base.settings.values import Count, Seconds, Settings, format_size, parse_count
from chipmark.cases import search_shapes, shapes
from chipmark.cases.matmul import PrecisionName, Shape, describe_product, enter_precision
from chipmark.cases.single_calls import (
    BURST_CALLS,
    FLUSH_BYTES,
    SLOW_FLUSH_SECONDS,
    Flush,
    ShapeRates,
    SingleCalls,
)

MAX_SHAPES = 100_000
FULL_SECONDS = 32.0  # in less, the rests and windows shrink below the published ones
GRID_CALLS = (50, 100)  # to warm up, and timed
GRID_WARM_SECONDS, SLOW_GRID_SECONDS = 2.5, 0.5
# Shares of the time for the seeds, and for them and their neighbours together.
SEEDS_SHARE, SCREENING_SHARE = 0.14, 0.22
SCREENING_REST, SEMI_FINAL_REST = 0.02, 0.08
SEMI_FINALISTS, FINALISTS = 8, 2
BURSTS, REST_SECONDS = 10, 0.25
LOADED_SIZES, SETTLE_SECONDS, WINDOW_SECONDS = 4, 1.0, 4.0
# A call's length in flushes. A long one hides its start, and after a short one the chip rests.
BURST_FLUSHES, LOADED_FLUSHES = 4.8, (1.1, 0.85, 1.4, 1.8)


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


Sizes = Annotated[list[Count], BeforeValidator(_parse_sizes)] | None


class SearchSettings(Settings):
    seconds: Seconds = FULL_SECONDS
    precision: PrecisionName = "BF16"
    m: Annotated[Sizes, Field(description="a list, or start:stop:step")] = None
    n: Annotated[Sizes, Field(description="a list, or start:stop:step")] = None
    k: Annotated[Sizes, Field(description="a list, or start:stop:step")] = None

    @model_validator(mode="after")
    def _bounded(self) -> SearchSettings:
        if math.prod(len(sizes or [0]) for sizes in (self.m, self.n, self.k)) > MAX_SHAPES:
            raise ValueError(f"m, n and k give more shapes than the limit of {MAX_SHAPES:,}")
        return self


class ShapeSearch(Case):
    name = "computation-search"
    summary = "best matrix shape, by mamf-finder's MAMF and MSMF"
    unit = "TFLOPS"
    method = 2
    settings = SearchSettings
    axes = dict.fromkeys(Shape._fields, "")
    swept = "mean"
    component = "compute"
    by_default = False

    def measure(self, bench: Bench) -> Outcome:
        return _Search(bench, bench.settings_as(SearchSettings)).run()

    def timed_seconds(self, settings: Settings, seconds: float) -> float:
        assert isinstance(settings, SearchSettings)
        grid = math.prod(len(sizes or ()) for sizes in (settings.m, settings.n, settings.k))
        return seconds + SLOW_GRID_SECONDS * grid

    def describe_workload(self, settings: Mapping[str, Any]) -> str:
        return describe_product(settings)


class _Search:
    def __init__(self, bench: Bench, settings: SearchSettings) -> None:
        self._bench, self._settings = bench, settings
        self._precision = PRECISIONS[settings.precision]
        enter_precision(bench, self._precision)
        self._began = self._reported = time.monotonic()
        self._is_grid = bool(settings.m and settings.n and settings.k)
        self._scale = 0.0 if settings.iters else min(settings.seconds / FULL_SECONDS, 1)
        self._calls = min(settings.iters or BURST_CALLS, BURST_CALLS)
        self._found: dict[Shape, ShapeRates] = {}
        self._flush = Flush(bench)
        self._speed = shapes.speed(bench, self._precision, "nt", 0.03)

    def run(self) -> Outcome:
        if self._is_grid:
            self._time_grid()
        else:
            self._screen()
        if not self._found:
            raise Skipped(self._bench.notes[0])
        mamf = self._mamf()
        if self._scale < 1 or self._flush.buffer.nbytes < FLUSH_BYTES:
            flushed = format_size(self._flush.buffer.nbytes)
            self._bench.notes.append(
                f"shorter than the published method, with a flush of {flushed}"
            )
        return self._outcome({"mamf": mamf, "msmf": self._msmf()})

    def _single(self, shape: Shape) -> SingleCalls:
        self._bench.supervisor.expect(
            sum(GRID_CALLS) * (shape.operations / self._speed + self._flush.seconds)
        )
        return SingleCalls(self._bench, self._precision, shape, self._flush)

    def _spent(self) -> float:
        return (time.monotonic() - self._began) / self._settings.seconds

    def _time_grid(self) -> None:
        settings, (warmup, timed) = self._settings, GRID_CALLS
        if settings.iters:
            warmup, timed = min(warmup, settings.iters), settings.iters
        elif self._flush.seconds > SLOW_FLUSH_SECONDS:
            timed = min(max(int(SLOW_GRID_SECONDS / 2 / self._flush.seconds), 3), timed)
            warmup = timed // 3
        if "warmup" in settings.model_fields_set:
            warmup = settings.warmup
        if (warmup, timed) != GRID_CALLS:
            self._bench.notes.append(f"{warmup} + {timed} calls a shape, in place of 50 + 100")
        grid = itertools.product(settings.m or [], settings.n or [], settings.k or [])
        for shape, calls in self._prepared(itertools.starmap(Shape, grid)):
            # A cold chip would flatter the first shapes.
            while (
                not self._found and time.monotonic() < self._began + self._scale * GRID_WARM_SECONDS
            ):
                calls.in_a_row(warmup, timed)
            self._found[shape] = calls.in_a_row(warmup, timed)

    def _screen(self) -> None:
        for shape, calls in self._prepared(self._guided()):
            self._found[shape] = calls.burst(self._scale * SCREENING_REST, self._calls)

    def _prepared(self, queue: Iterable[Shape]) -> Iterator[tuple[Shape, SingleCalls]]:
        for shape in queue:
            try:
                calls = self._single(shape)
            except Skipped as reason:
                self._bench.notes[:1] = [f"some shapes were left out: {reason}"]
            else:
                yield shape, calls
                self._report()

    def _guided(self) -> Iterator[Shape]:
        """Whole-wave shapes first, then the untried neighbours of the best so far."""
        bench = self._bench
        operations = BURST_FLUSHES * self._flush.seconds * self._speed
        most = max(self._speed * self._settings.seconds / 3000, 3 * operations)
        sizes = search_shapes.whole_wave_sizes(bench)
        seeds = [search_shapes.with_operations(m, n, operations) for m, n in sizes]
        seeds = [each for each in seeds if each.operations <= most]
        seeds += [shapes.largest_cube(bench, self._precision, operations * n) for n in (1, 0.3)]
        constrained = self._settings.m or self._settings.n or self._settings.k
        tried: set[Shape] = set()
        while not tried or self._spent() < SCREENING_SHARE:
            seeding = seeds if self._spent() < SEEDS_SHARE or not self._found else []
            nearby = (
                n
                for best in self._best()
                for n in search_shapes.neighbours(best, bench.vendor.tile)
            )
            usable = (
                each
                for each in map(self._allowed, itertools.chain(seeding, nearby))
                if each not in tried
                and (not tried or each.operations <= most or constrained)
                and (not tried or shapes.fits(bench, self._precision, each))
            )
            if (shape := next(usable, None)) is None:
                return
            tried.add(shape)
            yield shape

    def _best(self) -> list[Shape]:
        return sorted(self._found, key=lambda each: -self._found[each].median)

    def _allowed(self, shape: Shape) -> Shape:
        """The nearest shape within the sizes that the user listed."""
        listed = (self._settings.m, self._settings.n, self._settings.k)
        return Shape(*map(_nearest, shape, listed))

    def _mamf(self) -> Figure:
        """The leaders are timed again, so that a lucky sample cannot win."""
        self._bench.supervisor.say("MAMF")
        leaders = self._best()[:SEMI_FINALISTS]
        for bursts, rest in ((2, SEMI_FINAL_REST), (BURSTS, REST_SECONDS)):
            rates = {
                shape: self._single(shape).mamf(bursts, self._scale * rest, self._calls)
                for shape in leaders
            }
            leaders = sorted(rates, key=lambda each: -rates[each])[:FINALISTS]
        return self._figure(rates[leaders[0]], leaders[0])

    def _msmf(self) -> Figure:
        self._bench.supervisor.say("MSMF")
        rates: dict[Shape, float] = {}

        def best_of(candidates: Iterable[Shape]) -> Shape:
            for shape in candidates:
                if shape not in rates:
                    settle = self._scale * SETTLE_SECONDS * (0 if rates else 1)
                    with suppress(Skipped):
                        rates[shape] = self._single(shape).msmf(settle, self._scale)[0]
            return max(rates, key=lambda each: rates[each], default=self._best()[0])

        if self._is_grid or not self._bench.slot.device.units:
            best = best_of(
                sorted(self._found, key=lambda each: -self._found[each].mean)[:LOADED_SIZES]
            )
        else:
            # The smaller the output, the longer the k of so short a call.
            waves = set(search_shapes.whole_wave_sizes(self._bench))
            ranked = list(dict.fromkeys(shape[:2] for shape in self._best()))
            sizes = sorted([size for size in ranked if size in waves] or ranked[:1], key=math.prod)
            sizes = sizes[:LOADED_SIZES]
            first, *others = (each * self._flush.seconds * self._speed for each in LOADED_FLUSHES)
            best = best_of(self._loaded(m, n, first) for m, n in sizes)
            best = best_of(self._loaded(best.m, best.n, operations) for operations in others)
        calls, window = self._single(best), self._scale * WINDOW_SECONDS
        rate, steady = calls.msmf(self._scale * SETTLE_SECONDS, window)
        if not steady:
            rate, steady = calls.msmf(0, window)
        if not steady:
            self._bench.notes.append("the rate was still falling in MSMF's window")
        return self._figure(rate, best)

    def _loaded(self, m: int, n: int, operations: float) -> Shape:
        return self._allowed(search_shapes.with_operations(m, n, operations))

    def _figure(self, value: float, shape: Shape | None = None) -> Figure:
        peak = self._bench.peak(self._precision.name) if shape else None
        return Figure(
            value=value, unit=self._precision.unit, peak=peak, kernel=shape and str(shape)
        )

    def _report(self) -> None:
        # The whole table travels each time, so a long sweep reports less often.
        if self._found and time.monotonic() - self._reported > max(len(self._found) / 2000, 0.2):
            so_far = self._outcome({})
            so_far.notes.append(CUT_SHORT)
            best = f"{so_far.value:.4g} {so_far.unit} at {so_far.figures['mean'].kernel}"
            self._bench.supervisor.say(f"{len(self._found)} shapes, best {best}", so_far)
            self._reported = time.monotonic()

    def _outcome(self, finals: dict[str, Figure]) -> Outcome:
        """Without `finals`, the search is still going, and its best mean is the headline."""
        figures, name = dict(finals), self._precision.name
        for key in ShapeRates._fields:
            figures[key] = self._figure(*max((getattr(r, key), s) for s, r in self._found.items()))
        if self._is_grid:
            means = [rates.mean for rates in self._found.values()]
            figures["geomean"] = self._figure(significant(geometric_mean(means)))
            figures["arithmetic_mean"] = self._figure(significant(fmean(means)))
        headline = figures["mamf" if finals else "mean"]
        best = Shape(*map(int, str(headline.kernel).split("x")))
        published = self._bench.vendor.published.get((self._bench.slot.device.chip or "", name))
        return Outcome.of(
            headline,
            label=f"{name}, best shape, {'MAMF' if finals else 'mean of single calls'}",
            seconds=round(time.monotonic() - self._began, 2),
            kernel="torch",
            emulated=self._bench.vendor.emulates(name),
            figures=figures,
            settings={**best._asdict(), "layout": "nt", "precision": name},
            notes=["mamf-finder publishes MAMF {:,} and MSMF {:,} for this chip".format(*published)]
            if published
            else [],
            shapes=[
                Point(**shape._asdict(), **rates._asdict()) for shape, rates in self._found.items()
            ],
        )


def _nearest(size: int, listed: list[int] | None) -> int:
    return min(listed or [size], key=lambda each: abs(each - size))
