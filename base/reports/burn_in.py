"""The chart of a burn-in: rate, temperature, clock, power and errors, round by round."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import fmean, median

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from chipmark.base.grouping import by_key
from chipmark.base.reports.charts import Accusing
from chipmark.base.reports.drawing import BLUE, RED, WIDE, Chart, canvas, finish, label
from chipmark.base.results.model import Result, Round, Row
from chipmark.base.results.parts import Part

MAX_DEVICES, MAX_NAMED = 16, 4
SENSORS = {"temperature_c": "temperature, C", "clock_mhz": "clock, MHz", "power_w": "power, W"}
TIME_UNITS = ((7200, 3600, "hours"), (300, 60, "minutes"), (0, 1, "seconds"))


def burn_in_charts(result: Result, accusing: Accusing) -> Iterator[Chart]:
    repeated = (row for row in result.results if len(row.rounds or ()) > 1 and not row.members)
    devices = by_key(repeated, Part.of)
    if not devices:
        return
    accused = [part for part, rows in devices.items() if any(map(accusing, rows))][:MAX_DEVICES]
    sample = list(devices)[:: math.ceil(len(devices) / MAX_DEVICES)]
    _, seconds, unit = next(each for each in TIME_UNITS if (result.seconds or 0) >= each[0])
    figure = canvas(WIDE, 8)
    panels = figure.subplots(5, sharex=True)
    for part in [*(each for each in sample if each not in accused), *accused]:
        name = label(str(part)) if part in accused[:MAX_NAMED] else None
        _draw(list(panels), devices[part], seconds, RED if part in accused else BLUE, name)
    names = ["rate, % of start", *SENSORS.values(), "new errors"]
    for axes, name in zip(panels, names, strict=True):
        axes.set_ylabel(name)
        axes.grid(axis="y")
        if not axes.lines:
            axes.text(0.5, 0.5, "not reported", ha="center", transform=axes.transAxes)
            axes.set_yticks([])
    low, high = panels[0].get_ylim()
    panels[0].set_ylim(min(low, 80), max(high, 105))
    if panels[-1].lines:
        panels[-1].set_ylim(-0.1, max(panels[-1].get_ylim()[1], 1))
        panels[-1].yaxis.set_major_locator(MaxNLocator(4, integer=True))
    panels[-1].set_xlabel(f"{unit} since the start")
    if accused:
        panels[0].legend()
    shown = "each device" if len(sample) == len(devices) else "a sample of the devices"
    yield finish(f"A line for {shown}, as the mean of its cases; red ones have a finding", figure)


def _draw(panels: list[Axes], rows: list[Row], seconds: int, colour: str, name: str | None) -> None:
    """The cases of a round differ in rate and clock, so a point is their mean."""
    longest = max(len(row.rounds or ()) for row in rows)
    rows = [row for row in rows if len(row.rounds or ()) >= longest - 1]
    rounds: list[tuple[Round, ...]] = list(zip(*(row.rounds or () for row in rows), strict=False))
    times = [max(each.at for each in cases) / seconds for cases in rounds]
    starts = [median(each.value for each in (row.rounds or [])[:3]) or 1 for row in rows]
    rates = [
        100
        * fmean(r.speed(c.value) / r.speed(s) for r, c, s in zip(rows, cases, starts, strict=True))
        for cases in rounds
    ]
    panels[0].plot(times, rates, color=colour, linewidth=1, label=name and f" {name}")
    for axes, field in zip(panels[1:], [*SENSORS, "errors"], strict=True):
        known = [
            [v for each in cases if (v := getattr(each, field)) is not None] for cases in rounds
        ]
        if any(known):
            combine = sum if field == "errors" else fmean
            values = [combine(each) if each else math.nan for each in known]
            axes.plot(times, values, color=colour, linewidth=1)
