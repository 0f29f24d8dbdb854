"""computation-*: the sustained rate of a matrix product, in a proved precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from chipmark.base.lazy import torch
from chipmark.base.measure.precisions import PRECISIONS, Precision
from chipmark.base.measure.sustained import PERIOD_SECONDS
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case, FlagPerf, StoredChoice
from chipmark.base.results.model import Outcome
from chipmark.base.settings.values import Count, Seconds, Settings
from chipmark.cases import shapes
from chipmark.cases.matmul import TORCH, Product, Shape, describe_product, enter_precision
from chipmark.cases.matmul_screening import Screening
from chipmark.cases.screening import optional_kernel

NEVER_RUN = ("MXFP8", "MXFP4", "NVFP4")
# After a pause, the power controller's first period reads 0.6 to 1.4% low in these.
SLOW_TO_SETTLE = ("FP64", "TF32", "BF16", "FP8")


class MatmulSettings(Settings):
    seconds: Seconds = PERIOD_SECONDS
    m: Annotated[Count | None, Field(description="rows of the output")] = None
    n: Annotated[Count | None, Field(description="columns of the output")] = None
    k: Annotated[Count | None, Field(description="the inner size")] = None


class Computation(Case):
    settings = MatmulSettings
    component = "compute"
    check_settings = {"m": 256, "n": 256, "k": 256}
    screens = True
    adds_up = True

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.by_default = precision.name in PRECISIONS
        self.proves = precision if self.by_default else None
        self.name = f"computation-{precision.name}"
        self.summary = f"sustained {precision.name} matrix product"
        if precision.name in NEVER_RUN:
            self.summary += " (never run on real hardware)"
        self.unit = precision.unit
        # FlagPerf multiplies [M,N] by [N,K], so its N is the inner size.
        self.flagperf = FlagPerf(self.name, {"m": "m", "n": "k", "k": "n"})

    def describe_workload(self, settings: Mapping[str, Any]) -> str:
        return describe_product(settings)

    def kernel_margin(self, kernel: str | None) -> float:
        if (self.precision.name, kernel) == ("INT8", TORCH):
            return 0.42  # on an H100, since torch gives cuBLASLt no workspace
        return 0.07  # torch's own FP8 kernel on an H200

    def choose(self, bench: Bench, stored: Sequence[StoredChoice]) -> Outcome:
        enter_precision(bench, self.precision)
        return Screening(bench, self.precision).choose(stored)

    def measure(self, bench: Bench) -> Outcome:
        enter_precision(bench, self.precision)
        if self.precision.name in NEVER_RUN:
            bench.notes.append("this case has never run on real hardware before its release")
        choice = bench.choice
        shape = Shape(choice["m"], choice["n"], choice["k"])
        bench.supervisor.expect(10 * choice.get("step_seconds", 1))
        product = Product(bench, self.precision, shape, choice["layout"])
        work = product.work(choice["kernel"])
        if product.a.dtype == torch.float32:  # the timer proves all but the range of the values
            product.verify(work)
        figures = {} if bench.round else {"burst": bench.timer.burst(work)}
        if self.precision.fast_accumulation and not bench.round:
            with optional_kernel(bench, "fast accumulation"):
                fast = _for_torch(bench, product).work(fast_accumulation=True)
                figures["fast_accumulation_burst"] = bench.timer.burst(fast)
                seconds = min(bench.settings.seconds, PERIOD_SECONDS)
                figures["fast_accumulation"] = bench.timer.sustained(fast, seconds)
        if self.precision.name in SLOW_TO_SETTLE and bench.settings.seconds == PERIOD_SECONDS:
            work.settle_share = 1
        peak = bench.peak(self.precision.peak_of or self.precision.name)
        for figure in figures.values():
            figure.peak = peak
        return Outcome.of(
            bench.sustained(work),
            label="sustained",
            emulated=bench.vendor.emulates(self.precision.name),
            peak=peak,
            figures=figures,
            settings={**shape._asdict(), "layout": product.layout},
            choice={key: value for key, value in choice.items() if key != "step_seconds"},
        )


def _for_torch(bench: Bench, product: Product) -> Product:
    """torch's tiles do not fill the device at a shape that was made for another tile."""
    settings, precision = bench.settings_as(MatmulSettings), product.precision
    own_tile = bench.choice["kernel"] != TORCH and precision.name in bench.vendor.kernel_tiles
    sizes = shapes.wave_sizes(bench, bench.vendor.tile, range(1, 2), 1)
    if not (own_tile and sizes) or settings.m or settings.n:
        return product
    return Product(bench, precision, Shape(*sizes[0], product.shape.k), product.layout)
