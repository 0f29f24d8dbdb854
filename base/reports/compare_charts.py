"""The charts of a comparison's page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from matplotlib import colormaps

from chipmark.base.diagnosis.comparison import Comparison
from chipmark.base.diagnosis.history import History
from chipmark.base.reports.drawing import BLUE, RED, WIDE, Chart, canvas, finish, label
from chipmark.base.results.parts import Part
from chipmark.base.text import number

if TYPE_CHECKING:
    from chipmark.base.reports.compare import Line

MAX_LINES, MAX_RUNS, MAX_DEVICES, MAX_NAMED = 40, 10, 200, 6
TITLES = {"": "Performance", "per watt": "Per watt", "per price": "Per unit of price"}


def sections(comparison: Comparison, names: list[str], lines: list[Line]) -> dict[str, list[Chart]]:
    if comparison.devices is not None:
        return {"Trend": _trends(comparison.devices, len(names))}
    return {
        title: [_bars(names[:MAX_RUNS], own[:MAX_LINES])]
        for detail, title in TITLES.items()
        if (own := [line for line in lines if line.detail == detail])
    }


def _bars(names: list[str], lines: list[Line]) -> Chart:
    """The cases have different units, so each is drawn against its own largest figure."""
    figure = canvas(WIDE, 0.9 + len(lines) * (0.1 + 0.17 * len(names)))
    axes, height = figure.subplots(), 0.8 / len(names)
    for index, name in enumerate(names):
        values = [line.values[index] for line in lines]
        shares = [
            (v or 0) / (max(each or 0 for each in line.values) or 1)
            for v, line in zip(values, lines, strict=True)
        ]
        places = [place + (index + 0.5) * height - 0.4 for place in range(len(lines))]
        bars = axes.barh(
            places, shares, height, color=colormaps["tab10"](index), label=f" {label(name)}"
        )
        texts = [
            "not measured"
            if value is None
            else f"{number(value)} {label(line.unit)}"
            + (f", {ratio:.2f} x" if (ratio := line.ratios[index]) else "")
            for value, line in zip(values, lines, strict=True)
        ]
        axes.bar_label(bars, texts, padding=4, fontsize=8)
    axes.set_yticks(range(len(lines)), [label(line.case) for line in lines])
    axes.set(xlim=(0, 1.3), ylim=(len(lines) - 0.5, -0.5), xticks=[])
    axes.spines["bottom"].set_visible(False)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=min(len(names), 5))
    return finish("Each bar against the largest of its case. For a time, shorter is better", figure)


def _trends(devices: Sequence[History], runs: int) -> list[Chart]:
    shown = [each for each in devices if each.trend][:MAX_DEVICES]
    if not shown:
        return []
    figure = canvas(WIDE, 3.6)
    axes = figure.subplots()
    for index, each in reversed(list(enumerate(shown))):
        bad = each.state in ("new fault", "still bad", "sliding")
        name = f" {label(str(Part(each.host, each.device)))}" if bad and index < MAX_NAMED else None
        shares = [math.nan if share is None else 100 * share for share in each.trend]
        axes.plot(range(1, runs + 1), shares, "o-", ms=3, lw=1, c=RED if bad else BLUE, label=name)
    axes.set(xlabel="file", ylabel="percent of its first figure", xticks=range(1, runs + 1))
    axes.grid(axis="y")
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    return [finish("Each device in its weakest case; red ones are faulty or sliding", figure)]
