"""computation-shapes: the sustained rate of each matrix product in the user's own list."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from statistics import geometric_mean
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from chipmark.base.errors import Skipped
from chipmark.base.measure.figures import significant
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.measure.sustained import PERIOD_SECONDS
from chipmark.base.measure.work import Work
from chipmark.base.plugins.bench import Bench
from chipmark.base.plugins.case import Case
from chipmark.base.results.model import Outcome, Point
from chipmark.base.results.parts import counted
from chipmark.base.settings.values import Seconds, Settings
from chipmark.cases.matmul import TORCH, PrecisionName, Product, Shape, enter_precision
from chipmark.cases.screening import optional_kernel, quick_rate, replayed

MAX_SHAPES = 200
LAUNCH_BOUND_SECONDS, STEPS_IN_GRAPH = 1e-4, 20
_SHAPE = re.compile(
    r"(?:([^:,]{1,40}):)?\s*([1-9]\d{0,8})\s*x\s*([1-9]\d{0,8})\s*x\s*([1-9]\d{0,8})", re.I
)


def _parse(value: Any) -> list[str]:
    """Each as `MxNxK` or `NAME:MxNxK`, from a list, a mapping or text with commas."""
    if isinstance(value, Mapping):
        value = [f"{name}:{shape}" for name, shape in value.items()]
    entries = value if isinstance(value, list | tuple) else str(value).split(",")
    shapes = []
    for entry in filter(None, (str(each).strip() for each in entries)):
        if not (match := _SHAPE.fullmatch(entry)):
            raise ValueError(
                f"{entry[:40]!r} is not MxNxK or NAME:MxNxK, such as qkv:8192x6144x4096"
            )
        name, *sides = match.groups()
        shapes.append((f"{name.strip()}:" if name else "") + "x".join(sides))
    if not 0 < len(shapes) <= MAX_SHAPES:
        raise ValueError(f"give from 1 to {MAX_SHAPES} shapes")
    return list(dict.fromkeys(shapes))


class OwnShapesSettings(Settings):
    seconds: Seconds = PERIOD_SECONDS  # for each shape
    precision: PrecisionName = "BF16"
    shapes: Annotated[
        Annotated[list[str], BeforeValidator(_parse)] | None,
        Field(description="a list of MxNxK or NAME:MxNxK"),
    ] = None


class OwnShapes(Case):
    name = "computation-shapes"
    summary = "sustained matrix products in your own list of shapes"
    unit = "TFLOPS"
    settings = OwnShapesSettings
    component = "compute"
    axes = {"shape": ""}
    by_default = False

    def timed_seconds(self, settings: Settings, seconds: float) -> float:
        assert isinstance(settings, OwnShapesSettings)
        return (seconds + 1) * len(settings.shapes or ())

    def describe_workload(self, settings: Mapping[str, Any]) -> str:
        return f"{counted(len(settings.get('shapes') or ()), 'shape')}, {settings.get('precision')}"

    def measure(self, bench: Bench) -> Outcome:
        settings = bench.settings_as(OwnShapesSettings)
        if not settings.shapes:
            raise Skipped("give the shapes as MxNxK: --set shapes=qkv:8192x6144x4096,1x14336x4096")
        precision = PRECISIONS[settings.precision]
        enter_precision(bench, precision)
        figures, points = [], []
        for entry in settings.shapes:
            bench.supervisor.say(entry)
            shape = Shape(*map(int, entry.rpartition(":")[2].split("x")))
            try:
                product = Product(bench, precision, shape, "nt")
                work = _fastest(bench, product)
            except Skipped as reason:
                bench.notes.append(f"left out {entry}: {reason}")
                continue
            figures.append(bench.sustained(work))
            points.append(Point(shape=entry, value=figures[-1].value, kernel=work.kernel))
            size = sum(each.nbytes for each in (product.a, product.b, product.out))
            if size < (bench.slot.device.cache_bytes or 0):
                bench.notes.append(f"{entry} fits in the cache")
        if not figures:
            raise Skipped(bench.notes[-1])
        return Outcome(
            value=significant(geometric_mean(each.value for each in figures)),
            unit=precision.unit,
            label=f"geometric mean of {counted(len(figures), 'shape')}, sustained",
            peak=bench.peak(precision.name),
            steps=sum(each.steps or 0 for each in figures),
            seconds=significant(sum(each.seconds or 0 for each in figures)),
            checked=max(figures, key=lambda each: each.checked == "last step").checked,
            emulated=bench.vendor.emulates(precision.name),
            points=points,
        )


def _fastest(bench: Bench, product: Product) -> Work:
    works = [product.work()]
    product.verify(works[0])
    with optional_kernel(bench, "the vendor's kernels"):
        for kernel in product.offered:
            with optional_kernel(bench, f"kernel {kernel}"):
                product.verify(work := product.work(kernel))
                works.append(work)
    work = max(works, key=lambda each: quick_rate(bench, each)) if works[1:] else works[0]
    if (
        work.kernel != TORCH
        or bench.vendor.device_type == "cpu"
        or bench.timer.pace(work) > LAUNCH_BOUND_SECONDS
    ):
        return work
    # Python launches so small a product more slowly than the device computes it.
    step = replayed(bench, lambda: [work.step() for _ in range(STEPS_IN_GRAPH)])
    return replace(work, step=step, amount=STEPS_IN_GRAPH * work.amount)
