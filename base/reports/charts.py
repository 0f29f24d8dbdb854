"""The charts of the HTML page. The size of each is bounded, however large the fleet."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator

import numpy
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from chipmark.base.diagnosis.hardware import Hardware
from chipmark.base.diagnosis.links import judged_cells
from chipmark.base.reports.drawing import (
    BLUE,
    GREY,
    HALF,
    PALE,
    RED,
    WIDE,
    Chart,
    canvas,
    finish,
    label,
)
from chipmark.base.reports.grids import Matrix, link_matrix, with_pairs
from chipmark.base.reports.sweeps import Sweep, Values, sweeps
from chipmark.base.results.model import Finding, Result, Row
from chipmark.base.results.parts import place_name
from chipmark.base.results.summary import Summary
from chipmark.base.text import number

MAX_LINES, MAX_MAPS, MAX_TRACES, MAX_TICKS, MAX_NUMBERED = 40, 4, 12, 16, 8
MAX_VECTOR_DOTS = 200  # more are drawn as one picture
LOG_SCALE_RANGE = 50

Accusing = Callable[[Row], list[Finding]]


def _names(summaries: list[Summary]) -> list[str]:
    mixed = len({each.chip for each in summaries}) > 1
    return [label(f"{each.case}, {each.chip}" if mixed else each.case) for each in summaries]


def against_peak(summaries: list[Summary]) -> Iterator[Chart]:
    rated = [each for each in summaries if each.percent is not None][:MAX_LINES]
    if not rated:
        return
    figure = canvas(WIDE, 0.7 + 0.26 * len(rated))
    axes, places = figure.subplots(), range(len(rated))
    shares = [each.percent or 0 for each in rated]
    axes.barh(places, 100, 0.7, color=PALE)
    axes.barh(places, shares, 0.7, color=BLUE)
    for place, each in enumerate(rated):
        text = f"{each.of_peak()}, {number(each.value)} {label(each.unit)}"
        axes.text(max(100, *shares) + 1, place, text, va="center")
    axes.set_yticks(places, _names(rated))
    axes.set_xticks(range(0, 101, 20))
    axes.set(xlim=(0, 1.22 * max(100, *shares)), ylim=(len(rated) - 0.4, -0.6))
    axes.set_xlabel("percent of the chip's peak")
    several = any(len(each.rows) > 1 for each in rated)
    yield finish("Headline figures against dense peaks" + ", as medians" * several, figure)


def across_devices(summaries: list[Summary], accusing: Accusing) -> Iterator[Chart]:
    several = [each for each in summaries if len(each.rows) > 1 and each.value > 0][:MAX_LINES]
    if not several:
        return
    figure = canvas(WIDE, 0.8 + 0.32 * len(several))
    axes, jitter = figure.subplots(), random.Random(0)
    for place, each in enumerate(several):
        accused = sorted(filter(accusing, each.rows), key=lambda row: row.speed(row.value or 0))
        sound = [row for row in each.rows if not accusing(row)]
        for rows, colour in ((sound, BLUE), (accused, RED)):
            shares = [100 * (row.value or 0) / each.value for row in rows]
            heights = [place + jitter.uniform(-0.25, 0.25) for _ in rows]
            many = len(rows) > MAX_VECTOR_DOTS
            axes.scatter(shares, heights, 5 if many else 18, colour, lw=0, rasterized=many)
        if accused:
            name = label(place_name(accused[0]))
            spot = (shares[0], place)
            axes.annotate(name, spot, (-6, -3), textcoords="offset points", c=RED, ha="right")
    low, high = axes.get_xlim()
    axes.axvline(100, color=GREY, linewidth=0.8)
    axes.set_yticks(range(len(several)), _names(several))
    axes.set(xlim=(min(low - 0.15 * (high - low), 88), max(high, 105)))
    axes.set(ylim=(len(several) - 0.4, -0.6), xlabel="percent of the median")
    axes.grid(axis="x")
    yield finish("One dot for each device or host; red ones have a finding", figure)


def link_maps(result: Result, accusing: Accusing) -> Iterator[Chart]:
    for rows in with_pairs(result):
        rows.sort(key=lambda row: (not accusing(row), row.speed(row.value or 0)))
        matrices = [link_matrix(row) for row in rows[:MAX_MAPS]]
        top = max((value or 0 for each in matrices for value in each.cells.values()), default=0)
        among = f" (of {len(rows):,} hosts, the accused and the slowest are shown)"
        judged = judged_cells(rows, Hardware(result)) if accusing(rows[0]) else ()
        slow = [cell for cells in judged for cell in cells if cell.slow]
        for row, matrix in zip(rows, matrices, strict=False):
            pairs = (cell.pair for cell in slow if cell.row is row and accusing(row))
            red = {(matrix.ends[pair.source], matrix.ends[pair.destination]) for pair in pairs}
            remark = "; slow links are red" * bool(red) + among * (len(rows) > MAX_MAPS)
            if matrix.cells:
                yield _heat_map(matrix, top or 1, red, remark)


def _heat_map(matrix: Matrix, top: float, red: set[tuple[int, int]], remark: str) -> Chart:
    side = len(matrix.names)
    grid = numpy.full((side, side), math.nan, dtype=numpy.float32)
    figure = canvas(HALF, 4.2) if side <= MAX_TICKS else canvas(WIDE, 8)
    axes = figure.subplots()
    for (source, destination), value in matrix.cells.items():
        if value is None:
            axes.text(destination, source, "X", color=RED, ha="center", va="center")
            continue
        grid[source, destination] = -1 if (source, destination) in red else value
        if side <= MAX_NUMBERED:
            colour = "white" if value > 0.6 * top or (source, destination) in red else "black"
            axes.text(
                destination, source, number(value), c=colour, ha="center", va="center", size=7
            )
    colours = colormaps["Blues"].with_extremes(bad="white", under=RED)
    image = axes.imshow(grid, colours, vmin=0, vmax=top, interpolation="none")
    figure.colorbar(image, label=label(matrix.unit))
    ticks = range(0, side, math.ceil(side / (2 * MAX_TICKS)))
    names = [label(matrix.names[tick], 16) for tick in ticks]
    axes.set_xticks(ticks, names, rotation=90 if max(map(len, names)) > 3 else 0)
    axes.set_yticks(ticks, names)
    axes.set(xlabel="to", ylabel="from")
    return finish(matrix.title + remark, figure)


def over_time(summaries: list[Summary], accusing: Accusing) -> Iterator[Chart]:
    """The cases' timed regions end to end, on a sample of the devices and the accused ones."""
    traces = [
        (each, rows)
        for each in summaries[:MAX_LINES]
        if (rows := [row for row in each.rows if row.telemetry and len(row.telemetry.trace) > 1])
    ]
    if not traces:
        return
    figure = canvas(WIDE, 4.4)
    clock, power = figure.subplots(2, sharex=True)
    start, middles = 0.0, []
    for index, (_, rows) in enumerate(traces):
        accused = [row for row in rows if accusing(row)][:MAX_TRACES]
        length = 0.0
        for row in rows[:: math.ceil(len(rows) / MAX_TRACES)] + accused:
            assert row.telemetry
            trace = numpy.array(row.telemetry.trace, dtype=float)
            colour, length = RED if accusing(row) else BLUE, max(length, trace[-1, 0])
            for axes, column in ((clock, 1), (power, 2)):
                axes.plot(start + trace[:, 0], trace[:, column], color=colour, linewidth=1)
        for axes in (clock, power) if index % 2 else ():
            axes.axvspan(start, start + length, color=PALE, alpha=0.5, linewidth=0)
        middles.append(start + length / 2)
        start += length
    names = [label(each.case.rpartition("-")[2], 12) for each, _ in traces]
    clock.secondary_xaxis("top").set_xticks(middles, names, rotation=30, ha="left")
    for axes, name in ((clock, "clock, MHz"), (power, "power, W")):
        axes.set(ylabel=name, ylim=(0, 1.08 * abs(axes.get_ylim()[1])))
        axes.grid(axis="y")
    power.set_xlabel("seconds under load")
    sampled = any(len(rows) > MAX_TRACES for _, rows in traces)
    remark = ", on a sample of the devices; red ones have a finding" * sampled
    yield finish(f"The cases' timed regions, end to end{remark}", figure)


def sweep_charts(result: Result) -> Iterator[Chart]:
    for sweep in sweeps(result):
        figure = canvas(WIDE, 3.4)
        if sweep.is_curves:
            _draw_points(figure.subplots(), sweep, sweep.curves(), "-")
        else:
            every, best = figure.subplots(1, 2)
            _draw_points(every, sweep, {f"{len(sweep.points):,} points": sweep.points}, "")
            top = sweep.best()[::-1]
            bars = best.barh(range(len(top)), [each[sweep.figure] for each in top], color=BLUE)
            best.bar_label(bars, [number(each[sweep.figure]) for each in top], padding=-36, c="w")
            best.set_yticks(range(len(top)), [label(sweep.place(each)) for each in top])
            best.set_xlabel(label(f"the best, {sweep.unit}"))
        yield finish(sweep.title, figure)


def _draw_points(axes: Axes, sweep: Sweep, curves: dict[str, list[Values]], line: str) -> None:
    for name, points in curves.items():
        xs = [p[sweep.x_axis] if sweep.is_numeric else label(str(p[sweep.x_axis])) for p in points]
        ys, many = [point[sweep.figure] for point in points], len(points) > MAX_VECTOR_DOTS
        axes.plot(xs, ys, f"o{line}", markersize=3, label=f" {label(name)}", rasterized=many)
    if sweep.is_numeric:
        first, last = (sweep.points[end][sweep.x_axis] for end in (0, -1))
        if first > 0 and last > LOG_SCALE_RANGE * first:
            axes.set_xscale("log", base=4)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: label(sweep.x_text(x))))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=label(sweep.x_axis), ylabel=label(sweep.unit), ylim=0 if line else None)
    axes.grid()
    axes.legend()
