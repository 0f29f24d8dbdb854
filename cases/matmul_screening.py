"""Choosing the shape, layout and kernel of a matrix product."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chipmark.base.errors import Skipped
from chipmark.base.measure.precisions import Precision
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.results.model import Outcome
from chipmark.base.settings import units
from chipmark.cases import shapes
from chipmark.cases.matmul import TORCH, Product, Shape
from chipmark.cases.screening import blaming_device, optional_kernel, quick_rate

SCREENING_SHARE, MAX_SCREENING_SECONDS = 0.5, 10  # of the timed seconds
MIN_STEP_SECONDS, MAX_STEP_SECONDS = 0.03, 0.25
SLOW_LAYOUT = 3  # times the best one's time, on a small product
FINALISTS = 4


class Candidate(NamedTuple):
    shape: Shape
    layout: str
    kernel: str


class Screening:
    def __init__(self, bench: Bench, precision: Precision) -> None:
        self._bench, self._precision = bench, precision
        self._rates: dict[Candidate, float] = {}
        sizes = bench.settings.model_dump(include=set(Shape._fields))
        self._fixed = {name: size for name, size in sizes.items() if size}

    def choose(self, stored: Sequence[StoredChoice]) -> Outcome:
        if not self._fixed:
            for entry in stored:
                with optional_kernel(self._bench, f"the {entry.origin} tuning entry"):
                    return self._confirm(entry)
        self._rates.clear()
        self._try_shapes()
        for shape, layout, _ in self._ranked()[: FINALISTS if self._bench.tuning else 1]:
            self._try_kernels(self._product(shape, layout), most=None)
        if self._bench.tuning:
            self._hold_finals()
        return self._winner("screening")

    def _confirm(self, entry: StoredChoice) -> Outcome:
        choice = entry.choice
        product = self._product(Shape(choice["m"], choice["n"], choice["k"]), choice["layout"])
        if not entry.same_software:  # the shape still suits the chip, but kernels come and go
            self._try_kernels(product, most=None)
            if self._suits_a_lost_kernel(product, choice["kernel"]):
                self._try_shapes()
            return self._winner(entry.origin)
        work = product.work(choice["kernel"])
        with blaming_device(work.kernel == TORCH):
            product.verify(work)
        candidate = Candidate(product.shape, product.layout, choice["kernel"])
        self._rates[candidate] = work.rate(self._bench.timer.pace(work))
        return self._outcome(candidate, entry.origin)

    def _suits_a_lost_kernel(self, product: Product, kernel: str) -> bool:
        """torch's tiles may not fill the device at a shape that was made for another tile."""
        has_own_tile = self._precision.name in self._bench.vendor.kernel_tiles
        return has_own_tile and Candidate(product.shape, product.layout, kernel) not in self._rates

    def _try_shapes(self) -> None:
        bench, settings = self._bench, self._bench.settings
        step = min(max(settings.seconds / 5, MIN_STEP_SECONDS), MAX_STEP_SECONDS)
        step = MIN_STEP_SECONDS if settings.iters else step
        layouts = self._usable_layouts()
        speed = shapes.speed(bench, self._precision, layouts[0], step)
        options = shapes.candidates(bench, self._precision, speed * step)
        if bench.tuning:
            options += shapes.for_vendors_kernel(bench, self._precision, speed * step)
        budget = SCREENING_SHARE * min(settings.seconds, settings.most_steps * step)
        budget, began = min(budget, MAX_SCREENING_SECONDS), time.monotonic()
        for shape in dict.fromkeys(each._replace(**self._fixed) for each in options):
            bench.require_memory(shape.footprint(self._precision))
            bench.supervisor.expect(10 * shape.operations / speed)
            for layout in layouts:
                self._try_kernels(self._product(shape, layout), most=1)
                if not bench.tuning and time.monotonic() - began > budget:
                    return

    def _usable_layouts(self) -> list[str]:
        """On a CPU one layout of BF16 can be twenty times slower than another."""
        rates: dict[str, float] = {}
        for layout in self._precision.layouts:
            try:
                product = self._product(shapes.cube(shapes.FIRST_SIDE), layout)
                work = product.work()
                if not rates and self._bench.vendor.device_type == "cpu":
                    product.verify(work)  # spares a slow device the screening of a mode it lacks
                rates[layout] = work.rate(self._bench.timer.best_pace(work))
            except (Skipped, RuntimeError):
                if not rates:  # every library takes the first layout, so this is about no layout
                    raise
        return [
            layout for layout, rate in rates.items() if rate * SLOW_LAYOUT > max(rates.values())
        ]

    def _try_kernels(self, product: Product, most: int | None) -> None:
        """torch's kernel, and at most so many of the vendor's, if they are right."""
        offered: Iterable[str] = ()
        with optional_kernel(self._bench, "the vendor's kernels"):
            offered = list(product.offered)[:most]
        key = Candidate(product.shape, product.layout, TORCH)
        if key not in self._rates:
            try:
                self._rates[key] = quick_rate(self._bench, product.work())
            except Skipped:
                if not self._rates:  # otherwise the library refuses this layout at this size
                    raise
        for kernel in (each for each in offered if key._replace(kernel=each) not in self._rates):
            with optional_kernel(self._bench, f"kernel {kernel}"):
                product.verify(work := product.work(kernel))
                self._rates[key._replace(kernel=kernel)] = quick_rate(self._bench, work)

    def _hold_finals(self) -> None:
        """The power limit can reorder the leaders, so they run sustained, twice over, in turn."""
        finalists = self._ranked()[:FINALISTS]
        if self._precision.name in self._bench.vendor.kernel_tiles:  # a burst hides its gain
            own = [each for each in self._ranked() if each.kernel != TORCH][:FINALISTS]
            finalists = list(dict.fromkeys([*finalists, *own]))
        spare = dict.fromkeys(self._rates, 0.0)
        for candidate in [*finalists, *reversed(finalists)]:
            with optional_kernel(self._bench, f"kernel {candidate.kernel}"):
                work = self._product(candidate.shape, candidate.layout).work(candidate.kernel)
                figure = self._bench.timer.sustained(work, min(self._bench.settings.seconds, 10))
                spare[candidate] += figure.value / 2
        self._rates = {each: rate or self._rates[each] / 100 for each, rate in spare.items()}

    def _winner(self, origin: str) -> Outcome:
        best = self._ranked()[0]
        if best.kernel == TORCH:
            product = self._product(best.shape, best.layout)
            with blaming_device(True):
                product.verify(product.work())
        return self._outcome(best, origin)

    def _ranked(self) -> list[Candidate]:
        return sorted(self._rates, key=lambda each: -self._rates[each])

    def _product(self, shape: Shape, layout: str) -> Product:
        return Product(self._bench, self._precision, shape, layout)

    def _outcome(self, candidate: Candidate, origin: str) -> Outcome:
        shape, layout, kernel = candidate
        rate = self._rates[candidate]
        seconds = units.figure(self._precision.unit, shape.operations, 1) / rate
        choice = {**shape._asdict(), "layout": layout, "kernel": kernel, "origin": origin}
        return Outcome(value=rate, choice={**choice, "step_seconds": seconds})
