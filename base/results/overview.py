"""A result's headlines, one line for each case. It is also how Python shows a result."""

from __future__ import annotations

from html import escape

from chipmark.base.results.changes import standard_line
from chipmark.base.results.grid import Grid
from chipmark.base.results.headings import heading, verdict
from chipmark.base.results.model import Result
from chipmark.base.results.parts import present
from chipmark.base.results.summary import Summary, summarise
from chipmark.base.text import number, printable

MAX_FINDINGS = 20
# The parts of a label that change how its figure must be read.
REMARKS = {"(x2)": "both ways (x2)", "cache-resident": "in cache", " exam": "smaller exam"}


def headlines(summaries: list[Summary], detailed: bool = False) -> Grid:
    """A line for each summary. Unless `detailed`, its named points follow it."""
    many = any(len(each.rows) > 1 for each in summaries)
    mixed = len({each.chip for each in summaries}) > 1
    header = ["case", "median" if many else "value", "unit", "of peak", "spread", "min", "max", ""]
    lines = []
    for each in summaries:
        ends = [number(end(each.values)) if len(each.rows) > 1 else "" for end in (min, max)]
        spread = f"{each.spread:.1%}" if detailed and each.spread is not None else ""
        remarks = present(
            *(part in each.label and text for part, text in REMARKS.items()),
            each.rows[0].emulated and "emulated",
            mixed and each.chip,
        )
        line = [each.case + "*" * each.quick, number(each.value), each.unit, each.of_peak(), spread]
        lines.append([*line, *ends, "" if detailed else ", ".join(remarks)])
        for name, value in ({} if detailed else each.named_points).items():
            lines.append([f"  {name}", number(value), each.unit, *[""] * 5])
    used = [index for index in range(len(header)) if any(line[index] for line in lines)]
    header, *lines = ([line[index] for index in used] for line in (header, *lines))
    return Grid(
        "Figures", header, lines, [at for at, index in enumerate(used) if index in (0, 2, 7)]
    )


def as_text(result: Result) -> str:
    table = headlines(summarise(result)).text()
    return "\n".join(
        printable(line).rstrip() for line in (*_above(result), *table, *_below(result))
    )


def as_html(result: Result) -> str:
    above, below = (
        "".join(f"<p>{escape(printable(line))}</p>" for line in lines)
        for lines in (_above(result), _below(result))
    )
    return above + headlines(summarise(result)).html() + below


def _above(result: Result) -> list[str]:
    return [*heading(result), standard_line(result)]


def _below(result: Result) -> list[str]:
    return [*(each.message for each in result.findings[:MAX_FINDINGS]), verdict(result)]
