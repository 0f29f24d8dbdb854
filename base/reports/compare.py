"""A comparison as a table, Markdown, CSV or a page."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from chipmark.base.diagnosis.comparison import Comparison, Run, Score
from chipmark.base.reports.csv import csv_text
from chipmark.base.reports.markdown import escaped, grid_blocks
from chipmark.base.reports.terminal import Page
from chipmark.base.results.grid import Grid
from chipmark.base.results.parts import Part
from chipmark.base.text import number

EXPLAINED = "Medians over devices, and ratios to the first. ~ marks a difference within the noise."
MAX_HEALTHY_LINES = 32


class Line(NamedTuple):
    case: str
    detail: str  # nothing for the headline
    unit: str
    values: list[float | None]
    ratios: list[float | None]
    within_noise: list[bool]


class ComparisonReport(Comparison):
    """What `chipmark.compare` gives."""

    def records(self) -> list[dict[str, Any]]:
        """The lines of the CSV, for a data frame."""
        if self.devices is not None:
            trends = [f"trend {index}" for index in range(1, len(self.runs) + 1)]
            return [
                each.model_dump(exclude={"trend"})
                | dict(zip(trends, each.trend or [None] * len(trends), strict=True))
                for each in self.devices
            ]
        names = titles(self.runs)
        return [
            {"case": line.case, "figure": line.detail or "headline", "unit": line.unit}
            | dict(zip(names, line.values, strict=True))
            | {f"ratio of {name}": r for name, r in zip(names[1:], line.ratios[1:], strict=True)}
            for line in lines(self)
        ]

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(titles(self.runs))}>"

    def __str__(self) -> str:
        return as_table(self)

    def _repr_html_(self) -> str:
        return "".join(grid.html() for grid in grids(self))


def titles(runs: list[Run]) -> list[str]:
    chips = Counter(run.chip for run in runs)
    return [run.chip + f" ({n})" * (chips[run.chip] > 1) for n, run in enumerate(runs, 1)]


def lines(comparison: Comparison) -> Iterator[Line]:
    for case in dict.fromkeys(case for run in comparison.runs for case in run.scores):
        yield from _lines_of(case, [run.scores.get(case) for run in comparison.runs])


def _lines_of(case: str, scores: list[Score | None]) -> Iterator[Line]:
    unit = next(score.unit for score in scores if score)
    ratios = [score.ratio if score else None for score in scores]
    noise = [bool(score and score.within_noise) for score in scores]
    yield Line(case, "", unit, [score.value if score else None for score in scores], ratios, noise)

    def line(detail: str, unit: str, values: list[float | None]) -> Line:
        own = [
            value / values[0] if index and value and values[0] and ratios[index] else None
            for index, value in enumerate(values)
        ]
        return Line(case, detail, unit, values, own, [False] * len(scores))

    for name in dict.fromkeys(name for score in scores if score for name in score.points):
        values = [score.points.get(name) if score else None for score in scores]
        yield line(name, unit, values)
    if any(values := [score.per_watt if score else None for score in scores]):
        yield line("per watt", f"{unit}/W", values)
    if any(values := [score.per_price if score else None for score in scores]):
        yield line("per price", f"{unit}/price", values)


def grids(comparison: Comparison) -> list[Grid]:
    if comparison.devices is not None:
        return [_by_device(comparison)]
    names = titles(comparison.runs)
    header = ["case", "unit", names[0], *(cell for name in names[1:] for cell in (name, "ratio "))]
    body = []
    for line in lines(comparison):
        cells = [f"  {line.detail}" if line.detail else line.case, line.unit]
        for index, value in enumerate(line.values):
            cells.append("-" if value is None else number(value))
            cells += [_ratio(line.ratios[index], line.within_noise[index])] * (index > 0)
        body.append(cells)
    return [Grid("Figures", header, body, (0, 1))]


def _by_device(comparison: Comparison) -> Grid:
    devices = comparison.devices or []
    states = Counter(each.state for each in devices)
    body = [
        [
            each.state,
            str(Part(each.host, each.device)),
            each.case or "",
            " ".join("-" if share is None else f"{share:.0%}" for share in each.trend),
            re.split(r" \(|; (?!in place)", each.detail)[0],
        ]
        for each in devices
        if each.state != "healthy" or states["healthy"] <= MAX_HEALTHY_LINES
    ]
    title = ", ".join(f"{count:,} {state}" for state, count in states.items())
    return Grid(
        title or "no devices", ["state", "part", "weakest case", "trend", ""], body, range(5)
    )


def _ratio(ratio: float | None, within_noise: bool) -> str:
    if ratio is None:
        return ""
    return (f"{ratio:.2f}" if ratio >= 0.1 else number(ratio)) + ("~" if within_noise else " ")


def about(comparison: Comparison) -> list[tuple[str, list[str]]]:
    return [
        (
            f"{name}: {run.path}",
            [*run.about, *([f"Price of one device: {run.price:,.10g}"] if run.price else [])],
        )
        for name, run in zip(titles(comparison.runs), comparison.runs, strict=True)
    ]


def remarks(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """Each with its style in a terminal."""
    if comparison.devices is None:
        yield EXPLAINED, ""
    yield from ((f"warning: {each}", "yellow") for each in comparison.warnings)
    yield from ((f"REGRESSION: {each}", "bold red") for each in comparison.regressions or [])
    if comparison.regressions == []:
        yield "No regression.", "bold green"


def comparison_page(comparison: Comparison, page: Page) -> Page:
    for title, facts in about(comparison):
        page.wrap(title, "bold")
        for fact in facts:
            page.wrap(fact, indent=4)
    for grid in grids(comparison):
        page.gap()
        page.wrap(grid.title * (comparison.devices is not None), "bold")
        for index, line in enumerate(grid.text()):
            page.line(line, "" if index else "underline")
    page.gap()
    for text, style in remarks(comparison):
        page.wrap(text, style)
    return page


def as_table(comparison: Comparison) -> str:
    return comparison_page(comparison, Page(80)).text()


def as_markdown(comparison: Comparison) -> str:
    blocks = [f"# {escaped(' against '.join(titles(comparison.runs)))}"]
    blocks += [f"- {escaped('; '.join([title, *facts]))}" for title, facts in about(comparison)]
    blocks += [block for grid in grids(comparison) for block in grid_blocks(grid)]
    return "\n\n".join([*blocks, *(escaped(text) for text, _ in remarks(comparison))]) + "\n"


def as_csv(comparison: ComparisonReport) -> str:
    records = comparison.records()
    if comparison.devices is None:
        names, runs = titles(comparison.runs), comparison.runs
        records.append(
            {"case": "run", "figure": "settings"}
            | {name: run.about[-1] for name, run in zip(names, runs, strict=True)}
        )
    header = list(records[0]) if records else []
    return csv_text([header, *(map(record.get, header) for record in records)])


def as_json(comparison: Comparison) -> str:
    return comparison.model_dump_json() + "\n"


def as_html(comparison: Comparison) -> str:
    from chipmark.base.reports import compare_charts, drawing, html  # matplotlib is slow to load

    with drawing.style():
        sections = compare_charts.sections(
            comparison, titles(comparison.runs), list(lines(comparison))
        )
    return html.render(
        "comparison.html",
        title=" against ".join(titles(comparison.runs)),
        about=about(comparison),
        sections=sections,
        grids=grids(comparison),
        remarks=[text for text, _ in remarks(comparison)],
    )
