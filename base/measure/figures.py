"""From timed windows to a figure."""

from __future__ import annotations

import math
from statistics import fmean, pstdev

from chipmark.base.measure.work import Work
from chipmark.base.results.model import Figure

MAX_SAMPLES = 40


def make_figure(
    work: Work, value: float, counts: list[int], spans: list[float], total: float
) -> Figure:
    merge = math.ceil(len(spans) / MAX_SAMPLES)
    rates = [
        work.rate(sum(spans[first : first + merge]) / sum(counts[first : first + merge]))
        for first in range(0, len(spans), merge)
    ]
    return Figure(
        value=significant(value),
        unit=work.unit,
        spread=round(pstdev(rates) / fmean(rates), 4) if len(rates) > 1 else None,
        samples=[significant(rate, 5) for rate in rates],
        steps=sum(counts),
        seconds=significant(total),
        kernel=work.kernel,
    )


def significant(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")
